#include "models/pipeline/assemble.hpp"

#include <set>

#include "graph/ops/registry.hpp"
#include "graph/rows.hpp"
#include "models/pipeline/controls.hpp"

namespace troupe::pipeline {
namespace {

/// Where a step runs: the whole pipeline, or one branch of the step `guarded`.
struct Scope {
  size_t guarded = SIZE_MAX;
  /// 0 where the condition holds, and 1 elsewhere.
  size_t branch = 0;
  size_t depth = 0;

  friend auto operator<=>(const Scope&, const Scope&) = default;
};

/// Finds the narrowest scope for each step that the results need.
class Placement {
 public:
  Placement(const Steps& steps, const std::vector<Result>& results)
      : steps_(steps), homes_(steps.size()) {
    for (const Result& result : results) need(result.source, {});
    for (size_t index = steps.size(); index-- > 0;) {
      if (!homes_[index]) continue;
      const Step& step = steps[index];
      Scope& home = *homes_[index];
      for (Scope scope = home; scope.depth != 0; scope = parent(scope)) {
        const bool too_deep = step.guard && scope.depth + 1 >= limits::subgraph_depth;
        if (step.is_input() || too_deep || !can_run_in(step, scope)) home = parent(scope);
      }
      members_[home].insert(index);
      for (size_t part = 0; const Fragment* fragment : step.fragments()) {
        const Scope scope = step.guard && part < 2 ? branch(index, part) : home;
        for (const Source source : fragment->sources) need(source, scope);
        ++part;
      }
    }
  }

  [[nodiscard]] Scope branch(size_t step, size_t which) const {
    return {step, which, homes_[step].value_or(Scope{}).depth + 1};
  }

  /// In the order that they run.
  [[nodiscard]] std::set<size_t> members(const Scope& scope) const {
    const auto found = members_.find(scope);
    return found == members_.end() ? std::set<size_t>() : found->second;
  }

  /// Whether a step or a result reads it, or nothing needs its step at all.
  [[nodiscard]] bool is_kept(Source source) const {
    return needed_.contains(source) || !homes_[source.step];
  }

 private:
  [[nodiscard]] Scope parent(const Scope& scope) const { return *homes_[scope.guarded]; }

  void need(Source source, Scope scope) {
    needed_.insert(source);
    Scope other = homes_[source.step].value_or(scope);
    while (scope != other) {
      Scope& deeper = scope.depth > other.depth ? scope : other;
      deeper = parent(deeper);
    }
    homes_[source.step] = scope;
  }

  /// A branch that gets some of the rows can hold only steps that treat each row by itself.
  [[nodiscard]] bool can_run_in(const Step& step, const Scope& scope) const {
    const auto& rows = steps_[scope.guarded].guard->rows;
    return !rows || std::ranges::all_of(step.fragments(), [&](const Fragment* fragment) {
      Graph graph = fragment->graph;
      std::vector<bool> split;
      split.reserve(graph.inputs.size());
      for (const ValueId input : graph.inputs) {
        split.push_back(steps_.follows_rows(graph.type(input), *rows));
      }
      if (fragment == &step.body) {
        std::erase_if(graph.outputs, [&, output = size_t{0}](const auto&) mutable {
          return step.outputs[output++].extra;
        });
      }
      return !find_row_mixer(normalized(std::move(graph)), std::move(split));
    });
  }

  const Steps& steps_;
  std::vector<std::optional<Scope>> homes_;
  std::map<Scope, std::set<size_t>> members_;
  std::set<Source> needed_;
};

/// Builds the graph of one scope. What its steps read from outside becomes its inputs.
class Assembly {
 public:
  Assembly(const Steps& steps, const Placement& placement) : steps_(steps), placement_(placement) {}

  ValueId value(Source source) {
    const auto [entry, added] = values_.try_emplace(source);
    if (!added) return entry->second;
    built.sources.push_back(source);
    built.graph.inputs.push_back(
        built.graph.add_value(steps_.name_of(source), steps_[source].type));
    return entry->second = built.graph.inputs.back();
  }

  void add_step(size_t index) {
    const Step& step = steps_[index];
    const auto results = step.guard ? add_guarded(index) : append(step.body);
    const bool single = std::ranges::count(step.outputs, false, &Step::Output::extra) == 1;
    for (Source source{index, 0}; source.output < results.size(); ++source.output) {
      if (results[source.output] == no_value) continue;
      values_[source] = results[source.output];
      name(values_[source], steps_.name_of(source), step);
      if (single && !steps_[source].extra) name(values_[source], step.name, step);
    }
  }

  Fragment built;

 private:
  /// Gives a value one more name, by which it can be fetched.
  void name(ValueId value, std::string text, const Step& step) {
    Node& node = built.graph.nodes.emplace_back(make_node("Identity", {value}));
    node.label = node.type;
    node.origin = step.origin;
    node.outputs = {built.graph.add_value(std::move(text))};
  }

  std::vector<ValueId> append(const Fragment& fragment) {
    std::vector<ValueId> inputs;
    inputs.reserve(fragment.sources.size());
    for (const Source source : fragment.sources) inputs.push_back(value(source));
    return append_graph(built.graph, fragment.graph, inputs);
  }

  std::vector<ValueId> add_guarded(size_t index) {
    const Step& step = steps_[index];
    const auto& [test, otherwise, rows] = *step.guard;
    Node node{.type = "When", .label = "when", .inputs = append(test), .origin = step.origin};
    const size_t watched = node.inputs.size() - 1;
    std::vector<bool> split(node.inputs.size(), false);
    split[0] = rows.has_value();
    Dispatch::Wiring wiring(2);
    for (size_t which = 0; which < 2; ++which) {
      Assembly branch(steps_, placement_);
      for (const size_t member : placement_.members(placement_.branch(index, which))) {
        branch.add_step(member);
      }
      const auto results = branch.append(which == 0 ? step.body : otherwise);
      for (size_t i = 0; i < results.size(); ++i) {
        if (!placement_.is_kept({index, i})) continue;
        branch.built.graph.outputs.push_back({step.outputs[i].name, results[i]});
      }
      for (const Source source : branch.built.sources) {
        wiring[which].push_back(node.inputs.size());
        node.inputs.push_back(value(source));
        split.push_back(rows && steps_.follows_rows(steps_[source].type, *rows));
      }
      node.subgraphs.push_back(std::move(branch.built.graph));
    }
    node.op = std::make_shared<const When>(std::move(wiring), std::move(split), watched);

    std::vector<ValueId> results(step.outputs.size(), no_value);
    Ints ranks;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!placement_.is_kept({index, i})) continue;
      results[i] = built.graph.add_value(steps_.name_of({index, i}));
      node.outputs.push_back(results[i]);
      ranks.push_back(std::ssize(step.outputs[i].type.dims.value_or(Dims{})));
    }
    node.attributes["ranks"] = ranks;  // For export, which works on a graph without types.
    built.graph.nodes.push_back(std::move(node));
    return results;
  }

  const Steps& steps_;
  const Placement& placement_;
  std::map<Source, ValueId> values_;
};

std::string dot_string(std::string_view text) {
  std::string escaped = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped + '"';
}

}  // namespace

Graph assemble(const Steps& steps, const std::vector<Result>& results) {
  const Placement placement(steps, results);
  Assembly whole(steps, placement);
  for (size_t index = 0; index < steps.size(); ++index) {
    if (steps[index].is_input()) {
      whole.value({index, 0});
    } else {
      whole.add_step(index);
    }
  }
  for (const auto& [name, source] : results) {
    whole.built.graph.outputs.push_back({name, whole.value(source)});
  }
  return std::move(whole.built.graph);
}

std::string draw(const Steps& steps, const std::vector<Result>& results) {
  std::string text = "digraph pipeline {\n  node [shape=box, style=rounded];\n";
  const auto edge = [&](Source source, const std::string& to, std::string_view role) {
    const Step::Output& output = steps[source];
    const std::string label = fmt::format("{}{}: {}", role, output.name, describe(output.type));
    text += fmt::format("  step{} -> {} [label={}{}];\n", source.step, to, dot_string(label),
                        role.empty() ? "" : ", style=dashed");
  };
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    const std::string node = fmt::format("step{}", index);
    text +=
        step.is_input()
            ? fmt::format("  {} [label={}, shape=ellipse];\n", node, dot_string(step.name))
            : fmt::format("  {} [label={}];\n", node, dot_string(step.name + '\n' + step.summary));
    constexpr std::array roles{"", "else ", "when "};
    for (size_t part = 0; const Fragment* fragment : step.fragments()) {
      for (const Source source : fragment->sources) edge(source, node, roles.at(part));
      ++part;
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    text += fmt::format("  output{} [label={}, shape=ellipse, style=bold];\n", i,
                        dot_string(results[i].name));
    edge(results[i].source, fmt::format("output{}", i), "");
  }
  return text + "}\n";
}

}  // namespace troupe::pipeline
