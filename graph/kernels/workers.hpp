// What a kernel is given to run on: a parallel loop, and scratch memory for each worker.
#pragma once

#include <algorithm>
#include <cstdint>

#include "memory/pages.hpp"

namespace troupe {

/// One worker's temporary memory. It holds nothing from one tile to the next.
class Scratch {
 public:
  /// Aligned room for `count` floats. It invalidates what the previous call returned.
  float* floats(int64_t count) {
    const size_t bytes = static_cast<size_t>(count) * sizeof(float);
    if (bytes > pages_.size()) pages_ = Pages(std::max(bytes, 2 * pages_.size()));
    return reinterpret_cast<float*>(pages_.data());
  }

  void release() { pages_ = {}; }

 private:
  Pages pages_;
};

/// A non-owning reference to the body of a parallel loop.
class TileBody {
 public:
  template <class Body>
  explicit TileBody(const Body* body)
      : body_(body), call_([](const void* self, int64_t tile, Scratch& scratch) {
          (*static_cast<const Body*>(self))(tile, scratch);
        }) {}

  void operator()(int64_t tile, Scratch& scratch) const { call_(body_, tile, scratch); }

 private:
  const void* body_;
  void (*call_)(const void*, int64_t, Scratch&);
};

/// The workers that a kernel may spread over. A kernel may size its tiles by `count()`, but the
/// arithmetic for each output element must not depend on how the tiles were cut.
class Workers {
 public:
  /// Work below this, in nanoseconds, is not worth sharing.
  static constexpr double shared_ns = 12000;

  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  virtual ~Workers() = default;

  [[nodiscard]] virtual int64_t count() const = 0;

  /// Calls `body(tile, scratch)` for each tile in [0, tiles), and returns when all are done. Each
  /// worker starts on its own contiguous share. It throws what a tile throws, or if the run is
  /// cancelled. `ns` estimates the whole loop's time on one core. Tiles must not call it.
  template <class Body>
  void parallel_for(int64_t tiles, double ns, const Body& body) {
    run_tiles(tiles, ns >= shared_ns, TileBody(&body));
  }

  /// Calls `body(first, last, scratch)` on ranges that cover [0, items).
  template <class Body>
  void for_ranges(int64_t items, double ns_per_item, const Body& body) {
    const double ns = static_cast<double>(items) * ns_per_item;
    const int64_t tiles = std::min(items, tiles_for(ns));
    parallel_for(tiles, ns, [&](int64_t tile, Scratch& scratch) {
      body(share(items, tiles, tile), share(items, tiles, tile + 1), scratch);
    });
  }

  /// How many tiles to cut `ns` of work into: enough to balance the workers and to notice a
  /// cancellation within about a millisecond.
  [[nodiscard]] int64_t tiles_for(double ns) const {
    if (ns < shared_ns) return 1;
    const auto each = static_cast<int64_t>(ns / shared_ns) / count();
    const auto milliseconds = static_cast<int64_t>(std::min(ns / 1e6, 1e9)) / count();
    return count() * std::max(std::clamp<int64_t>(each, 1, count() == 1 ? 1 : 4), milliseconds);
  }

  /// Where part `index` starts when `items` are cut into `parts` that differ by at most one.
  static int64_t share(int64_t items, int64_t parts, int64_t index) {
    return index * (items / parts) + std::min(index, items % parts);
  }

 private:
  virtual void run_tiles(int64_t tiles, bool shared, TileBody body) = 0;
};

/// The calling thread alone, for work done while compiling or binding.
class ThisThread final : public Workers {
 public:
  [[nodiscard]] int64_t count() const override { return 1; }

 private:
  void run_tiles(int64_t tiles, bool /*shared*/, TileBody body) override {
    for (int64_t tile = 0; tile < tiles; ++tile) body(tile, scratch_);
  }

  Scratch scratch_;
};

}  // namespace troupe
