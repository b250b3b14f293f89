#include "models/pipeline/guard.hpp"

#include "memory/names.hpp"
#include "models/pipeline/controls.hpp"
#include "models/pipeline/literal.hpp"

namespace troupe::pipeline {
namespace {

struct Comparison {
  std::string_view sign;
  std::string_view op;
};

constexpr auto comparisons = std::to_array<Comparison>({{"<=", "LessOrEqual"},
                                                        {">=", "GreaterOrEqual"},
                                                        {"==", "Equal"},
                                                        {"!=", "Equal"},
                                                        {"<", "Less"},
                                                        {">", "Greater"}});

Item operand(const Item& when, std::string_view text) {
  Item item = when;
  item.text = trimmed(text);
  item.quoted = false;
  if (item.text.empty() ||
      (!is_literal(item) && item.text.find_first_of("<>=!") != std::string::npos)) {
    when.reject("\"{}\" is not a boolean value or one comparison, by <, <=, >, >=, == or !=",
                when.text);
  }
  return item;
}

Step lower_test(const Context& context, const Item& item, const Origin& origin) {
  const Item& when = *item.find("when");
  const auto [op, negated, operands] = parse_condition(when);
  StepBuilder test(context, item, {origin.step, when.place()});
  std::vector<ValueId> values(operands.size(), no_value);
  DType dtype = DType::undefined;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_literal(operands[i])) continue;
    values[i] = test.read(context.steps.find_one(operands[i]));
    dtype = test.type(values[i]).dtype;
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (values[i] != no_value) continue;
    const DType natural = natural_dtype(operands[i]);
    values[i] = test.constant(literal(operands[i], dtype != DType::undefined ? dtype : natural));
  }
  const ValueId result = test.add(op, values);
  test.output("condition", negated ? test.add("Not", {result}) : result);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_floating(dtype) && !is_literal(operands[i])) test.output("operand", values[i]);
  }
  return std::move(test).finish();
}

/// The number of rows, unless there is one condition for them all.
std::optional<Dim> count_conditions(const Item& when, const Type& type) {
  if (type.dtype != DType::boolean || !type.dims || product(*type.dims, 1) != 1) {
    when.reject("the condition is {}, but must be one boolean, or one for each row",
                describe(type));
  }
  if (type.dims->empty() || type.dims->front() == 1) return std::nullopt;
  return type.dims->front();
}

/// Finds `size` as an axis of one of `candidates`, and returns it as a vector of one.
ValueId read_size(StepBuilder& builder, const Dim& size, const std::vector<Source>& candidates) {
  if (size.is_number()) return builder.constant(Tensor::of<int64_t>({1}, {size.number()}));
  for (const Source source : candidates) {
    const Dims dims = builder.context().steps[source].type.dims.value_or(Dims{});
    const int64_t axis = std::ranges::find(dims, size) - dims.begin();
    if (axis == std::ssize(dims)) continue;
    return builder.add("Shape", {builder.read(source)}, {{"start", axis}, {"end", axis + 1}});
  }
  return no_value;
}

/// A constant, repeated to the shape of `output`.
ValueId fill(StepBuilder& builder, const Item& constant, const Step& step,
             const Step::Output& output) {
  // The inputs come first, as reading a size from a step would make that step run.
  std::vector<Source> candidates;
  for (size_t i = 0; i < builder.context().steps.size() && builder.context().steps[i].is_input();
       ++i) {
    if (!builder.context().steps[i].outputs.empty()) candidates.push_back({i, 0});
  }
  for (const Fragment* fragment : {&step.guard->test, &step.body}) {
    candidates.insert(candidates.end(), fragment->sources.begin(), fragment->sources.end());
  }
  Dims dims = output.type.dims.value_or(Dims{Dim::size()});
  if (step.guard->rows && output.type.dims && !dims.empty()) dims[0] = *step.guard->rows;
  std::vector<ValueId> sizes{builder.constant(Tensor::of<int64_t>({0}, {}))};
  for (const Dim& size : dims) sizes.push_back(read_size(builder, size, candidates));
  if (std::ranges::count(sizes, no_value) != 0) {
    constant.reject(
        "\"{}\" is {}, whose shape is known only by running the step, so a constant "
        "cannot stand for it",
        output.name, describe(output.type));
  }
  return builder.add("Expand", {builder.constant(literal(constant, output.type.dtype)),
                                builder.add("Concat", std::move(sizes), {{"axis", int64_t{0}}})});
}

/// Gives a value for each output of `step` that has one, and withholds the others.
Step lower_otherwise(const Context& context, const Item& item, Step& step) {
  const Item& given = *item.find("else");
  StepBuilder otherwise(context, item, {step.name, given.place()});
  const auto outputs = std::exchange(step.outputs, {});
  const auto values = std::exchange(step.body.graph.outputs, {});
  const bool single = std::ranges::count(outputs, false, &Step::Output::extra) == 1;
  const auto find = [&](const Step::Output& output) -> ValueId {
    const Item* own = &given;
    if (given.kind == Item::Kind::map) {
      const auto key = std::ranges::find(given.keys, output.name, &Item::text);
      if (key == given.keys.end()) return no_value;
      own = &given.items[static_cast<size_t>(key - given.keys.begin())];
    }
    const bool exact = own != &given || (single && !output.extra);
    if (is_literal(*own)) {
      const bool fits =
          (output.type.dtype == DType::string) == (natural_dtype(*own) == DType::string);
      return exact || (fits && !output.extra) ? fill(otherwise, *own, step, output) : no_value;
    }
    if (exact) return otherwise.read(context.steps.find_one(*own, output.name));
    const auto sources = context.steps.find(*own);
    const size_t from = sources[0].step;
    const bool whole_step = own->text == context.steps[from].name;
    for (Source source{from, 0}; source.output < context.steps[from].outputs.size();
         ++source.output) {
      if (context.steps[source].name == output.name && (whole_step || source == sources[0])) {
        return otherwise.read(source);
      }
    }
    return no_value;
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueId value = find(outputs[i]);
    if (value == no_value) {
      step.withheld.try_emplace(outputs[i].name, "its \"else\" has no output of that name");
      continue;
    }
    otherwise.output(outputs[i].name, value);
    step.outputs.push_back(outputs[i]);
    step.body.graph.outputs.push_back(values[i]);
  }
  if (std::ranges::all_of(step.outputs, &Step::Output::extra)) {
    given.reject(R"(this has no output named as one of step "{}" is, such as "{}")", step.name,
                 outputs[0].name);
  }
  return std::move(otherwise).finish();
}

}  // namespace

Condition parse_condition(const Item& when) {
  const std::string_view text = when.word();
  // Signs within quotes are text.
  const size_t start = text.starts_with('\'') || text.starts_with('"') ? text.find(text[0], 1) : 0;
  const size_t at = text.find_first_of("<>=!", start);
  for (const auto& [sign, op] : comparisons) {
    if (at == std::string_view::npos || !text.substr(at).starts_with(sign)) continue;
    return {std::string(op),
            sign == "!=",
            {operand(when, text.substr(0, at)), operand(when, text.substr(at + sign.size()))}};
  }
  const bool negated = text.starts_with("not ");
  return {"Identity", negated, {operand(when, text.substr(negated ? 4 : 0))}};
}

void add_guard(const Context& context, const Item& item, Step& step) {
  const Item* when = item.find("when");
  const Item* otherwise = item.find("else");
  if (when == nullptr && otherwise == nullptr) return;
  if (when == nullptr) otherwise->reject(R"("else" needs a "when")");
  if (otherwise == nullptr)
    when->reject(R"("when" needs an "else", for where the step is skipped)");

  Step test = lower_test(context, item, step.origin);
  const auto rows = count_conditions(*when, test.outputs[0].type);
  step.guard = {.test = std::move(test.body), .rows = rows};
  Step fallback = lower_otherwise(context, item, step);
  step.guard->otherwise = std::move(fallback.body);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    Step::Output& output = step.outputs[i];
    try {
      output.type = When::merge(output.type, fallback.outputs[i].type, rows);
    } catch (const Error& error) {
      otherwise->reject(R"(output "{}" of step "{}": {})", output.name, step.name, error.what());
    }
  }
}

}  // namespace troupe::pipeline
