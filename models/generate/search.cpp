#include "models/generate/search.hpp"

#include <cmath>

#include "memory/limits.hpp"
#include "models/generate/batch.hpp"

namespace troupe::generate {
namespace {

enum Output : uint8_t { tokens, scores, token_scores, finished, attention };

/// One row of tokens, without its padding, whichever side that is on.
Sentence read_sentence(const Ensemble& ensemble, int64_t row, std::span<const int64_t> ids,
                       std::span<const int64_t> mask) {
  Sentence sentence{row};
  for (size_t column = 0; column < ids.size(); ++column) {
    if (mask[column] == 0) continue;
    if (ids[column] < 0 || ids[column] > INT32_MAX) fail("{} is not a token", ids[column]);
    sentence.tokens.push_back(static_cast<Token>(ids[column]));
    sentence.columns.push_back(static_cast<int64_t>(column));
  }
  if (sentence.tokens.empty()) {
    if (!ensemble.decoder_only || !ensemble.rules.start) fail("it has no tokens");
    sentence.tokens = {*ensemble.rules.start};
  }
  if (ensemble.decoder_only) static_cast<void>(ensemble.rules.limit(std::ssize(sentence.tokens)));
  return sentence;
}

std::vector<Sentence> read_sentences(const Ensemble& ensemble, const Invocation& call) {
  const Shape& shape = call.in(0).shape();
  std::vector<Sentence> sentences;
  if (ensemble.takes_features) {
    for (int64_t row = 0; row < shape[0]; ++row) sentences.push_back({row});
    return sentences;
  }
  if (call.in(1).shape() != shape) {
    fail("input_ids is {}, but attention_mask is {}", describe(call.in(0)), describe(call.in(1)));
  }
  const Ints ids = call.in(0).to_vector<int64_t>();
  const Ints mask = call.in(1).to_vector<int64_t>();
  for (int64_t row = 0; row < shape[0]; ++row) {
    const auto of_row = [&](const Ints& all) {
      return std::span(all.data() + row * shape[1], static_cast<size_t>(shape[1]));
    };
    try {
      sentences.push_back(read_sentence(ensemble, row, of_row(ids), of_row(mask)));
    } catch (const Error& error) {
      throw error.in_row(row);
    }
  }
  std::ranges::stable_sort(sentences, {}, [](const Sentence& s) { return s.tokens.size(); });
  return sentences;
}

class Decoding final : public Control::Activation {
 public:
  explicit Decoding(const Ensemble& ensemble) : ensemble_(ensemble) {}

  Batch::Forks advance(const Invocation& call, Control::Results results) override {
    if (!batch_) {
      sentences_ = read_sentences(ensemble_, call);
      waiting_ = sentences_;
    } else if (auto forks = batch_->advance(call, std::move(results)); !forks.empty()) {
      return forks;
    }
    batch_.reset();
    if (!waiting_.empty()) return batch_.emplace(ensemble_, take_batch(call)).advance(call, {});
    write_outputs(call);
    return {};
  }

 private:
  std::span<Sentence> take_batch(const Invocation& call) {
    const auto fits = [&](int64_t count) {
      const auto& last = waiting_[static_cast<size_t>(count - 1)].tokens;
      const int64_t length =
          ensemble_.takes_features ? call.in(0).shape().back() / 2 : std::ssize(last);
      return count * ensemble_.rules.beam <= limits::decoding_rows &&
             count * length <= limits::decoding_source_tokens &&
             (ensemble_.mixes_lengths || last.size() == waiting_[0].tokens.size());
    };
    size_t count = 1;
    while (count < waiting_.size() && fits(static_cast<int64_t>(count) + 1)) ++count;
    return std::exchange(waiting_, waiting_.subspan(count)).first(count);
  }

  void write_outputs(const Invocation& call) const {
    int64_t length = 0;
    int64_t source = ensemble_.takes_features ? 0 : call.in(0).shape()[1];
    for (const Sentence& sentence : sentences_) {
      source = std::max(source, std::ssize(sentence.columns));
      for (const Result& result : sentence.results) {
        length = std::max(length, std::ssize(result.tokens));
      }
    }
    const auto& nbest = ensemble_.options.nbest;
    const auto make = [&]<class T>(Output output, T padding, std::initializer_list<int64_t> rest) {
      Shape shape{std::ssize(sentences_)};
      if (nbest) shape.push_back(*nbest);
      for (const int64_t size : rest) shape.push_back(size);
      call.outputs[output] = call.memory.tensor(dtype_of<T>, shape);
      std::ranges::fill(call.out(output).elements<T>(), padding);
      return call.out(output).data<T>();
    };
    int64_t* const ids = make(tokens, int64_t{ensemble_.rules.pad}, {length});
    float* const totals = make(scores, -INFINITY, {});
    float* const each = make(token_scores, 0.0F, {length});
    bool* const ended = make(finished, false, {});
    float* const weights =
        call.outputs.size() > attention ? make(attention, 0.0F, {length, source}) : nullptr;
    for (const Sentence& sentence : sentences_) {
      int64_t at = sentence.row * nbest.value_or(1);
      for (const Result& result : sentence.results) {
        std::ranges::copy(result.tokens, ids + at * length);
        std::ranges::copy(result.token_scores, each + at * length);
        totals[at] = result.score;
        ended[at] = result.finished;
        const size_t columns = sentence.columns.size();
        for (size_t i = 0; i < result.attention.size(); ++i) {
          const auto token = static_cast<int64_t>(i / columns);
          weights[(at * length + token) * source + sentence.columns[i % columns]] =
              result.attention[i];
        }
        ++at;
      }
    }
  }

  const Ensemble& ensemble_;
  std::vector<Sentence> sentences_;
  std::span<Sentence> waiting_;
  std::optional<Batch> batch_;
};

}  // namespace

std::vector<std::string> Generate::output_names() const {
  std::vector<std::string> names{"tokens", "scores", "token_scores", "finished"};
  if (!ensemble_.options.attention.empty()) names.emplace_back("attention");
  return names;
}

// The subgraphs' inputs have the same types whatever the node's are, so it leaves them alone.
void Generate::infer(Inference& in) const {
  for (Type& output : in.outputs) output = Type::tensor(DType::float32, std::nullopt);
  in.output(tokens).dtype = DType::int64;
  in.output(finished).dtype = DType::boolean;
  if (ensemble_.takes_features) {
    in.require_float32(0);
    in.require_rank(0, 3, 3);
  } else {
    in.require_index(0);
    in.require_numeric(1);
    in.require_rank(0, 2, 2);
    in.require_rank(1, 2, 2);
  }
  Dims dims{in.dims(0)[0]};
  if (ensemble_.options.nbest) dims.emplace_back(*ensemble_.options.nbest);
  in.output(scores).dims = in.output(finished).dims = dims;
  dims.push_back(Dim::size("length"));
  in.output(tokens).dims = in.output(token_scores).dims = dims;
  dims.push_back(ensemble_.takes_features ? Dim::size("source") : in.dims(0)[1]);
  if (in.outputs.size() > attention) in.output(attention).dims = dims;
  in.keep_rows();
}

std::unique_ptr<Control::Activation> Generate::activate(std::span<const Type> /*outputs*/) const {
  return std::make_unique<Decoding>(ensemble_);
}

std::vector<std::string> Generate::subgraph_names() const {
  std::vector<std::string> names;
  for (size_t member = 1; member <= ensemble_.weights.size(); ++member) {
    names.push_back(
        fmt::format("member {} {}", member, ensemble_.decoder_only ? "prompt" : "encoder"));
    names.push_back(fmt::format("member {} decoder", member));
    if (ensemble_.shortlist) names.push_back(fmt::format("member {} shortlist", member));
  }
  return names;
}

}  // namespace troupe::generate
