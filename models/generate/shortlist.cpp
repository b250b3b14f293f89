#include "models/generate/shortlist.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe::generate {
namespace {

/// By source token and then by target token.
using Lexicon = std::unordered_map<Token, std::map<Token, double>>;

/// Takes the text before the first of `separators` off the front of `text`.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(taken.size());
  return taken;
}

std::vector<std::string_view> fields_of(std::string_view line) {
  std::vector<std::string_view> fields;
  while (!line.empty()) {
    if (const auto field = take_until(line, " \t"); !field.empty()) fields.push_back(field);
    if (!line.empty()) line.remove_prefix(1);
  }
  return fields;
}

std::optional<double> number_in(std::string_view text) {
  const auto number = parse_number<double>(text);
  return number && !std::isnan(*number) ? number : std::nullopt;
}

Lexicon read_lexicon(const std::filesystem::path& file, const TokenNames& names) {
  const std::string contents = text::read_text_file(file);
  std::string_view rest = contents;
  Lexicon lexicon;
  bool first = true;
  for (size_t line = 1; !rest.empty(); ++line) {
    const auto fields = fields_of(take_until(rest, "\r\n"));
    if (!rest.empty()) rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
    if (fields.empty()) continue;
    const auto probability = fields.size() == 3 ? number_in(fields[2]) : std::nullopt;
    const bool is_header = std::exchange(first, false) && fields.size() == 3 &&
                           fields[2].find_first_of("0123456789") == std::string_view::npos;
    if (is_header) continue;
    if (!probability) {
      fail(
          "{}:{}: a line must be a source token, a target token and a probability such as 0.25, "
          "with spaces or tabs between them",
          file.string(), line);
    }
    // Aligners also list words that are not tokens, such as NULL.
    const auto source = names.find(fields[0]);
    const auto target = names.find(fields[1]);
    if (!source || !target) continue;
    double& best = lexicon[*source].try_emplace(*target, *probability).first->second;
    best = std::max(best, *probability);
  }
  if (lexicon.empty()) {
    fail("{}: no line has two tokens of the model's vocabulary; write them as its tokenizer does",
         file.string());
  }
  return lexicon;
}

}  // namespace

Shortlist::Shortlist(const GenerateOptions::Shortlist& options, const TokenNames& names,
                     const Rules& rules, int64_t vocabulary)
    : always_(rules.named_tokens()) {
  if (options.common < 0 || options.per_token < 0) {
    fail("a shortlist's common and per_token must not be negative");
  }
  if (names.ids.empty()) fail("a shortlist needs the first member's tokenizer.json or vocab.json");
  const auto beyond = [&](Token token) { return token >= vocabulary; };
  always_.insert(always_.end(), names.special.begin(), names.special.end());
  always_.push_back(rules.pad);
  for (Token id = 0; id < std::min(options.common, vocabulary); ++id) always_.push_back(id);
  std::erase_if(always_, beyond);
  make_set(always_);

  for (const auto& [source, targets] : read_lexicon(options.lexicon, names)) {
    std::vector<std::pair<Token, double>> ranked(targets.begin(), targets.end());
    std::ranges::stable_sort(ranked, std::greater{}, &std::pair<Token, double>::second);
    for (const auto& target : ranked | std::views::take(options.per_token)) {
      if (!beyond(target.first)) translations_[source].push_back(target.first);
    }
  }
}

std::vector<Token> Shortlist::tokens_for(std::span<const Token> source) const {
  std::vector<Token> tokens = always_;
  for (const Token token : source) {
    const auto found = translations_.find(token);
    if (found == translations_.end()) continue;
    tokens.insert(tokens.end(), found->second.begin(), found->second.end());
  }
  make_set(tokens);
  return tokens;
}

void make_set(std::vector<Token>& tokens) {
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
}

}  // namespace troupe::generate
