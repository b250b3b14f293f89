// activation(clamp(Conv(x, w) * factor + shift + residual))   =>   Conv(x, w * factor, shift,
// residual)
//
// The same goes for Linear. BatchNormalization is a factor and a shift.
#include <cmath>

#include "graph/kernels/elementwise.hpp"
#include "graph/ops/elementwise.hpp"
#include "graph/ops/normalization.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"

namespace troupe {
namespace {

// Each absorbed factor is one more recipe on the weights, so their number is bounded.
constexpr size_t max_absorbed = 32;

/// `a` and `b` combined elementwise, in the shape of `a`.
Tensor combine(const Tensor& a, Primitive primitive, const Tensor& b) {
  const Formula formula = formula_of([&](Expr x, Expr y) { return x.apply(primitive, y); });
  const VectorCode code(formula);
  Tensor result(DType::float32, a.shape());
  ThisThread worker;
  elementwise(formula, &code, std::array{&a, &b}, result, worker);
  return result;
}

/// A copy of a weighted node, to which its reader is being added.
class Fusion {
 public:
  Fusion(Editor& editor, const Node& source)
      : editor_(editor),
        op_(*source.as<Weighted>()),
        dims_(*editor.dims(source.outputs[0])),
        node_{
            .type = source.type, .label = source.label, .inputs = source.inputs, .op = source.op} {}

  /// Null unless `value` comes from a weighted node and has no other reader.
  static const Node* source_of(const Editor& editor, ValueId value) {
    const Node* node = editor.sole(value);
    const bool fits = node != nullptr && node->as<Weighted>() != nullptr &&
                      editor.dims(value) != nullptr && node->absorbed.size() < max_absorbed;
    return fits ? node : nullptr;
  }

  bool multiply(const Tensor& factors) {
    const auto finite = [](float x) { return std::isfinite(x); };
    if (!op_.epilogue().is_linear() || has(Weighted::residual) || !per_channel(factors.shape()) ||
        !std::ranges::all_of(factors.elements<float>(), finite)) {
      return false;
    }
    Shape shape{factors.count()};
    while (shape.size() + op_.channel_axis() < op_.weight_shape().size()) shape.push_back(1);
    const Constant weights = *editor_.graph().constant(node_.inputs[Weighted::weights]);
    set(Weighted::weights,
        {DType::float32, weights.shape(),
         [=] { return combine(weights.read(), Primitive::multiply, factors.reshaped(shape)); }});
    if (has(Weighted::bias)) update_bias(Primitive::multiply, factors);
    return true;
  }

  bool shift(const Tensor& shifts) {
    if (!op_.epilogue().is_linear() || !per_channel(shifts.shape())) return false;
    update_bias(Primitive::add, shifts);
    return true;
  }

  bool add(ValueId value) {
    const Constant* constant = editor_.graph().constant(value);
    if (constant != nullptr && per_channel(constant->shape())) return shift(constant->read());
    const Dims* dims = editor_.dims(value);
    if (!op_.epilogue().is_linear() || has(Weighted::residual) || dims->size() != dims_.size() ||
        broadcast(dims_, *dims) != dims_ || is_repeated(*dims, dims_)) {
      return false;
    }
    node_.inputs[Weighted::residual] = value;
    return true;
  }

  /// Applies a formula of the output alone.
  bool apply(const Formula& formula) {
    Weighted::Epilogue epilogue = op_.epilogue();
    if (epilogue.activation) return false;
    if (!epilogue.is_linear() || !as_clamp(formula, epilogue)) {
      epilogue = op_.epilogue();
      epilogue.activation = std::make_shared<const VectorCode>(formula);
    }
    node_.op = op_.with(std::move(epilogue));
    return true;
  }

  void commit(Node& reader) { editor_.replace(reader, std::move(node_)); }

 private:
  [[nodiscard]] bool has(Weighted::Input input) const { return node_.inputs[input] != no_value; }

  [[nodiscard]] bool per_channel(const Shape& shape) const {
    if (shape.size() > dims_.size()) return false;
    const size_t from_end = dims_.size() - op_.output_channel_axis(dims_.size());
    return shape.count() == 1 || (shape.count() == op_.channels() && shape.size() >= from_end &&
                                  shape[shape.size() - from_end] == op_.channels());
  }

  void set(Weighted::Input input, Constant constant) {
    node_.inputs[input] = editor_.graph().add_constant(node_.label, std::move(constant));
  }

  void update_bias(Primitive primitive, const Tensor& operand) {
    const Constant* bias = editor_.graph().constant(node_.inputs[Weighted::bias]);
    const auto channels = static_cast<size_t>(op_.channels());
    const Tensor old =
        bias != nullptr ? bias->read() : Tensor::of({op_.channels()}, std::vector<float>(channels));
    set(Weighted::bias, Constant(combine(old, primitive, operand.reshaped({operand.count()}))));
  }

  /// Recognises a lower bound, an upper bound, or the one and then the other.
  static bool as_clamp(const Formula& formula, Weighted::Epilogue& epilogue) {
    size_t term = formula.terms.size() - 1;
    for (const Primitive primitive : {Primitive::min, Primitive::max}) {
      const Formula::Term& step = formula.terms[term];
      if (step.primitive != primitive) continue;
      const Formula::Term& bound = formula.terms[step.operands[1]];
      if (bound.primitive != Primitive::constant || std::isnan(bound.constant)) return false;
      (primitive == Primitive::min ? epilogue.high : epilogue.low) =
          static_cast<float>(bound.constant);
      term = step.operands[0];
    }
    return formula.terms[term].primitive == Primitive::input;
  }

  Editor& editor_;
  const Weighted& op_;
  const Dims& dims_;
  Node node_;
};

/// The factor and shift of a BatchNormalization whose parameters are constants.
std::optional<std::pair<Tensor, Tensor>> affine_of(const Editor& editor, const Node& node) {
  std::array<Tensor, 4> parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Constant* constant = editor.graph().constant(node.input(i + 1));
    if (constant == nullptr) return std::nullopt;
    parameters[i] = constant->read();
  }
  return node.as<BatchNorm>()->affine(parameters, editor.dims(node.outputs[0])->size());
}

void fuse_batch_norm(Editor& editor, Node& node) {
  const auto affine = affine_of(editor, node);
  if (!affine) return;
  if (const Node* source = Fusion::source_of(editor, node.input(0))) {
    Fusion fusion(editor, *source);
    if (fusion.multiply(affine->first) && fusion.shift(affine->second)) return fusion.commit(node);
  }
  // On its own it is an elementwise node, which can take any layout and join a chain.
  Graph& graph = editor.graph();
  editor.replace(node, {.type = node.type,
                        .inputs = {node.input(0), graph.add_constant("", Constant(affine->first)),
                                   graph.add_constant("", Constant(affine->second))},
                        .op = Elementwise::of(Elementwise::Typing::floating,
                                              [](Expr x, Expr a, Expr b) { return x * a + b; })});
}

void fuse_arithmetic(Editor& editor, Node& node) {
  for (const auto& [product, other] : either_order(node)) {
    const Node* source = Fusion::source_of(editor, product);
    if (source == nullptr) continue;
    Fusion fusion(editor, *source);
    const Constant* constant = editor.graph().constant(other);
    if (node.type == "Add" ? fusion.add(other)
                           : constant != nullptr && fusion.multiply(constant->read())) {
      return fusion.commit(node);
    }
  }
}

void fuse_activation(Editor& editor, Node& node) {
  const Node* source = Fusion::source_of(editor, node.input(0));
  if (source == nullptr || *editor.dims(node.input(0)) != *editor.dims(node.outputs[0])) return;
  if (Fusion fusion(editor, *source); fusion.apply(node.as<Elementwise>()->formula()))
    fusion.commit(node);
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    if (editor.float_dims(node.outputs[0]) == nullptr) return;
    if (node.as<BatchNorm>() != nullptr) return fuse_batch_norm(editor, node);
    if (node.as<Elementwise>() != nullptr && (node.type == "Add" || node.type == "Mul")) {
      fuse_arithmetic(editor, node);
    }
  });
}

void fuse_activations(Graph& graph) {
  Editor editor(graph);
  editor.rewrite([&](Node& node) {
    const auto* op = node.as<Elementwise>();
    if (op != nullptr && node.inputs.size() == 1 && op->formula().has_vector_form() &&
        editor.float_dims(node.outputs[0]) != nullptr) {
      fuse_activation(editor, node);
    }
  });
}

}  // namespace troupe
