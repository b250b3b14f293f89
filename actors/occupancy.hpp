#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace troupe {

/// Works out what lay where in one run's lease, and when, from its events in order of time. Each
/// stretch of time includes its start and not its end.
class Occupancy {
 public:
  struct Buffer {
    /// The caller's number for the tensor, or `unnamed` for a block that a node used by itself.
    size_t tensor;
    size_t offset;
    size_t bytes;
    int64_t start;
    int64_t end;
  };
  static constexpr size_t unnamed = SIZE_MAX;

  void take(size_t offset, size_t bytes, int64_t time);
  void give_back(size_t offset, int64_t time);
  /// A node that ran until `end` read the byte at `offset`.
  void read(size_t offset, int64_t end);
  /// A node wrote a tensor. One that it only `passes_on` counts if it is not already there.
  void write(const Buffer& buffer, bool passes_on);

  /// In the order that they were written.
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }
  /// The most that the blocks came to at once, and the most that the buffers in them did.
  [[nodiscard]] size_t peak_bytes() const { return peak_bytes_; }
  [[nodiscard]] size_t peak_live_bytes() const;

 private:
  struct Block {
    size_t bytes;
    int64_t taken;
    /// Whether tensors have been written to it, and whether one of them fills it.
    bool written = false;
    bool filled = false;
  };

  std::vector<Buffer> buffers_;
  // By offset.
  std::map<size_t, Block> blocks_;
  std::map<size_t, size_t> latest_;
  size_t held_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

}  // namespace troupe
