// Copying by a table of indices for each axis: padding, tiling and resizing to the nearest element.
#include <vector>

#include "graph/kernels/copy.hpp"

namespace troupe {
namespace {

using Table = std::vector<int64_t>;

/// Makes the rows of the output, each from one row of the input. A row is the last axis that
/// changes, and its items are everything inside that axis.
class RowCopier {
 public:
  RowCopier(const Table& table, int64_t item_elements, size_t element_bytes, const void* fill)
      : table_(table),
        item_elements_(item_elements),
        element_bytes_(element_bytes),
        item_bytes_(static_cast<size_t>(item_elements) * element_bytes),
        fill_(fill) {
    for (const int64_t index : table) {
      if (runs_.empty() ||
          (runs_.back().start < 0 ? index >= 0
                                  : index != runs_.back().start + runs_.back().count)) {
        runs_.push_back({index, 0});
      }
      ++runs_.back().count;
    }
    scattered_ = runs_.size() * 4 > table.size() && std::ranges::min(table) >= 0;
  }

  [[nodiscard]] size_t item_bytes() const { return item_bytes_; }

  void fill(std::byte* out, int64_t items) const {
    with_size(element_bytes_, [out, count = items * item_elements_, this](auto size) {
      uint64_t element = 0;
      std::memcpy(&element, fill_, size);
      for (int64_t i = 0; i < count; ++i) copy_item(out, i, &element, 0, size);
    });
  }

  void copy(const std::byte* in, std::byte* out) const {
    if (scattered_) {
      return with_size(item_bytes_, [in, out, table = std::span(table_)](auto size) {
        int64_t i = 0;
        for (const int64_t index : table) copy_item(out, i++, in, index, size);
      });
    }
    for (const auto [start, count] : runs_) {
      const size_t bytes = static_cast<size_t>(count) * item_bytes_;
      if (start < 0) {
        fill(out, count);
      } else {
        std::memcpy(out, in + static_cast<size_t>(start) * item_bytes_, bytes);
      }
      out += bytes;
    }
  }

 private:
  /// Consecutive items of the input, or fill.
  struct Run {
    int64_t start;
    int64_t count;
  };

  const Table& table_;
  int64_t item_elements_;
  size_t element_bytes_;
  size_t item_bytes_;
  const void* fill_;
  std::vector<Run> runs_;
  bool scattered_;
};

bool is_identity(const Table& table, int64_t size) {
  return std::ranges::equal(table, std::views::iota(int64_t{0}, size));
}

}  // namespace

void remap(const Tensor& from, const Tensor& to, const void* fill, Workers& workers,
           const std::function<int64_t(size_t, int64_t)>& source) {
  if (to.rank() == 0) return expand(from, to, workers);
  const Shape in_shape = from.stored_shape();
  const Shape shape = to.stored_shape();
  Shape axes;
  while (axes.size() < to.rank()) axes.push_back(std::ssize(axes));
  std::vector<Table> tables;
  for (const int64_t logical : stored_shape(axes, to.layout())) {
    const auto axis = static_cast<size_t>(logical);
    Table& table = tables.emplace_back(to.shape()[axis]);
    int64_t position = 0;
    for (int64_t& index : table) index = source(axis, position++);
  }
  size_t inner = to.rank() - 1;
  while (inner > 0 && is_identity(tables[inner], in_shape[inner])) --inner;

  const RowCopier copier(tables[inner], shape.count(inner + 1), size_of(to.dtype()), fill);
  const size_t row_bytes = tables[inner].size() * copier.item_bytes();
  const size_t in_row_bytes = static_cast<size_t>(in_shape[inner]) * copier.item_bytes();
  const double ns = 10 + static_cast<double>(row_bytes) * 0.1;
  workers.for_ranges(shape.count(0, inner), ns, [&](int64_t first, int64_t last, Scratch&) {
    std::array<size_t, limits::rank> position{};
    int64_t rest = first;
    for (size_t axis = inner; axis-- > 0; rest /= shape[axis]) {
      position[axis] = static_cast<size_t>(rest % shape[axis]);
    }
    std::byte* out = to.data() + static_cast<size_t>(first) * row_bytes;
    for (int64_t previous = -1; first < last; ++first, out += row_bytes) {
      int64_t row = 0;
      for (size_t axis = 0; axis < inner && row >= 0; ++axis) {
        const int64_t index = tables[axis][position[axis]];
        row = index < 0 ? -1 : row * in_shape[axis] + index;
      }
      if (row < 0) {
        copier.fill(out, shape[inner]);
      } else if (row == previous) {
        std::memcpy(out, out - row_bytes, row_bytes);
      } else {
        copier.copy(from.data() + static_cast<size_t>(row) * in_row_bytes, out);
      }
      previous = row;
      for (size_t axis = inner; axis-- > 0;) {
        if (++position[axis] != tables[axis].size()) break;
        position[axis] = 0;
      }
    }
  });
}

}  // namespace troupe
