#include "models/generate/tokens.hpp"

#include <map>

#include "memory/check.hpp"
#include "models/text/folder.hpp"
#include "models/text/vocabulary.hpp"

namespace troupe::generate {

TokenNames::TokenNames(const std::filesystem::path& folder) {
  const text::Folder files(folder);
  const text::Json tokenizer = text::Json::read(folder / "tokenizer.json");
  if (tokenizer) {
    const text::Vocabulary vocabulary(tokenizer.at("model"));
    for (const auto& [name, id] : vocabulary.entries()) ids.emplace(name, id);
  } else if (const text::Json vocabulary = text::Json::read(folder / "vocab.json")) {
    for (const auto& [name, id] : vocabulary.members()) ids.emplace(name, id.index());
  }
  for (const text::Json& added : tokenizer["added_tokens"].items()) {
    ids[std::string(added.at("content").string())] = added.at("id").index();
  }
  for (const std::string_view name : files.special_tokens()) {
    if (const auto id = find(name)) special.push_back(*id);
  }
  unknown = find(files.special_token("unk_token", "<unk>"));
}

std::optional<Token> TokenNames::find(std::string_view name) const {
  const auto found = ids.find(std::string(name));
  if (found == ids.end()) return std::nullopt;
  return found->second;
}

void require_same_tokens(const TokenNames& first, const TokenNames& other) {
  std::map<Token, std::string_view> names;
  for (const auto& [name, id] : other.ids) {
    if (first.find(name) != id) names.emplace(id, name);
  }
  if (first.ids.empty() || names.empty()) return;
  fail("its vocabulary differs from the first member's, in which token {} is not \"{}\"",
       names.begin()->first, names.begin()->second);
}

}  // namespace troupe::generate
