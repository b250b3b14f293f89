#include "apps/troupe-serve/tensors.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "apps/common/json_values.hpp"
#include "apps/troupe-serve/http.hpp"
#include "apps/troupe-serve/json.hpp"
#include "apps/troupe-serve/limits.hpp"
#include "memory/allocator.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe::serve {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::pair<std::string_view, DType> datatypes[] = {
    {"BOOL", DType::boolean},  {"UINT8", DType::uint8},   {"UINT16", DType::uint16},
    {"UINT32", DType::uint32}, {"UINT64", DType::uint64}, {"INT8", DType::int8},
    {"INT16", DType::int16},   {"INT32", DType::int32},   {"INT64", DType::int64},
    {"FP16", DType::float16},  {"BF16", DType::bfloat16}, {"FP32", DType::float32},
    {"FP64", DType::float64},  {"BYTES", DType::string}};

[[noreturn]] void report_count(const Shape& shape, std::string_view given) {
  fail("the shape {} has {} elements, but \"data\" has {}", to_string(shape), shape.count(), given);
}

/// Reads numbers straight into a tensor. A JSON library would take 24 bytes for each, round some
/// wrongly, and refuse the NaN and Infinity that Python's clients write.
class NumberReader {
 public:
  NumberReader(std::string_view list, DType dtype, const Shape& shape)
      : at_(list.data()), end_(list.data() + list.size()), shape_(shape) {
    if (static_cast<size_t>(shape.count()) > list.size() / 2) report_count(shape, "fewer");
    tensor_ = Tensor(dtype, shape);
    read_list(0);
    if (count_ != shape.count()) report_count(shape, std::to_string(count_));
  }

  [[nodiscard]] Tensor tensor() && { return std::move(tensor_); }

 private:
  static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

  /// The list is known to close, so this never passes the end.
  char peek() {
    while (at_ != end_ && is_space(*at_)) ++at_;
    return at_ != end_ ? *at_ : '\0';
  }

  void read_list(size_t axis) {
    ++at_;
    const bool nested = peek() == '[';
    const bool flat = axis == 0 && !nested;
    if (nested && axis + 1 >= shape_.size()) report_nesting();
    int64_t size = 0;
    for (; peek() != ']'; ++size) {
      if (size != 0 && (peek() != ',' || ++at_ == end_))
        fail("\"data\" lacks a comma after element {}", count_ - 1);
      if ((peek() == '[') != nested) report_nesting();
      nested ? read_list(axis + 1) : read_element();
    }
    ++at_;
    if (!flat && (size != shape_[axis] || (!nested && size != 0 && axis + 1 != shape_.size())))
      report_nesting();
  }

  [[noreturn]] void report_nesting() const {
    fail("\"data\" must be flat, or nested as the shape {} is", to_string(shape_));
  }

  void read_element() {
    if (count_ == shape_.count()) report_count(shape_, "more");
    const char* start = at_;
    while (at_ != end_ && *at_ != ',' && *at_ != ']' && !is_space(*at_)) ++at_;
    const std::string_view word(start, at_);
    if (!store(word)) {
      constexpr size_t shown = 32;
      fail("element {} is {}, which is not a valid {}", count_,
           word.empty() ? "missing" : word.substr(0, shown), datatype_name(tensor_.dtype()));
    }
    ++count_;
  }

  template <class T>
  bool store_as(std::string_view word) {
    const auto number = parse_number<T>(word);
    if (number) tensor_.data<T>()[count_] = *number;
    return number.has_value();
  }

  bool store(std::string_view word) {
    const DType dtype = tensor_.dtype();
    if (dtype == DType::float32 && store_as<float>(word)) return true;
    std::byte* target = tensor_.data() + static_cast<size_t>(count_) * size_of(dtype);
    if (!is_floating(dtype)) {
      if (dtype == DType::boolean && (word == "true" || word == "false"))
        word = word == "true" ? "1" : "0";
      if (word.ends_with(".0")) word.remove_suffix(2);
      if (dtype == DType::uint64) return store_as<uint64_t>(word);
      const auto integer = parse_number<int64_t>(word);
      return integer && store_exactly(*integer, dtype, target);
    }
    // JavaScript and pandas write NaN as null, and Troupe writes it as a string.
    if (word == "null" || word == R"("NaN")") word = "NaN";
    if (word == R"("Infinity")" || word == R"("-Infinity")") word = word.substr(1, word.size() - 2);
    const auto number = parse_number<double>(word);
    if (number) convert(DType::float64, &*number, dtype, target, 1);
    return number.has_value();
  }

  const char* at_;
  const char* end_;
  Shape shape_;
  Tensor tensor_;
  int64_t count_ = 0;
};

void collect_strings(const json::array& list, const Shape& shape, size_t axis,
                     std::vector<std::string_view>& strings) {
  const bool flat = axis == 0 && (list.empty() || !list[0].is_array());
  if (!flat && (axis >= shape.size() || std::ssize(list) != shape[axis]))
    fail("\"data\" must be flat, or nested as the shape {} is", to_string(shape));
  for (const json::value& item : list) {
    if (!flat && item.is_array()) {
      collect_strings(item.get_array(), shape, axis + 1, strings);
    } else if (item.is_string() && (flat || axis + 1 == shape.size())) {
      strings.emplace_back(item.get_string());
    } else {
      fail("element {} is not a string, or is at the wrong depth", strings.size());
    }
  }
}

Tensor strings_from_json(std::string_view list, const Shape& shape, bool base64) {
  const json::value parsed = parse_list(list);
  std::vector<std::string_view> strings;
  collect_strings(parsed.get_array(), shape, 0, strings);
  if (std::ssize(strings) != shape.count()) report_count(shape, std::to_string(strings.size()));
  if (!base64) return Allocator().strings(shape, strings);
  std::vector<std::string> files;
  for (const std::string_view text : strings) {
    auto bytes = from_base64(text);
    if (!bytes) fail("element {} is not base64, which a file in JSON must be", files.size());
    files.push_back(std::move(*bytes));
  }
  return Tensor::strings(shape, files);
}

Tensor strings_from_binary(std::string_view bytes, const Shape& shape) {
  if (std::cmp_greater(shape.count(), limits::request_strings))
    throw Refusal(Status::too_large, "an input may have at most {} strings",
                  limits::request_strings);
  std::vector<std::string_view> strings;
  while (std::ssize(strings) < shape.count()) {
    uint32_t length = 0;
    if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
    if (bytes.size() < sizeof length + length)
      fail("its binary data ends within element {} of {}", strings.size(), shape.count());
    strings.push_back(bytes.substr(sizeof length, length));
    bytes.remove_prefix(sizeof length + length);
  }
  if (!bytes.empty()) fail("its binary data has {} bytes after its last element", bytes.size());
  return Allocator().strings(shape, strings);
}

}  // namespace

std::string_view datatype_name(DType dtype) {
  const auto* found = std::ranges::find(datatypes, dtype, [](const auto& t) { return t.second; });
  return found != std::end(datatypes) ? found->first : "INVALID";
}

DType datatype_named(std::string_view name) {
  for (const auto& [known, dtype] : datatypes) {
    if (known.size() == name.size() && lower_case(known) == lower_case(name)) return dtype;
  }
  fail("\"{}\" is not a datatype such as FP32, INT64 or BYTES", name);
}

Tensor from_json(std::string_view list, DType dtype, const Shape& shape, bool base64) {
  byte_size(dtype, shape);
  return dtype == DType::string ? strings_from_json(list, shape, base64)
                                : NumberReader(list, dtype, shape).tensor();
}

Tensor from_binary(std::string_view bytes, DType dtype, const Shape& shape) {
  const size_t expected = byte_size(dtype, shape);
  if (dtype == DType::string) return strings_from_binary(bytes, shape);
  if (bytes.size() != expected) {
    fail("{}{} takes {} bytes, but \"binary_data_size\" is {}", datatype_name(dtype),
         to_string(shape), expected, bytes.size());
  }
  // Kernels count on a bool being 0 or 1.
  if (dtype == DType::boolean) return Tensor(DType::uint8, shape, bytes.data(), nullptr).as(dtype);
  return Tensor(dtype, shape, bytes.data(), nullptr).clone();
}

std::string to_flat_json(const Tensor& tensor, bool base64) {
  for (int64_t i = 0; !base64 && tensor.dtype() == DType::string && i < tensor.count(); ++i) {
    if (!is_utf8(tensor.string_at(i)))
      fail("element {} is not UTF-8, so JSON cannot hold it; ask for \"binary_data\"", i);
  }
  return to_json(tensor.reshaped({tensor.count()}), base64);
}

void append_binary(const Tensor& tensor, std::string& bytes) {
  if (tensor.dtype() != DType::string) {
    bytes.append(tensor.data<char>(), tensor.bytes());
    return;
  }
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const std::string_view text = tensor.string_at(i);
    const auto length = static_cast<uint32_t>(text.size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
  }
}

std::vector<size_t> best_of(std::span<const double> scores, size_t count) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  count = std::min(count, order.size());
  std::ranges::partial_sort(
      order, order.begin() + static_cast<ptrdiff_t>(count), {}, [&](size_t i) {
        return std::isnan(scores[i]) ? std::tuple(true, 0.0, i) : std::tuple(false, -scores[i], i);
      });
  order.resize(count);
  return order;
}

Tensor classify(const Tensor& scores, bool has_rows, int64_t count,
                std::span<const std::string> labels) {
  if (scores.dtype() == DType::string) fail("\"classification\" needs numbers");
  const int64_t rows = has_rows ? scores.shape()[0] : 1;
  const int64_t classes = scores.shape().count(has_rows ? 1 : 0);
  count = std::min(count, classes);
  const std::vector<double> values = scores.to_vector<double>();
  std::vector<std::string> texts;
  for (int64_t row = 0; row < rows && count != 0; ++row) {
    const std::span own(values.data() + row * classes, static_cast<size_t>(classes));
    for (const size_t i : best_of(own, static_cast<size_t>(count))) {
      texts.push_back(scores.dtype() == DType::float32
                          ? fmt::format("{}:{}", static_cast<float>(own[i]), i)
                          : fmt::format("{}:{}", own[i], i));
      if (i < labels.size()) texts.back() += ':' + labels[i];
    }
  }
  return Tensor::strings(has_rows ? Shape{rows, count} : Shape{count}, texts);
}

}  // namespace troupe::serve
