#include "apps/python/values.hpp"

#include <pybind11/numpy.h>

#include <cstring>

#include "memory/check.hpp"

namespace troupe::python {
namespace {

namespace py = pybind11;

struct NumpyType {
  DType dtype;
  char kind;
  int number;
};

// The numbers are those of NumPy's NPY_TYPES on 64-bit Linux.
constexpr std::array<NumpyType, 12> numpy_types{{{DType::float32, 'f', 11},
                                                 {DType::int64, 'i', 7},
                                                 {DType::boolean, 'b', 0},
                                                 {DType::int8, 'i', 1},
                                                 {DType::uint8, 'u', 2},
                                                 {DType::int16, 'i', 3},
                                                 {DType::uint16, 'u', 4},
                                                 {DType::int32, 'i', 5},
                                                 {DType::uint32, 'u', 6},
                                                 {DType::uint64, 'u', 8},
                                                 {DType::float64, 'f', 12},
                                                 {DType::float16, 'f', 23}}};

py::dtype numpy_type(DType dtype) {
  const auto* const found = std::ranges::find(numpy_types, dtype, &NumpyType::dtype);
  if (found == numpy_types.end()) fail("NumPy has no {}", name_of(dtype));
  return py::dtype(found->number);
}

DType element_type(const py::dtype& type) {
  for (const auto& [dtype, kind, number] : numpy_types) {
    if (type.kind() == kind && std::cmp_equal(type.itemsize(), size_of(dtype))) return dtype;
  }
  fail("its elements are {}, which are not numbers", py::str(py::handle(type)).cast<std::string>());
}

Shape shape_of(const py::array& array) {
  return Shape({array.shape(), static_cast<size_t>(array.ndim())});
}

py::object numpy(const char* function) { return py::module_::import("numpy").attr(function); }

Tensor to_strings(py::handle object) {
  const py::array array = numpy("asarray")(object, "object");
  std::vector<std::string> strings;
  strings.reserve(static_cast<size_t>(array.size()));
  for (const py::handle item : array.attr("flat")) {
    if (py::isinstance<py::str>(item)) {
      strings.push_back(py::bytes(item.attr("encode")("utf-8", "surrogateescape")));
    } else if (py::isinstance<py::bytes>(item)) {
      strings.push_back(item.cast<std::string>());
    } else {
      fail("it holds {}, and not text or bytes", py::repr(item.get_type()).cast<std::string>());
    }
  }
  return Tensor::strings(shape_of(array), strings);
}

/// Lists take the type that the input has, unless that changes an integer. Arrays keep theirs.
py::array to_array(py::handle object, DType wanted) {
  if (py::isinstance<py::array>(object)) return py::reinterpret_borrow<py::array>(object);
  py::array natural = numpy("asarray")(object);
  if (wanted == DType::undefined || wanted == DType::bfloat16) return natural;
  if (element_type(natural.dtype()) == wanted) return natural;
  const py::array cast = natural.attr("astype")(numpy_type(wanted));
  return is_floating(wanted) || numpy("array_equal")(cast, natural).cast<bool>() ? cast : natural;
}

Tensor to_tensor(py::handle object, DType wanted, std::vector<py::object>& held) {
  if (wanted == DType::string) return to_strings(object);
  py::array array = to_array(object, wanted);
  const py::dtype type = array.dtype();
  if (wanted == DType::undefined && std::strchr("OUS", type.kind()) != nullptr)
    return to_strings(array);
  const DType dtype = element_type(type);
  constexpr int readable = int{py::array::c_style} | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  if ((array.flags() & readable) != readable || type.byteorder() == '>') {
    array = array.attr("astype")(numpy_type(dtype), "C");
  }
  held.push_back(array);
  const Tensor tensor(dtype, shape_of(array), array.data(), nullptr);
  return wanted == DType::bfloat16 && is_floating(dtype) ? tensor.as(wanted) : tensor;
}

py::object from_strings(const Tensor& tensor, bool as_bytes) {
  const py::array array(py::dtype("object"), tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const py::bytes bytes(tensor.string_at(i));
    array[py::int_(i)] =
        as_bytes ? py::object(bytes) : bytes.attr("decode")("utf-8", "surrogateescape");
  }
  return py::array(array).reshape(tensor.shape());
}

py::object from_tensor(const Tensor& tensor, bool as_bytes) {
  if (tensor.dtype() == DType::string) return from_strings(tensor, as_bytes);
  if (tensor.dtype() == DType::bfloat16) return from_tensor(tensor.as(DType::float32), false);
  using Owner = std::shared_ptr<const void>;
  const py::capsule owner(new Owner(tensor.owner()),
                          [](void* kept) { delete static_cast<Owner*>(kept); });
  return py::array(numpy_type(tensor.dtype()), tensor.shape(), tensor.data(), owner);
}

}  // namespace

Value to_value(py::handle object, const Type& type, std::vector<py::object>& held) {
  if (object.is_none()) return {};
  if (py::isinstance<py::dict>(object)) {
    const auto column = [&](const char* view, DType dtype) {
      return to_tensor(py::list(object.attr(view)()), dtype, held);
    };
    return Value::map(column("keys", DType::undefined), column("values", type.dtype));
  }
  if (type.kind != Value::Kind::sequence) return to_tensor(object, type.dtype, held);
  std::vector<Value> items;
  for (const py::handle item : object) items.push_back(to_value(item, {.dtype = type.dtype}, held));
  return Value::sequence(std::move(items));
}

py::object to_object(const Value& value, const Type& type) {
  if (value.kind() == Value::Kind::none) return py::none();
  if (value.kind() == Value::Kind::tensor) return from_tensor(value.tensor(), type.holds_files);
  py::list items;
  for (const Value& item : value.items()) items.append(to_object(item, type));
  if (value.kind() == Value::Kind::sequence) return items;
  const auto zip = py::module_::import("builtins").attr("zip");
  return py::dict(zip(items[0].attr("tolist")(), items[1].attr("tolist")()));
}

}  // namespace troupe::python
