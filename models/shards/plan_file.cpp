// Shard plans as JSON.
#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <cmath>

#include "memory/check.hpp"
#include "memory/names.hpp"
#include "models/shards/sharding.hpp"
#include "models/text/json.hpp"

namespace troupe {
namespace {

using text::Json;

constexpr int64_t version = 1;

int64_t whole(const Json& json, int64_t least, int64_t most) {
  const double number = json.number();
  if (number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(most)) {
    json.reject(fmt::format("it must be a whole number from {} to {}", least, most));
  }
  return static_cast<int64_t>(number);
}

template <class Enum>
Enum choice(const Json& json, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, json.string());
  if (found == names.end())
    json.reject("it must be " + quote_list({names.begin(), names.end()}, "or"));
  return static_cast<Enum>(found - names.begin());
}

/// The table's size is what its shards come to.
TablePlan read_table(const Json& json, int64_t world_size) {
  TablePlan plan{{std::string(json.at("name").string())},
                 choice<Sharding>(json.at("sharding"), sharding_names)};
  for (const Json& shard : json.at("shards").items()) {
    plan.shards.push_back({whole(shard.at("rank"), 0, world_size - 1),
                           whole(shard.at("row"), 0, limits::table_rows),
                           whole(shard.at("rows"), 0, limits::table_rows),
                           whole(shard.at("column"), 0, limits::table_width),
                           whole(shard.at("columns"), 1, limits::table_width)});
  }
  if (plan.shards.empty()) json.reject("it has no shards");
  std::ranges::stable_sort(plan.shards, {},
                           [](const Shard& s) { return std::tuple(s.column, s.row, s.rows); });
  const Shard& last = plan.shards.back();
  plan.table.rows = last.row + last.rows;
  plan.table.width = last.column + last.columns;

  Shard next{.rows = plan.table.rows, .columns = plan.table.width};
  for (const Shard& shard : plan.shards) {
    next.rank = shard.rank;
    if (plan.sharding == Sharding::row) next.rows = shard.rows;
    if (plan.sharding == Sharding::column) next.columns = shard.columns;
    if (shard != next || (plan.sharding == Sharding::table && plan.shards.size() > 1)) {
      json.at("shards").reject("they do not cover the table exactly once, as its sharding says");
    }
    if (plan.sharding == Sharding::row) next.row += shard.rows;
    if (plan.sharding == Sharding::column) next.column += shard.columns;
  }
  return plan;
}

}  // namespace

std::string to_json(const ShardPlan& plan) {
  std::vector<std::string> ranks;
  for (const RankLoad& load : rank_loads(plan)) {
    ranks.push_back(fmt::format(R"({{"rank": {}, "ms": {}, "bytes": {:.0f}}})", ranks.size(),
                                load.ms, load.bytes));
  }
  std::vector<std::string> tables;
  for (const auto& [table, sharding, cut] : plan.tables) {
    std::vector<std::string> shards;
    shards.reserve(cut.size());
    for (const auto& [rank, row, rows, column, columns] : cut) {
      shards.push_back(
          fmt::format(R"({{"rank": {}, "row": {}, "rows": {}, "column": {}, "columns": {}}})", rank,
                      row, rows, column, columns));
    }
    tables.push_back(fmt::format(
        R"({{"name": {}, "rows": {}, "width": {}, "type": "{}", "ids": {}, "sharding": "{}", "shards": [{}{}]}})",
        boost::json::serialize(boost::json::string_view(table.name)), table.rows, table.width,
        name_of(table.dtype), table.ids, sharding_names[static_cast<size_t>(sharding)], "\n      ",
        fmt::join(shards, ",\n      ")));
  }
  const Topology& topology = plan.topology;
  return fmt::format(R"({{
  "version": {},
  "device_type": "{}",
  "world_size": {},
  "local_world_size": {},
  "batch_size": {},
  "usable_bytes": {:.0f},
  "busiest_ms": {},
  "ranks": [
    {}
  ],
  "tables": [
    {}
  ]
}}
)",
                     version, device_type_names[static_cast<size_t>(topology.device_type)],
                     topology.world_size, topology.local_world_size, topology.batch_size,
                     topology.usable_bytes(), busiest_ms(plan), fmt::join(ranks, ",\n    "),
                     fmt::join(tables, ",\n    "));
}

ShardPlan load_shard_plan(const std::filesystem::path& path) {
  const Json json = Json::read(path);
  if (!json) fail("cannot read {}: there is no such plan", path.string());
  if (json.at("version").number() != version) {
    json.at("version").reject(fmt::format("this release reads plans of version {}", version));
  }
  ShardPlan plan{Topology::of(choice<DeviceType>(json.at("device_type"), device_type_names),
                              whole(json.at("world_size"), 1, limits::ranks))};
  for (const Json& table : json.at("tables").items()) {
    plan.tables.push_back(read_table(table, plan.topology.world_size));
  }
  if (plan.tables.empty()) json.at("tables").reject("there are none");
  return plan;
}

}  // namespace troupe
