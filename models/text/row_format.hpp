#pragma once

#include <array>
#include <optional>
#include <vector>

#include "models/text/components.hpp"

namespace troupe::text {

/// One row of a batch, before padding.
struct Row {
  Ids ids;
  Ids types;
  /// How many tokens truncation removed.
  size_t dropped = 0;
};

struct Truncation {
  /// It counts special tokens too.
  size_t max_length = SIZE_MAX;
  bool keeps_end = false;
};

/// How one text or a pair is framed by special tokens: "[CLS] A [SEP] B [SEP]".
class RowFormat {
 public:
  /// A text or a run of special tokens.
  struct Part {
    /// 0 for the first text and 1 for the second.
    std::optional<size_t> text;
    Ids special;
    TokenId type = 0;
  };

  RowFormat(const Json& post_processor, bool pair);

  /// Shortens the longer text first. Throws if the special tokens alone are too many.
  [[nodiscard]] Row apply(const std::array<Ids, 2>& texts, Truncation truncation) const;

 private:
  std::vector<Part> parts_;
};

}  // namespace troupe::text
