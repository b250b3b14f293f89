// The subcommands of `troupe`. Each prints its result to standard output, and throws on failure.
#pragma once

#include <string>
#include <troupe/troupe.hpp>
#include <vector>

#include "apps/common/engine_flags.hpp"

namespace troupe {

/// What is not given follows from the type of device.
struct ShardArguments {
  void add_to(CLI::App& command);

  std::string device_type;
  int64_t world_size = 0;
  std::optional<int64_t> local_world_size;
  std::optional<int64_t> batch_size;
  std::optional<size_t> memory;
  std::optional<double> reserved;
  std::optional<double> speed;
  std::optional<double> local_link;
  std::optional<double> remote_link;
  std::vector<std::string> shardings;
  std::optional<int64_t> min_columns;
};

struct Arguments {
  std::string file;
  EngineOptions engine;
  ShardFlags ranks;
  ShardArguments shard;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::vector<std::string> fetch;
  std::string rows;
  std::string rows_format;
  std::vector<std::string> keep;
  std::string output;
  bool dot = false;
  bool json = false;
  double seconds = 3;
  size_t clients = 1;
  bool per_node = false;
};

/// The file, with the outputs that `--fetch` asks for.
Model load_model(const Arguments& arguments);

void run_rows(const Arguments& arguments, const Model& model, const Engine& engine);
void shard_command(const Arguments& arguments);
void export_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void plan_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);

}  // namespace troupe
