// Loop(bags) { ReduceSum(Gather(table, Slice(ids, starts[i], ends[i]))) }   =>   PooledLookup
// ReduceSum(Gather(table, ids), the last axis of the ids)                   =>   PooledLookup
//
// The first is PyTorch's export of EmbeddingBag, and the second that of a pooled Embedding.
#include "graph/ops/lookup.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

using Bags = PooledLookup::Bags;

/// The only element of a small integer or boolean tensor, as far as it is known.
std::optional<Dim> element(const Editor& editor, ValueId value) {
  if (value == no_value) return std::nullopt;
  const Type& type = editor.type(value);
  if (type.known && type.known->count() == 1 && !is_floating(type.dtype))
    return type.known->item<int64_t>();
  if (type.contents && type.contents->size() == 1) return type.contents->front();
  return std::nullopt;
}

bool is_table(const Graph& graph, ValueId value) {
  const Constant* table = graph.constant(value);
  return table != nullptr && table->dtype() == DType::float32 && table->shape().size() == 2;
}

const Node* gather_of(const Node* node) {
  const bool matches = node != nullptr && node->type == "Gather" &&
                       AttributeReader(node->attributes).integer("axis", 0) == 0;
  return matches ? node : nullptr;
}

/// How `node` pools the one axis that it drops, if that is the last but one of `rank`.
std::optional<BagMode> pooling(const Editor& editor, const Node* node, int64_t rank) {
  constexpr std::array<std::string_view, 3> types{"ReduceSum", "ReduceMean", "ReduceMax"};
  const auto* type = node != nullptr ? std::ranges::find(types, node->type) : types.end();
  if (type == types.end() || AttributeReader(node->attributes).flag("keepdims", true))
    return std::nullopt;
  const auto axis = element(editor, node->input(1));
  if (axis != Dim(rank - 2) && axis != Dim(-2)) return std::nullopt;
  return static_cast<BagMode>(type - types.begin());
}

/// Matches the body of a loop over bags, and gives its values as those of the graph outside.
class BagLoop {
 public:
  explicit BagLoop(Node& loop) : loop_(loop), body_(loop.subgraphs[0]) {}

  /// The table, ids, starts, ends and any weights, or nothing if the body is something else.
  std::vector<ValueId> match() {
    const Graph& graph = body_.graph();
    if (graph.outputs.size() != 2 || graph.inputs.size() != 2 + loop_.captures) return {};
    const ValueId goes_on = graph.outputs[0].value;
    if (goes_on != graph.inputs[1] && element(body_, goes_on) != Dim(1)) return {};
    const Node* reduce = body_.producer(graph.outputs[1].value);
    mode = pooling(body_, reduce, 2);
    if (!mode) return {};
    const Node* scale = body_.producer(reduce->input(0), "Mul");
    const Node* gather = gather_of(body_.producer((scale != nullptr ? scale : reduce)->input(0)));
    if (gather == nullptr) return {};
    std::vector<ValueId> values = slice(gather->input(1));
    if (values.empty()) return {};
    values.insert(values.begin(), outside(gather->input(0)));
    if (scale != nullptr) {
      const auto weights = slice(unsqueezed(scale->input(1), 1));
      if (weights.empty() || weights[1] != values[2] || weights[2] != values[3]) return {};
      values.push_back(weights[0]);
    }
    if (std::ranges::count(values, no_value) != 0) return {};
    return values;
  }

  std::optional<BagMode> mode;

 private:
  [[nodiscard]] ValueId outside(ValueId value) const {
    const auto captured = std::span(body_.graph().inputs).last(loop_.captures);
    const auto found = std::ranges::find(captured, value);
    return found == captured.end() ? no_value : *(loop_.inputs.end() - (captured.end() - found));
  }

  [[nodiscard]] ValueId unsqueezed(ValueId value, int64_t axis) const {
    const Node* node = body_.producer(value, "Unsqueeze");
    return node != nullptr && element(body_, node->input(1)) == Dim(axis) ? node->input(0)
                                                                          : no_value;
  }

  /// For `list[starts[i]:ends[i]]`, those three.
  [[nodiscard]] std::vector<ValueId> slice(ValueId value) const {
    const Node* node = body_.producer(value, "Slice");
    if (node == nullptr || node->inputs.size() != 4 || element(body_, node->input(3)) != Dim(0))
      return {};
    std::vector<ValueId> values{outside(node->input(0))};
    for (const ValueId bound : {node->input(1), node->input(2)}) {
      const Node* pick = gather_of(body_.producer(unsqueezed(bound, 0)));
      if (pick == nullptr || pick->input(1) != body_.graph().inputs[0]) return {};
      values.push_back(outside(pick->input(0)));
    }
    return values;
  }

  const Node& loop_;
  Editor body_;
};

/// Where the bags are the rows of a matrix that was flattened into `ids`, that matrix. It shows
/// that the rows of a batch are independent, which offsets do not.
ValueId matrix_of(const Editor& editor, ValueId ids, ValueId starts, ValueId ends) {
  const Node* flatten = editor.producer(ids, "Reshape");
  const Node* offsets = editor.producer(starts, "Concat");
  const Node* later = editor.producer(ends, "Slice");
  if (flatten == nullptr || offsets == nullptr || later == nullptr || offsets->inputs.size() != 2)
    return no_value;
  const Dims* dims = editor.dims(flatten->input(0));
  const Node* range = editor.producer(offsets->input(0), "Range");
  if (dims == nullptr || dims->size() != 2 || range == nullptr) return no_value;
  const Node* count = editor.producer(range->input(1), "ReduceProd");
  const bool counts_all = count != nullptr ? editor.type(count->input(0)).contents == *dims
                                           : element(editor, range->input(1)) == product(*dims);
  const bool steps_by_rows = counts_all && element(editor, range->input(0)) == Dim(0) &&
                             element(editor, range->input(2)) == dims->back() &&
                             element(editor, offsets->input(1)) == product(*dims);
  const bool ends_follow =
      later->input(0) == starts && element(editor, later->input(1)) == Dim(1) &&
      element(editor, later->input(2)) == Dim(INT64_MAX) &&
      (later->input(4) == no_value || element(editor, later->input(4)) == Dim(1));
  return steps_by_rows && ends_follow ? flatten->input(0) : no_value;
}

std::optional<Node> match_loop(const Editor& editor, Node& loop) {
  if (loop.type != "Loop" || loop.outputs.size() != 1 || loop.inputs.size() - loop.captures > 2)
    return {};
  const bool has_condition = loop.inputs.size() - loop.captures == 2 && loop.input(1) != no_value;
  if (has_condition && element(editor, loop.input(1)) != Dim(1)) return {};
  BagLoop body(loop);
  const auto values = body.match();
  const auto is_vector = [&](ValueId v) {
    return editor.dims(v) != nullptr && editor.dims(v)->size() == 1;
  };
  if (values.empty() || !is_table(editor.graph(), values[0]) ||
      !std::ranges::all_of(values | std::views::drop(1), is_vector) ||
      element(editor, loop.input(0)) != editor.dims(values[3])->front()) {
    return {};
  }
  const ValueId matrix =
      values.size() == 4 ? matrix_of(editor, values[1], values[2], values[3]) : no_value;
  return matrix != no_value ? PooledLookup(*body.mode, Bags::last_axis).node({values[0], matrix})
                            : PooledLookup(*body.mode, Bags::ragged).node(values);
}

std::optional<Node> match_reduction(const Editor& editor, const Node& node) {
  const Node* gather = gather_of(editor.sole(node.input(0)));
  const Dims* dims = editor.dims(node.input(0));
  if (gather == nullptr || dims == nullptr || dims->size() < 2 ||
      !is_table(editor.graph(), gather->input(0)))
    return {};
  const auto mode = pooling(editor, &node, std::ssize(*dims));
  // The mean and the maximum of nothing are not 0 here, as they are for a bag.
  const Dim& length = (*dims)[dims->size() - 2];
  if (!mode || (mode != BagMode::sum && !differ(length, 0))) return {};
  return PooledLookup(*mode, Bags::last_axis).node(gather->inputs);
}

}  // namespace

bool find_lookups(Graph& graph) {
  bool found = false;
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    auto lookup = node.subgraphs.empty() ? match_reduction(editor, node) : match_loop(editor, node);
    if (!lookup) return;
    editor.replace(node, *std::move(lookup));
    found = true;
  });
  return found;
}

}  // namespace troupe
