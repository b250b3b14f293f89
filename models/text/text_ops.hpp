// The `tokenize` and `detokenize` steps. Each reads a Hugging Face folder when it is made.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "graph/dispatch.hpp"

namespace troupe {

namespace text {
class Detokenizer;
class Tokenizer;
struct Row;
}  // namespace text

struct TokenizeOptions {
  /// It counts special tokens too. By default it is the length that the folder gives, if any.
  std::optional<int64_t> max_length;
  /// Put before each text, but not before its pair.
  std::string prefix;
  /// Whether a row that is too long is an error, instead of being truncated.
  bool refuse_overflow = false;
};

/// Takes `text` and optionally `pair`, which are strings of rank 0 or 1. A scalar is repeated for
/// each row. Gives `input_ids`, `attention_mask` and `token_type_ids`, which are int64 and padded
/// on the right to the longest row, and `truncated`, a bool for each row.
class Tokenize final : public Operator, public PadsRows {
 public:
  Tokenize(const std::filesystem::path& folder, TokenizeOptions options);

  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

  /// The number of tokens in a row, after truncation.
  [[nodiscard]] int64_t length(std::span<const Value* const> inputs, int64_t row) const override;

 private:
  [[nodiscard]] text::Row encode(std::span<const Value* const> inputs, int64_t row) const;

  std::shared_ptr<const text::Tokenizer> tokenizer_;
  TokenizeOptions options_;
};

/// Takes int64 or int32 ids, and gives a string for each run along the last axis.
class Detokenize final : public Operator {
 public:
  explicit Detokenize(const std::filesystem::path& folder);

  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  std::shared_ptr<const text::Detokenizer> detokenizer_;
};

}  // namespace troupe
