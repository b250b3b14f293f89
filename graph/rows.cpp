#include "graph/rows.hpp"

#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

class RowTracer {
 public:
  explicit RowTracer(const Graph& graph, Dim batch) : graph_(graph), batch_(std::move(batch)) {}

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
    return !traits.dynamic && apply_rule(*node.op, in) && in.keeps_rows &&
           std::ranges::all_of(node.outputs, [&](ValueId v) { return row_axis(v).has_value(); });
  }

 private:
  [[nodiscard]] bool holds_batch_size(ValueId value) const {
    return value != no_value &&
           std::ranges::any_of(graph_.type(value).contents.value_or(Dims{}),
                               [&](const Dim& d) { return d.mentions(batch_); });
  }

  const Graph& graph_;
  Dim batch_;
};

}  // namespace

std::optional<std::string> find_row_mixer(Graph graph) {
  const Dim batch = Dim::size("batch");
  for (const ValueId input : graph.inputs) {
    auto& dims = graph.values[input].type.dims;
    if (!dims || dims->empty() || dims->front().is_number()) {
      return fmt::format("input \"{}\", which has no batch axis", graph.values[input].name);
    }
    dims->front() = batch;
  }
  if (const auto problems = infer_types(graph); !problems.empty()) return problems[0].what();
  const RowTracer tracer(graph, batch);
  for (const Node& node : graph.nodes) {
    if (!tracer.keeps_rows(node)) return node.label;
  }
  for (const auto& output : graph.outputs) {
    if (tracer.row_axis(output.value) != 0 ||
        graph.type(output.value).dims.value_or(Dims{0}).front() != batch) {
      return fmt::format("output \"{}\", whose first axis is not the batch", output.name);
    }
  }
  return std::nullopt;
}

}  // namespace troupe
