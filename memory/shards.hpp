// Where embedding tables go. Planning sees a type of device and a topology, and never a device, a
// connection or a weight. docs/sharding.md gives the cost model.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "memory/dtype.hpp"
#include "memory/limits.hpp"

namespace troupe {

enum class DeviceType : uint8_t { cpu, cuda };
inline constexpr std::array<std::string_view, 2> device_type_names{"cpu", "cuda"};

enum class Sharding : uint8_t { replicated, table, column, row };
inline constexpr std::array<std::string_view, 4> sharding_names{"replicated", "table", "column",
                                                                "row"};

struct Topology {
  /// With that type's usual memory and speeds, and all ranks on one host.
  static Topology of(DeviceType device_type, int64_t world_size);

  DeviceType device_type;
  int64_t world_size;
  int64_t local_world_size;
  /// Samples for each rank.
  int64_t batch_size = 512;
  /// Of one rank, and the share of it that tables may not take.
  double memory_bytes = 0;
  double reserved = 0.15;
  // In GiB/s: of a rank's memory, and between ranks of one host and of different hosts.
  double speed = 0;
  double local_link = 600;
  double remote_link = 12.5;

  [[nodiscard]] double usable_bytes() const { return memory_bytes * (1 - reserved); }
};

struct Table {
  std::string name;
  int64_t rows = 0;
  int64_t width = 0;
  DType dtype = DType::float32;
  /// The mean number of lookups for each sample.
  double ids = 1;

  /// The types and the ranks that it is limited to. An empty list allows all.
  std::vector<Sharding> shardings;
  std::vector<int64_t> ranks;
  /// The width of a column shard. The remainder joins the last.
  int64_t min_columns = 128;
};

struct Shard {
  int64_t rank = 0;
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;

  friend bool operator==(const Shard&, const Shard&) = default;
};

struct TablePlan {
  Table table;
  Sharding sharding = Sharding::table;
  std::vector<Shard> shards;
};

struct ShardPlan {
  Topology topology;
  /// In the order that they were given.
  std::vector<TablePlan> tables;
};

/// The time that one of a table's shards takes in a forward pass, and its size.
double shard_ms(const Topology& topology, const TablePlan& table, const Shard& shard);
double shard_bytes(const Table& table, const Shard& shard);

struct RankLoad {
  double ms = 0;
  double bytes = 0;
  int64_t shards = 0;
};

std::vector<RankLoad> rank_loads(const ShardPlan& plan);
double busiest_ms(const ShardPlan& plan);

/// Looks for the plan whose busiest rank costs least, within every rank's memory. The same input
/// gives the same plan. If nothing fits, it throws with the cause and the shortfall.
ShardPlan plan_shards(const std::vector<Table>& tables, const Topology& topology);

}  // namespace troupe
