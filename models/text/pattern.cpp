#include "models/text/pattern.hpp"

#include <unicode/regex.h>

#include <memory>

#include "memory/check.hpp"
#include "models/text/unicode.hpp"

namespace troupe::text {
namespace {

/// ICU counts time in ticks of 10,000 steps. Allowing a fixed number of steps for each byte turns
/// runaway backtracking into an error.
int32_t ticks_for(std::string_view text) { return static_cast<int32_t>(100 + text.size() / 50); }

Pattern regex_pattern(const Json& spec) {
  UErrorCode compiled = U_ZERO_ERROR;
  // As in Oniguruma, which `tokenizers` uses, ^ and $ match at each line, and only \n ends one.
  const std::shared_ptr<const icu::RegexPattern> regex(icu::RegexPattern::compile(
      icu::UnicodeString::fromUTF8(spec.string()), UREGEX_MULTILINE | UREGEX_UNIX_LINES, compiled));
  if (U_FAILURE(compiled)) spec.refuse("regular expression", spec.string());

  return
      [regex, source = std::string(spec.string())](std::string_view text, const OnMatch& on_match) {
        UErrorCode status = U_ZERO_ERROR;
        const icu::LocalUTextPointer input = open_text(text);
        const std::unique_ptr<icu::RegexMatcher> matcher(regex->matcher(status));
        check_icu(status);
        matcher->reset(input.getAlias());
        matcher->setTimeLimit(ticks_for(text), status);
        // The time limit bounds the stack too.
        matcher->setStackLimit(0, status);
        while (matcher->find(status) != 0) {
          on_match(static_cast<size_t>(matcher->start64(status)),
                   static_cast<size_t>(matcher->end64(status)));
        }
        if (status == U_REGEX_TIME_OUT) {
          fail("the regular expression \"{}\" backtracks too much on this text", source);
        }
        check_icu(status);
      };
}

}  // namespace

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text, const OnMatch& on_match) {
    if (literal.empty()) return;
    for (size_t at = text.find(literal); at != std::string_view::npos;
         at = text.find(literal, at + literal.size())) {
      on_match(at, at + literal.size());
    }
  };
}

Pattern read_pattern(const Json& spec) {
  if (const Json regex = spec["Regex"]) return regex_pattern(regex);
  return literal_pattern(std::string(spec.at("String").string()));
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view with) {
  std::string result;
  size_t done = 0;
  const auto replace = [&](size_t begin, size_t end) {
    result.append(text.substr(done, begin - done)).append(with);
    done = end;
  };
  pattern(text, std::cref(replace));
  result.append(text.substr(done));
  return result;
}

}  // namespace troupe::text
