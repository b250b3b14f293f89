#include "models/onnx/tensors.hpp"

#include <algorithm>

#include "memory/check.hpp"
#include "memory/limits.hpp"
#include "memory/names.hpp"
#include "models/onnx/other_formats.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

uint64_t number_in(const onnx::StringStringEntryProto& entry) {
  if (const auto number = parse_number<uint64_t>(entry.value())) return *number;
  fail("the {} of its external data is \"{}\", not a number", entry.key(), entry.value());
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

void check_bytes(DType dtype, const Shape& shape, uint64_t given) {
  if (given != byte_size(dtype, shape)) {
    fail("{}{} takes {} bytes, but has {}", name_of(dtype), to_string(shape),
         byte_size(dtype, shape), given);
  }
}

/// Types narrower than the field are stored in it one element to a number.
template <class T>
Tensor from_field(DType dtype, const Shape& shape,
                  const google::protobuf::RepeatedField<T>& field) {
  const Tensor wide =
      Tensor::borrow(shape, std::span(field.data(), static_cast<size_t>(field.size())));
  if (dtype != DType::float16 && dtype != DType::bfloat16) return wide.as(dtype).clone();
  const Tensor bits = wide.as(DType::uint16);
  return {dtype, shape, bits.data(), bits.owner()};
}

Tensor from_fields(DType dtype, const Shape& shape, const onnx::TensorProto& tensor) {
  switch (dtype) {
    case DType::string:
      return Tensor::strings(shape, {tensor.string_data().begin(), tensor.string_data().end()});
    case DType::float32: return from_field(dtype, shape, tensor.float_data());
    case DType::float64: return from_field(dtype, shape, tensor.double_data());
    case DType::int64: return from_field(dtype, shape, tensor.int64_data());
    case DType::uint32:
    case DType::uint64: return from_field(dtype, shape, tensor.uint64_data());
    default: return from_field(dtype, shape, tensor.int32_data());
  }
}

}  // namespace

TensorReader::TensorReader(const fs::path& file)
    : files_{{"", std::make_shared<const SourceFile>(file)}} {}

std::shared_ptr<const SourceFile> TensorReader::open(const std::string& location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  // In a download cache the model and its data are both links into one other folder.
  const fs::path& model = files_.at("")->path();
  const fs::path path = model.parent_path() / location;
  std::error_code ignored;
  const fs::path target = fs::weakly_canonical(path, ignored);
  if (!is_within(path.lexically_normal(), model.lexically_normal().parent_path()) ||
      (!is_within(target, fs::canonical(model.parent_path())) &&
       !is_within(target, fs::canonical(model).parent_path()))) {
    fail("its external data \"{}\" is outside the model's folder", location);
  }
  auto file = std::make_shared<const SourceFile>(path);
  refuse_lfs_pointer(path);
  return files_[location] = std::move(file);
}

Constant TensorReader::read(const onnx::TensorProto& tensor) {
  const DType dtype = dtype_from_onnx(tensor.data_type());
  const Shape shape({tensor.dims().data(), static_cast<size_t>(tensor.dims_size())});
  const bool external = tensor.data_location() == onnx::TensorProto::EXTERNAL;
  if (dtype == DType::string || !(external || tensor.has_raw_data())) {
    return Constant(from_fields(dtype, shape, tensor));
  }
  if (!external) {
    check_bytes(dtype, shape, tensor.raw_data().size());
    return Constant(Tensor(dtype, shape, tensor.raw_data().data(), nullptr).clone());
  }
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = number_in(entry);
    if (entry.key() == "length") check_bytes(dtype, shape, number_in(entry));
  }
  return {dtype, shape, {open(location), offset}};
}

Constant TensorReader::read(const onnx::SparseTensorProto& sparse) {
  const Tensor values = read(sparse.values()).read();
  const Tensor indices = read(sparse.indices()).read();
  const Shape shape({sparse.dims().data(), static_cast<size_t>(sparse.dims_size())});
  densified_bytes_ += byte_size(values.dtype(), shape);
  if (densified_bytes_ > limits::densified_bytes) {
    unsupported("sparse tensors may take only {} with their zeros",
                format_bytes(limits::densified_bytes));
  }
  // An index is a position among all the elements, or else one on each axis.
  const Shape axes = indices.rank() == 1 ? Shape{shape.count()} : shape;
  if (indices.count() != values.count() * std::ssize(axes)) {
    fail("the indices {} do not fit the values {}", describe(indices), describe(values));
  }
  const auto* index = indices.elements<int64_t>().data();
  const Tensor dense(values.dtype(), shape);
  std::fill_n(dense.data(), dense.bytes(), std::byte{});
  const auto size = static_cast<int64_t>(size_of(values.dtype()));
  for (int64_t i = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t length : axes) {
      if (*index < 0 || *index >= length)
        fail("index {} is out of range for {}", *index, to_string(shape));
      position = position * length + *index++;
    }
    std::copy_n(values.data() + i * size, size, dense.data() + position * size);
  }
  return Constant(dense);
}

}  // namespace troupe
