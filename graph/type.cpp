#include "graph/type.hpp"

#include <algorithm>

#include "memory/check.hpp"

namespace troupe {

Type Type::of(const Value& value) {
  if (value.kind() != Value::Kind::tensor) return {value.kind()};
  const Tensor& tensor = value.tensor();
  return {Value::Kind::tensor, tensor.dtype(), to_dims(tensor.shape()), tensor.layout()};
}

Type Type::holding(const Tensor& tensor) {
  Type type = of(tensor);
  type.known = std::make_shared<const Tensor>(tensor);
  return type;
}

bool Type::is_small() const {
  if (kind != Value::Kind::tensor || size_of(dtype) == 0 || !dims) return false;
  int64_t count = 1;
  return std::ranges::all_of(*dims, [&](const Dim& dim) {
    constexpr auto most = static_cast<int64_t>(limits::shape_elements);
    if (!dim.is_number() || dim.number() < 0 || dim.number() > most) return false;
    count *= dim.number();
    return count <= most;
  });
}

bool Type::admits(const Value& value) const {
  if (kind == Value::Kind::none) return true;
  if (kind != value.kind()) return false;
  const auto has_dtype = [&](const Value& item) {
    return item.kind() == Value::Kind::tensor &&
           (dtype == DType::undefined || dtype == item.tensor().dtype());
  };
  if (kind == Value::Kind::map) return true;
  if (kind == Value::Kind::sequence) {
    return dtype == DType::undefined || std::ranges::all_of(value.items(), has_dtype);
  }
  return has_dtype(value) && value.tensor().layout() == layout &&
         (!dims || std::ranges::equal(*dims, value.tensor().shape(),
                                      [](const Dim& a, int64_t b) { return !differ(a, b); }));
}

void check_limits(DType dtype, const Dims& dims) {
  Shape least;
  for (const Dim& dim : dims) least.push_back(dim.is_number() ? dim.number() : 1);
  byte_size(dtype, least);
}

Tensor contents_as_tensor(const Type& type) {
  std::vector<int64_t> numbers;
  for (const Dim& dim : type.contents.value_or(Dims{})) numbers.push_back(dim.number());
  return Tensor::of(type.shape(), numbers).as(type.dtype);
}

Type either(const Type& a, const Type& b) {
  if (a.kind != b.kind) return {};
  Type type{a.kind, a.dtype == b.dtype ? a.dtype : DType::undefined};
  if (!a.dims || !b.dims || a.dims->size() != b.dims->size()) return type;
  type.dims = a.dims;
  for (size_t axis = 0; axis < a.dims->size(); ++axis) {
    Dim& dim = (*type.dims)[axis];
    if (!dim.is_number() || dim != (*b.dims)[axis]) dim = Dim::size();
  }
  return type;
}

std::string describe(const Type& type) {
  switch (type.kind) {
    case Value::Kind::tensor:
      return std::string(type.holds_files ? "bytes" : name_of(type.dtype)) +
             (type.dims ? to_string(*type.dims) : "[...]");
    case Value::Kind::sequence:
      if (type.dtype == DType::undefined) return "a sequence";
      return fmt::format("a sequence of {}", name_of(type.dtype));
    case Value::Kind::map: return "a map";
    default: return "any value";
  }
}

}  // namespace troupe
