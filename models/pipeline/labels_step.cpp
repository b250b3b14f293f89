// The `labels` step, and the files that name classes.
#include "memory/names.hpp"
#include "models/pipeline/kinds.hpp"
#include "models/text/json.hpp"

namespace troupe::pipeline {
namespace {

/// Null unless `item` names a config.json or its folder.
std::optional<text::Json> read_config(const Item& item) {
  if (item.kind == Item::Kind::list) return std::nullopt;
  const auto path = is_directory(item.path()) ? item.path() / "config.json" : item.path();
  if (lower_case(path.extension().string()) != ".json") return std::nullopt;
  std::ignore = SourceFile(path);
  return text::Json::read(path);
}

std::vector<std::string> config_labels(const text::Json& config) {
  std::vector<std::string> names;
  if (config.is_array()) {
    for (const text::Json& name : config.items()) names.emplace_back(name.string());
    return names;
  }
  // transformers leaves the names out when they are the two that it makes up.
  if (!config["id2label"] && config["model_type"]) return {"LABEL_0", "LABEL_1"};
  const auto members = (config["id2label"] ? config["id2label"] : config).members();
  std::map<int64_t, std::string> numbered;
  for (const auto& [key, name] : members) {
    const auto id = parse_number<int64_t>(key);
    if (!id || *id < 0 || !std::cmp_less(*id, limits::input_columns)) {
      name.reject("its key must be the number of a class");
    }
    numbered[*id] = name.string();
  }
  for (auto& [id, name] : numbered) {
    while (std::ssize(names) < id) names.push_back(fmt::format("LABEL_{}", names.size()));
    names.push_back(std::move(name));
  }
  return names;
}

std::vector<std::string> line_labels(const std::filesystem::path& path) {
  const std::string text = read_typed_file(path);
  std::vector<std::string> names;
  for (const auto line : std::views::split(text, '\n')) {
    const std::string_view name = trimmed({line.begin(), line.end()});
    if (!name.empty()) names.emplace_back(name);
  }
  return names;
}

enum class Activation : uint8_t { softmax, sigmoid, none };

Activation choose_activation(const StepBuilder& step, const Type& scores, bool multi_label) {
  if (const Item* given = step.option("activation")) {
    return static_cast<Activation>(given->choice({"softmax", "sigmoid", "none"}));
  }
  // Only a classical model's probabilities come with the names of their classes.
  if (scores.class_names) return Activation::none;
  const bool one_logit = scores.dims && !scores.dims->empty() && scores.dims->back() == 1;
  return one_logit || multi_label ? Activation::sigmoid : Activation::softmax;
}

void lower_labels(StepBuilder& step) {
  const Item& subject = step.subject();
  const bool from_model = lower_case(subject.text) == "auto" && !exists(subject.path());
  auto names = from_model ? std::vector<std::string>() : read_labels(subject);
  const auto config = from_model ? std::nullopt : read_config(subject);
  const bool multi_label = config && config->is_object() &&
                           (*config)["problem_type"].string_or("") == "multi_label_classification";
  const Item* top = step.option("top");
  const int64_t wanted = top != nullptr ? top->integer(1) : 1;

  ValueId logits = step.wire({{"logits"}})[0];
  Type type = step.type(logits);
  if (from_model && !type.class_names) subject.reject("the scores come with no names of classes");
  if (from_model) names = *type.class_names;
  const int64_t classes = std::ssize(names);
  const Activation activation = choose_activation(step, type, multi_label || classes == 1);
  if (type.dims && !type.dims->empty()) {
    Dim& columns = type.dims->back();
    if (columns == 1 && classes == 2 && activation == Activation::sigmoid) {
      // One logit for two classes is the second one's.
      logits = step.add("Concat", {step.add("Neg", {logits}), logits}, {{"axis", int64_t{-1}}});
    } else if (differ(columns, classes)) {
      subject.reject("there are {} labels, but the scores are {}", classes, describe(type));
    } else {
      columns = classes;
      logits = step.expect(logits, Type::tensor(type.dtype, type.dims), "the scores");
    }
  }

  // The order comes from the logits, which differ even where their scores have rounded to 1.
  const ValueId count = step.constant(Tensor::of<int64_t>({1}, {std::min(wanted, classes)}));
  const auto best = [&](ValueId values) {
    return step.add({.type = "TopK", .inputs = {values, count}}, 2);
  };
  const auto ranked = best(logits);
  ValueId score = ranked[0];
  if (activation == Activation::sigmoid) score = step.add("Sigmoid", {score});
  if (activation == Activation::softmax) score = best(step.add("Softmax", {logits}))[0];
  const auto shaped = [&](ValueId value) {
    if (top != nullptr) return value;
    return step.add("Squeeze", {value, step.constant(Tensor::of<int64_t>({1}, {-1}))});
  };
  const ValueId index = shaped(ranked[1]);
  step.output("label",
              step.add("Gather", {step.constant(Tensor::strings({classes}, names)), index}));
  step.output("score", shaped(score));
  step.output("class", index, true);
}

}  // namespace

std::vector<std::string> read_labels(const Item& item) {
  std::vector<std::string> names;
  if (item.kind == Item::Kind::list) {
    for (const Item& name : item.items) names.push_back(name.word());
  } else {
    const auto config = read_config(item);
    names = config ? config_labels(*config) : line_labels(item.path());
  }
  if (names.empty()) item.reject("there are no labels here");
  return names;
}

StepKind labels_step() { return {"labels", {"top", "activation"}, lower_labels}; }

}  // namespace troupe::pipeline
