#include "models/generate/subgraphs.hpp"

#include <cmath>

#include "graph/ops/cached_attention.hpp"
#include "graph/ops/linear.hpp"
#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"
#include "models/generate/builder.hpp"
#include "models/generate/one_position.hpp"
#include "models/generate/projection.hpp"

namespace troupe::generate {
namespace {

Type tensor_type(DType dtype, Dims dims) { return Type::tensor(dtype, std::move(dims)); }

/// Swaps [rows, heads, positions, depth] and [rows, positions, heads, depth].
ValueId turn_heads(Builder& build, const Cache& cache, ValueId value) {
  if (cache.entry.size() != 2) return value;
  return build.add("Transpose", {value}, {{"perm", Ints{0, 2, 1, 3}}});
}

/// The value for a model's input, in the element type that the model wants.
ValueId supply(Builder& build, const Named& known, const ValueInfo& input) {
  const auto found = known.find(input.name);
  if (found == known.end()) unsupported("the input \"{}\" is not supported", input.name);
  return build.add("Cast", {found->second}, {{"to", static_cast<int64_t>(input.type.dtype)}});
}

Graph make_start(const Member& member) {
  Graph graph{.name = "encoder"};
  Builder build(graph);
  Named known;
  if (member.features) {
    known["input_features"] = build.input("input_features", *member.features);
  } else {
    const Type type = tensor_type(DType::int64, {Dim::size("rows"), Dim::size("length")});
    for (const auto* name : {"input_ids", "attention_mask", "position_ids"}) {
      known[name] = build.input(name, type);
    }
  }
  const Named filled =
      build.call(member.start, [&](const ValueInfo& input) { return supply(build, known, input); });
  for (const Cache& cache : member.caches) {
    const auto found = filled.find(cache.name);
    if (found != filled.end()) build.output(cache.name, turn_heads(build, cache, found->second));
  }
  normalize(graph);
  return graph;
}

/// The position that a step adds to a cache.
ValueId newest_position(const Editor& editor, Builder& build, ValueId present) {
  const Node* concat = editor.producer(present, "Concat");
  if (concat != nullptr && concat->inputs.size() == 2) return concat->input(1);
  return build.add(
      "Slice", {present, build.integers({-1}), build.integers({INT64_MAX}), build.integers({2})});
}

/// A step that gives [rows,1,vocabulary] logits, with `normalizers` as yet a copy of those.
Graph make_step(const Member& member, bool& takes_positions) {
  Graph graph{.name = "decoder"};
  Builder build(graph);
  const Dim rows = Dim::size("rows");
  const Dim past = Dim::size("past");
  const Dim source = Dim::size("source");
  Named known;
  const auto input = [&](const std::string& name, DType dtype, const Dim& columns) {
    return known[name] = build.input(name, tensor_type(dtype, {rows, columns}));
  };
  input("input_ids", DType::int64, 1);
  input("places", DType::int32, past);
  input("source_places", DType::int32, source);
  input(member.decoder_only ? "attention_mask" : "decoder_attention_mask", DType::int64, past + 1);
  input("encoder_attention_mask", DType::int64, source);
  input("position_ids", DType::int64, 1);
  for (const Cache& cache : member.caches) {
    const ValueId pile = build.input(cache.name, {Value::Kind::sequence, DType::float32});
    const ValueId places = graph.inputs[cache.grows ? own_places : source_places];
    known[cache.name] = turn_heads(
        build, cache,
        build.add("Recall", {pile, places}, std::make_shared<const Recall>(cache.entry)));
  }
  const Named results = build.call(member.step, [&](const ValueInfo& wanted) {
    takes_positions = takes_positions || wanted.name == "position_ids";
    return supply(build, known, wanted);
  });

  build.output("logits", results.at("logits"));
  build.output("normalizers", results.at("logits"));
  const Editor editor(graph);
  for (const Cache& cache : member.caches) {
    if (!cache.grows) continue;
    const std::string name = present_name(cache.name);
    build.output(name, newest_position(editor, build, results.at(name)));
  }
  if (const auto attention = results.find("attention"); attention != results.end()) {
    const ValueId like = build.add(
        "Shape", {build.add("Unsqueeze", {graph.inputs[source_places], build.integers({1})})});
    const ValueId shape = build.add("Mul", {like, build.integers({1, -1, 1})});
    const ValueId by_head = build.add("Reshape", {attention->second, shape});
    build.output("attention", build.add("ReduceMean", {by_head, build.integers({1})},
                                        {{"keepdims", int64_t{0}}}));
  }
  tidy(graph);
  trust_table_slices(graph);
  normalize(graph);
  slice_early(graph);
  return graph;
}

/// logits = hidden x weights + bias.
struct Projection {
  ValueId hidden;
  Constant weights;
  std::vector<float> bias;
};

std::optional<Projection> find_projection(Graph& step, int64_t vocabulary) {
  const Editor editor(step);
  std::vector<float> bias(static_cast<size_t>(vocabulary));
  const Node* node = editor.producer(step.outputs[logits].value);
  for (; node != nullptr && node->type == "Add";) {
    const bool second = step.constant(node->input(1)) != nullptr;
    const Constant* term = step.constant(node->input(second ? 1 : 0));
    if (term == nullptr || term->shape().count() != vocabulary) return std::nullopt;
    std::ranges::transform(bias, term->read().to_vector<float>(), bias.begin(), std::plus{});
    node = editor.producer(node->input(second ? 0 : 1));
  }
  const Constant* weights = node != nullptr ? step.constant(node->input(1)) : nullptr;
  if (weights == nullptr || node->type != "MatMul" || weights->dtype() != DType::float32 ||
      weights->shape().size() != 2 || weights->shape()[1] != vocabulary) {
    return std::nullopt;
  }
  return Projection{node->input(0), *weights, std::move(bias)};
}

/// Looks tokens up in a table that is packed as the projection is. Weights are stored by content,
/// so tied embeddings then cost nothing, and others are still halved if they fit in 16 bits.
void pack_embeddings(Graph& graph, const Shape& projection) {
  for (Node& node : graph.nodes) {
    const Constant* table = node.type == "Gather" ? graph.constant(node.input(0)) : nullptr;
    if (table == nullptr || table->dtype() != DType::float32 ||
        table->shape() != Shape{projection[1], projection[0]} ||
        AttributeReader(node.attributes).integer("axis", 0) != 0) {
      continue;
    }
    node.inputs[0] =
        graph.add_constant(graph.values[node.input(0)].name, packed_constant(*table, true));
    node.type = "PackedGather";
    node.op = std::make_shared<const PackedGather>(projection[0], projection[1]);
  }
}

/// Builds the `shortlist` graph, and returns the step's logits for the batch's tokens.
ValueId project_listed(const std::optional<Projection>& projection, ValueId all, Graph& step,
                       Graph& shortlist) {
  Builder listing(shortlist);
  Builder build(step);
  const Dim listed = Dim::size("listed");
  const ValueId tokens = listing.input("tokens", tensor_type(DType::int32, {listed}));
  const auto pass_on = [&](const std::string& name, ValueId value, DType dtype, const Dim& size) {
    listing.output(name, value);
    return build.input(name, tensor_type(dtype, {size}));
  };
  if (!projection) {
    return build.add("Gather", {all, pass_on("listed", tokens, DType::int32, listed)},
                     {{"axis", int64_t{-1}}});
  }
  const Shape& shape = projection->weights.shape();
  const ValueId table = shortlist.add_constant("", packed_constant(projection->weights, false));
  const ValueId rows = listing.add("PackedGather", {table, tokens},
                                   std::make_shared<const PackedGather>(shape[0], shape[1]));
  const ValueId weights =
      pass_on("listed_weights", listing.add("PackRows", {rows}, std::make_shared<const PackRows>()),
              DType::float32, Dim::size());
  const ValueId biases = listing.constant(to_tensor(projection->bias));
  const ValueId bias =
      pass_on("listed_bias", listing.add("Gather", {biases, tokens}), DType::float32, listed);
  return build.add("PackedProduct", {projection->hidden, weights, bias},
                   std::make_shared<const PackedProduct>());
}

}  // namespace

Subgraphs::Subgraphs(const Member& member, const Rules& rules, bool shortlisted)
    : start(make_start(member)), shortlist{.name = "shortlist"} {
  step = make_step(member, takes_positions);
  ValueId scores = step.outputs[logits].value;
  const Type& type = step.type(scores);
  if (type.dtype != DType::float32 || !type.dims || type.dims->size() < 2 ||
      !type.dims->back().is_number()) {
    unsupported("its logits are {}, but must be float32[batch,1,vocabulary]", describe(type));
  }
  vocabulary = type.dims->back().number();
  for (const Token token : rules.named_tokens()) {
    if (token >= vocabulary) fail("the config names token {}, but there are {}", token, vocabulary);
  }

  Builder build(step);
  if (rules.drops_pad && rules.pad < vocabulary) {
    std::vector<float> bias(static_cast<size_t>(vocabulary));
    bias[static_cast<size_t>(rules.pad)] = -INFINITY;
    scores = step.outputs[logits].value =
        build.add("Add", {scores, build.constant(to_tensor(bias))});
  }
  const auto projection = find_projection(step, vocabulary);
  if (projection) {
    pack_embeddings(start, projection->weights.shape());
    pack_embeddings(step, projection->weights.shape());
  }
  const auto flatten = [&](ValueId value) {
    return build.add("Flatten", {value}, {{"axis", int64_t{-1}}});
  };
  if (shortlisted) {
    const Dim rows = step.type(step.inputs[last_tokens]).dims->front();
    const ValueId columns = build.input("columns", tensor_type(DType::int32, {rows, Dim::size()}));
    scores = project_listed(projection, scores, step, shortlist);
    scores =
        build.add("PickLogits", {flatten(scores), columns}, std::make_shared<const PickLogits>());
  } else {
    scores = flatten(scores);
  }
  step.outputs[logits].value = scores;
  step.outputs[normalizers].value =
      build.add("LogSoftmaxTerms", {scores}, std::make_shared<const LogSoftmaxTerms>());
  tidy(start);
  tidy(step);
}

}  // namespace troupe::generate
