#include "models/text/unicode.hpp"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>

#include <algorithm>
#include <array>
#include <vector>

#include "memory/check.hpp"

namespace troupe::text {
namespace {

/// Normalizing can make a text 11 times longer, and it must still have 32-bit offsets.
constexpr size_t max_text_bytes = size_t{1} << 27;

const CharSet& normalized_chars() {
  static const CharSet set("[:age=9.0:]");
  return set;
}

const icu::Normalizer2& form(const icu::Normalizer2* (*instance)(UErrorCode&)) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = instance(status);
  check_icu(status);
  return *normalizer;
}

struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    size_t spare = 256;
    for (size_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const size_t c = printable ? byte : spare++;
      chars[byte] = static_cast<UChar32>(c);
      bytes[c] = static_cast<int>(byte);
    }
  }

  std::array<UChar32, 256> chars{};
  std::array<int, 512> bytes{};
};
constexpr ByteAlphabet alphabet;

}  // namespace

size_t previous_start(std::string_view text, size_t at) {
  while (at > 0) {
    --at;
    if (!U8_IS_TRAIL(text[at])) break;
  }
  return at;
}

void append_char(std::string& text, UChar32 c) {
  if (c >= 0 && c < 0x80) return text.push_back(static_cast<char>(c));
  char bytes[U8_MAX_LENGTH];
  size_t size = 0;
  U8_APPEND_UNSAFE(bytes, size, c < 0 ? 0xFFFD : c);
  text.append(bytes, size);
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    if (next_char(text, at) < 0) return start;
  }
  return std::string_view::npos;
}

void check_text(std::string_view text) {
  if (text.size() > max_text_bytes) {
    fail("the text has {} bytes, but the limit is {}", text.size(), format_bytes(max_text_bytes));
  }
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    fail("invalid UTF-8 at byte {}", at);
  }
}

void check_icu(UErrorCode status) {
  if (U_FAILURE(status)) fail("ICU reports {}", u_errorName(status));
}

icu::LocalUTextPointer open_text(icu::StringPiece text) {
  UErrorCode status = U_ZERO_ERROR;
  icu::LocalUTextPointer view(utext_openUTF8(nullptr, text.data(), text.size(), &status));
  check_icu(status);
  return view;
}

CharSet::CharSet(const char* pattern) {
  UErrorCode status = U_ZERO_ERROR;
  set_.applyPattern(icu::UnicodeString::fromUTF8(pattern), status);
  check_icu(status);
  set_.freeze();
}

size_t CharSet::skip_back(icu::StringPiece text) const {
  return static_cast<size_t>(set_.spanBackUTF8(text.data(), text.size(), USET_SPAN_SIMPLE));
}

const CharSet& whitespace() {
  static const CharSet set("[:White_Space:]");
  return set;
}

const CharSet& word_chars() {
  static const CharSet set("[[:Alphabetic:][:M:][:Nd:][:Pc:][:Join_Control:]]");
  return set;
}

// ICU orders combining marks by insertion, which is quadratic on a long run of them. So it only
// supplies each character's mapping, and the marks are sorted here.
std::string decompose(std::string_view text, bool compatible) {
  const icu::FilteredNormalizer2 table(
      form(compatible ? icu::Normalizer2::getNFKDInstance : icu::Normalizer2::getNFDInstance),
      normalized_chars().icu());
  std::string result;
  result.reserve(text.size());
  std::vector<UChar32> marks;
  const auto flush_marks = [&] {
    std::ranges::stable_sort(marks, {}, [&](UChar32 c) { return table.getCombiningClass(c); });
    for (const UChar32 mark : marks) append_char(result, mark);
    marks.clear();
  };
  const auto add = [&](UChar32 c) {
    if (c >= 0x80 && table.getCombiningClass(c) != 0) return marks.push_back(c);
    if (!marks.empty()) flush_marks();
    append_char(result, c);
  };
  icu::UnicodeString parts;
  for (size_t at = 0; at < text.size();) {
    const UChar32 c = next_char(text, at);
    if (c < 0x80 || table.getDecomposition(c, parts) == 0) {
      add(c);
      continue;
    }
    for (int32_t i = 0; i < parts.length(); i = parts.moveIndex32(i, 1)) add(parts.char32At(i));
  }
  flush_marks();
  return result;
}

std::string compose(std::string_view text) {
  const icu::FilteredNormalizer2 nfc(form(icu::Normalizer2::getNFCInstance),
                                     normalized_chars().icu());
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  UErrorCode status = U_ZERO_ERROR;
  nfc.normalizeUTF8(0, text, sink, nullptr, status);
  check_icu(status);
  return result;
}

UChar32 char_of_byte(uint8_t byte) { return alphabet.chars[byte]; }

int byte_of_char(UChar32 c) {
  const auto index = static_cast<size_t>(c);
  return index < alphabet.bytes.size() ? alphabet.bytes[index] : -1;
}

}  // namespace troupe::text
