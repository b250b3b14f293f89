#pragma once

#include <filesystem>

#include "graph/graph.hpp"

namespace troupe::generate {

/// A tensor that a decoder reads at every step: [batch, heads, positions, depth] for keys and
/// values, or [batch, positions, width] for the encoder's output.
struct Cache {
  /// The decoder's input.
  std::string name;
  /// The sizes of one position.
  Shape entry;
  /// Whether each step adds a position. If not, it comes from the encoder.
  bool grows;
};

/// A folder of ONNX files, recast as two graphs of standard operators. The decoder without a past
/// serves only to fill caches, so every token is scored by the same graph.
struct Member {
  /// `attention` names a tensor of the decoder, or is empty.
  Member(const std::filesystem::path& folder, const std::string& attention);

  /// Fills caches, and names each output after its own. With an encoder it takes the source and
  /// fills those that do not grow. Without one it takes the prompt, less its last token.
  Graph start;
  /// Takes one token a row and the caches. Gives `logits`, each cache that grows under
  /// `present_name`, and `attention` if that was asked for.
  Graph step;
  std::vector<Cache> caches;
  bool decoder_only = false;
  /// The type of `input_features`, for an encoder that takes those and no tokens.
  std::optional<Type> features;
};

/// "present.0.key" for "past_key_values.0.key".
std::string present_name(std::string_view cache);

}  // namespace troupe::generate
