// The `tokenize`, `detokenize` and `pool` steps.
#include "models/pipeline/kinds.hpp"
#include "models/text/text_ops.hpp"

namespace troupe::pipeline {
namespace {

void lower_tokenize(StepBuilder& step) {
  TokenizeOptions options;
  if (const Item* length = step.option("max_length")) options.max_length = length->integer(1);
  if (const Item* prefix = step.option("prefix")) options.prefix = prefix->word();
  if (const Item* overflow = step.option("overflow")) {
    options.refuse_overflow = overflow->choice({"truncate", "error"}) == 1;
  }
  Node node{.type = "Tokenize", .label = "tokenize"};
  node.op = std::make_shared<const Tokenize>(step.subject().path(), std::move(options));
  const Type text = Type::tensor(DType::string, std::nullopt);
  node.inputs = step.wire({{"text", text}, {"pair", text, true}});
  std::erase(node.inputs, no_value);
  const auto results = step.add(std::move(node), 4);
  for (size_t i = 0;
       const char* name : {"input_ids", "attention_mask", "token_type_ids", "truncated"}) {
    step.output(name, results[i++]);
  }
}

void lower_detokenize(StepBuilder& step) {
  Node node{.type = "Detokenize", .label = "detokenize"};
  node.op = std::make_shared<const Detokenize>(step.subject().path());
  node.inputs = step.wire({{"input_ids"}});
  step.output("text", step.add(std::move(node), 1)[0]);
}

void lower_pool(StepBuilder& step) {
  enum class Pool : uint8_t { mean, cls, max };
  const auto pool = static_cast<Pool>(step.subject().choice({"mean", "cls", "max"}));
  const Item* normalize = step.option("normalize");
  const bool unit_length = normalize != nullptr && normalize->flag();
  const Dim batch = Dim::size("batch");
  const Dim tokens = Dim::size("tokens");
  const auto inputs = step.wire(
      {{"values", Type::tensor(DType::undefined, Dims{batch, tokens, Dim::size("width")})},
       {"mask", Type::tensor(DType::undefined, Dims{batch, tokens}), true}});
  const ValueId values = inputs[0];
  const bool masked = inputs[1] != no_value && pool != Pool::cls;
  if (!masked && pool != Pool::cls && !step.type(values).dims->at(1).is_number() &&
      step.upstream<Tokenize>(values) != nullptr) {
    step.subject().reject(
        "the tokens are padded, so pooling needs their mask: in: {{values: ..., mask: ...}}");
  }

  const auto axes = [&](int64_t axis) { return step.constant(Tensor::of<int64_t>({1}, {axis})); };
  const auto like = [&](ValueId value) { return step.add("CastLike", {value, values}); };
  const auto number = [&](float value) { return like(step.constant(Tensor::scalar(value))); };
  const auto over_tokens = [&](const char* reduction, ValueId value) {
    return step.add(reduction, {value, axes(1)}, {{"keepdims", int64_t{0}}});
  };
  const ValueId mask = masked ? step.add("Unsqueeze", {inputs[1], axes(2)}) : no_value;
  ValueId result = no_value;
  if (pool == Pool::cls) {
    result = step.add("Gather", {values, step.constant(Tensor::scalar<int64_t>(0))},
                      {{"axis", int64_t{1}}});
  } else if (!masked) {
    result = over_tokens(pool == Pool::mean ? "ReduceMean" : "ReduceMax", values);
  } else if (pool == Pool::max) {
    const ValueId real = step.add("Cast", {mask}, {{"to", static_cast<int64_t>(DType::boolean)}});
    result = over_tokens("ReduceMax", step.add("Where", {real, values, number(-1e9F)}));
  } else {
    const ValueId shares = like(mask);
    result = step.add("Div", {over_tokens("ReduceSum", step.add("Mul", {values, shares})),
                              step.add("Max", {over_tokens("ReduceSum", shares), number(1e-9F)})});
  }
  if (unit_length) {
    const ValueId length = step.add("ReduceL2", {result, axes(1)});
    result = step.add("Div", {result, step.add("Max", {length, number(1e-12F)})});
  }
  step.output("output", result);
}

}  // namespace

StepKind tokenize_step() {
  return {"tokenize", {"max_length", "prefix", "overflow"}, lower_tokenize};
}

StepKind detokenize_step() { return {"detokenize", {}, lower_detokenize}; }

StepKind pool_step() { return {"pool", {"normalize"}, lower_pool}; }

}  // namespace troupe::pipeline
