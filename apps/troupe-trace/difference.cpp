#include "apps/troupe-trace/difference.hpp"

#include <cmath>
#include <cstring>

#include "apps/common/json_values.hpp"
#include "apps/troupe-trace/analysis.hpp"
#include "memory/check.hpp"

namespace troupe::trace {
namespace {

/// Masks add numbers like this to scores. They would make any other gap look like nothing.
constexpr double mask_magnitude = 1e30;

std::string position_of(const Tensor& tensor, int64_t index) {
  Shape position = strides_of(tensor.shape());
  for (size_t axis = 0; axis < position.size(); ++axis)
    position[axis] = index / position[axis] % tensor.shape()[axis];
  return to_string(position);
}

std::string_view bytes_at(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::string) return tensor.string_at(index);
  const size_t size = size_of(tensor.dtype());
  return {tensor.data<char>() + static_cast<size_t>(index) * size, size};
}

std::string element_text(const Tensor& tensor, int64_t index) {
  constexpr size_t shown = 60;
  const std::string_view bytes = bytes_at(tensor, index);
  if (tensor.dtype() != DType::string)
    return to_json(Tensor(tensor.dtype(), {}, bytes.data(), nullptr));
  return fmt::format("\"{}{}\"", printable(bytes.substr(0, shown)),
                     bytes.size() > shown ? "..." : "");
}

std::string contrast(const Tensor& a, const Tensor& b, int64_t index) {
  return fmt::format("at {}, {} against {}", position_of(a, index), element_text(a, index),
                     element_text(b, index));
}

Difference compare_exactly(const Tensor& a, const Tensor& b) {
  int64_t first = 0;
  int64_t count = 0;
  for (int64_t i = 0; i < a.count(); ++i) {
    if (bytes_at(a, i) != bytes_at(b, i) && count++ == 0) first = i;
  }
  if (count == 0) return {};
  return {INFINITY, INFINITY,
          fmt::format("in {} of {} elements, first {}", count, a.count(), contrast(a, b, first))};
}

Difference compare_floats(const Tensor& a, const Tensor& b) {
  if (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0) return {};
  const auto ours = a.to_vector<double>();
  const auto theirs = b.to_vector<double>();
  double scale = 0;
  for (const auto* side : {&ours, &theirs}) {
    for (const double number : *side) {
      if (std::abs(number) < mask_magnitude) scale = std::max(scale, std::abs(number));
    }
  }
  Difference worst;
  int64_t where = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    const double x = ours[i];
    const double y = theirs[i];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (!std::isfinite(x) || !std::isfinite(y))
      return {INFINITY, INFINITY, contrast(a, b, static_cast<int64_t>(i))};
    const double share = std::abs(x - y) / std::max({scale, std::abs(x), std::abs(y)});
    if (share <= worst.share) continue;
    worst = {share, std::abs(x - y)};
    where = static_cast<int64_t>(i);
  }
  if (worst.share == 0) return {};
  worst.text = fmt::format("by {:.3g} ({:.3g} of its largest magnitude) {}", worst.gap, worst.share,
                           contrast(a, b, where));
  return worst;
}

}  // namespace

std::string Difference::as_json() const {
  return fmt::format(R"("difference": {}, "gap": {}, "detail": {})", to_json(Tensor::scalar(share)),
                     to_json(Tensor::scalar(gap)), json_text(text));
}

Difference compare(const Value& a, const Value& b) {
  if (describe(a) != describe(b))
    return {INFINITY, INFINITY, fmt::format("in form, {} against {}", describe(a), describe(b))};
  if (a.kind() == Value::Kind::none) return {};
  if (a.kind() == Value::Kind::tensor)
    return (is_floating(a.tensor().dtype()) ? compare_floats : compare_exactly)(a.tensor(),
                                                                                b.tensor());
  Difference worst;
  for (size_t i = 0; i < a.items().size(); ++i) {
    Difference item = compare(a.items()[i], b.items()[i]);
    item.text = fmt::format("in item {}, {}", i, item.text);
    if (item.share > worst.share) worst = std::move(item);
  }
  return worst;
}

}  // namespace troupe::trace
