// Relu(Mul(Relu(Mul(a, b)), c))   =>   Elementwise(a, b, c)
//
// A node joins its readers if they are all in one group, so a value that is read twice, as in
// x * sigmoid(x), does not end a chain. Constants of one element become part of the formula.
#include <map>

#include "graph/ops/elementwise.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// The node's formula, if it is one that runs on float32 vectors.
std::optional<Formula> vector_formula(const Editor& editor, const Node& node) {
  const auto* op = node.as<Elementwise>();
  const auto is_float = [&](ValueId value) { return editor.float_dims(value) != nullptr; };
  if (op == nullptr || !is_float(node.outputs[0]) || !std::ranges::all_of(node.inputs, is_float)) {
    return std::nullopt;
  }
  if (node.type == "Pow") {
    const auto exponent = editor.scalar(node.input(1));
    if (exponent == 2.0F) return formula_of([](Expr x) { return x * x; });
    if (exponent == 3.0F) return formula_of([](Expr x) { return x * x * x; });
  }
  return op->formula().has_vector_form() ? std::optional(op->formula()) : std::nullopt;
}

class Group {
 public:
  Group(const Editor& editor, const Node& last)
      : editor_(editor), dims_(*editor.dims(last.outputs[0])) {}

  /// Adds a node that comes before all those in the group, unless the group would grow too large.
  bool add(const Node& node, Formula formula) {
    std::map<ValueId, size_t> reads = reads_;
    reads.erase(node.outputs[0]);
    for (const ValueId input : node.inputs) {
      if (!is_inlined(input, node)) ++reads[input];
    }
    if (reads.size() > Formula::max_inputs ||
        terms_ + formula.terms.size() + Formula::max_inputs > Formula::max_terms) {
      return false;
    }
    terms_ += formula.terms.size();
    reads_ = std::move(reads);
    members_.emplace_back(&node, std::move(formula));
    return true;
  }

  /// Whether only this group reads `value`, and it would not compute any element of it twice.
  [[nodiscard]] bool can_absorb(ValueId value) const {
    const auto reads = reads_.find(value);
    return reads != reads_.end() && reads->second == editor_.uses(value) &&
           !is_repeated(*editor_.dims(value), dims_);
  }

  [[nodiscard]] Node fused() const {
    Node node{.type = members_.size() > 1 ? "Elementwise" : members_[0].first->type};
    Formula whole;
    std::map<ValueId, uint8_t> terms;
    for (const auto& [member, formula] : std::views::reverse(members_)) {
      std::vector<uint8_t> arguments;
      for (const ValueId input : member->inputs) {
        if (!is_inlined(input, *member) && !terms.contains(input)) {
          terms[input] = whole.add({Primitive::input, {static_cast<uint8_t>(node.inputs.size())}});
          node.inputs.push_back(input);
        }
        arguments.push_back(
            is_inlined(input, *member)
                ? whole.add({Primitive::constant, {}, editor_.scalar(input).value_or(0)})
                : terms.at(input));
      }
      terms[member->outputs[0]] = whole.add(formula, arguments);
    }
    node.op = std::make_shared<const Elementwise>(std::move(whole), Elementwise::Typing::floating);
    return node;
  }

 private:
  /// A scalar stays an input if it is what gives the reader its rank.
  [[nodiscard]] bool is_inlined(ValueId value, const Node& reader) const {
    return editor_.scalar(value) && std::ranges::any_of(reader.inputs, [&](ValueId other) {
             return !editor_.scalar(other) &&
                    editor_.dims(other)->size() >= editor_.dims(value)->size();
           });
  }

  const Editor& editor_;
  const Dims& dims_;
  std::vector<std::pair<const Node*, Formula>> members_;  // Last first.
  std::map<ValueId, size_t> reads_;
  size_t terms_ = 0;
};

}  // namespace

void fuse_elementwise(Graph& graph) {
  Editor editor(graph);
  std::deque<std::pair<Node*, Group>> groups;
  std::vector<Group*> reader_group(graph.values.size());
  for (Node& node : std::views::reverse(graph.nodes)) {
    const auto formula = vector_formula(editor, node);
    if (!formula) continue;
    Group* group = reader_group[node.outputs[0]];
    if (group == nullptr || !group->can_absorb(node.outputs[0]) || !group->add(node, *formula)) {
      group = &groups.emplace_back(&node, Group(editor, node)).second;
      group->add(node, *formula);
    }
    for (const ValueId input : node.inputs) reader_group[input] = group;
  }
  for (auto& [last, group] : groups) editor.replace(*last, group.fused());
  tidy(graph);
}

}  // namespace troupe
