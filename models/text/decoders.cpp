#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>

#include "models/text/components.hpp"
#include "models/text/pattern.hpp"
#include "models/text/unicode.hpp"

namespace troupe::text {
namespace {

using Tokens = std::vector<std::string>;

/// Calls `rewrite(token, is_first, is_last)` on each token.
template <class Rewrite>
Decoder each_token(Rewrite rewrite) {
  return [rewrite = std::move(rewrite)](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) rewrite(tokens[i], i == 0, i + 1 == tokens.size());
  };
}

void replace(std::string& text, std::string_view from, std::string_view to) {
  if (text.find(from) == std::string::npos) return;
  text = replace_all(text, literal_pattern(std::string(from)), to);
}

void fuse(Tokens& tokens) {
  tokens = {std::accumulate(tokens.begin(), tokens.end(), std::string())};
}

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) {
    bool spells_bytes = true;
    const std::string spelled = map_chars(token, [&](std::string& result, UChar32 c) {
      const int byte = byte_of_char(c);
      spells_bytes = spells_bytes && byte >= 0;
      result += static_cast<char>(byte);
    });
    // An added token may be plain text.
    bytes += spells_bytes ? spelled : token;
  }
  tokens = {map_chars(bytes, append_char)};
}

/// The byte of a token such as "<0x41>".
std::optional<char> byte_of_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Tokens& tokens) {
  Tokens result;
  for (size_t i = 0; i < tokens.size();) {
    std::string bytes;
    for (; i < tokens.size() && byte_of_token(tokens[i]); ++i) bytes += *byte_of_token(tokens[i]);
    if (bytes.empty()) {
      result.push_back(std::move(tokens[i++]));
    } else if (find_invalid_utf8(bytes) == std::string::npos) {
      result.push_back(std::move(bytes));
    } else {
      result.insert(result.end(), bytes.size(), "\uFFFD");
    }
  }
  tokens = std::move(result);
}

Decoder read_wordpiece_decoder(const Json& spec) {
  return each_token([prefix = std::string(spec["prefix"].string_or("##")),
                     clean = spec["cleanup"].flag_or(true)](std::string& token, bool first, bool) {
    if (!first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    if (!clean) return;
    token = clean_up_spaces(std::move(token));
    replace(token, " do not", " don't");
  });
}

Decoder read_strip(const Json& spec) {
  const std::string content(spec.at("content").string());
  if (content.empty()) spec.reject("the content is empty");
  return each_token([content, start = spec.at("start").index(), stop = spec.at("stop").index()](
                        std::string& token, bool, bool) {
    std::string_view rest = token;
    for (int i = 0; i < start && rest.starts_with(content); ++i) rest.remove_prefix(content.size());
    for (int i = 0; i < stop && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
    token = std::string(rest);
  });
}

}  // namespace

std::string clean_up_spaces(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    replace(text, spaced, spaced.substr(1, spaced.find_last_not_of(' ')));
  }
  return text;
}

Decoder read_decoder(const Json& spec) {
  if (!spec) {
    return each_token([](std::string& token, bool, bool last) { token += last ? "" : " "; });
  }
  const std::string_view type = spec.type();
  if (type == "WordPiece") return read_wordpiece_decoder(spec);
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "Strip") return read_strip(spec);
  if (type == "Metaspace") {
    return each_token([settings = Metaspace(spec)](std::string& token, bool first, bool) {
      replace(token, settings.mark, first && settings.marks_first_piece ? "" : " ");
    });
  }
  if (type == "BPEDecoder") {
    return each_token(
        [suffix = std::string(spec.at("suffix").string())](std::string& token, bool, bool last) {
          replace(token, suffix, last ? "" : " ");
        });
  }
  if (type == "Replace") {
    return each_token([replace_in = read_normalizer(spec)](std::string& token, bool, bool) {
      token = replace_in(token);
    });
  }
  if (type == "Sequence") {
    std::vector<Decoder> steps;
    for (const Json& step : spec.at("decoders").items()) steps.push_back(read_decoder(step));
    return [steps = std::move(steps)](Tokens& tokens) {
      for (const Decoder& step : steps) step(tokens);
    };
  }
  spec.refuse("decoder", type);
}

}  // namespace troupe::text
