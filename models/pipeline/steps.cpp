#include "models/pipeline/steps.hpp"

#include <set>

#include "graph/passes/passes.hpp"
#include "memory/names.hpp"

namespace troupe::pipeline {

std::vector<const Fragment*> Step::fragments() const {
  if (!guard) return {&body};
  return {&body, &guard->otherwise, &guard->test};
}

size_t Steps::add(Step step) {
  if (step.is_input() && !step.outputs.empty()) {
    std::ranges::copy(step.outputs[0].type.dims.value_or(Dims{}), std::back_inserter(declared_));
  }
  index_.emplace(step.name, steps_.size());
  steps_.push_back(std::move(step));
  return steps_.size() - 1;
}

std::string Steps::name_of(Source source) const {
  const Step& step = steps_[source.step];
  return step.is_input() ? step.name : step.name + "." + (*this)[source].name;
}

std::vector<Source> Steps::find(const Item& reference) const {
  const std::string& text = reference.word();
  const size_t dot = index_.contains(text) ? std::string::npos : text.find('.');
  const auto found = index_.find(std::string_view(text).substr(0, dot));
  // Names that nothing defines were noted when the steps were put in order.
  if (found == index_.end() || steps_[found->second].outputs.empty()) throw FailedUpstream{};
  const Step& step = steps_[found->second];
  const std::string wanted = dot == std::string::npos ? "" : text.substr(dot + 1);

  std::vector<Source> sources;
  std::vector<std::string_view> names;
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Step::Output& output = step.outputs[i];
    if (!output.extra) names.push_back(output.name);
    if (dot == std::string::npos ? !output.extra : output.name == wanted) {
      sources.push_back({found->second, i});
    }
  }
  if (!sources.empty()) return sources;
  if (const auto reason = step.withheld.find(wanted); reason != step.withheld.end()) {
    reference.reject(R"("{}" gives no "{}": {})", step.name, wanted, reason->second);
  }
  reference.reject(R"("{}" has no output "{}"{})", step.name, wanted, suggest(wanted, names));
}

Source Steps::find_one(const Item& reference, std::string_view named) const {
  const auto sources = find(reference);
  std::vector<std::string> names;
  for (const Source source : sources) {
    if (sources.size() == 1 || (*this)[source].name == named) return source;
    names.push_back(name_of(source));
  }
  reference.reject("\"{}\" has {} outputs; name one: {}", reference.text, sources.size(),
                   quote_list({names.begin(), names.end()}, "or"));
}

std::vector<const Step*> Steps::ancestors(Source source) const {
  std::vector<const Step*> found{&steps_[source.step]};
  std::set<size_t> seen{source.step};
  for (size_t i = 0; i < found.size(); ++i) {
    for (const Fragment* fragment : found[i]->fragments()) {
      for (const Source input : fragment->sources) {
        if (seen.insert(input.step).second) found.push_back(&steps_[input.step]);
      }
    }
  }
  return found;
}

bool Steps::follows_rows(const Type& type, const Dim& rows) const {
  if (type.kind != Value::Kind::tensor) return false;
  if (!type.dims) return true;
  if (type.dims->empty()) return false;
  const Dim& first = type.dims->front();
  const auto is_stated = [&](const Dim& dim) {
    return dim.is_number() || std::ranges::count(declared_, dim) != 0;
  };
  // Sizes that were worked out, and not stated, may be equal without that being provable.
  return first == rows || (!first.is_number() && !(is_stated(first) && is_stated(rows)));
}

Graph normalized(Graph graph) {
  normalize(graph);
  return graph;
}

}  // namespace troupe::pipeline
