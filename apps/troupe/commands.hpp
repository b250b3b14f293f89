// The subcommands of `troupe`. Each prints its result to standard output, and throws on failure.
#pragma once

#include <string>
#include <troupe/troupe.hpp>
#include <vector>

namespace troupe {

struct Arguments {
  std::string file;
  EngineOptions engine;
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
void export_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void plan_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);

}  // namespace troupe
