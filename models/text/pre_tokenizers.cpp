#include "models/text/components.hpp"
#include "models/text/pattern.hpp"
#include "models/text/unicode.hpp"

namespace troupe::text {
namespace {

/// What becomes of the delimiters at which a piece is split.
enum class Delimiter : uint8_t { removed, isolated, joins_previous, joins_next, contiguous };

Delimiter read_delimiter(const Json& spec) {
  const std::string_view name = spec.string_or("Isolated");
  if (name == "Removed") return Delimiter::removed;
  if (name == "Isolated") return Delimiter::isolated;
  if (name == "MergedWithPrevious") return Delimiter::joins_previous;
  if (name == "MergedWithNext") return Delimiter::joins_next;
  if (name == "Contiguous") return Delimiter::contiguous;
  spec.refuse("behavior", name);
}

/// Whether two neighbouring stretches stay together, given which of them are delimiters.
bool joins(Delimiter rule, bool left, bool right) {
  return (rule == Delimiter::joins_previous && !left && right) ||
         (rule == Delimiter::joins_next && left && !right) ||
         (rule == Delimiter::contiguous && left == right);
}

/// The delimiters are the matches of `pattern`, or with `invert` the stretches between them.
PreTokenizer split(Pattern pattern, Delimiter rule, bool invert = false) {
  return [pattern = std::move(pattern), rule, invert](Piece piece, const OnPiece& emit) {
    size_t begin = 0;
    size_t end = 0;
    bool in_delimiter = false;
    const auto flush = [&] {
      if (begin < end && (!in_delimiter || rule != Delimiter::removed)) {
        emit(piece.part(begin, end));
      }
      begin = end;
    };
    const auto advance = [&](size_t to, bool delimiter) {
      if (!joins(rule, in_delimiter, delimiter)) flush();
      end = to;
      in_delimiter = delimiter;
    };
    const auto on_match = [&](size_t from, size_t to) {
      if (end < from) advance(from, invert);
      advance(to, !invert);
    };
    pattern(piece.text, std::cref(on_match));
    if (end < piece.text.size()) advance(piece.text.size(), invert);
    flush();
  };
}

/// Matches each member of a set, which must outlive the pattern.
Pattern each_of(const CharSet& set) {
  return [&set](std::string_view text, const OnMatch& on_match) {
    for (size_t at = set.find(text, 0); at < text.size();) {
      const size_t end = char_end(text, at);
      on_match(at, end);
      at = set.find(text, end);
    }
  };
}

const CharSet& punctuation() {
  // Every ASCII symbol counts, and so do two characters that were punctuation in Unicode 8.
  static const CharSet set(R"([[[:P:]&[:age=8.0:]] [[:S:]&[:ASCII:]] \u166D \U000111C9])");
  return set;
}

/// `\w+|[^\w\s]+`
void match_words(std::string_view text, const OnMatch& on_match) {
  static const CharSet symbols("[^[:Alphabetic:][:M:][:Nd:][:Pc:][:Join_Control:][:White_Space:]]");
  for (size_t at = whitespace().skip(text, 0); at < text.size();) {
    const size_t end = std::max(word_chars().skip(text, at), symbols.skip(text, at));
    on_match(at, end);
    at = whitespace().skip(text, end);
  }
}

/// The end of the match at `at` of GPT-2's expression, for which a regex engine is much slower:
/// `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
size_t gpt2_word_end(std::string_view text, size_t at) {
  static const CharSet classes[] = {CharSet("[[:L:]&[:age=14.0:]]"),
                                    CharSet("[[:N:]&[:age=14.0:]]"),
                                    CharSet("[^[[[:L:][:N:]]&[:age=14.0:]][:White_Space:]]")};
  if (text[at] == '\'') {
    for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
      if (text.substr(at).starts_with(ending)) return at + ending.size();
    }
  }
  const size_t start = text[at] == ' ' ? at + 1 : at;
  for (const CharSet& set : classes) {
    if (const size_t end = set.skip(text, start); end > start) return end;
  }
  const size_t end = whitespace().skip(text, at);
  const size_t last = previous_start(text, end);
  return end < text.size() && last > at ? last : end;
}

PreTokenizer read_byte_level(const Json& spec) {
  return [add_space = spec["add_prefix_space"].flag_or(true),
          use_regex = spec["use_regex"].flag_or(true)](Piece piece, const OnPiece& emit) {
    std::string text = add_space && !piece.text.starts_with(' ') ? " " : "";
    text += piece.text;
    std::string word;
    for (size_t at = 0; at < text.size(); word.clear()) {
      const bool first = piece.first && at == 0;
      const size_t end = use_regex ? gpt2_word_end(text, at) : text.size();
      for (; at < end; ++at) append_char(word, char_of_byte(static_cast<uint8_t>(text[at])));
      emit({word, first});
    }
  };
}

PreTokenizer read_metaspace(const Json& spec) {
  const Metaspace settings(spec);
  const std::string split_at = spec["split"].flag_or(true) ? settings.mark : "";
  return [settings, space = literal_pattern(" "),
          into_words = split(literal_pattern(split_at), Delimiter::joins_next)](
             Piece piece, const OnPiece& emit) {
    std::string text = replace_all(piece.text, space, settings.mark);
    const bool marked = piece.first ? settings.marks_first_piece : settings.marks_later_pieces;
    if (marked && !text.starts_with(settings.mark)) text.insert(0, settings.mark);
    into_words({text, piece.first}, emit);
  };
}

/// Gives a piece to the first step, each of that one's results to the next, and so on.
struct InTurn {
  void operator()(Piece piece, const OnPiece& emit, size_t step = 0) const {
    if (step == steps.size()) return emit(piece);
    const auto rest = [&](Piece part) { (*this)(part, emit, step + 1); };
    steps[step](piece, std::cref(rest));
  }

  std::vector<PreTokenizer> steps;
};

/// Nested sequences are flattened, so that one limit bounds the depth of the stack.
void add_steps(const Json& spec, InTurn& sequence) {
  constexpr size_t max_steps = 32;
  if (spec.type() == "Sequence") {
    for (const Json& step : spec.at("pretokenizers").items()) add_steps(step, sequence);
    return;
  }
  if (sequence.steps.size() == max_steps) spec.reject("there are too many pre-tokenizers");
  sequence.steps.push_back(read_pre_tokenizer(spec));
}

}  // namespace

Metaspace::Metaspace(const Json& spec) : mark(spec.at("replacement").string()) {
  const std::string_view scheme = spec["prepend_scheme"].string_or("always");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    spec.refuse("prepend_scheme", scheme);
  }
  if (mark.empty()) spec.reject("the replacement is empty");
  marks_first_piece = spec["add_prefix_space"].flag_or(true) && scheme != "never";
  marks_later_pieces = marks_first_piece && scheme == "always";
}

PreTokenizer read_pre_tokenizer(const Json& spec) {
  if (!spec) return InTurn{};
  const std::string_view type = spec.type();
  PreTokenizer at_whitespace = split(each_of(whitespace()), Delimiter::removed);
  if (type == "ByteLevel") return read_byte_level(spec);
  if (type == "Metaspace") return read_metaspace(spec);
  if (type == "Sequence") {
    InTurn sequence;
    add_steps(spec, sequence);
    return sequence;
  }
  if (type == "WhitespaceSplit") return at_whitespace;
  if (type == "Whitespace") return split(match_words, Delimiter::removed, true);
  if (type == "BertPreTokenizer") {
    return InTurn{{at_whitespace, split(each_of(punctuation()), Delimiter::isolated)}};
  }
  if (type == "Punctuation") return split(each_of(punctuation()), read_delimiter(spec["behavior"]));
  if (type == "Digits") {
    static const CharSet digits("[:N:]");
    const bool each = spec["individual_digits"].flag_or(false);
    return split(each_of(digits), each ? Delimiter::isolated : Delimiter::contiguous);
  }
  if (type == "CharDelimiterSplit") {
    return split(literal_pattern(std::string(spec.at("delimiter").string())), Delimiter::removed);
  }
  if (type == "Split") {
    return split(read_pattern(spec.at("pattern")), read_delimiter(spec["behavior"]),
                 spec["invert"].flag_or(false));
  }
  spec.refuse("pre-tokenizer", type);
}

}  // namespace troupe::text
