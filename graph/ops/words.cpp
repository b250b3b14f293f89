// The operators that text vectorisers are exported with.
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <unordered_map>
#include <unordered_set>

#include "graph/kernels/wide.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

using Strings = std::vector<std::string>;

struct StringNormalizer final : Operator {
  enum class Case : uint8_t { none, lower, upper };

  Case change;
  /// What is done to a word before it is looked up.
  Case folding;
  std::unordered_set<std::string> stop_words;

  explicit StringNormalizer(AttributeReader& attributes)
      : Operator({.dynamic = true, .tiled = false}),
        change(attributes.choice<Case>("case_change_action", {"NONE", "LOWER", "UPPER"})),
        folding(attributes.flag("is_case_sensitive") ? Case::none : Case::lower) {
    attributes.find<std::string>("locale");  // Each letter changes as Unicode has it.
    for (const std::string& word : attributes.find<Strings>("stopwords").value_or(Strings())) {
      stop_words.insert(in_case(word, folding));
    }
  }

  static std::string in_case(std::string_view text, Case to) {
    if (to == Case::none) return std::string(text);
    const auto from = icu::UnicodeString::fromUTF8(text);
    icu::UnicodeString changed;
    for (int32_t i = 0; i < from.length(); i = from.moveIndex32(i, 1)) {
      changed.append(to == Case::lower ? u_tolower(from.char32At(i)) : u_toupper(from.char32At(i)));
    }
    std::string result;
    return changed.toUTF8String(result);
  }

  void infer(Inference& in) const override {
    if (in.dtype(0) != DType::string)
      fail("input 1 is {}, but must hold strings", describe(in.input(0)));
    in.require_rank(0, 1, 2);
    Dims dims = in.dims(0);
    if (dims.size() == 2) in.require_dims(0, {1, dims[1]});
    if (!stop_words.empty()) dims.back() = Dim::size();
    in.output().dims = std::move(dims);
    if (stop_words.empty() && in.rank(0) == 1) in.keep_rows();
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    Strings kept;
    for (int64_t i = 0; i < x.count(); ++i) {
      if (stop_words.empty() || !stop_words.contains(in_case(x.string_at(i), folding))) {
        kept.push_back(in_case(x.string_at(i), change));
      }
    }
    if (kept.empty() && !stop_words.empty()) kept.emplace_back();
    Shape shape = x.shape();
    shape[x.rank() - 1] = std::ssize(kept);
    call.outputs[0] =
        call.memory.strings(shape, std::vector<std::string_view>(kept.begin(), kept.end()));
  }
};

/// Counts the n-grams of a pool, which it holds as a trie over numbers that stand for words.
class TfIdfVectorizer final : public Operator {
 public:
  explicit TfIdfVectorizer(AttributeReader& attributes)
      : mode_(attributes.choice<Mode>("mode", {"TF", "IDF", "TFIDF"})),
        shortest_(attributes.require<int64_t>("min_gram_length")),
        longest_(attributes.require<int64_t>("max_gram_length")),
        skips_(attributes.require<int64_t>("max_skip_count")),
        weights_(attributes.find<std::vector<float>>("weights").value_or(std::vector<float>())),
        texts_(attributes.find<Strings>("pool_strings").value_or(Strings())) {
    Ints pool = attributes.integers("pool_int64s");
    for (const std::string& text : texts_) {
      pool.push_back(numbers_.try_emplace(text, std::ssize(numbers_)).first->second);
    }
    Ints starts = attributes.require<Ints>("ngram_counts");
    const Ints columns = attributes.require<Ints>("ngram_indexes");
    starts.push_back(std::ssize(pool));
    if (columns.empty() || std::ranges::min(columns) < 0 || starts[0] < 0 ||
        !std::ranges::is_sorted(starts)) {
      fail("ngram_counts or ngram_indexes is out of range");
    }
    width_ = checked_add<int64_t>(std::ranges::max(columns), 1);
    if (!weights_.empty() && std::ssize(weights_) < width_) fail("it has too few weights");
    auto column = columns.begin();
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      const int64_t end = starts[static_cast<size_t>(n)];
      for (int64_t at = starts[static_cast<size_t>(n - 1)]; at + n <= end; at += n) {
        if (column == columns.end()) fail("the pool has more n-grams than ngram_indexes");
        add(std::span(pool.begin() + at, static_cast<size_t>(n)), *column++);
      }
    }
  }

  void infer(Inference& in) const override {
    in.output().dtype = DType::float32;
    if ((in.dtype(0) == DType::string) == texts_.empty() || is_floating(in.dtype(0))) {
      fail("input 1 is {}, which is not what the pool holds", describe(in.input(0)));
    }
    in.require_rank(0, 1, 2);
    in.output().dims.emplace(in.dims(0)).back() = width_;
    if (in.rank(0) == 2) in.keep_leading_rows();
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const int64_t length = x.shape().back();
    const Tensor given = texts_.empty() ? converted(x, DType::int64, call.memory) : x;
    const auto ns = static_cast<double>(length * 50 + width_);
    call.workers.for_ranges(
        call.out().count() / width_, ns, [&](int64_t first, int64_t last, Scratch&) {
          Ints words;
          for (int64_t row = first; row < last; ++row) {
            words.clear();
            for (int64_t i = row * length; i < (row + 1) * length; ++i)
              words.push_back(word_at(given, i));
            const std::span counts(call.out().data<float>() + row * width_,
                                   static_cast<size_t>(width_));
            std::ranges::fill(counts, 0.0F);
            count(words, counts);
            for (size_t i = 0; i < counts.size() && mode_ != Mode::tf; ++i) {
              counts[i] = (mode_ == Mode::idf ? std::min(counts[i], 1.0F) : counts[i]) *
                          (weights_.empty() ? 1 : weights_[i]);
            }
          }
        });
  }

 private:
  enum class Mode : uint8_t { tf, idf, tfidf };

  struct Prefix {
    std::unordered_map<int64_t, size_t> longer;
    std::optional<size_t> column;
  };

  void add(std::span<const int64_t> gram, int64_t column) {
    size_t prefix = 0;
    for (const int64_t word : gram) {
      prefix = trie_[prefix].longer.try_emplace(word, trie_.size()).first->second;
      if (prefix == trie_.size()) trie_.emplace_back();
    }
    trie_[prefix].column = column;
  }

  [[nodiscard]] int64_t word_at(const Tensor& x, int64_t i) const {
    if (texts_.empty()) return x.data<int64_t>()[i];
    const auto found = numbers_.find(x.string_at(i));
    return found == numbers_.end() ? -1 : found->second;
  }

  void count(const Ints& words, std::span<float> counts) const {
    for (size_t step = 1; std::cmp_less_equal(step - 1, skips_) && step <= words.size(); ++step) {
      // Skipping makes no difference to single words, which are counted once.
      const int64_t shortest = std::max<int64_t>(shortest_, step == 1 ? 1 : 2);
      for (size_t start = 0; start < words.size(); ++start) {
        const Prefix* prefix = trie_.data();
        int64_t n = 1;
        for (size_t i = start; n <= longest_ && i < words.size(); ++n, i += step) {
          const auto next = prefix->longer.find(words[i]);
          if (next == prefix->longer.end()) break;
          prefix = &trie_[next->second];
          if (n >= shortest && prefix->column) ++counts[*prefix->column];
        }
      }
    }
  }

  Mode mode_;
  int64_t shortest_;
  int64_t longest_;
  int64_t skips_;
  int64_t width_;
  std::vector<float> weights_;
  Strings texts_;
  /// Its keys point into `texts_`.
  std::unordered_map<std::string_view, int64_t> numbers_;
  std::vector<Prefix> trie_{1};
};

}  // namespace

std::vector<OpSpec> string_ops() {
  return {spec<StringNormalizer>("StringNormalizer", 1, 1),
          spec<TfIdfVectorizer>("TfIdfVectorizer", 1, 1)};
}

}  // namespace troupe
