#include "models/generate/rules.hpp"

#include <algorithm>
#include <cmath>

#include "graph/log.hpp"
#include "memory/check.hpp"
#include "memory/limits.hpp"

namespace troupe::generate {
namespace {

using text::Json;

std::optional<int32_t> index_of(const Json& json) {
  if (!json) return std::nullopt;
  return json.index();
}

/// One token or a list of them.
std::vector<Token> tokens_of(const Json& json) {
  if (json && !json.is_array()) return {json.index()};
  std::vector<Token> tokens;
  for (const Json& token : json.items()) tokens.push_back(token.index());
  return tokens;
}

int64_t within(std::string_view option, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) {
    fail("{} is {}, but must be from {} to {}", option, value, least, most);
  }
  return value;
}

double moderate(std::string_view option, double value, double most) {
  if (std::isnan(value) || std::abs(value) > most) {
    fail("{} is {}, but must be from {} to {}", option, value, -most, most);
  }
  return value;
}

GenerateOptions::EarlyStopping early_stopping_of(const Json& json) {
  using enum GenerateOptions::EarlyStopping;
  if (!json.is_string()) return json.flag_or(false) ? yes : no;
  if (json.string() != "never") json.reject("it must be true, false or \"never\"");
  return never;
}

void warn_of_ignored(const Json& config, const std::filesystem::path& folder) {
  std::vector<std::string_view> ignored;
  for (const std::string_view flag : {"do_sample", "renormalize_logits"}) {
    if (config[flag].flag_or(false)) ignored.push_back(flag);
  }
  for (const auto& [name, neutral] : {std::pair{"repetition_penalty", 1.0},
                                      {"encoder_no_repeat_ngram_size", 0.0},
                                      {"num_beam_groups", 1.0}}) {
    if (config[name] && config[name].number() != neutral) ignored.emplace_back(name);
  }
  for (const std::string_view name : ignored) {
    log_warning(fmt::format("{}: the config sets {}, which is ignored", folder.string(), name));
  }
}

}  // namespace

Rules::Rules(const GenerateOptions& options, const std::filesystem::path& folder,
             bool decoder_only) {
  const Json model = Json::read(folder / "config.json");
  const Json generation = Json::read(folder / "generation_config.json");
  const Json& config = generation ? generation : model;
  if (!config) fail("there is no config.json or generation_config.json");
  warn_of_ignored(config, folder);
  const auto token = [&](std::string_view name) {
    return config[name] ? config[name] : model[name];
  };
  const auto count = [&](std::string_view name, int32_t otherwise) {
    return index_of(config[name]).value_or(otherwise);
  };

  beam = within("beam", options.beam.value_or(count("num_beams", 1)), 1, limits::beam);
  within("nbest", options.nbest.value_or(1), 1, limits::beam);
  if (options.nbest > beam)
    fail("nbest is {}, which is more than the beam of {}", *options.nbest, beam);
  if (config["length_penalty"]) length_penalty = config["length_penalty"].number();
  length_penalty = moderate("length_penalty", options.length_penalty.value_or(length_penalty), 10);
  early_stopping = options.early_stopping.value_or(early_stopping_of(config["early_stopping"]));
  word_reward = static_cast<float>(moderate("word_reward", options.word_reward, 1e30));
  unk_reward = static_cast<float>(moderate("unk_reward", options.unk_reward, 1e30));

  if (!decoder_only) start = index_of(token("decoder_start_token_id"));
  if (!start) start = index_of(token("bos_token_id"));
  if (!start && !decoder_only) fail("its config has no decoder_start_token_id");
  ends = tokens_of(token("eos_token_id"));
  // Some configs write -1 for a token that they lack.
  const Json padding = token("pad_token_id");
  if (!ends.empty()) pad = ends[0];
  if (padding && padding.number() >= 0) pad = padding.index();
  if (const auto first = index_of(config["forced_bos_token_id"])) forced[1] = *first;
  // For these alone, config.json goes first, as it does for Whisper in `transformers`.
  const Json& forcing = model["forced_decoder_ids"] ? model : config;
  for (const Json& entry : forcing["forced_decoder_ids"].items()) {
    const auto [position, id] = entry.pair();
    if (id) forced[position.index()] = id.index();
  }
  if (const auto last = tokens_of(config["forced_eos_token_id"]); !last.empty()) {
    forced_last = last[0];
  }

  for (const Json& word : config["bad_words_ids"].items()) {
    auto tokens = tokens_of(word);
    if (tokens.size() > 1 || (tokens.size() == 1 && !is_end(tokens[0]))) {
      banned.push_back(std::move(tokens));
    }
  }
  for (const Token suppressed : tokens_of(config["suppress_tokens"]))
    banned.push_back({suppressed});
  banned_first = tokens_of(config["begin_suppress_tokens"]);
  drops_pad = beam > 1 && model["model_type"].string_or("") == "marian";
  no_repeat_ngram =
      within("no_repeat_ngram", options.no_repeat_ngram.value_or(count("no_repeat_ngram_size", 0)),
             0, limits::new_tokens);

  min_length = count("min_length", 0);
  // Older files spell out the default of 20, which nobody chose.
  if (const int32_t most = count("max_length", 20); most != 20) max_length = most;
  max_new_tokens = options.max_new_tokens;
  if (!max_new_tokens) max_new_tokens = index_of(config["max_new_tokens"]);
  within("max_new_tokens", max_new_tokens.value_or(1), 1, limits::new_tokens);
  min_new_tokens =
      within("min_new_tokens", options.min_new_tokens.value_or(count("min_new_tokens", 0)), 0,
             options.max_new_tokens.value_or(limits::new_tokens));
  positions = limits::assumed_positions;
  for (const auto* name : {"n_positions", "max_position_embeddings", "max_target_positions"}) {
    if (!model[name]) continue;
    positions = model[name].index();
    positions_are_fixed = !model["relative_attention_num_buckets"];
  }
}

int64_t Rules::limit(int64_t prefix) const {
  // The last token is never fed back, so it takes no position.
  const int64_t room = positions + 1;
  if (positions_are_fixed && prefix >= room) {
    fail("the prompt has {} tokens, but the model holds {}", prefix, positions);
  }
  int64_t wanted = prefix < room ? room : prefix + positions;
  if (max_length) wanted = std::max(*max_length, prefix + 1);
  if (max_new_tokens) wanted = prefix + *max_new_tokens;
  return positions_are_fixed ? std::min(wanted, room) : wanted;
}

bool Rules::is_end(Token token) const { return std::ranges::find(ends, token) != ends.end(); }

std::vector<Token> Rules::named_tokens() const {
  std::vector<Token> tokens = ends;
  for (const auto& token : {start, forced_last}) {
    if (token) tokens.push_back(*token);
  }
  for (const auto& entry : forced) tokens.push_back(entry.second);
  return tokens;
}

}  // namespace troupe::generate
