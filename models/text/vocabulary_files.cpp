// Folders from before tokenizer.json hold a vocabulary, and leave the rest to a class's name.
#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/json/value.hpp>
#include <sstream>

#include "memory/check.hpp"
#include "models/text/folder.hpp"

namespace troupe::text {
namespace {

namespace json = boost::json;

std::vector<std::string> read_lines(const std::filesystem::path& file) {
  std::istringstream stream(read_text_file(file));
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) {
    if (line.ends_with('\r')) line.pop_back();
    lines.push_back(std::move(line));
  }
  return lines;
}

class Converter {
 public:
  explicit Converter(const Folder& folder)
      : folder_(folder),
        family_(folder.settings()["tokenizer_class"] ? folder.settings()["tokenizer_class"]
                                                     : folder.model()["model_type"]) {}

  json::object wordpiece() {
    const bool mpnet = is_one_of({"mpnet"});
    if (!mpnet)
      require_one_of({"bert", "distilbert", "electra", "mobilebert", "squeezebert", "convbert",
                      "layoutlm", "ernie"});
    int64_t id = 0;
    for (const std::string& token : read_lines(folder_.path() / "vocab.txt")) vocab_[token] = id++;
    add_listed_tokens();
    const std::string_view start = special("cls_token", mpnet ? "<s>" : "[CLS]");
    const std::string_view end = special("sep_token", mpnet ? "</s>" : "[SEP]");
    const std::string_view unknown = special("unk_token", "[UNK]");
    special("pad_token", mpnet ? "<pad>" : "[PAD]");
    special("mask_token", mpnet ? "<mask>" : "[MASK]", mpnet);

    const Json& settings = folder_.settings();
    const bool lower = settings["do_lower_case"].flag_or(true);
    return {{"added_tokens", added_tokens()},
            {"normalizer",
             {{"type", "BertNormalizer"},
              {"lowercase", lower},
              {"strip_accents", settings["strip_accents"].flag_or(lower)},
              {"handle_chinese_chars", settings["tokenize_chinese_chars"].flag_or(true)}}},
            {"pre_tokenizer", component("BertPreTokenizer")},
            {"post_processor", framing(mpnet ? "RobertaProcessing" : "BertProcessing", start, end)},
            {"decoder", component("WordPiece")},
            {"model", {{"type", "WordPiece"}, {"unk_token", unknown}, {"vocab", vocab_}}}};
  }

  json::object byte_level_bpe() {
    const Json vocab = Json::read(folder_.path() / "vocab.json");
    for (const auto& [token, id] : vocab.members()) vocab_[token] = id.index();
    add_listed_tokens();
    const Json& settings = folder_.settings();
    if (settings["add_bos_token"].flag_or(false)) settings.refuse("setting", "add_bos_token");

    json::value post_processor;
    if (family_ ? is_one_of({"roberta", "bart", "longformer", "led"}) : vocab_.contains("<s>")) {
      post_processor =
          framing("RobertaProcessing", special("cls_token", "<s>"), special("sep_token", "</s>"));
      special("unk_token", "<unk>");
      special("pad_token", "<pad>");
      special("mask_token", "<mask>", true);
    } else {
      require_one_of({"gpt2", "gpt_neo", "gptj", "codegen"});
      special("eos_token", "<|endoftext|>");
    }

    json::array merges;
    for (const std::string& line : read_lines(folder_.path() / "merges.txt")) {
      if (!line.empty() && !line.starts_with("#version")) merges.emplace_back(line);
    }
    json::object pre_tokenizer = component("ByteLevel");
    pre_tokenizer["add_prefix_space"] = settings["add_prefix_space"].flag_or(false);
    return {{"added_tokens", added_tokens()},
            {"pre_tokenizer", pre_tokenizer},
            {"post_processor", post_processor},
            {"decoder", component("ByteLevel")},
            {"model", {{"type", "BPE"}, {"vocab", vocab_}, {"merges", merges}}}};
  }

 private:
  static json::object component(std::string_view type) { return {{"type", type}}; }

  [[nodiscard]] bool is_one_of(std::initializer_list<std::string_view> names) const {
    const std::string_view name = family_.string_or("");
    const std::string_view stem = name.substr(0, name.find("Tokenizer"));
    return std::ranges::any_of(names, [&](auto other) { return boost::iequals(stem, other); });
  }

  void require_one_of(std::initializer_list<std::string_view> names) const {
    if (family_ && !is_one_of(names)) {
      unsupported("{}: \"{}\" needs a tokenizer.json", folder_.path().string(), family_.string());
    }
  }

  void add_listed_tokens() {
    const Json listed = Json::read(folder_.path() / "added_tokens.json");
    for (const auto& [token, id] : listed.members()) {
      added_[token] = {{"content", token}, {"id", id.index()}};
    }
    for (const std::string_view token : folder_.special_tokens()) mark_special(token, false);
  }

  /// Marks the token that has a role as special, and returns it.
  std::string_view special(std::string_view role, std::string_view usual, bool lstrip = false) {
    const std::string_view token = folder_.special_token(role, usual);
    mark_special(token, lstrip);
    return token;
  }

  void mark_special(std::string_view token, bool lstrip) {
    if (const json::value* id = vocab_.if_contains(token)) {
      added_[token] = {{"content", token}, {"id", *id}};
    }
    if (json::value* entry = added_.if_contains(token)) {
      entry->as_object()["special"] = true;
      entry->as_object()["lstrip"] = lstrip;
    }
  }

  [[nodiscard]] json::array added_tokens() const {
    json::array list;
    for (const auto& entry : added_) list.push_back(entry.value());
    return list;
  }

  [[nodiscard]] json::object framing(std::string_view type, std::string_view start,
                                     std::string_view end) const {
    json::object result = component(type);
    for (const auto& [key, token] : {std::pair{"cls", start}, std::pair{"sep", end}}) {
      const json::value* entry = added_.if_contains(token);
      if (entry == nullptr) {
        fail("{}: \"{}\" is not in the vocabulary", folder_.path().string(), token);
      }
      result[key] = json::array{token, entry->at("id")};
    }
    return result;
  }

  const Folder& folder_;
  /// The name of the tokenizer's class or of the model's type, if there is one.
  Json family_;
  json::object vocab_;
  /// Entries of "added_tokens", by their content.
  json::object added_;
};

}  // namespace

Json convert_vocabulary_files(const Folder& folder) {
  const auto has = [&](const char* file) { return std::filesystem::exists(folder.path() / file); };
  const std::string name = folder.path().string();
  if (has("vocab.txt")) return {name + "/vocab.txt", Converter(folder).wordpiece()};
  if (has("vocab.json")) {
    return {name + "/{vocab.json,merges.txt}", Converter(folder).byte_level_bpe()};
  }
  for (const char* file : {"spiece.model", "sentencepiece.bpe.model", "tokenizer.model"}) {
    if (has(file)) unsupported("{}: {} needs a tokenizer.json beside it", name, file);
  }
  fail("{}: there is no tokenizer.json, vocab.txt or vocab.json", name);
}

}  // namespace troupe::text
