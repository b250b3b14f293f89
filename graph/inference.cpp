#include "graph/inference.hpp"

namespace troupe {

Inference::Inference(std::span<const Type* const> inputs, size_t outputs_count) : inputs_(inputs) {
  const DType first = has(0) ? inputs[0]->dtype : DType::undefined;
  outputs.assign(outputs_count, Type::tensor(first, std::nullopt));
}

const Type& Inference::input(size_t i) const {
  if (!has(i)) fail("input {} is missing", i + 1);
  return *inputs_[i];
}

DType Inference::dtype(size_t i) const {
  const Type& type = input(i);
  if (type.kind != Value::Kind::tensor && type.kind != Value::Kind::none) {
    fail("input {} is {}, not a tensor", i + 1, describe(type));
  }
  if (type.dtype == DType::undefined) throw NotKnownYet{};
  return type.dtype;
}

const Dims& Inference::dims(size_t i) const {
  static_cast<void>(dtype(i));
  const auto& dims = input(i).dims;
  if (!dims) throw NotKnownYet{};
  return *dims;
}

const Tensor& Inference::tensor(size_t i) const {
  require_numeric(i);
  if (!input(i).known) throw NotKnownYet{};
  return *input(i).known;
}

Dims Inference::integers(size_t i) const {
  require_index(i);
  const Type& type = input(i);
  if (type.known) {
    const Ints numbers = type.known->to_vector<int64_t>();
    return {numbers.begin(), numbers.end()};
  }
  if (type.contents) return *type.contents;
  if (!type.is_small()) throw NotKnownYet{};
  Dims unknown(static_cast<size_t>(product(dims(i)).number()));
  std::ranges::generate(unknown, Dim::integer);
  return unknown;
}

Dims Inference::sizes(size_t i) const {
  Dims result = integers(i);
  for (Dim& size : result) {
    if (size.is_size()) continue;
    if (size.is_number()) fail("input {} holds the negative size {}", i + 1, size.number());
    size = Dim::size();
  }
  return result;
}

Ints Inference::numbers(size_t i) const {
  Ints result;
  for (const Dim& dim : integers(i)) {
    if (!dim.is_number()) throw NotKnownYet{};
    result.push_back(dim.number());
  }
  return result;
}

void Inference::adapt(size_t i, Adaptation how) const {
  if (!adaptable || (adaptation != Adaptation::none && adapted != dtype(i))) {
    unsupported("input {} is {}, which is not supported here", i + 1, describe(input(i)));
  }
  adaptation = how;
  adapted = dtype(i);
}

void Inference::require_float32(size_t i) const {
  require_numeric(i);
  if (dtype(i) != DType::float32) adapt(i, Adaptation::to_float32);
}

void Inference::require_movable(size_t i) const {
  if (dtype(i) == DType::string) adapt(i, Adaptation::to_positions);
}

void Inference::require_comparable(size_t i) const {
  if (dtype(i) == DType::string) adapt(i, Adaptation::to_ranks);
}

void Inference::require_numeric(size_t i) const {
  if (dtype(i) == DType::string) fail("input {} holds strings, but must hold numbers", i + 1);
}

void Inference::require_index(size_t i) const {
  if (dtype(i) != DType::int64 && dtype(i) != DType::int32) {
    fail("input {} is {}, but must be int64 or int32", i + 1, describe(input(i)));
  }
}

void Inference::require_same_dtype(size_t i, size_t j) const {
  if (dtype(i) != dtype(j)) {
    fail("{} and {} have different element types", describe(input(i)), describe(input(j)));
  }
}

void Inference::require_rank(size_t i, size_t least, size_t most) const {
  if (rank(i) >= least && rank(i) <= most) return;
  const char* bound = rank(i) < least ? "at least " : "at most ";
  fail("input {} is {}, but must have {}{} axes", i + 1, describe(input(i)),
       least == most ? "" : bound, rank(i) < least ? least : most);
}

void Inference::require_dims(size_t i, const Dims& expected) const {
  if (!std::ranges::equal(dims(i), expected, std::not_fn(differ))) {
    fail("input {} is {}, but must be {}", i + 1, describe(input(i)), to_string(expected));
  }
}

void Inference::require_scalar(size_t i) const {
  require_numeric(i);
  if (differ(product(dims(i)), 1)) {
    fail("input {} is {}, not one number", i + 1, describe(input(i)));
  }
}

void Inference::keep_leading_rows(size_t batched) {
  keep_rows_unless([&](size_t input, size_t rows) { return input >= batched || rows != 0; });
  for (size_t i = 0; i < std::min(batched, row_axes.size()); ++i) {
    if (has(i) && !row_axes[i]) keeps_rows = false;
  }
}

size_t normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis {} is out of range for {} axes", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

std::vector<bool> axis_flags(const Ints& axes, size_t rank) {
  std::vector<bool> flags(rank);
  for (const int64_t axis : axes) {
    if (flags[normalize_axis(axis, rank)]) fail("axis {} is listed twice", axis);
    flags[normalize_axis(axis, rank)] = true;
  }
  return flags;
}

}  // namespace troupe
