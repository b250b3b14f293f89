// The cost of a shard plan, by the forward part of TorchRec 0.4's model.
#include "memory/shards.hpp"

#include <algorithm>

namespace troupe {

Topology Topology::of(DeviceType device_type, int64_t world_size) {
  const bool cuda = device_type == DeviceType::cuda;
  return {.device_type = device_type,
          .world_size = world_size,
          .local_world_size = world_size,
          .memory_bytes = (cuda ? 32 : 128) * 0x1p30,
          .speed = cuda ? 897.0 : 51.0};
}

double shard_ms(const Topology& topology, const TablePlan& table, const Shard& shard) {
  constexpr double bytes_per_ms = 0x1p30 / 1000;
  constexpr double id_bytes = 8;
  const bool one_host = topology.local_world_size >= topology.world_size;
  const double speed = topology.speed * bytes_per_ms;
  const double link = (one_host ? topology.local_link : topology.remote_link) * bytes_per_ms;
  const auto world = static_cast<double>(topology.world_size);
  const auto batch = static_cast<double>(topology.batch_size);
  const auto width = static_cast<double>(shard.columns);
  const auto element = static_cast<double>(size_of(table.table.dtype));
  const double ids = table.table.ids * batch;
  const double out = batch * world * width * element;
  if (table.sharding == Sharding::replicated) {
    return (ids + ids * width + batch * width) * element / speed;
  }
  if (table.sharding == Sharding::row) {
    const double own_ids = ids * (world / static_cast<double>(table.shards.size()));
    return (own_ids * (id_bytes + width * element) + out) / speed + out / link;
  }
  const double penalty = width >= 128 ? 1 : (width >= 64 ? 1.15 : 1.75);
  return (ids * world * (id_bytes + std::max(width, 32.0) * element) + out) * penalty / speed +
         out / link;
}

double shard_bytes(const Table& table, const Shard& shard) {
  return static_cast<double>(shard.rows * shard.columns) *
         static_cast<double>(size_of(table.dtype));
}

std::vector<RankLoad> rank_loads(const ShardPlan& plan) {
  std::vector<RankLoad> loads(static_cast<size_t>(plan.topology.world_size));
  for (const TablePlan& table : plan.tables) {
    for (const Shard& shard : table.shards) {
      RankLoad& load = loads[static_cast<size_t>(shard.rank)];
      load.ms += shard_ms(plan.topology, table, shard);
      load.bytes += shard_bytes(table.table, shard);
      ++load.shards;
    }
  }
  return loads;
}

double busiest_ms(const ShardPlan& plan) {
  return std::ranges::max(rank_loads(plan), {}, &RankLoad::ms).ms;
}

}  // namespace troupe
