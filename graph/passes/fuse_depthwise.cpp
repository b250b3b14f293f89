// depthwise(pointwise(x))   =>   ExpandedConv(x)
//
// The image between them is the largest in a MobileNet or an EfficientNet, and is never stored.
#include "graph/kernels/depthwise.hpp"
#include "graph/ops/window.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

/// Takes an image, and the packed weights and the bias of each convolution.
struct ExpandedConv final : Operator {
  PackedConv pointwise;
  PackedConv depthwise;

  ExpandedConv(PackedConv first, PackedConv second)
      : pointwise(std::move(first)), depthwise(std::move(second)) {}

  void infer(Inference& in) const override {
    const Type* image = &in.input(0);
    Inference first({&image, 1}, 1);
    pointwise.infer(first);
    image = &first.output();
    Inference second({&image, 1}, 1);
    depthwise.infer(second);
    in.output() = second.output();
    in.multiply_adds = *first.multiply_adds + *second.multiply_adds;
  }

  void run(const Invocation& call) const override {
    Shape shape = call.in(0).shape();
    shape[1] = pointwise.channels();
    Value between = Tensor(DType::float32, shape, nullptr, nullptr, Layout::channels_last);
    const std::array<const Value*, 3> later{&between, call.inputs[3], call.inputs[4]};
    pointwise_then_depthwise(
        pointwise.problem({call.inputs.first(3), {&between, 1}, call.workers, call.memory}),
        depthwise.problem({later, call.outputs, call.workers, call.memory}), call.workers);
  }
};

/// Null unless `node` is a convolution without a residual.
const PackedConv* plain_conv(const Node* node) {
  return node != nullptr && node->input(Weighted::residual) == no_value ? node->as<PackedConv>()
                                                                        : nullptr;
}

}  // namespace

void fuse_depthwise(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    const Node* source = editor.sole(node.input(0));
    const PackedConv* first = plain_conv(source);
    const PackedConv* second = plain_conv(&node);
    if (first == nullptr || second == nullptr || !first->is_pointwise() ||
        !second->is_depthwise()) {
      return;
    }
    const Dims& before = *editor.dims(source->input(0));
    const Dims& between = *editor.dims(node.input(0));
    if (before.size() > 4 || !std::equal(before.begin() + 2, before.end(), between.begin() + 2))
      return;
    editor.replace(node, {.type = "ExpandedConv",
                          .inputs = {source->input(0), source->input(Weighted::weights),
                                     source->input(Weighted::bias), node.input(Weighted::weights),
                                     node.input(Weighted::bias)},
                          .op = std::make_shared<const ExpandedConv>(*first, *second)});
  });
}

}  // namespace troupe
