#include "models/pipeline/kinds.hpp"

#include "memory/names.hpp"

namespace troupe::pipeline {

const StepKind& find_kind(const Item& step, Problems& problems, bool member) {
  // A kind whose name is also an option of another comes after that one.
  static const std::vector<StepKind> kinds{
      model_step(), op_step(),     ensemble_step(), tokenize_step(), detokenize_step(), pool_step(),
      image_step(), detect_step(), crop_step(),     labels_step(),   generate_step()};
  step.require_map();
  std::vector<std::string_view> keys{"in", "out"};
  if (!member) keys.insert(keys.end(), {"each", "when", "else"});
  const auto is_given = [&](const StepKind& kind) { return step.find(kind.name) != nullptr; };
  const auto kind = std::ranges::find_if(kinds, is_given);
  std::vector<std::string_view> names;
  for (const StepKind& other : kinds) {
    names.push_back(other.name);
    if (!is_given(other) || &other == &*kind ||
        std::ranges::count(kind->options, other.name) != 0) {
      continue;
    }
    step.reject(R"(a step has one kind, but this has "{}" and "{}")", kind->name, other.name);
  }
  if (kind == kinds.end()) {
    for (const Item& key : step.keys) {
      if (std::ranges::count(keys, lower_case(key.text)) != 0) continue;
      key.reject("\"{}\" is not a kind of step{}", key.text, suggest(key.text, names));
    }
    step.reject("a step needs a kind: {}", quote_list(names, "or"));
  }
  keys.insert(keys.begin(), kind->options.begin(), kind->options.end());
  keys.insert(keys.begin(), kind->name);
  step.check_keys(keys, problems);
  return *kind;
}

}  // namespace troupe::pipeline
