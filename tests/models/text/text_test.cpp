#include <catch2/catch.hpp>
#include <cstdlib>
#include <fstream>

#include "models/text/text_ops.hpp"

// NOLINTBEGIN(bugprone-chained-comparison): Catch2's macros are built on them.
namespace troupe {
namespace {

using Catch::Contains;
using Ids = std::vector<int64_t>;
using Strings = std::vector<std::string>;
using Files = std::vector<std::pair<std::string, std::string>>;

/// A temporary folder of files.
class TextFolder {
 public:
  explicit TextFolder(const Files& files) {
    std::string name = std::filesystem::temp_directory_path() / "troupe-text-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path = name;
    for (const auto& [file, text] : files) write(file, text);
  }
  TextFolder(const TextFolder&) = delete;
  TextFolder& operator=(const TextFolder&) = delete;
  ~TextFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  void write(const std::string& file, const std::string& text) const {
    std::ofstream(path / file) << text;
  }

  std::filesystem::path path;
};

Files bert_files() {
  return {{"vocab.txt",
           "[UNK]\n[PAD]\n[CLS]\n[SEP]\n[MASK]\na\nb\ncafe\nplay\n##ing\n!\n中\n##a\nCafé\n"}};
}

Files gpt2_files() {
  return {{"vocab.json", R"({"a": 0, "b": 1, "Ġ": 2, "aa": 3, "ab": 4, "Ġab": 5, "'": 6, "s": 7,
                             "'s": 8, "Ã": 9, "©": 10, "<|endoftext|>": 11})"},
          {"merges.txt", "#version: 0.2\na b\na a\nĠ ab\n' s\n"}};
}

/// A Unigram model, after the given members.
Files unigram_files(const std::string& members = "") {
  return {{"tokenizer.json", "{" + members + R"("model": {"type": "Unigram", "unk_id": 2, "vocab": [
    ["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -2], ["a", -3], ["b", -3], ["▁a", -4],
    ["ab", -1], [" ", -1], ["é", -1]]}})"}};
}

Files t5_files() {
  return unigram_files(R"(
    "padding": {"strategy": {"Fixed": 9}}, "truncation": {"max_length": 2},
    "added_tokens": [{"id": 1, "content": "</s>", "special": true}],
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]},
    "post_processor": {"type": "TemplateProcessing",
      "single": [{"Sequence": {"id": "A", "type_id": 0}},
                 {"SpecialToken": {"id": "</s>", "type_id": 0}}],
      "pair": [], "special_tokens": {"</s>": {"ids": [1]}}},
    "decoder": {"type": "Metaspace", "replacement": "▁"},)");
}

Tensor batch(const Strings& texts) { return Tensor::strings({std::ssize(texts)}, texts); }
Tensor scalar(const std::string& text) { return Tensor::strings({}, {text}); }

std::vector<Value> run_alone(const Operator& op, const std::vector<Value>& inputs) {
  std::vector<const Value*> pointers(inputs.size());
  std::ranges::transform(inputs, pointers.begin(), [](const Value& input) { return &input; });
  std::vector<Value> outputs(4);
  ThisThread workers;
  Allocator memory;
  op.run({pointers, outputs, workers, memory});
  return outputs;
}

Ids numbers(const Value& value) { return value.tensor().to_vector<int64_t>(); }

Ids encode(const Files& files, const std::string& text, const TokenizeOptions& options = {}) {
  return numbers(run_alone(Tokenize(TextFolder(files).path, options), {scalar(text)})[0]);
}

std::string decode(const Files& files, const Ids& ids) {
  const Detokenize op(TextFolder(files).path);
  const auto outputs = run_alone(op, {Tensor::of({std::ssize(ids)}, ids)});
  return std::string(outputs[0].tensor().string_at(0));
}

TEST_CASE("WordPiece cleans text and takes the longest tokens", "[text]") {
  const auto [text, ids] = GENERATE(table<std::string, Ids>({
      {"", {2, 3}},
      {"Playing CAFÉ!", {2, 8, 9, 7, 10, 3}},
      {"a中b", {2, 5, 11, 6, 3}},
      {"pl\u0001ay\u200b\tb", {2, 8, 6, 3}},
      {"playx 👍", {2, 0, 0, 3}},
      {"a[MASK]b", {2, 5, 4, 6, 3}},
      {std::string(101, 'a'), {2, 0, 3}},
  }));
  CHECK(encode(bert_files(), text) == ids);
}

TEST_CASE("A bare vocabulary follows tokenizer_config.json", "[text]") {
  Files files = bert_files();
  files.emplace_back("tokenizer_config.json", R"({"do_lower_case": false})");
  CHECK(encode(files, "Café") == Ids{2, 13, 3});
}

TEST_CASE("Byte-level BPE merges by rank within words", "[text]") {
  const auto [text, ids] = GENERATE(table<std::string, Ids>({
      {"", {}},
      {"aab", {0, 4}},
      {"aaa", {3, 0}},
      {"ab  ab's ", {4, 2, 5, 8, 2}},
      {"é<|endoftext|>", {9, 10, 11}},
  }));
  CHECK(encode(gpt2_files(), text) == ids);
}

TEST_CASE("Unigram takes the best path and fuses unknown characters", "[text]") {
  const auto [text, ids] = GENERATE(table<std::string, Ids>({
      {"", {1}},
      {"a  ab", {6, 3, 7, 1}},
      {"a中👍b", {6, 2, 5, 1}},
      {"b</s>a", {3, 5, 1, 6, 1}},
  }));
  CHECK(encode(t5_files(), text) == ids);
}

TEST_CASE("Normalizers, pre-tokenizers and added tokens shape the words", "[text]") {
  const auto [member, text, ids] = GENERATE(table<std::string, std::string, Ids>({
      {R"("normalizer": {"type": "NFKC"})", "ａe\u0301", {4, 9}},
      {R"("normalizer": {"type": "Strip"})", " a b\n", {4, 8, 5}},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": "b"})",
       "a   ",
       {7}},
      // The trie has one rule, from U+0001 to "b".
      {R"("normalizer": {"type": "Precompiled",
                         "precompiled_charsmap": "DAAAAAAAAAABDQAAAAAAgGIA"})",
       "a\u0001é",
       {7, 9}},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"String": "b"},
                            "behavior": "MergedWithNext"})",
       "abab",
       {4, 5, 4, 5}},
      {R"("added_tokens": [{"id": 20, "content": "b", "lstrip": true}])", "a b a", {4, 20, 8, 4}},
      {R"("added_tokens": [{"id": 20, "content": "b", "rstrip": true}])", "a b a", {4, 8, 20, 4}},
      {R"("added_tokens": [{"id": 20, "content": "b", "single_word": true}])", "ab b", {7, 8, 20}},
      {R"("added_tokens": [{"id": 20, "content": "Xy"}], "normalizer": {"type": "Lowercase"})",
       "xY",
       {20}},
  }));
  CAPTURE(member);
  CHECK(encode(unigram_files(member + ","), text) == ids);
}

TEST_CASE("Rows are padded to the longest", "[text]") {
  const Tokenize bert(TextFolder(bert_files()).path, {});
  const auto pairs = run_alone(bert, {scalar("a"), batch({"b b", ""})});
  CHECK(numbers(pairs[0]) == Ids{2, 5, 3, 6, 6, 3, 2, 5, 3, 3, 1, 1});
  CHECK(numbers(pairs[1]) == Ids{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0});
  CHECK(numbers(pairs[2]) == Ids{0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 0, 0});
  CHECK(numbers(pairs[3]) == Ids{0, 0});
  CHECK(describe(run_alone(bert, {batch({})})[0].tensor()) == "int64[0,0]");
  CHECK_THROWS_WITH(run_alone(bert, {batch({"a"}), batch({"a", "b"})}), Contains("pair has 2"));

  const Tokenize gpt2(TextFolder(gpt2_files()).path, {.prefix = "a"});
  CHECK(numbers(run_alone(gpt2, {batch({"b", "b ab"})})[0]) == Ids{4, 11, 4, 5});
}

TEST_CASE("Truncation shortens the longer text, and says so", "[text]") {
  const TextFolder folder(bert_files());
  const Tokenize op(folder.path, {.max_length = 6});
  const auto out = run_alone(op, {batch({"a a a", "a a", "a a"}), batch({"b b", "b b", "b"})});
  CHECK(numbers(out[0]) == Ids{2, 5, 5, 3, 6, 3, 2, 5, 3, 6, 6, 3, 2, 5, 5, 3, 6, 3});
  CHECK(numbers(out[3]) == Ids{1, 1, 0});

  const Tokenize strict(folder.path, {.max_length = 3, .refuse_overflow = true});
  CHECK_THROWS_WITH(run_alone(strict, {batch({"a", "a b"})}),
                    "row 1: it has 4 tokens, but the limit is 3");
  CHECK_THROWS_WITH(Tokenize(folder.path, {.max_length = 1}), Contains("2 special tokens"));
  CHECK_THROWS_WITH(Tokenize(folder.path, {.max_length = -1}), Contains("at least 1"));
}

TEST_CASE("The length comes from the option, then from each file in turn", "[text]") {
  const TextFolder folder(bert_files());
  const auto length = [&](const TokenizeOptions& options = {}) {
    const Value text = Tensor::strings({}, {"a a a a a a a a"});
    return Tokenize(folder.path, options).length(std::array{&text}, 0);
  };
  folder.write("tokenizer_config.json", R"({"model_max_length": 1000000000000000019884624838656})");
  CHECK(length() == 10);
  folder.write("tokenizer_config.json", R"({"model_max_length": 6})");
  CHECK(length() == 6);
  folder.write("sentence_bert_config.json", R"({"max_seq_length": 4})");
  CHECK(length() == 4);
  CHECK(length({.max_length = 8}) == 8);
}

TEST_CASE("One huge word does not take quadratic time", "[text]") {
  CHECK(encode(gpt2_files(), std::string(400000, 'a')) == Ids(200000, 3));
  CHECK(encode(t5_files(), std::string(400000, 'a')).size() == 400001);
  std::string marks = "a";
  for (int i = 0; i < 100000; ++i) marks += "\u0301\u0323";
  CHECK(encode(bert_files(), marks) == Ids{2, 5, 3});
}

TEST_CASE("Bad text is located", "[text]") {
  const Tokenize op(TextFolder(bert_files()).path, {});
  const std::string bad = GENERATE("ab\xff", "ab\xc3", "ab\xed\xa0\x80", "ab\xc0\x80");
  CHECK_THROWS_WITH(run_alone(op, {scalar("a"), batch({"a", bad})}),
                    "row 1: pair: invalid UTF-8 at byte 2");
}

TEST_CASE("Bad files and missing components are named", "[text]") {
  const auto [files, message] = GENERATE(table<Files, std::string>({
      {Files{}, "there is no tokenizer.json"},
      {Files{{"spiece.model", ""}}, "spiece.model needs a tokenizer.json"},
      {Files{{"tokenizer.json", "{\n\"model\": }"}}, "tokenizer.json:2: syntax error"},
      {Files{{"tokenizer.json", "{}"}}, "\"model\" is missing"},
      {Files{{"tokenizer.json", R"({"model": {"vocab": {"a": -1}}})"}}, "model.vocab.a: expected"},
      {Files{{"tokenizer.json", R"({"model": {"type": "WordLevel", "vocab": {}}})"}}, "WordLevel"},
      {Files{{"vocab.txt", "a\n\xff"}}, "vocab.txt:2: invalid UTF-8"},
      {Files{{"vocab.txt", "a"}}, "\"[CLS]\" is not in the vocabulary"},
      {Files{{"vocab.json", R"({"a": 0})"}, {"merges.txt", "a a"}}, "merges[0]: \"aa\" is not in"},
      {unigram_files(R"("pre_tokenizer": {"type": "UnicodeScripts"},)"),
       "the pre-tokenizer \"UnicodeScripts\" is not supported"},
      {unigram_files(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "New"}]},)"),
       "normalizer.normalizers[0]: the normalizer \"New\" is not supported"},
      {unigram_files(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAA"},)"),
       "the size of the character map is wrong"},
      {unigram_files(R"("normalizer": {"type": "Replace", "pattern": {"Regex": "(a+)+b"},
                                       "content": ""},)"),
       "backtracks too much"},
  }));
  CHECK_THROWS_WITH(encode(files, std::string(50, 'a')), Contains(message));
}

TEST_CASE("Detokenize skips special tokens and joins the rest", "[text]") {
  CHECK(decode(bert_files(), {2, 8, 9, 7, 10, 3, 1}) == "playing cafe!");
  CHECK(decode(bert_files(), {}).empty());
  CHECK(decode(gpt2_files(), {9, 10, 5, 11, 9}) == "é ab\uFFFD");
  CHECK(decode(t5_files(), {6, 3, 7, 1}) == "a ab");
  CHECK_THROWS_WITH(decode(bert_files(), {14}), "row 0: the id 14 is not among the 14 tokens");
  CHECK_THROWS_WITH(decode(bert_files(), {-1}), Contains("the id -1"));

  const auto out = run_alone(Detokenize(TextFolder(bert_files()).path),
                             {Tensor::of<int32_t>({2, 1, 2}, {5, 6, 8, 9})});
  CHECK(describe(out[0].tensor()) == "string[2,1]");
  CHECK(out[0].tensor().string_at(1) == "playing");
}

TEST_CASE("The text steps' rules keep the batch", "[text]") {
  const TextFolder folder(bert_files());
  const Tokenize tokenize(folder.path, {});
  const Dim rows = Dim::size("batch");
  const Type one = Type::tensor(DType::string, Dims{});
  const Type many = Type::tensor(DType::string, Dims{rows});
  const std::array strings{&one, &many};
  Inference tokens(strings, 4);
  tokenize.infer(tokens);
  CHECK(describe(tokens.output(0)) == "int64[batch,tokens]");
  CHECK(tokens.output(2).dims == tokens.output(0).dims);
  CHECK(tokens.output(3).dims == Dims{rows});
  CHECK(tokens.keeps_rows);

  const std::array<const Type*, 1> ids{&tokens.output(0)};
  Inference wrong(ids, 4);
  CHECK_THROWS_WITH(tokenize.infer(wrong), Contains("must be strings"));
  for (const size_t axis : {0U, 1U}) {
    Inference words(ids, 1);
    words.row_axes = {axis};
    Detokenize(folder.path).infer(words);
    CHECK(describe(words.output()) == "string[batch]");
    CHECK(words.keeps_rows == (axis == 0));
  }
}

}  // namespace
}  // namespace troupe
// NOLINTEND(bugprone-chained-comparison)
