#include "models/generate/batch.hpp"

#include <cmath>
#include <numeric>

#include "models/generate/scores.hpp"
#include "models/generate/subgraphs.hpp"

namespace troupe::generate {
namespace {

/// Piles start with room for this many steps, which most sentences stay within.
constexpr int64_t expected_steps = 32;

/// A matrix with `fill(row, elements)` called on each row.
template <class T, class Fill>
Tensor table(Allocator& memory, int64_t rows, int64_t columns, const Fill& fill) {
  Tensor tensor = memory.tensor(dtype_of<T>, {rows, columns});
  for (int64_t row = 0; row < rows; ++row) {
    fill(static_cast<size_t>(row),
         std::span(tensor.data<T>() + row * columns, static_cast<size_t>(columns)));
  }
  return tensor;
}

/// Copies that are made together, so that they can be shared among the workers.
class Copies {
 public:
  /// Adds `entries` entries to `pile`.
  void add(const Tensor& from, int64_t entries, Pile& pile, int64_t spare, Allocator& memory) {
    if (from.dtype() != DType::float32 || from.count() != entries * pile.entry_size()) {
      fail("a cache is given {}, which is not {} entries of {}", describe(from), entries,
           pile.entry_size());
    }
    copies_.emplace_back(&from, pile.extend(entries, spare, memory));
    ns_ += static_cast<double>(from.count()) * 0.3;
  }

  void make(Workers& workers) const {
    workers.parallel_for(std::ssize(copies_), ns_, [&](int64_t i, Scratch&) {
      const auto& [from, to] = copies_[static_cast<size_t>(i)];
      std::copy_n(from->data<float>(), from->count(), to);
    });
  }

 private:
  std::vector<std::pair<const Tensor*, float*>> copies_;
  double ns_ = 0;
};

}  // namespace

float* Pile::extend(int64_t entries, int64_t spare, Allocator& memory) {
  const int64_t used = count_ * entry_size_;
  count_ += entries;
  if (count_ > INT32_MAX) fail("the cache has more than {} entries", INT32_MAX);
  if (count_ * entry_size_ > block_.count()) {
    const Tensor larger = memory.tensor(DType::float32, {(count_ + spare) * entry_size_});
    std::copy_n(block_.data<float>(), used, larger.data<float>());
    block_ = larger;
  }
  return block_.data<float>() + used;
}

Batch::Batch(const Ensemble& ensemble, std::span<Sentence> sentences) : ensemble_(ensemble) {
  for (Sentence& sentence : sentences) searches_.push_back({&sentence});
  for (const auto& caches : ensemble.caches) {
    MemberState& member = members_.emplace_back();
    for (const Cache& cache : caches) member.piles.emplace_back(cache.entry.count());
  }
}

Batch::Forks Batch::advance(const Invocation& call, Control::Results results) {
  if (steps_ < 0) {
    steps_ = 0;
    if (Forks starts = fork_starts(call); !starts.empty()) return starts;
  }
  if (steps_++ == 0) {
    join_starts(call, std::move(results));
  } else {
    join_steps(call, results);
  }
  return fork_steps(call.memory);
}

// Only sentences of one length start together. No work is then spent on padding, and a sentence's
// caches have the same bits whatever else is in the batch.
Batch::Forks Batch::fork_starts(const Invocation& call) {
  Forks forks;
  for (auto first = searches_.begin(); first != searches_.end();) {
    const size_t length = first->sentence->tokens.size();
    const auto last = std::find_if(first, searches_.end(), [&](const Search& search) {
      return search.sentence->tokens.size() != length;
    });
    const std::span group(std::exchange(first, last), last);
    if (ensemble_.decoder_only && length == 1) {
      for (Search& search : group) open(search, 0, 0);
      continue;
    }
    groups_.push_back(group);
    const auto inputs = start_inputs(group, call);
    for (size_t member = 0; member < members_.size(); ++member) {
      forks.push_back({ensemble_.subgraph(member, Ensemble::start), inputs});
    }
  }
  if (!ensemble_.shortlist) return forks;
  const Tensor tokens = list_tokens(call.memory);
  for (size_t member = 0; member < members_.size(); ++member) {
    forks.push_back({ensemble_.subgraph(member, Ensemble::listing), {tokens}});
  }
  return forks;
}

std::vector<Value> Batch::start_inputs(std::span<const Search> group,
                                       const Invocation& call) const {
  const auto rows = std::ssize(group);
  if (ensemble_.takes_features) {
    const Tensor& all = call.in(0);
    Shape shape = all.shape();
    shape[0] = rows;
    const float* first = all.data<float>() + group[0].sentence->row * shape.count(1);
    return {Tensor(DType::float32, shape, first, all.owner())};
  }
  const int64_t length = std::ssize(group[0].sentence->tokens) - (ensemble_.decoder_only ? 1 : 0);
  const auto each_token = [&](const auto& fill) {
    return table<int64_t>(call.memory, rows, length, fill);
  };
  return {each_token([&](size_t i, auto row) {
            std::copy_n(group[i].sentence->tokens.begin(), length, row.begin());
          }),
          each_token([](size_t, auto row) { std::ranges::fill(row, 1); }),
          each_token([](size_t, auto row) { std::iota(row.begin(), row.end(), 0); })};
}

// One product covers the tokens of all sentences, and each row's softmax then takes its own.
Tensor Batch::list_tokens(Allocator& memory) {
  std::vector<Token> all;
  for (Search& search : searches_) {
    search.listed = ensemble_.shortlist->tokens_for(search.sentence->tokens);
    all.insert(all.end(), search.listed.begin(), search.listed.end());
  }
  make_set(all);
  for (Search& search : searches_) {
    auto at = all.begin();
    for (const Token token : search.listed) {
      at = std::find(at, all.end(), token);
      search.listed_columns.push_back(static_cast<int32_t>(at - all.begin()));
    }
  }
  Tensor tokens = memory.tensor(dtype_of<Token>, {std::ssize(all)});
  std::ranges::copy(all, tokens.data<Token>());
  return tokens;
}

void Batch::join_starts(const Invocation& call, Control::Results results) {
  const auto length_of = [&](size_t group) {
    const auto& filled = results[group * members_.size()];
    return filled.empty() ? 0 : filled[0].tensor().shape()[1];
  };
  int64_t to_come = 0;
  for (size_t g = 0; g < groups_.size(); ++g) to_come += std::ssize(groups_[g]) * length_of(g);
  const int64_t spare =
      ensemble_.decoder_only ? std::ssize(searches_) * ensemble_.rules.beam * expected_steps : 0;

  Copies copies;
  int32_t entry = 0;
  auto result = results.begin();
  for (size_t g = 0; g < groups_.size(); ++g) {
    const int64_t length = length_of(g);
    const int64_t entries = std::ssize(groups_[g]) * length;
    to_come -= entries;
    for (size_t member = 0; member < members_.size(); ++member, ++result) {
      auto filled = result->begin();
      for (size_t i = 0; i < members_[member].piles.size(); ++i) {
        if (ensemble_.caches[member][i].grows != ensemble_.decoder_only) continue;
        copies.add(filled++->tensor(), entries, members_[member].piles[i], to_come + spare,
                   call.memory);
      }
    }
    for (Search& search : groups_[g]) {
      open(search, entry, length);
      entry += static_cast<int32_t>(length);
    }
    if (!ensemble_.decoder_only) longest_source_ = std::max(longest_source_, length);
  }
  copies.make(call.workers);
  if (ensemble_.decoder_only) entries_ = entry;
  if (!ensemble_.options.attention.empty()) attention_.emplace(longest_source_);
  for (auto member = members_.begin(); result != results.end(); ++member, ++result) {
    member->listing = std::move(*result);
  }
}

/// Starts a search whose source, or prompt, has `length` entries from `first_entry`.
void Batch::open(Search& search, int32_t first_entry, int64_t length) const {
  Sentence& sentence = *search.sentence;
  if (ensemble_.decoder_only) {
    std::vector<int32_t> places(static_cast<size_t>(length));
    std::iota(places.begin(), places.end(), first_entry);
    search.beam.emplace(ensemble_.rules, sentence.tokens, std::move(places));
    return;
  }
  if (ensemble_.takes_features) {
    sentence.columns.resize(static_cast<size_t>(length));
    std::iota(sentence.columns.begin(), sentence.columns.end(), 0);
  } else if (length != std::ssize(sentence.tokens)) {
    unsupported("the encoder gives {} positions for {} tokens", length, sentence.tokens.size());
  }
  search.first_source_entry = first_entry;
  search.beam.emplace(ensemble_.rules, std::vector{*ensemble_.rules.start}, std::vector<int32_t>{});
}

Batch::Forks Batch::fork_steps(Allocator& memory) {
  rows_.clear();
  for (const Search& search : searches_) {
    for (const Hypothesis& hypothesis : search.beam->live())
      rows_.push_back({&search, &hypothesis});
  }
  if (rows_.empty()) return {};
  const std::vector<Value> tables = step_tables(memory);
  Forks forks;
  for (size_t member = 0; member < members_.size(); ++member) {
    const auto& [piles, listing] = members_[member];
    std::vector<Value> inputs(tables.begin(), tables.begin() + step_inputs);
    for (const Pile& pile : piles) inputs.push_back(Value::sequence({pile.entries()}));
    inputs.insert(inputs.end(), tables.begin() + step_inputs, tables.end());
    inputs.insert(inputs.end(), listing.begin(), listing.end());
    forks.push_back({ensemble_.subgraph(member, Ensemble::step), std::move(inputs)});
  }
  return forks;
}

/// Each `StepInput` and then, with a shortlist, each row's columns.
std::vector<Value> Batch::step_tables(Allocator& memory) const {
  int64_t past = 0;
  int64_t listed = 0;
  for (const auto& [search, hypothesis] : rows_) {
    past = std::max(past, std::ssize(hypothesis->places));
    listed = std::max(listed, std::ssize(search->listed));
  }
  const auto each_row = [&]<class T>(T padding, int64_t columns, const auto& fill) {
    return table<T>(memory, std::ssize(rows_), columns, [&](size_t i, std::span<T> row) {
      std::ranges::fill(row, padding);
      fill(*rows_[i].search, *rows_[i].hypothesis, row);
    });
  };
  const auto source = [](const Search& search, auto row) {
    return row.first(std::min(row.size(), search.sentence->columns.size()));
  };
  std::vector<Value> tables(step_inputs);
  tables[last_tokens] = each_row(
      int64_t{0}, 1, [](auto&, const Hypothesis& own, auto row) { row[0] = own.tokens.back(); });
  tables[own_positions] = each_row(int64_t{0}, 1, [](auto&, const Hypothesis& own, auto row) {
    row[0] = std::ssize(own.places);
  });
  // A shorter prompt is padded on the left, and a shorter source on the right.
  tables[own_places] = each_row(-1, past, [](auto&, const Hypothesis& own, auto row) {
    std::ranges::copy_backward(own.places, row.end());
  });
  tables[own_mask] = each_row(int64_t{0}, past + 1, [](auto&, const Hypothesis& own, auto row) {
    std::ranges::fill(row.last(own.places.size() + 1), 1);
  });
  tables[source_places] = each_row(-1, longest_source_, [&](const Search& search, auto&, auto row) {
    const auto used = source(search, row);
    std::iota(used.begin(), used.end(), search.first_source_entry);
  });
  tables[source_mask] = each_row(
      int64_t{0}, longest_source_,
      [&](const Search& search, auto&, auto row) { std::ranges::fill(source(search, row), 1); });
  if (ensemble_.shortlist) {
    tables.emplace_back(each_row(-1, listed, [](const Search& search, auto&, auto row) {
      std::ranges::copy(search.listed_columns, row.begin());
    }));
  }
  return tables;
}

void Batch::join_steps(const Invocation& call, const Control::Results& results) {
  store_entries(call, results);
  const int64_t width = results[0][logits].tensor().shape()[1];
  std::vector<std::vector<Candidate>> candidates(rows_.size());
  call.workers.for_ranges(
      std::ssize(rows_), static_cast<double>(width * std::ssize(results)) * 0.25,
      [&](int64_t first, int64_t last, Scratch& scratch) {
        for (int64_t row = first; row < last; ++row) {
          candidates[static_cast<size_t>(row)] = candidates_of(row, results, scratch);
        }
      });
  size_t row = 0;
  for (Search& search : searches_) {
    const size_t count = search.beam->live().size();
    if (count == 0) continue;
    search.beam->advance(std::span(candidates).subspan(row, count),
                         entries_ + static_cast<int32_t>(row));
    row += count;
    if (search.beam->live().empty()) deliver(search);
  }
  entries_ += static_cast<int32_t>(row);
}

void Batch::store_entries(const Invocation& call, const Control::Results& results) {
  const auto rows = std::ssize(rows_);
  const int64_t spare =
      std::ssize(searches_) * ensemble_.rules.beam * std::max(expected_steps, steps_);
  Copies copies;
  for (size_t member = 0; member < members_.size(); ++member) {
    const Tensor& scores = results[member][logits].tensor();
    if (scores.shape()[0] != rows) fail("{} tokens give logits of {}", rows, describe(scores));
    auto added = results[member].begin() + step_outputs;
    for (size_t i = 0; i < members_[member].piles.size(); ++i) {
      if (!ensemble_.caches[member][i].grows) continue;
      copies.add(added++->tensor(), rows, members_[member].piles[i], spare, call.memory);
    }
  }
  copies.make(call.workers);
  if (!attention_) return;
  const std::span mean(attention_->extend(rows, spare, call.memory),
                       static_cast<size_t>(rows * longest_source_));
  std::ranges::fill(mean, 0.0F);
  for (const auto& result : results) {
    const auto own = result.back().tensor().elements<const float>();
    std::ranges::transform(mean, own, mean.begin(), [&](float sum, float weight) {
      return sum + weight / static_cast<float>(results.size());
    });
  }
}

std::vector<Candidate> Batch::candidates_of(int64_t row, const Control::Results& results,
                                            Scratch& scratch) const {
  const Rules& rules = ensemble_.rules;
  const Search& search = *rows_[static_cast<size_t>(row)].search;
  if (const auto forced = search.beam->forced()) {
    return {{*forced, rules.is_end(*forced) ? 0 : rules.word_reward}};
  }
  const int64_t width = results[0][logits].tensor().shape()[1];
  std::vector<MemberRow> members;
  for (size_t i = 0; i < results.size(); ++i) {
    if (ensemble_.weights[i] == 0) continue;
    const float* terms = results[i][normalizers].tensor().data<float>() + 2 * row;
    members.push_back({results[i][logits].tensor().data<float>() + row * width,
                       {terms[0], terms[1]},
                       ensemble_.weights[i]});
  }
  float* scores = scratch.floats(width);
  combine_scores(members, ensemble_.options.combine, rules.word_reward, width, scores);

  const auto add = [&](Token token, float amount) {
    int64_t column = token;
    if (ensemble_.shortlist) {
      const auto at = std::ranges::lower_bound(search.listed, token);
      column = at != search.listed.end() && *at == token ? at - search.listed.begin() : width;
    }
    if (column < width) scores[column] += amount;
  };
  for (const Token end : rules.ends) add(end, -rules.word_reward);
  if (rules.unknown && !rules.is_end(*rules.unknown)) add(*rules.unknown, rules.unk_reward);
  search.beam->for_banned(*rows_[static_cast<size_t>(row)].hypothesis,
                          [&](Token token) { add(token, -INFINITY); });

  auto best = best_scores(scores, width, search.beam->candidates_wanted());
  if (!ensemble_.shortlist) return best;
  for (Candidate& candidate : best) {
    candidate.token = search.listed[static_cast<size_t>(candidate.token)];
  }
  return best;
}

void Batch::deliver(const Search& search) const {
  Sentence& sentence = *search.sentence;
  for (const Hypothesis& found : search.beam->results()) {
    if (std::ssize(sentence.results) == ensemble_.options.nbest.value_or(1)) break;
    const auto tokens = std::span(found.tokens).last(found.token_scores.size());
    sentence.results.push_back({{tokens.begin(), tokens.end()},
                                found.token_scores,
                                static_cast<float>(found.score),
                                found.finished});
    if (!attention_) continue;
    std::vector<float>& rows = sentence.results.back().attention;
    for (const int32_t entry : found.places) {
      const float* weights = attention_->entries().data<float>() + entry * longest_source_;
      rows.insert(rows.end(), weights, weights + sentence.columns.size());
    }
  }
}

}  // namespace troupe::generate
