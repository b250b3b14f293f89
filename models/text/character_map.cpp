// SentencePiece's compiled normalization rules. The library itself takes the longest rule at each
// position, while `tokenizers` takes the shortest for each grapheme, so their ids can differ.
#include <unicode/brkiter.h>

#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <boost/endian/conversion.hpp>
#include <memory>
#include <optional>

#include "models/text/components.hpp"
#include "models/text/unicode.hpp"

namespace troupe::text {
namespace {

std::vector<uint8_t> from_base64(const Json& spec) {
  namespace iterators = boost::archive::iterators;
  using Bytes =
      iterators::transform_width<iterators::binary_from_base64<std::string_view::iterator>, 8, 6>;
  std::string_view digits = spec.string();
  digits = digits.substr(0, digits.find('='));
  std::vector<uint8_t> bytes(digits.size() * 3 / 4);
  try {
    std::copy_n(Bytes(digits.begin()), bytes.size(), bytes.begin());
  } catch (const iterators::dataflow_exception&) {
    spec.reject("expected base64");
  }
  return bytes;
}

/// Making an iterator is slow, and one cannot be shared.
icu::BreakIterator& graphemes() {
  thread_local const std::unique_ptr<icu::BreakIterator> iterator = [] {
    UErrorCode status = U_ZERO_ERROR;
    std::unique_ptr<icu::BreakIterator> made(
        icu::BreakIterator::createCharacterInstance(icu::Locale::getRoot(), status));
    check_icu(status);
    return made;
  }();
  return *iterator;
}

/// Whether `at` is plainly between graphemes, which spares ASCII the iterator.
bool is_plain_boundary(std::string_view text, size_t at) {
  return at == text.size() ||
         (U8_IS_SINGLE(text[at - 1]) && U8_IS_SINGLE(text[at]) && text[at - 1] != '\r');
}

class CharacterMap {
 public:
  /// The bytes are a size, a double-array trie of that size, and replacements that end in NUL.
  explicit CharacterMap(const Json& spec) {
    const std::vector<uint8_t> bytes = from_base64(spec);
    const size_t size = bytes.size() < 4 ? 0 : boost::endian::load_little_u32(bytes.data());
    if (size == 0 || size % 4 != 0 || size > bytes.size() - 4) {
      spec.reject("the size of the character map is wrong");
    }
    for (size_t at = 4; at <= size; at += 4) {
      units_.push_back(boost::endian::load_little_u32(&bytes[at]));
    }
    replacements_.assign(bytes.begin() + static_cast<ptrdiff_t>(4 + size), bytes.end());
    if (find_invalid_utf8(replacements_) != std::string::npos) {
      spec.reject("the replacements are not UTF-8");
    }
  }

  std::string operator()(std::string_view text) const {
    std::string result;
    result.reserve(text.size());
    for (size_t begin = 0, end = 1; begin < text.size(); begin = end++) {
      while (!is_plain_boundary(text, end)) ++end;
      if (end - begin == 1) {
        append_grapheme(result, text.substr(begin, 1));
      } else {
        append_graphemes(result, text.substr(begin, end - begin));
      }
    }
    return result;
  }

 private:
  /// `tokenizers` maps a longer grapheme one character at a time.
  static constexpr size_t max_grapheme_bytes = 5;

  void append_graphemes(std::string& result, std::string_view text) const {
    UErrorCode status = U_ZERO_ERROR;
    const icu::LocalUTextPointer input = open_text(text);
    icu::BreakIterator& breaks = graphemes();
    breaks.setText(input.getAlias(), status);
    check_icu(status);
    for (size_t begin = 0; begin < text.size();) {
      const auto end = static_cast<size_t>(breaks.next());
      append_grapheme(result, text.substr(begin, end - begin));
      begin = end;
    }
  }

  void append_grapheme(std::string& result, std::string_view grapheme) const {
    if (grapheme.size() <= max_grapheme_bytes) {
      if (const auto whole = shortest_rule(grapheme)) {
        result += *whole;
        return;
      }
    }
    for (size_t at = 0; at < grapheme.size();) {
      const std::string_view c = grapheme.substr(at, char_end(grapheme, at) - at);
      result += shortest_rule(c).value_or(c);
      at += c.size();
    }
  }

  /// The replacement for the shortest key that starts `text`.
  [[nodiscard]] std::optional<std::string_view> shortest_rule(std::string_view text) const {
    constexpr uint32_t is_value = 1U << 31;
    constexpr uint32_t has_value = 1U << 8;
    constexpr uint32_t is_far = 1U << 9;
    const auto offset = [](uint32_t unit) {
      return (unit >> 10) << ((unit & is_far) != 0 ? 8 : 0);
    };

    uint32_t at = offset(units_[0]);
    for (const char c : text) {
      const auto label = static_cast<uint8_t>(c);
      at ^= label;
      if (label == 0 || at >= units_.size()) break;
      const uint32_t unit = units_[at];
      if ((unit & (is_value | 0xFF)) != label) break;
      at ^= offset(unit);
      if ((unit & has_value) == 0) continue;
      const size_t start = at < units_.size() ? units_[at] & ~is_value : SIZE_MAX;
      if (start >= replacements_.size()) break;
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer read_character_map(const Json& spec) {
  return CharacterMap(spec.at("precompiled_charsmap"));
}

}  // namespace troupe::text
