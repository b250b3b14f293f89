#include <CLI/CLI.hpp>

#include "apps/troupe/commands.hpp"
#include "memory/check.hpp"
#include "memory/output_file.hpp"
#include "models/shards/sharding.hpp"

namespace troupe {
namespace {

std::string in_bytes(double bytes) { return format_bytes(static_cast<size_t>(bytes)); }

/// "0-3,6".
std::string list_ranks(const std::vector<Shard>& shards) {
  std::set<int64_t> ranks;
  for (const Shard& shard : shards) ranks.insert(shard.rank);
  std::string text;
  for (const int64_t rank : ranks) {
    const bool continues = ranks.contains(rank - 1);
    if (continues && ranks.contains(rank + 1)) continue;
    text += (continues ? "-" : (text.empty() ? "" : ",")) + std::to_string(rank);
  }
  return text;
}

void print_tables(const ShardPlan& plan) {
  const double room = plan.topology.usable_bytes();
  fmt::print("{:>5} {:>7} {:>10} {:>11} {:>7}\n", "rank", "shards", "ms", "weights", "full");
  for (size_t rank = 0; const RankLoad& load : rank_loads(plan)) {
    fmt::print("{:>5} {:>7} {:>10.4g} {:>11} {:>6.0f}%\n", rank++, load.shards, load.ms,
               in_bytes(load.bytes), 100 * load.bytes / room);
  }
  size_t width = 5;
  for (const TablePlan& table : plan.tables) width = std::max(width, table.table.name.size());
  fmt::print("\n{:<{}} {:>13} {:>6} {:>11}  {:<11} {}\n", "table", width, "rows", "width", "size",
             "sharding", "ranks");
  for (const auto& [table, sharding, shards] : plan.tables) {
    fmt::print("{:<{}} {:>13} {:>6} {:>11}  {:<11} {}\n", table.name, width, table.rows,
               table.width,
               in_bytes(shard_bytes(table, {.rows = table.rows, .columns = table.width})),
               sharding_names[static_cast<size_t>(sharding)], list_ranks(shards));
  }
  fmt::print("\nThe busiest rank takes {:.6g} ms, and each has {} for tables.\n", busiest_ms(plan),
             in_bytes(room));
}

template <class Enum>
Enum named(std::span<const std::string_view> names, const std::string& name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

}  // namespace

void ShardArguments::add_to(CLI::App& command) {
  const auto one_of = [](std::span<const std::string_view> names) {
    return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()), CLI::ignore_case);
  };
  const auto add_count = [&](const char* name, auto& count, int64_t most, const char* purpose) {
    return command.add_option(name, count, purpose)
        ->check(CLI::Range(int64_t{1}, most).description(""))
        ->type_name("N");
  };
  const auto add_speed = [&](const char* name, std::optional<double>& rate, const char* purpose) {
    command.add_option(name, rate, purpose)->check(within(1e-6, 1e9))->type_name("GIB/S");
  };
  command.add_option("--device-type", device_type, "It gives the default memory and speed")
      ->transform(one_of(device_type_names))
      ->type_name("")
      ->required();
  add_count("--world-size", world_size, limits::ranks, "Ranks in all")->required();
  add_count("--local-world-size", local_world_size, limits::ranks,
            "Ranks on each host (default: all)");
  add_count("--batch-size", batch_size, 1 << 30, "Samples for each rank (default: 512)");
  add_size_option(command, "--memory", memory,
                  "Of one rank (default: 128GiB for cpu, 32GiB for cuda)");
  command
      .add_option("--reserved", reserved,
                  "The share of it that tables may not take (default: 0.15)")
      ->check(within(0, 0.999))
      ->type_name("SHARE");
  add_speed("--speed", speed, "Of a rank's memory (default: 51 for cpu, 897 for cuda)");
  add_speed("--local-link", local_link, "Between ranks, if all are on one host (default: 600)");
  add_speed("--remote-link", remote_link, "Between ranks otherwise (default: 12.5)");
  command
      .add_option("--sharding", shardings, "Allow only these types, for tables that set no limit")
      ->transform(one_of(sharding_names))
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("");
  add_count("--min-columns", min_columns, limits::table_width,
            "The width of a column shard, likewise (default: 128)");
}

void shard_command(const Arguments& arguments) {
  const ShardArguments& given = arguments.shard;
  Topology topology =
      Topology::of(named<DeviceType>(device_type_names, given.device_type), given.world_size);
  const auto set = []<class T>(T& setting, const auto& value) {
    setting = value ? static_cast<T>(*value) : setting;
  };
  set(topology.local_world_size, given.local_world_size);
  set(topology.batch_size, given.batch_size);
  set(topology.memory_bytes, given.memory);
  set(topology.reserved, given.reserved);
  set(topology.speed, given.speed);
  set(topology.local_link, given.local_link);
  set(topology.remote_link, given.remote_link);

  std::vector<Table> tables = load_tables(arguments.file);
  for (Table& table : tables) {
    if (table.min_columns == Table().min_columns) set(table.min_columns, given.min_columns);
    if (!table.shardings.empty()) continue;
    for (const std::string& name : given.shardings)
      table.shardings.push_back(named<Sharding>(sharding_names, name));
  }
  const ShardPlan plan = [&] {
    try {
      return plan_shards(tables, topology);
    } catch (const Error& error) {
      throw error.within(arguments.file);
    }
  }();
  if (!arguments.output.empty()) replace_file(arguments.output, {to_json(plan)});
  if (arguments.json) return fmt::print("{}", to_json(plan));
  print_tables(plan);
}

}  // namespace troupe
