// UTF-8, character classes and normal forms.
//
// `tokenizers` takes its tables from libraries that stopped at different versions of Unicode. Ids
// depend on those tables, so each class here is cut back to the version that it has there.
#pragma once

#include <unicode/uniset.h>
#include <unicode/utext.h>
#include <unicode/utf8.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::text {

/// Reads the character at `at`, and moves past it. Invalid bytes give a negative number.
inline UChar32 next_char(std::string_view text, size_t& at) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  UChar32 c = 0;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
  U8_NEXT(bytes, at, text.size(), c);  // NOLINT(bugprone-inc-dec-in-conditions): ICU's macro.
#pragma GCC diagnostic pop
  return c;
}

/// Where the character at `at` ends.
inline size_t char_end(std::string_view text, size_t at) {
  next_char(text, at);
  return at;
}

/// Where the character before `at` starts.
size_t previous_start(std::string_view text, size_t at);
/// A negative number appends U+FFFD.
void append_char(std::string& text, UChar32 c);

/// The offset of the first invalid byte, or `npos`.
size_t find_invalid_utf8(std::string_view text);
/// Throws unless `text` is UTF-8, and short enough for ICU's 32-bit offsets.
void check_text(std::string_view text);
/// Throws if ICU reported a failure.
void check_icu(UErrorCode status);
/// A view of UTF-8 for ICU, in which offsets count bytes.
icu::LocalUTextPointer open_text(icu::StringPiece text);

/// Calls `append(result, c)` for each character of `text`, and returns the result.
template <class Append>
std::string map_chars(std::string_view text, const Append& append) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; at < text.size();) append(result, next_char(text, at));
  return result;
}

class CharSet {
 public:
  /// From a pattern of `icu::UnicodeSet`, in which an age includes all earlier versions.
  explicit CharSet(const char* pattern);

  [[nodiscard]] bool contains(UChar32 c) const { return set_.contains(c) != 0; }
  /// Whether there is a member at `at`.
  [[nodiscard]] bool is_at(std::string_view text, size_t at) const {
    return at < text.size() && contains(next_char(text, at));
  }
  /// The end of the run of members that starts at `at`.
  [[nodiscard]] size_t skip(std::string_view text, size_t at) const {
    return at + span(text.substr(at), USET_SPAN_SIMPLE);
  }
  /// The start of the run of members that ends `text`.
  [[nodiscard]] size_t skip_back(icu::StringPiece text) const;
  /// The first member from `at` on, or the end of the text.
  [[nodiscard]] size_t find(std::string_view text, size_t at) const {
    return at + span(text.substr(at), USET_SPAN_NOT_CONTAINED);
  }
  [[nodiscard]] const icu::UnicodeSet& icu() const { return set_; }

 private:
  [[nodiscard]] size_t span(icu::StringPiece text, USetSpanCondition condition) const {
    return static_cast<size_t>(set_.spanUTF8(text.data(), text.size(), condition));
  }

  icu::UnicodeSet set_;
};

const CharSet& whitespace();
/// What `\w` matches.
const CharSet& word_chars();

/// NFD, or NFKD if `compatible`.
std::string decompose(std::string_view text, bool compatible);
/// NFC, of text that is already decomposed.
std::string compose(std::string_view text);

/// The printable character that stands for a byte in a byte-level vocabulary.
UChar32 char_of_byte(uint8_t byte);
/// Its inverse, or -1.
int byte_of_char(UChar32 c);

}  // namespace troupe::text
