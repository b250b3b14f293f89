#include <catch2/catch.hpp>
#include <cmath>
#include <set>

#include "tests/models/generate/tiny_model.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;
using Combine = GenerateOptions::Combine;

const std::vector<Tokens>& sentences() {
  static const std::vector<Tokens> all{{3, 4, 5, 6, 7}, {8}, {9, 3, 10}, {11, 11, 4}, {5, 2}};
  return all;
}

/// Result `index` of an output whose last axis is the length.
template <class T>
std::vector<T> row_of(const Tensor& tensor, size_t index) {
  const auto all = tensor.to_vector<T>();
  const auto first = all.begin() + static_cast<int64_t>(index) * tensor.shape().back();
  return {first, first + tensor.shape().back()};
}

Tokens tokens_of(const Outputs& outputs, size_t index) {
  Tokens tokens = row_of<int64_t>(outputs["tokens"], index);
  const auto end = std::ranges::find(tokens, TinyModel::end);
  if (end != tokens.end()) tokens.erase(end + 1, tokens.end());
  return tokens;
}

using Scorer = std::function<std::vector<float>(const Tokens& source, const Tokens& generated)>;

Scorer scorer_of(const TinyModel& model) {
  return [&](const Tokens& source, const Tokens& so_far) {
    return model.next(source, so_far).log_probs;
  };
}

/// Checks that each token of each result has the score that `scorer` gives it.
void check_scores(const Outputs& outputs, const Scorer& scorer, size_t nbest = 1) {
  for (size_t i = 0; i < sentences().size() * nbest; ++i) {
    const auto scores = row_of<float>(outputs["token_scores"], i);
    Tokens so_far;
    for (const int64_t token : tokens_of(outputs, i)) {
      const float expected = scorer(sentences()[i / nbest], so_far)[static_cast<size_t>(token)];
      CHECK(scores[so_far.size()] == Approx(expected).margin(1e-4));
      so_far.push_back(token);
    }
  }
}

TEST_CASE("greedy search takes the uncached model's best token each time", "[generate]") {
  const TinyModel model(
      GENERATE(values<TinyModel::Design>({{},
                                          {.merged = true},
                                          {.encoder = false},
                                          {.encoder = false, .merged = true},
                                          {.encoder = false, .position_ids = true}})));
  const bool fuse = GENERATE(true, false);
  const Outputs outputs = search({.members = {model.folder().path()}, .max_new_tokens = 9},
                                 sentences(), {.fuse = fuse});
  for (size_t i = 0; i < sentences().size(); ++i) {
    Tokens expected;
    while (expected.size() < 9 && (expected.empty() || expected.back() != TinyModel::end)) {
      const auto scores = model.next(sentences()[i], expected).log_probs;
      expected.push_back(std::ranges::max_element(scores) - scores.begin());
    }
    CHECK(tokens_of(outputs, i) == expected);
    CHECK(outputs["finished"].data<bool>()[i] == (expected.back() == TinyModel::end));
  }
  check_scores(outputs, scorer_of(model));
}

TEST_CASE("a beam that holds every sequence finds the best of all", "[generate]") {
  const TinyModel model({.vocabulary = 6});
  const double penalty = GENERATE(0.0, 1.0, 2.0);
  const Tokens source{3, 4, 5};
  std::vector<std::pair<double, Tokens>> all;
  const std::function<void(const Tokens&, double)> visit = [&](const Tokens& so_far, double sum) {
    const bool ended = !so_far.empty() && so_far.back() == TinyModel::end;
    if (ended || so_far.size() == 3) {
      all.emplace_back(sum / std::pow(so_far.size() + (ended ? 0 : 1), penalty), so_far);
      return;
    }
    Tokens longer = so_far;
    longer.push_back(0);
    for (const float score : model.next(source, so_far).log_probs) {
      visit(longer, sum + score);
      ++longer.back();
    }
  };
  visit({}, 0);
  std::ranges::sort(all, std::greater{});

  const Outputs outputs = search({.members = {model.folder().path()},
                                  .beam = 200,
                                  .nbest = 200,
                                  .max_new_tokens = 3,
                                  .length_penalty = penalty},
                                 {source});
  REQUIRE(outputs["tokens"].shape() == Shape{1, 200, 3});
  const auto scores = outputs["scores"].to_vector<double>();
  for (size_t i = 0; i < 10; ++i) CHECK(tokens_of(outputs, i) == all[i].second);
  for (size_t i = 0; i < all.size(); ++i) CHECK(scores[i] == Approx(all[i].first).margin(1e-4));
  CHECK(scores[all.size()] == -INFINITY);
}

TEST_CASE("caches follow the beams, and neighbours and padding change no bit", "[generate]") {
  const TinyModel model(GENERATE(values<TinyModel::Design>(
      {{}, {.encoder = false}, {.encoder = false, .position_ids = true}})));
  // 60 beams split the five sentences into three batches.
  const GenerateOptions options{
      .members = {model.folder().path()}, .beam = GENERATE(4, 60), .nbest = 3, .max_new_tokens = 8};
  const Outputs together = search(options, sentences(), {.threads = 3});
  check_scores(together, scorer_of(model), 3);
  CHECK(
      identical(search(options, sentences(), {}, true)["token_scores"], together["token_scores"]));
  for (size_t i = 0; i < sentences().size(); ++i) {
    const Outputs alone = search(options, {sentences()[i]}, {.threads = 1});
    CHECK(tokens_of(alone, 0) == tokens_of(together, 3 * i));
    CHECK(row_of<float>(alone["scores"], 0) == row_of<float>(together["scores"], i));
  }
}

TEST_CASE("an ensemble combines its members' distributions and attention", "[generate]") {
  const TinyModel a({});
  const TinyModel b({.seed = 2, .merged = true});
  const Combine combine = GENERATE(Combine::log_prob, Combine::prob);
  GenerateOptions options{.members = {a.folder().path(), b.folder().path()},
                          .weights = {3, 1},
                          .combine = combine,
                          .beam = 3,
                          .max_new_tokens = 6,
                          .attention = {"cross_weights", "cross_weights"}};
  const Outputs outputs = search(options, sentences(), {}, true);
  check_scores(outputs, [&](const Tokens& source, const Tokens& so_far) {
    auto scores = a.next(source, so_far).log_probs;
    std::ranges::transform(
        scores, b.next(source, so_far).log_probs, scores.begin(), [&](float x, float y) {
          return combine == Combine::log_prob ? 0.75F * x + 0.25F * y
                                              : std::log(0.75F * std::exp(x) + 0.25F * std::exp(y));
        });
    return scores;
  });
  const auto length = static_cast<size_t>(outputs["tokens"].shape()[1]);
  for (size_t i = 0; i < sentences().size(); ++i) {
    Tokens so_far;
    for (const int64_t token : tokens_of(outputs, i)) {
      auto expected = a.next(sentences()[i], so_far).attention;
      std::ranges::transform(expected, b.next(sentences()[i], so_far).attention, expected.begin(),
                             [](float x, float y) { return (x + y) / 2; });
      expected.insert(expected.begin(), 5 - expected.size(), 0);
      CHECK_THAT(row_of<float>(outputs["attention"], i * length + so_far.size()),
                 Catch::Approx(expected).margin(1e-5F));
      so_far.push_back(token);
    }
  }

  options = {.members = {a.folder().path()}, .combine = combine, .beam = 3};
  const Outputs alone = search(options, sentences());
  options.members.push_back(a.folder().path());
  CHECK(identical(search(options, sentences())["token_scores"], alone["token_scores"]));
}

TEST_CASE("rewards are added to every token but the end", "[generate]") {
  const TinyModel model({});
  const Outputs outputs = search({.members = {model.folder().path()},
                                  .beam = 3,
                                  .max_new_tokens = 6,
                                  .word_reward = -3,
                                  .unk_reward = 2},
                                 sentences());
  check_scores(outputs, [&](const Tokens& source, const Tokens& so_far) {
    auto scores = model.next(source, so_far).log_probs;
    for (float& score : scores) score -= 3;
    scores[TinyModel::end] += 3;
    scores[2] += 2;
    return scores;
  });
  CHECK(std::ranges::count(outputs["tokens"].elements<int64_t>(), 2) > 0);
  CHECK(std::ranges::count(outputs["tokens"].elements<int64_t>(), TinyModel::end) > 0);
}

TEST_CASE("lengths, bans and forced tokens hold", "[generate]") {
  const TinyModel plain({});
  const auto folder = plain.folder().path();
  SECTION("with no length set, it runs to the model's last position") {
    const Outputs outputs = search({.members = {folder}, .word_reward = 50}, sentences());
    CHECK(outputs["tokens"].shape() == Shape{5, 16});
    CHECK(std::ranges::count(outputs["finished"].elements<bool>(), true) == 0);
  }
  SECTION("the end waits for min_new_tokens, and no pair comes twice") {
    const Outputs outputs = search(
        {.members = {folder}, .min_new_tokens = 12, .no_repeat_ngram = 2, .word_reward = -50},
        sentences());
    for (size_t i = 0; i < sentences().size(); ++i) {
      const Tokens tokens = tokens_of(outputs, i);
      std::set<std::pair<int64_t, int64_t>> pairs{{0, tokens[0]}};
      for (size_t at = 1; at < tokens.size(); ++at) pairs.emplace(tokens[at - 1], tokens[at]);
      CHECK(tokens.size() == 13);
      CHECK(pairs.size() == 13);
    }
  }
  SECTION("a search that is left no token keeps what it has") {
    const Outputs outputs =
        search({.members = {folder}, .min_new_tokens = 15, .no_repeat_ngram = 1}, {{3}});
    CHECK(outputs["tokens"].shape() == Shape{1, 10});
    CHECK_FALSE(outputs["finished"].item<bool>());
  }
  SECTION("the config forces and bans tokens") {
    const TinyModel model({.config = R"("forced_bos_token_id": 7, "forced_eos_token_id": 1,
        "num_beams": 2, "max_length": 5, "min_length": 9, "suppress_tokens": [0, 2, 3, 4, 5, 6, 7],
        "bad_words_ids": [[8], [9], [7, 10], [11, 11], [10, 10]],)"});
    const Outputs outputs = search({.members = {model.folder().path()}}, {{3, 4}});
    CHECK(tokens_of(outputs, 0) == Tokens{7, 11, 10, 1});
    CHECK_FALSE(outputs["finished"].item<bool>());
  }
  SECTION("no sentences give no tokens") {
    CHECK(search({.members = {folder}}, {})["tokens"].shape() == Shape{0, 0});
  }
}

TEST_CASE("a shortlist renormalises over each sentence's own tokens", "[generate]") {
  const TinyModel model({});
  const std::string lexicon = GENERATE("w3 w9 0.5\nw3 w10 0.25\nw3 w11 0.125\nw8 w7 1\nNULL w6 1\n",
                                       "\xEF\xBB\xBFsource\ttarget\tp\r\n\r\nw3\tw11\t-3\r\nw3  "
                                       "w10 -2\r\n w3\tw9\t-1e0\r\nw8\tw7\t0");
  const Outputs outputs =
      search({.members = {model.folder().path()},
              .beam = 2,
              .max_new_tokens = 6,
              .shortlist = {{model.folder().write("lexicon.txt", lexicon), 4, 2}}},
             sentences());
  check_scores(outputs, [&](const Tokens& source, const Tokens& so_far) {
    std::vector<size_t> listed{0, 1, 2, 3};
    if (std::ranges::count(source, 3) != 0) listed.insert(listed.end(), {9, 10});
    if (std::ranges::count(source, 8) != 0) listed.push_back(7);
    const auto all = model.next(source, so_far).log_probs;
    float mass = 0;
    for (const size_t token : listed) mass += std::exp(all[token]);
    std::vector scores(all.size(), -1e9F);
    for (const size_t token : listed) scores[token] = all[token] - std::log(mass);
    return scores;
  });
}

TEST_CASE("a step attends in place, and joins its projections", "[generate]") {
  const TinyModel model({});
  const Predictor predictor = Engine().compile(Model(std::make_shared<const Graph>(
      generation_graph({.members = {model.folder().path()}, .max_new_tokens = 1}))));
  const Tensor one = ints({1}).reshaped({1, 1});
  CHECK_THAT(nodes_run(predictor, {one, one}), Contains("CachedAttention CachedAttention") &&
                                                   Contains("Split") && !Contains("Recall") &&
                                                   !Contains("Concat") && !Contains("Transpose"));
  CHECK_FALSE(predictor.row_mixer());
}

TEST_CASE("what cannot be searched is refused, with its cause", "[generate]") {
  const TinyModel model({});
  const TinyModel larger({.vocabulary = 13});
  const TinyModel renamed({});
  renamed.folder().write("vocab.json", R"({"<pad>": 0, "</s>": 1, "other": 2})");
  const TinyModel prompted({.encoder = false});
  const Folder empty;
  const auto path = model.folder().path();
  const auto listing = [&](const std::string& name, std::string_view lexicon) {
    return GenerateOptions{.members = {path}, .shortlist = {{empty.write(name, lexicon)}}};
  };
  for (const auto& [options, cause] : std::vector<std::pair<GenerateOptions, std::string>>{
           {{}, "it has 0 members"},
           {{{path / "missing"}}, "missing: there is no such folder"},
           {{{empty.path()}}, "-with-past"},
           {{{path, larger.folder().path()}}, "has 13 tokens, but the first member's has 12"},
           {{{path, renamed.folder().path()}}, "token 2 is not \"other\""},
           {{{path, prompted.folder().path()}}, "another kind of input"},
           {{{path}, {1, 2}}, "2 weights for 1 members"},
           {{{path, path}, {2, -1}}, "must not be negative"},
           {{.members = {path}, .beam = 0}, "beam is 0, but must be from 1 to 256"},
           {{.members = {path}, .beam = 2, .nbest = 3}, "more than the beam"},
           {{.members = {path}, .max_new_tokens = 2, .min_new_tokens = 3}, "min_new_tokens is 3"},
           {{.members = {path}, .length_penalty = NAN}, "length_penalty is nan"},
           {{.members = {path}, .attention = {"none"}}, "last Softmax gives \"cross_weights\""},
           {listing("commas", "w3 w4 1\nw3,w4,1"), "commas:2: a line must be"},
           {listing("foreign", "a b 1"), "no line has two tokens"}}) {
    CHECK_THAT(message_of([&, &options = options] { generation_graph(options); }), Contains(cause));
  }
  CHECK_THAT(message_of([&] { search({{path}}, {{3}, {}}); }), Contains("it has no tokens"));
  CHECK_THAT(message_of([&] { search({{path}}, {{12}}); }),
             Contains("12 is not one of the 12 tokens"));
  CHECK_THAT(message_of([&] { search({{prompted.folder().path()}}, {Tokens(17, 3)}); }),
             Contains("the prompt has 17 tokens, but the model holds 16"));
}

TEST_CASE("exported graphs give the ensemble's scores", "[generate]") {
  const TinyModel a({});
  const TinyModel b({.seed = 2, .merged = true});
  const Graph graph = generation_graph(
      {.members = {a.folder().path(), b.folder().path()}, .combine = Combine::prob});
  const auto graphs = generation_exports(graph.nodes[0]);
  REQUIRE(graphs.size() == 2);
  const Engine engine;
  const Tokens source{3, 4, 5};
  const Outputs caches = engine.compile(Model(std::make_shared<const Graph>(graphs[0])))
                             .run({{"input_ids", Tensor::of({1, 3}, source)}});
  std::vector<Input> inputs{{"input_ids", Tensor::of({1, 1}, Tokens{0})},
                            {"encoder_attention_mask", Tensor::of({1, 3}, Tokens{1, 1, 1})}};
  for (size_t i = 0; i < caches.size(); ++i) inputs.emplace_back(caches.name(i), caches[i]);
  for (const std::string member : {"member1", "member2"}) {
    for (const auto* cache : {".past_key_values_key", ".past_key_values_value"}) {
      inputs.emplace_back(member + cache, Tensor(DType::float32, {1, 2, 0, 4}));
    }
  }
  auto expected = a.next(source, {}).log_probs;
  std::ranges::transform(
      expected, b.next(source, {}).log_probs, expected.begin(),
      [](float x, float y) { return std::log((std::exp(x) + std::exp(y)) / 2); });
  const Outputs step = engine.compile(Model(std::make_shared<const Graph>(graphs[1]))).run(inputs);
  CHECK_THAT(step["log_probs"].to_vector<float>(), Catch::Approx(expected).margin(1e-5F));
}

}  // namespace
}  // namespace troupe::test
