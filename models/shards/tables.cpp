// The tables to plan for, from a model or from a list.
#include <cmath>
#include <set>

#include "graph/passes/passes.hpp"
#include "models/load.hpp"
#include "models/pipeline/literal.hpp"
#include "models/pipeline/pipeline.hpp"
#include "models/shards/lookups.hpp"
#include "models/shards/sharding.hpp"

namespace troupe {
namespace {

using pipeline::Item;

bool is_plain_lookup(const Graph& graph, const Node& node) {
  const Constant* table = graph.constant(node.input(0));
  return node.type == "Gather" && AttributeReader(node.attributes).integer("axis", 0) == 0 &&
         table != nullptr && table->dtype() == DType::float32 && table->shape().size() == 2 &&
         table->shape().count() != 0 && graph.type(node.input(1)).dims;
}

/// Sizes that a run decides count as 1.
double ids_per_sample(const Graph& graph, const Node& lookup) {
  double ids = 1;
  for (const Dim& dim : *graph.type(lookup.input(1)).dims | std::views::drop(1)) {
    if (dim.is_number()) ids *= static_cast<double>(dim.number());
  }
  return ids;
}

Table read_table(const Item& item, pipeline::Problems& problems) {
  item.check_keys({"name", "rows", "width", "type", "ids", "sharding", "ranks", "min_columns"},
                  problems);
  const auto required = [&](std::string_view key) -> const Item& {
    if (item.find(key) == nullptr) item.reject("a table needs \"{}\"", key);
    return *item.find(key);
  };
  const auto list = [&](std::string_view key) {
    const Item* given = item.find(key);
    if (given != nullptr && given->list().empty()) given->reject("it must allow at least one");
    return given != nullptr ? given->list() : std::span<const Item>();
  };
  Table table{required("name").word(), required("rows").integer(1, limits::table_rows),
              required("width").integer(1, limits::table_width)};
  if (const Item* type = item.find("type")) {
    table.dtype = pipeline::parse_dtype(*type, type->word());
    if (table.dtype == DType::string) type->reject("a table holds numbers");
  }
  if (const Item* ids = item.find("ids")) {
    table.ids = ids->number();
    if (std::isnan(table.ids) || table.ids < 0 || table.ids > 1e9)
      ids->reject("it must be from 0 to 1e9");
  }
  for (const Item& name : list("sharding")) {
    table.shardings.push_back(
        static_cast<Sharding>(name.choice({sharding_names.begin(), sharding_names.end()})));
  }
  for (const Item& rank : list("ranks")) table.ranks.push_back(rank.integer(0));
  if (const Item* columns = item.find("min_columns"))
    table.min_columns = columns->integer(1, limits::table_width);
  return table;
}

std::vector<Table> read_tables(const Item& root, pipeline::Problems& problems) {
  root.check_keys({"tables"}, problems);
  std::vector<Table> tables;
  std::set<std::string> names;
  for (const Item& item : root.find("tables")->list()) {
    try {
      tables.push_back(read_table(item, problems));
      if (!names.insert(tables.back().name).second)
        item.reject("there are two tables called \"{}\"", tables.back().name);
    } catch (const Error& error) {
      problems.push_back(error);
    }
  }
  throw_if_any(problems);
  return tables;
}

}  // namespace

Lookups::Lookups(Graph source) : graph(std::move(source)) {
  normalize(graph);
  std::map<ValueId, std::vector<size_t>> readers;
  std::set<ValueId> otherwise_read;
  for (const auto& output : graph.outputs) otherwise_read.insert(output.value);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const bool is_lookup = node.as<PooledLookup>() != nullptr || is_plain_lookup(graph, node);
    if (is_lookup) readers[node.inputs[0]].push_back(i);
    otherwise_read.insert(node.inputs.begin() + (is_lookup ? 1 : 0), node.inputs.end());
  }
  for (const auto& [value, nodes] : readers) {
    if (otherwise_read.contains(value)) continue;
    const Shape& shape = graph.constant(value)->shape();
    Table table{.name = graph.values[value].name, .rows = shape[0], .width = shape[1], .ids = 0};
    for (const size_t index : nodes) {
      Node& node = graph.nodes[index];
      if (node.as<PooledLookup>() == nullptr) {
        node.op = std::make_shared<const PooledLookup>(BagMode::sum, PooledLookup::Bags::single);
      }
      table.ids += ids_per_sample(graph, node);
    }
    tables.push_back({std::move(table), value, nodes});
  }
}

std::vector<Table> load_tables(const std::filesystem::path& path) {
  if (is_pipeline(path)) {
    pipeline::Problems problems;
    const Item root = pipeline::read_yaml(path, problems);
    if (root.find("tables") != nullptr) return read_tables(root, problems);
    if (root.find("steps") == nullptr) root.reject(R"(it has no "tables", nor is it a pipeline)");
  }
  std::vector<Table> tables;
  for (auto& found : Lookups(load(path).graph()).tables) tables.push_back(std::move(found.table));
  if (tables.empty()) fail("{}: it has no float32 embedding table", path.string());
  return tables;
}

}  // namespace troupe
