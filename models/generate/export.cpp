// The ensemble as plain graphs, for another runtime to search with.
#include <cmath>

#include "graph/passes/editor.hpp"
#include "graph/passes/passes.hpp"
#include "models/generate/builder.hpp"
#include "models/generate/generate.hpp"
#include "models/generate/search.hpp"

namespace troupe {
namespace {

using generate::Builder;
using generate::Cache;
using generate::Ensemble;
using generate::Member;

/// Each layer cuts its cross-attention keys into heads by a shape that it reads from the layer
/// below, which would bring the whole decoder into the encoder's file. A constant does as well.
void detach_decoder(Graph& start) {
  const Dim batch = Dim::size("batch");
  for (const ValueId input : start.inputs) {
    if (auto& dims = start.values[input].type.dims; dims && !dims->empty()) dims->front() = batch;
  }
  expand_composites(start);
  infer_types(start);
  const Editor editor(start);
  for (const auto& output : start.outputs) {
    const Node* turn = editor.producer(output.value, "Transpose");
    Node* cut = turn != nullptr ? editor.producer(turn->input(0), "Reshape") : nullptr;
    const Dims* flat = cut != nullptr ? editor.dims(cut->input(0)) : nullptr;
    const Dims* heads = cut != nullptr ? editor.dims(cut->outputs[0]) : nullptr;
    if (flat == nullptr || heads == nullptr || flat->size() != 3 || heads->size() != 4 ||
        !(*heads)[2].is_number() || !(*heads)[3].is_number() ||
        flat->back() != (*heads)[2] * (*heads)[3]) {
      continue;
    }
    cut->inputs[1] = Builder(start).integers({0, 0, (*heads)[2].number(), (*heads)[3].number()});
    cut->attributes.erase("allowzero");
  }
  tidy(start);
}

/// The ensemble's [batch, vocabulary] scores, from each member's log-probabilities.
ValueId combine(Builder& build, const Ensemble& ensemble, const std::vector<ValueId>& members) {
  const bool logs = ensemble.options.combine == GenerateOptions::Combine::log_prob;
  std::vector<ValueId> terms;
  for (size_t i = 0; i < members.size(); ++i) {
    const float weight = ensemble.weights[i];
    if (weight == 0) continue;
    const ValueId number = build.constant(Tensor::scalar(logs ? weight : std::log(weight)));
    terms.push_back(build.add(logs ? "Mul" : "Add", {members[i], number}));
  }
  if (logs) return build.add("Sum", terms);
  const ValueId top = build.add("Max", terms);
  for (ValueId& term : terms) term = build.add("Exp", {build.add("Sub", {term, top})});
  return build.add("Add", {top, build.add("Log", {build.add("Sum", terms)})});
}

}  // namespace

std::vector<Graph> generation_exports(const Node& node) {
  const auto* search = node.as<generate::Generate>();
  if (search == nullptr) return {};
  const Ensemble& ensemble = search->ensemble();
  std::vector<Graph> graphs{{.name = "encoder.onnx"}, {.name = "decoder_step.onnx"}};
  Builder start(graphs[0]);
  Builder step(graphs[1]);
  std::vector<ValueId> log_probs;
  for (const auto& folder : ensemble.options.members) {
    Member member(folder, "");
    if (!member.decoder_only) detach_decoder(member.start);
    const std::string prefix = fmt::format("member{}.", log_probs.size() + 1);
    const auto shared = [&](const ValueInfo& input) { return start.input(input.name, input.type); };
    for (const auto& [name, value] : start.call(member.start, shared, prefix)) {
      start.output(prefix + name, value);
    }
    const auto supply = [&](const ValueInfo& input) {
      const bool own = std::ranges::count(member.caches, input.name, &Cache::name) != 0;
      return step.input(own ? prefix + input.name : input.name, input.type);
    };
    for (const auto& [name, value] : step.call(member.step, supply, prefix)) {
      if (name != "logits") {
        step.output(prefix + name, value);
        continue;
      }
      const ValueId logits = step.add("Flatten", {value}, {{"axis", int64_t{-1}}});
      log_probs.push_back(step.add("LogSoftmax", {logits}));
    }
  }
  auto& outputs = graphs[1].outputs;
  outputs.insert(outputs.begin(), {"log_probs", combine(step, ensemble, log_probs)});
  for (Graph& graph : graphs) {
    tidy(graph);
    expand_composites(graph);
    infer_types(graph);
  }
  return graphs;
}

}  // namespace troupe
