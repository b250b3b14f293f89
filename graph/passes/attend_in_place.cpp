// Attention(q, Concat(Recall(keys, places), k), Concat(Recall(values, places), v), bias)
//     =>   CachedAttention(q, keys, values, Bundle(places, bias), k, v)
//
// Cross-attention is the same without the Concats. Either way the past is no longer copied.
#include <map>

#include "graph/ops/cached_attention.hpp"
#include "graph/ops/movement.hpp"
#include "graph/ops/registry.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

struct Cached {
  const Node* recall = nullptr;
  ValueId newest = no_value;
};

/// Where an operand comes from. `order` makes it [rows, heads, positions, depth].
Cached cached_operand(const Editor& editor, ValueId value, const Ints& order) {
  const Ints by_head{0, 2, 1, 3};
  if (order == by_head) return {editor.producer(value, "Recall")};
  const Node* concat = editor.producer(value, "Concat");
  if (concat == nullptr || !std::ranges::is_sorted(order) || concat->inputs.size() != 2 ||
      concat->as<Concat>()->axis(4) != 2 || editor.dims(concat->input(1))->at(2) != 1) {
    return {};
  }
  const Node* turned = editor.producer(concat->input(0), "Transpose");
  if (turned == nullptr || turned->as<Transpose>()->order(4) != by_head) return {};
  return {editor.producer(turned->input(0), "Recall"), concat->input(1)};
}

/// Whether reading axes in `order` leaves the elements as they lie, with rows still first.
bool moves_nothing(const Dims& dims, Ints order) {
  if (order.empty() || order[0] != 0) return false;
  std::erase_if(order, [&](int64_t axis) { return dims[static_cast<size_t>(axis)] == 1; });
  return std::ranges::is_sorted(order);
}

void fuse(Editor& editor, Node& node, std::map<std::vector<ValueId>, ValueId>& bundles) {
  const Attention::Settings& settings = node.as<Attention>()->settings();
  if (settings.output_order.size() != 4 || settings.output_order[0] != 0) return;
  Ints key_order = settings.operands[Attention::key].order;
  std::swap(key_order[2], key_order[3]);
  const Cached keys = cached_operand(editor, node.input(Attention::key), key_order);
  const Cached values = cached_operand(editor, node.input(Attention::value),
                                       settings.operands[Attention::value].order);
  if (keys.recall == nullptr || values.recall == nullptr ||
      keys.recall->input(1) != values.recall->input(1) ||
      (keys.newest == no_value) != (values.newest == no_value)) {
    return;
  }
  const Shape& key = keys.recall->as<Recall>()->entry();
  const Shape& value = values.recall->as<Recall>()->entry();
  const Dims& query = *editor.dims(node.input(Attention::query));
  const Ints& order = settings.operands[Attention::query].order;
  if (!moves_nothing(query, order) || query[static_cast<size_t>(order[1])] != key[0] ||
      query[static_cast<size_t>(order[2])] != 1 || value[0] != key[0]) {
    return;
  }

  std::vector context{keys.recall->input(1), node.input(Attention::mask),
                      node.input(Attention::bias)};
  std::erase(context, no_value);
  auto [bundle, added] = bundles.try_emplace(context);
  if (added) {
    bundle->second = editor.add(
        {.type = "Bundle", .inputs = context, .op = std::make_shared<const Bundle>()}, node.label);
  }
  editor.replace(node,
                 {.type = "CachedAttention",
                  .inputs = {node.input(Attention::query), keys.recall->input(0),
                             values.recall->input(0), bundle->second, keys.newest, values.newest},
                  .op = std::make_shared<const CachedAttention>(
                      settings, CachedAttention::Sizes{key[0], key[1], value[1]})});
}

/// With one position a row, the transposes that put heads first are only views.
void reshape_instead(Editor& editor, Node& node) {
  const Dims* from = editor.dims(node.input(0));
  if (from == nullptr || !moves_nothing(*from, node.as<Transpose>()->order(from->size()))) return;
  Dims dims = *editor.dims(node.outputs[0]);
  dims[0] = 0;
  if (!all_numbers(dims)) return;
  const Shape shape = to_shape(dims);
  const Tensor sizes = Tensor::of({std::ssize(shape)}, Ints(shape.begin(), shape.end()));
  editor.replace(node, make_node("Reshape", {node.input(0),
                                             editor.graph().add_constant("", Constant(sizes))}));
}

}  // namespace

void attend_in_place(Graph& graph) {
  if (std::ranges::find(graph.nodes, "Recall", &Node::type) == graph.nodes.end()) return;
  std::map<std::vector<ValueId>, ValueId> bundles;
  Editor fuser(graph);
  fuser.rewrite([&](Node& node) {
    if (node.type == "Attention") fuse(fuser, node, bundles);
  });
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (node.type == "Transpose") reshape_instead(editor, node);
  });
}

}  // namespace troupe
