// Running a model whose embedding tables other processes hold. See docs/sharding.md.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/model.hpp"
#include "memory/shards.hpp"

namespace troupe {

/// The tables that a file lists, or those of a model or pipeline, whose data it does not read.
std::vector<Table> load_tables(const std::filesystem::path& path);

std::string to_json(const ShardPlan& plan);
/// Of the topology, it needs only the type of device and the number of ranks.
ShardPlan load_shard_plan(const std::filesystem::path& path);

/// A model that holds none of the plan's tables, and forks its lookups to `ranks`, which are
/// "HOST:PORT" in the order of their numbers.
Model with_ranks(const Model& model, const ShardPlan& plan, const std::vector<std::string>& ranks);

/// What rank number `rank` runs, which reads only that rank's shards.
Model rank_part(const Model& model, const ShardPlan& plan, int64_t rank);
/// What it must tell those that call it.
uint64_t rank_identity(const Model& model, const ShardPlan& plan, int64_t rank);

}  // namespace troupe
