// Tokenizer, with which scikit-learn's CountVectorizer and TfidfVectorizer are exported.
#include <re2/re2.h>

#include "graph/ops/microsoft/microsoft.hpp"

namespace troupe::microsoft {
namespace {

using Tokens = std::vector<std::string_view>;

bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0U) != 0x80; }

/// Where the character after that at `at` starts.
size_t next_character(std::string_view text, size_t at) {
  for (++at; at < text.size() && !starts_character(text[at]);) ++at;
  return at;
}

/// Gives each text a row of tokens. Rows are padded to the longest, so they are not independent.
class Tokenizer final : public Operator {
 public:
  explicit Tokenizer(AttributeReader& attributes)
      : Operator({.dynamic = true, .tiled = false}),
        marks_(attributes.flag("mark")),
        shortest_(attributes.integer("mincharnum", 1)),
        padding_(attributes.require<std::string>("pad_value")) {
    auto patterns = attributes.find<std::vector<std::string>>("separators")
                        .value_or(std::vector<std::string>{});
    const auto token = attributes.find<std::string>("tokenexp");
    if (patterns.empty() == !token) fail(R"(it must have one of "separators" and "tokenexp")");
    separates_ = !token && patterns != std::vector<std::string>{""};
    if (!separates_) patterns = {token.value_or("(?s).")};
    RE2::Options options;
    options.set_longest_match(true);
    options.set_log_errors(false);
    for (const std::string& pattern : patterns) {
      const RE2& regex = *patterns_.emplace_back(std::make_shared<const RE2>(pattern, options));
      if (!regex.ok()) fail("the regular expression \"{}\" is wrong: {}", pattern, regex.error());
    }
  }

  void infer(Inference& in) const override {
    if (in.dtype(0) != DType::string) fail("the input is {}, not text", describe(in.input(0)));
    in.require_rank(0, 1, 2);
    Dims dims = in.dims(0);
    dims.push_back(Dim::size());
    in.output().dims = std::move(dims);
  }

  void run(const Invocation& call) const override {
    const Tensor& texts = call.in(0);
    std::vector<Tokens> rows;
    size_t width = 0;
    for (int64_t i = 0; i < texts.count(); ++i) {
      width = std::max(width, rows.emplace_back(tokens_of(texts.string_at(i))).size());
    }
    Shape shape = texts.shape();
    shape.push_back(static_cast<int64_t>(width));
    // One long text pads all the others, so the budget is asked before the heap is.
    const Tensor room = call.memory.tensor(DType::uint8, {shape.count(), sizeof(std::string_view)});
    const std::span all(room.data<std::string_view>(), rows.size() * width);
    std::ranges::uninitialized_fill(all, padding_);
    for (size_t i = 0; i < rows.size(); ++i)
      std::ranges::copy(rows[i], all.subspan(i * width).begin());
    call.outputs[0] = call.memory.strings(shape, all);
  }

 private:
  [[nodiscard]] Tokens tokens_of(std::string_view text) const {
    Tokens tokens{text};
    for (const auto& pattern : patterns_) {
      for (const std::string_view piece : std::exchange(tokens, {})) cut(piece, *pattern, tokens);
    }
    if (!marks_) return tokens;
    tokens.insert(tokens.begin(), "\x02");
    tokens.emplace_back("\x03");
    return tokens;
  }

  /// Appends the matches of `pattern`, or what lies between them.
  void cut(std::string_view text, const RE2& pattern, Tokens& tokens) const {
    const auto keep = [&](size_t first, size_t last) {
      const std::string_view token = text.substr(first, last - first);
      const bool long_enough =
          !token.empty() && std::ranges::count_if(token, starts_character) >= shortest_;
      if (long_enough) tokens.push_back(token);
      return long_enough;
    };
    size_t at = 0;
    for (re2::StringPiece match;
         at < text.size() && pattern.Match(text, at, text.size(), RE2::UNANCHORED, &match, 1);) {
      const auto first = static_cast<size_t>(match.data() - text.data());
      const size_t last = first + match.size();
      if (separates_) keep(at, first);
      at = (separates_ ? !match.empty() : keep(first, last)) ? last : next_character(text, first);
    }
    if (separates_ && at < text.size()) keep(at, text.size());
  }

  bool marks_;
  bool separates_;
  int64_t shortest_;
  std::string padding_;
  std::vector<std::shared_ptr<const RE2>> patterns_;
};

}  // namespace

std::vector<OpSpec> tokenizer_ops() { return {spec<Tokenizer>("com.microsoft.Tokenizer", 1, 1)}; }

}  // namespace troupe::microsoft
