#include "actors/wire.hpp"

#include "memory/check.hpp"

namespace troupe::wire {

Tensor Array::unpack(Allocator& memory) const {
  const DType type = dtype_from_onnx(dtype);
  const Shape sizes(shape);
  if (type == DType::string) {
    if (byte_size(DType::uint8, sizes) != blocks.size())
      fail("a message has the wrong number of strings");
    return memory.strings(sizes, std::vector<std::string_view>(blocks.begin(), blocks.end()));
  }
  if (blocks.size() != 1 || blocks[0].size() != byte_size(type, sizes)) {
    fail("a message has the wrong number of bytes");
  }
  const Tensor tensor = memory.tensor(type, sizes);
  std::ranges::copy(blocks[0], tensor.data<char>());
  return tensor;
}

std::vector<Array> pack(size_t count, const std::function<Tensor(size_t)>& tensor) {
  std::vector<Array> arrays;
  for (size_t bytes = 0; arrays.size() < count;) {
    const Tensor next = tensor(arrays.size());
    bytes += next.bytes();
    if (bytes > limits::message_bytes)
      fail("one call may carry at most {}", format_bytes(limits::message_bytes));
    Array& array = arrays.emplace_back(static_cast<uint8_t>(next.dtype()),
                                       std::vector(next.shape().begin(), next.shape().end()));
    if (next.dtype() != DType::string) {
      array.blocks.emplace_back(std::string_view(next.data<char>(), next.bytes()));
    }
    for (int64_t i = 0; next.dtype() == DType::string && i < next.count(); ++i) {
      array.blocks.emplace_back(next.string_at(i));
    }
  }
  return arrays;
}

Reply Reply::of(uint64_t id, const Outputs& outputs, const Error* error) {
  try {
    if (error != nullptr) throw *error;
    return {id, pack(outputs.size(), [&](size_t i) { return outputs[i]; })};
  } catch (...) {
    const Error cause = current_error();
    return {id,
            {},
            cause.in_row(std::nullopt).what(),
            static_cast<uint8_t>(cause.kind()),
            cause.row().value_or(-1)};
  }
}

void Reply::throw_if_failed() const {
  if (error.empty()) return;
  const auto kind = std::min(error_kind, static_cast<uint8_t>(Error::Kind::unavailable));
  throw Error(error, static_cast<Error::Kind>(kind))
      .in_row(error_row < 0 ? std::nullopt : std::optional(error_row));
}

}  // namespace troupe::wire
