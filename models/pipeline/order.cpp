#include "models/pipeline/order.hpp"

#include <fmt/format.h>

#include "memory/names.hpp"
#include "models/pipeline/guard.hpp"
#include "models/pipeline/literal.hpp"

namespace troupe::pipeline {
namespace {

constexpr size_t an_input = SIZE_MAX;

class References {
 public:
  References(const Item& inputs, const Item& steps, Problems& problems) : problems_(problems) {
    for (const Item& key : inputs.keys) define(key, an_input);
    for (size_t i = 0; i < steps.keys.size(); ++i) define(steps.keys[i], i);
  }

  /// Adds the steps that are named in a value, or in a list or map of them.
  void add_values(const Item* given, std::vector<size_t>& steps) {
    if (given == nullptr) return;
    for (const Item& item : given->list()) {
      for (const Item& value : item.kind == Item::Kind::map ? item.items : std::span(&item, 1)) {
        if (value.kind == Item::Kind::scalar && !is_literal(value)) add(value, steps);
      }
    }
  }

  void add_step(const Item& step, std::vector<size_t>& steps) {
    for (const char* key : {"in", "each"}) add_values(step.find(key), steps);
    if (const Item* given = step.find("else"); given != nullptr && !is_literal(*given)) {
      add_values(given, steps);
    }
    if (step.find("image") == nullptr) add_values(step.find("crop"), steps);
    if (const Item* members = step.find("ensemble")) {
      for (const Item& member : members->list()) add_step(member, steps);
    }
    if (const Item* when = step.find("when")) {
      try {
        for (const Item& operand : parse_condition(*when).operands) add_values(&operand, steps);
      } catch (const Error&) {
        return;  // It is said when the step is lowered.
      }
    }
  }

 private:
  void define(const Item& key, size_t step) {
    if (key.text.empty() || is_literal(key) ||
        (step != an_input && key.text.find('.') != std::string::npos)) {
      problems_.push_back(key.problem(
          fmt::format("\"{}\" cannot be a name: it is empty, is a number or has a dot", key.text)));
    } else if (!defined_.emplace(key.text, step).second) {
      problems_.push_back(
          key.problem(fmt::format("\"{}\" is the name of both an input and a step", key.text)));
    }
  }

  void add(const Item& reference, std::vector<size_t>& steps) {
    const std::string_view text = reference.text;
    const std::string_view name = defined_.contains(text) ? text : text.substr(0, text.find('.'));
    if (const auto found = defined_.find(name); found != defined_.end()) {
      if (found->second != an_input) steps.push_back(found->second);
      return;
    }
    // Each suggestion takes a pass over every name.
    constexpr size_t most_suggestions = 100;
    const auto names = std::views::keys(defined_);
    problems_.push_back(reference.problem(fmt::format(
        "there is no input or step \"{}\"{}", name,
        problems_.size() < most_suggestions ? suggest(name, {names.begin(), names.end()}) : "")));
  }

  std::map<std::string_view, size_t> defined_;
  Problems& problems_;
};

/// `path` leads from a step to one that reads the first again.
Error cycle(const Item& steps, std::span<const std::pair<size_t, size_t>> path) {
  constexpr size_t shown = 8;
  std::vector<std::string_view> names;
  for (const auto& entry : path.first(std::min(path.size(), shown))) {
    names.push_back(steps.keys[entry.first].text);
  }
  if (path.size() > shown) names.emplace_back("...");
  return steps.keys[path[0].first].problem(
      fmt::format("the steps form a cycle: {} reads {}", fmt::join(names, " reads "), names[0]));
}

}  // namespace

std::vector<size_t> order_steps(const Item& inputs, const Item& steps, const Item& outputs,
                                Problems& problems) {
  References references(inputs, steps, problems);
  std::vector<std::vector<size_t>> reads(steps.items.size());
  for (size_t i = 0; i < reads.size(); ++i) references.add_step(steps.items[i], reads[i]);
  std::vector<size_t> results;
  references.add_values(&outputs, results);

  constexpr size_t unseen = SIZE_MAX;
  constexpr size_t placed = SIZE_MAX - 1;
  std::vector<size_t> depths(reads.size(), unseen);  // On the path, while a step is on it.
  std::vector<std::pair<size_t, size_t>> path;       // Steps, and how many of their reads are done.
  std::vector<size_t> order;
  const auto enter = [&](size_t step) {
    if (depths[step] == unseen) {
      depths[step] = path.size();
      path.emplace_back(step, 0);
    } else if (depths[step] != placed) {
      problems.push_back(cycle(steps, std::span(path).subspan(depths[step])));
    }
  };
  for (size_t first = 0; first < reads.size(); ++first) {
    for (enter(first); !path.empty();) {
      auto& [step, done] = path.back();
      if (done < reads[step].size()) {
        enter(reads[step][done++]);
      } else {
        depths[step] = placed;
        order.push_back(step);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace troupe::pipeline
