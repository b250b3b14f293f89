#include "actors/occupancy.hpp"

#include <algorithm>

#include "memory/check.hpp"
#include "memory/tensor.hpp"

namespace troupe {
namespace {

/// The last entry at or before `offset`, or the end.
template <class Map>
auto at_or_before(Map& map, size_t offset) {
  const auto after = map.upper_bound(offset);
  return after == map.begin() ? map.end() : std::prev(after);
}

}  // namespace

void Occupancy::take(size_t offset, size_t bytes, int64_t time) {
  if (!blocks_.emplace(offset, Block{bytes, time}).second) return;
  held_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, held_bytes_);
}

void Occupancy::give_back(size_t offset, int64_t time) {
  const auto found = blocks_.find(offset);
  if (found == blocks_.end()) return;
  const Block& block = found->second;
  if (!block.written) buffers_.push_back({unnamed, offset, block.bytes, block.taken, time});
  for (auto held = latest_.lower_bound(offset);
       held != latest_.end() && held->first - offset < block.bytes; held = latest_.erase(held)) {
    // A tensor with a block to itself may have had readers that are not nodes.
    int64_t& end = buffers_[held->second].end;
    end = block.filled ? time : std::min(end, time);
  }
  held_bytes_ -= block.bytes;
  blocks_.erase(found);
}

void Occupancy::read(size_t offset, int64_t end) {
  const auto found = at_or_before(latest_, offset);
  if (found == latest_.end()) return;
  Buffer& buffer = buffers_[found->second];
  if (offset - buffer.offset < buffer.bytes) buffer.end = std::max(buffer.end, end);
}

void Occupancy::write(const Buffer& buffer, bool passes_on) {
  const auto found = at_or_before(blocks_, buffer.offset);
  if (buffer.bytes == 0 || found == blocks_.end()) return;
  Block& block = found->second;
  if (buffer.offset - found->first >= block.bytes) return;
  if (passes_on && block.written) return read(buffer.offset, buffer.end);
  const size_t bytes = round_up(buffer.bytes, buffer_alignment);
  block.filled = !block.written && bytes == block.bytes;
  block.written = true;

  auto old = at_or_before(latest_, buffer.offset);
  if (old == latest_.end() || old->first + buffers_[old->second].bytes <= buffer.offset)
    old = latest_.upper_bound(buffer.offset);
  for (; old != latest_.end() && old->first < buffer.offset + bytes; old = latest_.erase(old))
    buffers_[old->second].end = std::min(buffers_[old->second].end, buffer.start);
  latest_[buffer.offset] = buffers_.size();
  buffers_.push_back(buffer);
}

size_t Occupancy::peak_live_bytes() const {
  std::vector<std::pair<int64_t, int64_t>> changes;
  for (const Buffer& buffer : buffers_) {
    const auto bytes = static_cast<int64_t>(round_up(buffer.bytes, buffer_alignment));
    if (buffer.start < buffer.end)
      changes.insert(changes.end(), {{buffer.start, bytes}, {buffer.end, -bytes}});
  }
  std::ranges::sort(changes);
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& change : changes) peak = std::max(peak, live += change.second);
  return static_cast<size_t>(peak);
}

}  // namespace troupe
