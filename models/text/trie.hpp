#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace troupe::text {

/// Finds which of a set of keys start a text, in time bounded by the longest key.
class Trie {
 public:
  struct Entry {
    std::string_view key;
    /// Not negative.
    int32_t value;
  };
  struct Match {
    /// Zero if nothing matched.
    size_t size = 0;
    int32_t value = -1;
  };

  /// The last of equal keys wins, and an empty key never matches. It keeps no reference to them.
  explicit Trie(std::vector<Entry> entries = {});

  /// Calls `visit(match)` for each key that starts `text`, the shortest first.
  template <class Visit>
  void for_prefixes(std::string_view text, const Visit& visit) const {
    uint32_t node = text.empty() ? 0 : first_[static_cast<uint8_t>(text[0])];
    for (size_t size = 1; node != 0; ++size) {
      if (nodes_[node].value >= 0) visit(Match{size, nodes_[node].value});
      if (size == text.size()) return;
      node = child(node, text[size]);
    }
  }

  [[nodiscard]] Match longest_prefix(std::string_view text) const {
    Match longest;
    for_prefixes(text, [&](Match match) { longest = match; });
    return longest;
  }

  /// The value of a key, or -1.
  [[nodiscard]] int32_t find(std::string_view key) const {
    const Match match = longest_prefix(key);
    return match.size == key.size() ? match.value : -1;
  }

 private:
  struct Node {
    uint32_t first_child = 0;
    uint32_t children = 0;
    int32_t value = -1;
  };

  /// Zero, which is the root, if there is none.
  [[nodiscard]] uint32_t child(uint32_t parent, char label) const {
    const Node& node = nodes_[parent];
    const size_t at =
        std::string_view(labels_.data() + node.first_child, node.children).find(label);
    return at == std::string_view::npos ? 0 : node.first_child + static_cast<uint32_t>(at);
  }

  /// Breadth first, so that siblings are adjacent.
  std::vector<Node> nodes_;
  /// The byte that leads to each node.
  std::vector<char> labels_;
  std::array<uint32_t, 256> first_{};
};

}  // namespace troupe::text
