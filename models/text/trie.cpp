#include "models/text/trie.hpp"

#include <algorithm>
#include <queue>
#include <span>

namespace troupe::text {

Trie::Trie(std::vector<Entry> entries) : nodes_(1), labels_(1) {
  std::ranges::stable_sort(entries, {}, &Entry::key);
  // For each node still to fill, the entries below it, less the bytes that lead there.
  std::queue<std::span<Entry>> waiting;
  waiting.emplace(entries);
  for (size_t node = 0; !waiting.empty(); ++node, waiting.pop()) {
    const std::span<Entry> below = waiting.front();
    auto entry = below.begin();
    for (; entry != below.end() && entry->key.empty(); ++entry) nodes_[node].value = entry->value;
    nodes_[node].first_child = static_cast<uint32_t>(nodes_.size());
    while (entry != below.end()) {
      const auto first = entry;
      const char label = entry->key[0];
      for (; entry != below.end() && entry->key[0] == label; ++entry) entry->key.remove_prefix(1);
      waiting.emplace(first, entry);
      labels_.push_back(label);
      nodes_.emplace_back();
      ++nodes_[node].children;
    }
  }
  for (size_t byte = 0; byte < first_.size(); ++byte) {
    first_[byte] = child(0, static_cast<char>(byte));
  }
}

}  // namespace troupe::text
