// The `generate` step.
#include "memory/limits.hpp"
#include "models/generate/generate.hpp"
#include "models/pipeline/kinds.hpp"

namespace troupe::pipeline {
namespace {

GenerateOptions::EarlyStopping read_early_stopping(const Item& item) {
  using enum GenerateOptions::EarlyStopping;
  if (const auto flag = item.as_flag()) return *flag ? yes : no;
  return static_cast<GenerateOptions::EarlyStopping>(item.choice({"false", "true", "never"}));
}

GenerateOptions::Shortlist read_shortlist(const Item& item, Problems& problems) {
  if (item.kind != Item::Kind::map) return {item.path()};
  item.check_keys({"lexicon", "common", "per_token"}, problems);
  const Item* lexicon = item.find("lexicon");
  if (lexicon == nullptr) item.reject("a shortlist needs a lexicon");
  GenerateOptions::Shortlist shortlist{lexicon->path()};
  if (const Item* common = item.find("common")) shortlist.common = common->integer(0);
  if (const Item* each = item.find("per_token")) shortlist.per_token = each->integer(0);
  return shortlist;
}

GenerateOptions read_options(const StepBuilder& step) {
  GenerateOptions options;
  for (const Item& member : step.subject().list()) options.members.push_back(member.path());
  if (const Item* weights = step.option("weights")) {
    for (const Item& weight : weights->list()) options.weights.push_back(weight.number());
  }
  if (const Item* combine = step.option("combine")) {
    options.combine = static_cast<GenerateOptions::Combine>(combine->choice({"log_prob", "prob"}));
  }
  const auto integer = [&](std::string_view name, int64_t least, int64_t most) {
    const Item* item = step.option(name);
    return item != nullptr ? std::optional(item->integer(least, most)) : std::nullopt;
  };
  const auto number = [&](std::string_view name) {
    const Item* item = step.option(name);
    return item != nullptr ? std::optional(item->number()) : std::nullopt;
  };
  options.beam = integer("beam", 1, limits::beam);
  options.nbest = integer("nbest", 1, limits::beam);
  options.max_new_tokens = integer("max_new_tokens", 1, limits::new_tokens);
  options.min_new_tokens = integer("min_new_tokens", 0, limits::new_tokens);
  options.no_repeat_ngram = integer("no_repeat_ngram", 0, limits::new_tokens);
  options.length_penalty = number("length_penalty");
  options.word_reward = number("word_reward").value_or(0);
  options.unk_reward = number("unk_reward").value_or(0);
  if (const Item* early = step.option("early_stopping")) {
    options.early_stopping = read_early_stopping(*early);
  }
  if (const Item* shortlist = step.option("shortlist")) {
    options.shortlist = read_shortlist(*shortlist, step.context().problems);
  }
  if (const Item* attention = step.option("attention")) {
    for (const Item& name : attention->list()) options.attention.push_back(name.word());
    if (attention->kind != Item::Kind::list) {
      options.attention.assign(options.members.size(), attention->word());
    }
  }
  return options;
}

void lower_generate(StepBuilder& step) { step.include(generation_graph(read_options(step))); }

}  // namespace

StepKind generate_step() {
  return {
      "generate",
      {"weights", "combine", "beam", "nbest", "max_new_tokens", "min_new_tokens", "length_penalty",
       "early_stopping", "no_repeat_ngram", "word_reward", "unk_reward", "shortlist", "attention"},
      lower_generate};
}

}  // namespace troupe::pipeline
