#include "apps/common/json_values.hpp"

#include <fmt/compile.h>

#include <boost/beast/core/detail/base64.hpp>
#include <boost/json.hpp>
#include <cmath>

#include "memory/check.hpp"
#include "memory/limits.hpp"
#include "memory/names.hpp"
#include "models/text/unicode.hpp"

namespace troupe {
namespace {

namespace json = boost::json;

double parse_real(const json::value& element) {
  if (element.is_number()) return element.to_number<double>();
  if (element == "NaN" || element.is_null()) return NAN;
  if (element == "Infinity" || element == "-Infinity")
    return element == "Infinity" ? HUGE_VAL : -HUGE_VAL;
  fail("{} is not a number", json::serialize(element));
}

void store_integer(const json::value& element, DType dtype, std::byte* target) {
  if (element.is_uint64() && dtype == DType::uint64) {
    return convert(dtype, element.if_uint64(), dtype, target, 1);
  }
  json::error_code error;
  const int64_t number = element.is_bool() && dtype == DType::boolean
                             ? int64_t{element.get_bool()}
                             : element.to_number<int64_t>(error);
  if (error || !store_exactly(number, dtype, target)) {
    fail("{} is not a valid {}", json::serialize(element), name_of(dtype));
  }
}

class TensorParser {
 public:
  TensorParser(const json::value& root, DType dtype) : dtype_(dtype) {
    for (const json::array* list = root.if_array(); list != nullptr;
         list = list->empty() ? nullptr : list->front().if_array()) {
      shape_.push_back(std::ssize(*list));
    }
    try {
      visit(root);
    } catch (const Error& error) {
      throw position_.empty() ? error : error.within("at " + format_list(position_));
    }
  }

  [[nodiscard]] Tensor tensor() const {
    if (dtype_ == DType::string) return Tensor::strings(shape_, strings_);
    return Tensor(dtype_, shape_, numbers_.data(), nullptr).clone();
  }

 private:
  void visit(const json::value& element) {
    if (position_.size() == shape_.size()) return store(element);
    const int64_t size = shape_[position_.size()];
    if (!element.is_array() || std::ssize(element.get_array()) != size)
      fail("expected a list of {}, like the first", size);
    position_.push_back(0);
    for (const json::value& item : element.get_array()) {
      visit(item);
      ++position_.back();
    }
    position_.pop_back();
  }

  void store(const json::value& element) {
    if (element.is_structured()) fail("expected one element, like the first");
    if (dtype_ == DType::string) {
      if (!element.is_string()) fail("{} is not a string", json::serialize(element));
      strings_.emplace_back(element.get_string());
      return;
    }
    numbers_.resize(numbers_.size() + size_of(dtype_));
    std::byte* target = &numbers_[numbers_.size() - size_of(dtype_)];
    if (is_floating(dtype_)) {
      const double number = parse_real(element);
      convert(DType::float64, &number, dtype_, target, 1);
    } else {
      store_integer(element, dtype_, target);
    }
  }

  DType dtype_;
  Shape shape_;
  std::vector<int64_t> position_;
  std::vector<std::byte> numbers_;
  std::vector<std::string> strings_;
};

template <class T>
void append_number(T number, std::string& text) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!std::isfinite(number)) {
      text += std::isnan(number) ? R"("NaN")" : (number > 0 ? R"("Infinity")" : R"("-Infinity")");
      return;
    }
  }
  std::array<char, 32> digits;
  text.append(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), number));
}

/// `append_next` writes the next element.
template <class Append>
void append_lists(const Shape& shape, size_t axis, std::string& text, const Append& append_next) {
  if (axis == shape.size()) return append_next();
  text += '[';
  for (int64_t i = 0; i < shape[axis]; ++i) {
    if (i != 0) text += ", ";
    append_lists(shape, axis + 1, text, append_next);
  }
  text += ']';
}

template <class T>
void append_numbers(const Tensor& tensor, std::string& text) {
  const Tensor numbers = tensor.as(dtype_of<T>);
  // Files and callers may hold any byte in a bool.
  const auto* next = numbers.data<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>();
  append_lists(tensor.shape(), 0, text, [&] { append_number(static_cast<T>(*next++), text); });
}

void check_empty_lists(const Shape& shape) {
  double lists = 1;
  for (size_t axis = 0; shape[axis] != 0; ++axis) lists *= static_cast<double>(shape[axis]);
  if (lists > limits::empty_json_lists)
    fail("the empty tensor of shape {} has too many rows to write as JSON", to_string(shape));
}

void append_tensor(const Tensor& tensor, bool files, std::string& text) {
  if (tensor.count() == 0) check_empty_lists(tensor.shape());
  const DType dtype = tensor.dtype();
  if (dtype == DType::string) {
    int64_t next = 0;
    append_lists(tensor.shape(), 0, text, [&] {
      const std::string_view element = tensor.string_at(next++);
      text += files ? '"' + to_base64(element) + '"' : json_string(element);
    });
  } else if (dtype == DType::boolean) {
    append_numbers<bool>(tensor, text);
  } else if (is_integer(dtype)) {
    (is_unsigned(dtype) ? append_numbers<uint64_t> : append_numbers<int64_t>)(tensor, text);
  } else {
    (dtype == DType::float64 ? append_numbers<double> : append_numbers<float>)(tensor, text);
  }
}

}  // namespace

Tensor parse_json_tensor(std::string_view text, DType dtype) {
  text = without_mark(text);
  json::parser parser({}, {.allow_comments = true, .allow_trailing_commas = true});
  json::error_code error;
  const std::string_view read = text.substr(0, parser.write(text, error));
  if (error) {
    fail("it is not valid JSON at line {}, column {}: {}", std::ranges::count(read, '\n') + 1,
         read.size() - (read.rfind('\n') + 1) + 1, error.message());
  }
  return TensorParser(parser.release(), dtype).tensor();
}

std::string to_json(const Value& value, bool files) {
  if (value.kind() == Value::Kind::none) return "null";
  std::string text;
  if (value.kind() == Value::Kind::tensor) {
    append_tensor(value.tensor(), files, text);
    return text;
  }
  for (const Value& item : value.items()) text += (text.empty() ? "" : ", ") + to_json(item);
  return "[" + text + "]";
}

std::string json_string(std::string_view text) {
  std::string valid;
  for (size_t bad = 0; (bad = text::find_invalid_utf8(text)) != std::string_view::npos;) {
    valid.append(text.substr(0, bad)).append("\uFFFD");
    text.remove_prefix(bad + 1);
  }
  return json::serialize(json::string_view(valid.append(text)));
}

bool is_utf8(std::string_view text) {
  return text::find_invalid_utf8(text) == std::string_view::npos;
}

std::string to_base64(std::string_view bytes) {
  namespace base64 = boost::beast::detail::base64;
  std::string text(base64::encoded_size(bytes.size()), '\0');
  base64::encode(text.data(), bytes.data(), bytes.size());
  return text;
}

}  // namespace troupe
