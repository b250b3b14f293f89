#include <unicode/uchar.h>

#include "models/text/components.hpp"
#include "models/text/pattern.hpp"
#include "models/text/unicode.hpp"

namespace troupe::text {
namespace {

/// Replaces each member of `set` by whatever `append(result, member)` adds.
template <class Append>
std::string rewrite(std::string_view text, const CharSet& set, const Append& append) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const size_t member = set.find(text, at);
    result.append(text.substr(at, member - at));
    at = member;
    if (at < text.size()) append(result, next_char(text, at));
  }
  return result;
}

std::string without(std::string_view text, const CharSet& set) {
  return rewrite(text, set, [](std::string&, UChar32) {});
}

std::string blanked(std::string_view text, const CharSet& set) {
  return rewrite(text, set, [](std::string& result, UChar32) { result += ' '; });
}

/// Characters are lowered one at a time, so a final sigma gets no special form.
std::string lowercase(std::string_view text) {
  static const CharSet upper("[:Changes_When_Lowercased:]");
  return rewrite(text, upper, [](std::string& result, UChar32 c) {
    append_char(result, u_tolower(c));
    if (c == UChar32{U'İ'}) result += "\u0307";
  });
}

std::string strip_marks(std::string_view text) {
  static const CharSet marks(R"([[[:M:]&[:age=9.0:]] [\u1CF2\u1CF3] - [\U000111C9]])");
  return without(text, marks);
}

std::string clean_for_nmt(std::string_view text) {
  static const CharSet controls(R"([\x01-\x08 \x0B \x0E-\x1F \x7F \x8F \x9F])");
  static const CharSet spaces(R"([\t\n\f\r \u1680 \u200B-\u200F \u2028\u2029\u2581\uFEFF\uFFFD])");
  return blanked(without(text, controls), spaces);
}

std::string clean_for_bert(std::string_view text) {
  static const CharSet controls(R"([[[:Cc:][:Cf:][:Co:]\uFFFD] & [:age=8.0:] - [\t\n\r]])");
  static const CharSet spaces(R"([[:White_Space:] - [\x20]])");
  return blanked(without(text, controls), spaces);
}

std::string space_ideographs(std::string_view text) {
  static const CharSet ideographs(
      R"([\u3400-\u4DBF \u4E00-\u9FFF \uF900-\uFAFF \U00020000-\U0002A6DF \U0002A700-\U0002B81F)"
      R"( \U0002B920-\U0002CEAF \U0002F800-\U0002FA1F])");
  return rewrite(text, ideographs, [](std::string& result, UChar32 c) {
    result += ' ';
    append_char(result, c);
    result += ' ';
  });
}

std::string strip_accents_for_bert(std::string_view text) {
  // The listed characters have changed category since Unicode 8.
  static const CharSet marks(R"([[[:Mn:]&[:age=8.0:]] [\u1734] - [\u1885\u1886\uA9BD\U000111C9]])");
  return without(decompose(text, false), marks);
}

Normalizer in_turn(std::vector<Normalizer> steps) {
  return [steps = std::move(steps)](std::string_view text) {
    std::string result(text);
    for (const Normalizer& step : steps) result = step(result);
    return result;
  };
}

Normalizer read_bert(const Json& spec) {
  const bool lower = spec["lowercase"].flag_or(true);
  std::vector<Normalizer> steps;
  if (spec["clean_text"].flag_or(true)) steps.emplace_back(clean_for_bert);
  if (spec["handle_chinese_chars"].flag_or(true)) steps.emplace_back(space_ideographs);
  if (spec["strip_accents"].flag_or(lower)) steps.emplace_back(strip_accents_for_bert);
  if (lower) steps.emplace_back(lowercase);
  return in_turn(std::move(steps));
}

Normalizer read_strip(const Json& spec) {
  return [left = spec["strip_left"].flag_or(true),
          right = spec["strip_right"].flag_or(true)](std::string_view text) {
    if (left) text.remove_prefix(whitespace().skip(text, 0));
    return std::string(right ? text.substr(0, whitespace().skip_back(text)) : text);
  };
}

}  // namespace

Normalizer read_normalizer(const Json& spec) {
  if (!spec) return in_turn({});
  const std::string_view type = spec.type();
  if (type == "BertNormalizer") return read_bert(spec);
  if (type == "Precompiled") return read_character_map(spec);
  if (type == "Lowercase") return lowercase;
  if (type == "StripAccents") return strip_marks;
  if (type == "Nmt") return clean_for_nmt;
  if (type == "Strip") return read_strip(spec);
  if (type == "NFD" || type == "NFKD" || type == "NFC" || type == "NFKC") {
    return [compatible = type[2] == 'K', composed = type.ends_with('C')](std::string_view text) {
      return composed ? compose(decompose(text, compatible)) : decompose(text, compatible);
    };
  }
  if (type == "Replace") {
    return [pattern = read_pattern(spec.at("pattern")),
            content = std::string(spec.at("content").string())](std::string_view text) {
      return replace_all(text, pattern, content);
    };
  }
  if (type == "Prepend") {
    return [start = std::string(spec.at("prepend").string())](std::string_view text) {
      return text.empty() ? std::string() : start + std::string(text);
    };
  }
  if (type == "Sequence") {
    std::vector<Normalizer> steps;
    for (const Json& step : spec.at("normalizers").items()) steps.push_back(read_normalizer(step));
    return in_turn(std::move(steps));
  }
  spec.refuse("normalizer", type);
}

}  // namespace troupe::text
