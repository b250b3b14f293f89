#include "models/text/folder.hpp"

#include "memory/check.hpp"

namespace troupe::text {
namespace {

std::string_view content_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).string();
}

}  // namespace

Folder::Folder(std::filesystem::path path)
    : path_(std::move(path)),
      settings_(Json::read(path_ / "tokenizer_config.json")),
      roles_(Json::read(path_ / "special_tokens_map.json")),
      model_(Json::read(path_ / "config.json")) {
  if (!std::filesystem::is_directory(path_)) fail("{}: there is no such folder", path_.string());
}

Json Folder::tokenizer() const {
  const std::filesystem::path file = path_ / "tokenizer.json";
  return std::filesystem::exists(file) ? Json::read(file) : convert_vocabulary_files(*this);
}

std::optional<size_t> Folder::max_length() const {
  for (const Json& length : {Json::read(path_ / "sentence_bert_config.json")["max_seq_length"],
                             settings_["model_max_length"], settings_["max_len"]}) {
    // `transformers` writes 1e30 where there is no limit.
    if (length && length.number() <= INT32_MAX) return length.index();
  }
  return std::nullopt;
}

std::string_view Folder::special_token(std::string_view role, std::string_view usual) const {
  const Json token = special_entry(role);
  return token ? content_of(token) : usual;
}

std::vector<std::string_view> Folder::special_tokens() const {
  std::vector<std::string_view> tokens;
  for (const std::string_view role : {"bos_token", "eos_token", "unk_token", "sep_token",
                                      "pad_token", "cls_token", "mask_token"}) {
    if (const Json token = special_entry(role)) tokens.push_back(content_of(token));
  }
  for (const Json& token : special_entry("additional_special_tokens").items()) {
    tokens.push_back(content_of(token));
  }
  return tokens;
}

Json Folder::special_entry(std::string_view key) const {
  return settings_[key] ? settings_[key] : roles_[key];
}

}  // namespace troupe::text
