// The `ensemble` step: one control that forks and joins, and then plain operators that combine.
#include <cmath>
#include <numeric>

#include "models/pipeline/controls.hpp"
#include "models/pipeline/kinds.hpp"

namespace troupe::pipeline {
namespace {

enum class Combine : uint8_t { mean, sum, max, vote, stack };

std::vector<double> read_weights(const StepBuilder& step, Combine combine, size_t members) {
  const Item* given = step.option("weights");
  if (given == nullptr) return std::vector<double>(members, 1);
  if (combine == Combine::stack) given->reject("stacked outputs take no weights");
  std::vector<double> weights;
  for (const Item& item : given->list()) {
    weights.push_back(item.number());
    if (!std::isfinite(weights.back()) || (weights.back() < 0 && combine != Combine::sum)) {
      item.reject("a weight must be a finite number{}",
                  combine != Combine::sum ? ", 0 or more" : "");
    }
  }
  if (weights.size() != members) {
    given->reject("there are {} weights for {} members", weights.size(), members);
  }
  if (std::ranges::count(weights, 0) == std::ssize(weights)) given->reject("every weight is 0");
  return weights;
}

/// A member is a step of its own, or only the path of a model.
Item as_step(const Item& member) {
  if (member.kind == Item::Kind::map) return member;
  Item step = member;
  step.kind = Item::Kind::map;
  step.keys = {{.kind = Item::Kind::scalar, .text = "model"}};
  step.items = {member};
  return step;
}

struct Members {
  std::vector<Step> steps;
  std::vector<ValueId> inputs;
  Dispatch::Wiring wiring;
};

Members lower_members(StepBuilder& step) {
  Members members;
  Problems problems;
  bool failed_upstream = false;
  for (size_t number = 0; const Item& given : step.subject().list()) {
    const Item item = as_step(given);
    auto& wiring = members.wiring.emplace_back();
    const size_t first = members.inputs.size();
    try {
      const StepKind& kind = find_kind(item, step.context().problems, true);
      members.steps.push_back(step.lower_member(item, kind, ++number, members.inputs));
    } catch (const Error& error) {
      const bool located = std::string_view(error.what()).starts_with(*item.file + ':');
      problems.push_back(located ? error : item.problem(error.what()));
    } catch (const FailedUpstream&) {
      failed_upstream = true;
    }
    wiring.resize(members.inputs.size() - first);
    std::iota(wiring.begin(), wiring.end(), first);
  }
  throw_if_any(problems);
  if (failed_upstream) throw FailedUpstream{};
  return members;
}

/// Leaves each member with the outputs that all have, in one order, and returns their names.
std::vector<std::string> match_outputs(StepBuilder& step, std::vector<Step>& members) {
  for (Step& member : members) {
    std::erase_if(member.outputs, [](const Step::Output& output) { return output.extra; });
  }
  const bool single =
      std::ranges::all_of(members, [](const Step& m) { return m.outputs.size() == 1; });
  const auto find = [&](const Step& member, const std::string& name) {
    const auto& outputs = member.body.graph.outputs;
    const std::string& own = single ? member.outputs[0].name : name;
    const auto found = std::ranges::find(outputs, own, &Graph::Output::name);
    return found == outputs.end() ? nullptr : &*found;
  };
  std::vector<std::string> names;
  for (const Step::Output& output : members[0].outputs) {
    const auto lacking = std::ranges::find_if(
        members, [&](const Step& m) { return find(m, output.name) == nullptr; });
    if (lacking != members.end()) {
      step.withhold(output.name, fmt::format("member {} lacks it", lacking - members.begin() + 1));
    } else if (output.type.kind == Value::Kind::tensor) {
      names.push_back(output.name);
    }
  }
  if (names.empty()) {
    step.subject().reject(R"(the members have no output in common; choose one of each with "out")");
  }
  for (Step& member : members) {
    std::vector<Graph::Output> kept;
    kept.reserve(names.size());
    for (const std::string& name : names) kept.push_back(*find(member, name));
    member.body.graph.outputs = std::move(kept);
  }
  return names;
}

class Combiner {
 public:
  Combiner(StepBuilder& step, Combine combine, std::vector<double> weights)
      : step_(step), combine_(combine), weights_(std::move(weights)) {}

  /// Combines one output of each member, which is of type `type`.
  void add(const std::string& name, std::vector<ValueId> values, const Type& type) {
    if (combine_ == Combine::stack) return step_.output(name, stack(std::move(values), 0));
    if (type.dtype != DType::undefined && !is_floating(type.dtype)) {
      if (combine_ == Combine::vote) return step_.output(name, majority(std::move(values)));
      return step_.withhold(name, labels_reason(name, type));
    }
    if (combine_ == Combine::vote && type.dims && (type.dims->empty() || type.dims->back() == 1)) {
      step_.subject().reject("a vote needs a score for each class, but \"{}\" is {}", name,
                             describe(type));
    }
    const auto like = [&](double number) {
      return step_.add("CastLike", {step_.constant(Tensor::scalar(number)), values[0]});
    };
    std::vector<ValueId> terms = values;
    for (size_t i = 0; i < terms.size(); ++i) {
      if (combine_ == Combine::vote) terms[i] = step_.add("Hardmax", {terms[i]});
      if (weights_[i] != 1) terms[i] = step_.add("Mul", {terms[i], like(weights_[i])});
    }
    ValueId result = step_.add(combine_ == Combine::max ? "Max" : "Sum", std::move(terms));
    if (combine_ == Combine::mean || combine_ == Combine::vote) {
      result = step_.add("Div", {result, like(std::reduce(weights_.begin(), weights_.end()))});
    }
    step_.output(name, step_.expect(result, {.class_names = type.class_names}, name));
  }

  static std::string labels_reason(const std::string& name, const Type& type) {
    return fmt::format(R"("{}" is {}, and labels are never averaged; combine with vote or stack)",
                       name, describe(type));
  }

 private:
  ValueId axes(int64_t axis) { return step_.constant(Tensor::of<int64_t>({1}, {axis})); }

  ValueId stack(std::vector<ValueId> values, int64_t axis) {
    const ValueId at = axes(axis);
    for (ValueId& value : values) value = step_.add("Unsqueeze", {value, at});
    return step_.add("Concat", std::move(values), {{"axis", axis}});
  }

  /// The label with the most weight behind it, and of several the earliest member's.
  ValueId majority(std::vector<ValueId> values) {
    const ValueId labels = stack(std::move(values), -1);
    const ValueId same = step_.add("Equal", {step_.add("Unsqueeze", {labels, axes(-1)}),
                                             step_.add("Unsqueeze", {labels, axes(-2)})});
    const ValueId weights =
        step_.constant(Tensor::of({std::ssize(weights_)}, weights_).as(DType::float32));
    const ValueId backing = step_.add(
        "Mul",
        {step_.add("Cast", {same}, {{"to", static_cast<int64_t>(DType::float32)}}), weights});
    const ValueId totals = step_.add("ReduceSum", {backing, axes(-1)}, {{"keepdims", int64_t{0}}});
    const ValueId best = step_.add("ArgMax", {totals}, {{"axis", int64_t{-1}}});
    return step_.add(
        "Squeeze",
        {step_.add("GatherElements", {labels, best}, {{"axis", int64_t{-1}}}), axes(-1)});
  }

  StepBuilder& step_;
  Combine combine_;
  std::vector<double> weights_;
};

void lower_ensemble(StepBuilder& step) {
  const Item* given = step.option("combine");
  const auto combine = static_cast<Combine>(
      given == nullptr ? 0 : given->choice({"mean", "sum", "max", "vote", "stack"}));
  const size_t count = step.subject().list().size();
  if (count == 0) step.subject().reject("an ensemble needs at least one member");
  Combiner combiner(step, combine, read_weights(step, combine, count));

  auto [members, inputs, wiring] = lower_members(step);
  const auto names = match_outputs(step, members);
  Node node{.type = "Ensemble", .label = "ensemble", .inputs = std::move(inputs)};
  std::vector<std::string> titles;
  for (Step& member : members) {
    const std::string_view subject = member.summary.starts_with("model: ")
                                         ? std::string_view(member.summary).substr(7)
                                         : member.summary;
    titles.push_back(fmt::format("member {} ({})", titles.size() + 1, subject));
    node.subgraphs.push_back(std::move(member.body.graph));
  }
  node.op = std::make_shared<const Ensemble>(std::move(wiring), std::move(titles), names);
  const auto results = step.add(std::move(node), count * names.size());

  // The first member's results stand for all, as they have to agree.
  Graph joined = step.graph();
  for (size_t i = 0; i < names.size(); ++i) joined.outputs.push_back({names[i], results[i]});
  joined = normalized(std::move(joined));
  for (size_t i = 0; i < names.size(); ++i) {
    std::vector<ValueId> values;
    for (size_t at = i; at < results.size(); at += names.size()) values.push_back(results[at]);
    combiner.add(names[i], std::move(values), joined.type(joined.outputs[i].value));
  }
  if (step.graph().outputs.empty()) {
    step.subject().reject("{}",
                          Combiner::labels_reason(names[0], joined.type(joined.outputs[0].value)));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    step.output(fmt::format("{}.{}", i / names.size() + 1, names[i % names.size()]), results[i],
                true);
  }
}

}  // namespace

StepKind ensemble_step() { return {"ensemble", {"combine", "weights"}, lower_ensemble}; }

}  // namespace troupe::pipeline
