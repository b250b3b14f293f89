#include "graph/rows.hpp"

#include "graph/dispatch.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

class RowTracer {
 public:
  explicit RowTracer(const Graph& graph, Dim batch) : graph_(graph), batch_(std::move(batch)) {}

  [[nodiscard]] std::optional<std::string> find_mixer() const {
    for (const Node& node : graph_.nodes) {
      if (!keeps_rows(node)) return node.full_label();
      if (auto mixer = find_mixer_within(node)) return mixer;
    }
    for (const auto& [name, value] : graph_.outputs) {
      if (row_axis(value) != 0 || graph_.type(value).dims->front() != batch_) {
        return fmt::format("output \"{}\", whose first axis is not the batch", name);
      }
    }
    return std::nullopt;
  }

 private:
  /// The one axis whose size is a multiple of the batch size.
  [[nodiscard]] std::optional<size_t> row_axis(ValueId value) const {
    if (value == no_value) return std::nullopt;
    const Dims dims = graph_.type(value).dims.value_or(Dims{});
    const auto mentions = [&](const Dim& dim) { return dim.mentions(batch_); };
    const auto axis = std::ranges::find_if(dims, mentions);
    if (std::ranges::count_if(dims, mentions) != 1 || mentions(*axis / batch_)) return std::nullopt;
    return axis - dims.begin();
  }

  [[nodiscard]] bool keeps_rows(const Node& node) const {
    const Traits& traits = node.op->traits();
    if (std::ranges::all_of(node.outputs,
                            [&](ValueId v) { return graph_.type(v).contents.has_value(); })) {
      return true;  // Shape arithmetic is judged where it is used.
    }
    const auto types = graph_.input_types(node);
    Inference in(types, node.outputs.size());
    in.batch = batch_;
    bool touches_rows = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      in.row_axes.push_back(row_axis(node.inputs[i]));
      if (holds_batch_size(node.inputs[i])) {
        if (!traits.sized_by_batch || !traits.shape_inputs.contains(i)) return false;
        touches_rows = true;
      }
      if (in.row_axes.back()) touches_rows = true;
    }
    if (!touches_rows) return true;
    in.subgraphs = [&](size_t index, const std::vector<Type>& /*inputs*/) {
      const Graph& subgraph = node.subgraphs[index];
      std::vector<Type> outputs;
      outputs.reserve(subgraph.outputs.size());
      for (const auto& output : subgraph.outputs) outputs.push_back(subgraph.type(output.value));
      return outputs;
    };
    return apply_rule(*node.op, in) && in.keeps_rows &&
           std::ranges::all_of(node.outputs, [&](ValueId v) { return row_axis(v).has_value(); });
  }

  [[nodiscard]] std::optional<std::string> find_mixer_within(const Node& node) const {
    const auto has_rows = [&](ValueId value) { return row_axis(value).has_value(); };
    const auto* dispatch = node.as<Dispatch>();
    if (dispatch == nullptr || dispatch->isolates_rows()) return std::nullopt;
    if (std::ranges::none_of(node.inputs, has_rows)) return std::nullopt;
    for (size_t i = 0; i < node.subgraphs.size(); ++i) {
      const auto& wiring = dispatch->wiring()[i];
      const auto input =
          std::ranges::find_if(wiring, [&](size_t at) { return has_rows(node.inputs[at]); });
      if (input == wiring.end()) return node.full_label();
      // A subgraph that gets only some of the rows has a symbol of its own for their number.
      const Graph& subgraph = node.subgraphs[i];
      const ValueId inner = subgraph.inputs[static_cast<size_t>(input - wiring.begin())];
      const Dim& rows = subgraph.type(inner).dims->front();
      if (auto mixer = RowTracer(subgraph, rows.mentions(batch_) ? batch_ : rows).find_mixer()) {
        return mixer;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] bool holds_batch_size(ValueId value) const {
    return value != no_value &&
           std::ranges::any_of(graph_.type(value).contents.value_or(Dims{}),
                               [&](const Dim& d) { return d.mentions(batch_); });
  }

  const Graph& graph_;
  Dim batch_;
};

}  // namespace

std::optional<std::string> find_row_mixer(Graph graph, std::vector<bool> split) {
  const std::vector<bool> read = inputs_in_use(graph);
  for (size_t i = split.size(); i < graph.inputs.size(); ++i) {
    const auto& dims = graph.type(graph.inputs[i]).dims;
    split.push_back(read[i] && (!dims || !dims->empty()));
  }
  const Dim batch = Dim::size("batch");
  Dims replaced;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (!split[i]) continue;
    ValueInfo& input = graph.values[graph.inputs[i]];
    auto& dims = input.type.dims;
    if (!dims || dims->empty() || dims->front().is_number()) {
      return fmt::format("input \"{}\", which has no batch axis", input.name);
    }
    replaced.push_back(std::exchange(dims->front(), batch));
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ValueInfo& input = graph.values[graph.inputs[i]];
    const Dims dims = input.type.dims.value_or(Dims{});
    if (read[i] && std::ranges::find_first_of(dims, replaced) != dims.end()) {
      return fmt::format("input \"{}\", whose size depends on the number of rows", input.name);
    }
  }
  if (const auto problems = infer_types(graph); !problems.empty()) return problems[0].what();
  return RowTracer(graph, batch).find_mixer();
}

bool sizes_follow(std::span<const Type> inputs, std::span<const Type> outputs) {
  Dims given;
  for (const Type& type : inputs)
    std::ranges::copy(type.dims.value_or(Dims{}), std::back_inserter(given));
  const auto is_given = [&](const Dim& symbol) { return std::ranges::count(given, symbol) != 0; };
  const auto follows = [&](const Dim& dim) { return std::ranges::all_of(dim.symbols(), is_given); };
  return std::ranges::all_of(outputs, [&](const Type& type) {
    return type.dims && std::ranges::all_of(*type.dims | std::views::drop(1), follows);
  });
}

std::vector<bool> inputs_in_use(const Graph& graph) {
  std::vector<bool> read(graph.values.size());
  for (const auto& output : graph.outputs) read[output.value] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != no_value) read[input] = true;
    }
  }
  std::vector<bool> result;
  result.reserve(graph.inputs.size());
  for (const ValueId input : graph.inputs) result.push_back(read[input]);
  return result;
}

}  // namespace troupe
