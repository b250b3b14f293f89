#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "models/text/components.hpp"
#include "models/text/folder.hpp"

namespace troupe::text {

/// Turns ids into text, leaving out special tokens. It is immutable, and so thread-safe.
class Detokenizer {
 public:
  explicit Detokenizer(const Folder& folder);

  /// Throws on an id that has no token.
  [[nodiscard]] std::string decode(std::span<const int64_t> ids) const;

 private:
  /// Special tokens have no text.
  std::unordered_map<int64_t, std::optional<std::string>> tokens_;
  Decoder decoder_;
  bool cleans_up_;
};

}  // namespace troupe::text
