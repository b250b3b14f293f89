#include "models/generate/member.hpp"

#include <algorithm>

#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"
#include "models/generate/builder.hpp"
#include "models/load.hpp"

namespace troupe::generate {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view past_prefix = "past_key_values";
constexpr std::string_view encoded = "encoder_hidden_states";

ValueId find_input(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find_if(
      graph.inputs, [&](ValueId input) { return graph.values[input].name == name; });
  return found == graph.inputs.end() ? no_value : *found;
}

ValueId find_output(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.outputs, name, &Graph::Output::name);
  if (found == graph.outputs.end()) fail("{} has no output \"{}\"", graph.name, name);
  return found->value;
}

/// A merged decoder with one side of its `If` chosen. Any other stays as it is.
Graph with_branch(Graph decoder, bool with_past) {
  const ValueId flag = find_input(decoder, "use_cache_branch");
  if (flag == no_value) return decoder;
  decoder.set_constant(flag, Constant(Tensor::scalar(with_past).reshaped({1})));
  std::erase(decoder.inputs, flag);
  inline_branches(decoder);
  return decoder;
}

/// The decoder for the first tokens, and that for later ones.
std::pair<Graph, Graph> read_decoders(const fs::path& folder) {
  const fs::path first = folder / "decoder_model.onnx";
  const fs::path later = folder / "decoder_with_past_model.onnx";
  if (fs::exists(first) && fs::exists(later)) return {load(first).graph(), load(later).graph()};
  for (const auto* name : {"decoder_model_merged.onnx", "model.onnx"}) {
    if (!fs::exists(folder / name)) continue;
    const Model merged = load(folder / name);
    return {with_branch(merged.graph(), false), with_branch(merged.graph(), true)};
  }
  fail(
      "it needs decoder_model_merged.onnx, or decoder_model.onnx and "
      "decoder_with_past_model.onnx; export it with a task that ends in \"-with-past\"");
}

Cache cache_of(const ValueInfo& input) {
  const bool has_heads = input.name != encoded;
  Dims dims = input.type.dims.value_or(Dims{});
  const bool fits = input.type.dtype == DType::float32 && dims.size() == (has_heads ? 4U : 3U);
  if (fits) dims = has_heads ? Dims{dims[1], dims[3]} : Dims{dims[2]};
  if (!fits || !all_numbers(dims)) {
    unsupported("the decoder's input \"{}\" is {}, but must be float32[{}]", input.name,
                describe(input.type),
                has_heads ? "batch,heads,length,depth" : "batch,length,width");
  }
  return {input.name, to_shape(dims),
          has_heads && input.name.find(".encoder.") == std::string::npos};
}

ValueId find_tensor(const Graph& graph, const std::string& name) {
  std::vector<std::string_view> softmaxes;
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      if (graph.values[output].name == name) return output;
      if (node.type == "Softmax") softmaxes.push_back(graph.values[output].name);
    }
  }
  fail("the decoder has no tensor \"{}\"{}", name,
       softmaxes.empty() ? "" : fmt::format("; its last Softmax gives \"{}\"", softmaxes.back()));
}

}  // namespace

std::string present_name(std::string_view cache) {
  return "present" + std::string(cache.substr(past_prefix.size()));
}

Member::Member(const fs::path& folder, const std::string& attention) {
  if (!fs::is_directory(folder)) fail("there is no such folder");
  Graph first;
  std::tie(first, step) = read_decoders(folder);
  decoder_only = find_input(first, encoded) == no_value;

  std::vector<Graph::Output> outputs{{"logits", find_output(step, "logits")}};
  const Editor readers(step);
  for (const ValueId input : step.inputs) {
    const ValueInfo& info = step.values[input];
    if (readers.uses(input) == 0) continue;
    if (!info.name.starts_with(past_prefix) && info.name != encoded) continue;
    if (!caches.emplace_back(cache_of(info)).grows) continue;
    outputs.push_back({present_name(info.name), find_output(step, present_name(info.name))});
  }
  if (outputs.size() == 1) {
    fail("{} has no past_key_values; export it with a task that ends in \"-with-past\"", step.name);
  }
  if (!attention.empty()) {
    if (decoder_only) unsupported("attention needs a model with an encoder");
    outputs.push_back({"attention", find_tensor(step, attention)});
  }
  step.outputs = std::move(outputs);
  tidy(step);

  Builder build(start);
  const auto as_input = [&](const ValueInfo& input) { return build.input(input.name, input.type); };
  ValueId hidden = no_value;
  if (!decoder_only) {
    const Model encoder = load(folder / "encoder_model.onnx");
    const Graph& graph = encoder.graph();
    hidden = build.call(graph, as_input).at(graph.outputs[0].name);
    const ValueId audio = find_input(graph, "input_features");
    if (audio != no_value) features = graph.type(audio);
  }
  const Type per_token = Type::tensor(DType::int64, Dims{Dim::size("batch"), Dim::size("length")});
  const ValueId rows = decoder_only ? build.input("input_ids", per_token) : hidden;
  const Named presents = build.call(first, [&](const ValueInfo& input) {
    if (input.name.starts_with(past_prefix)) {
      const Shape entry = cache_of(input).entry;
      return build.filled(Tensor::scalar(0.0F), rows, {entry[0], 0, entry[1]});
    }
    if (decoder_only) return as_input(input);
    if (input.name == encoded) return hidden;
    if (input.name == "encoder_attention_mask") return build.input("attention_mask", per_token);
    // What the encoder's caches hold does not depend on the decoder's own tokens.
    return build.filled(Tensor::scalar(1).as(input.type.dtype), rows, {1});
  });
  for (const Cache& cache : caches) {
    if (cache.grows != decoder_only) continue;
    if (cache.name != encoded) find_output(first, present_name(cache.name));
    build.output(cache.name,
                 cache.name == encoded ? hidden : presents.at(present_name(cache.name)));
  }
  tidy(start);
}

}  // namespace troupe::generate
