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
  std::string output_folder;
  bool json = false;
  double seconds = 3;
  size_t clients = 1;
  bool per_node = false;
};

void run_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void plan_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);

}  // namespace troupe
