#include "apps/troupe/row_inputs.hpp"

#include <cmath>

#include "apps/common/files.hpp"
#include "apps/common/json_values.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe {
namespace {

/// An empty cell, and the words that spreadsheets and data frames write for one, are NaN.
double parse_real(std::string_view text, DecimalMark mark) {
  auto number = parse_number<double>(text);
  if (!number) {
    std::string word = lower_case(text);
    for (const char* missing : {"", "na", "n/a", "#n/a", "null", "none", "<na>"}) {
      if (word == missing) return NAN;
    }
    if (word == "true" || word == "false") return word == "true" ? 1 : 0;
    if (constexpr std::string_view minus = "\u2212"; word.starts_with(minus))
      word.replace(0, minus.size(), "-");
    std::ranges::replace(word, ',', '.');
    number = parse_number<double>(word);
    if (!number) fail("\"{}\" is not a number", text);
  }
  const bool may_be_thousands =
      text.size() > 4 && std::abs(*number) >= 1 && std::abs(*number) < 1000;
  if (may_be_thousands && text[text.size() - 4] == (mark == DecimalMark::comma ? '.' : ',')) {
    fail(
        "\"{}\" may be thousands or a decimal; leave out any mark for thousands, and use decimal "
        "points",
        text);
  }
  return *number;
}

void store_number(std::string_view text, DecimalMark mark, DType dtype, std::byte* target) {
  if (is_floating(dtype)) {
    const double number = parse_real(text, mark);
    return convert(DType::float64, &number, dtype, target, 1);
  }
  if (const auto large = parse_number<uint64_t>(text); large && dtype == DType::uint64) {
    return convert(dtype, &*large, dtype, target, 1);
  }
  auto whole = parse_number<int64_t>(text);
  if (!whole) {
    const double number = parse_real(text, mark);
    if (std::isnan(number)) fail("it is empty, and {} has no NaN", name_of(dtype));
    if (number == std::floor(number) && std::abs(number) <= 0x1p53)
      whole = static_cast<int64_t>(number);
  }
  if (!whole || !store_exactly(*whole, dtype, target)) {
    fail("\"{}\" is not a valid {}", text, name_of(dtype));
  }
}

/// The shape of one row's `value` as a batch of one.
Shape row_shape(const Tensor& value, const Type& type) {
  Shape fixed;
  for (const Dim& dim : type.dims.value_or(Dims{}))
    fixed.push_back(dim.is_number() ? dim.number() : 1);
  if (type.dims && value.rank() <= 1 && fixed.count() == value.count()) return fixed;
  if (!has_row_axis(type)) return value.shape();
  Shape shape{1};
  for (const int64_t size : value.shape()) shape.push_back(size);
  return shape;
}

}  // namespace

bool has_row_axis(const Type& type) {
  return !type.dims || (!type.dims->empty() && !differ(type.dims->front(), 1));
}

RowInputs::RowInputs(const Model& model, const std::vector<Port>& ports, std::vector<Input> given,
                     std::filesystem::path folder)
    : given_(std::move(given)), folder_(std::move(folder)) {
  for (const Port& port : ports) {
    if (port.optional || std::ranges::count(given_, port.name, &Input::name) != 0) continue;
    const size_t first = columns_.size();
    if (const auto named = model.columns().find(port.name); named != model.columns().end()) {
      columns_.insert(columns_.end(), named->second.begin(), named->second.end());
    } else {
      columns_.push_back(port.name);
    }
    mappings_.push_back({port, first, columns_.size() - first});
  }
  if (mappings_.empty()) fail("no input is left to read from the rows");
}

bool RowInputs::reads_lines() const {
  return columns_.size() == 1 && mappings_[0].port.type.dtype == DType::string;
}

std::vector<Input> RowInputs::read(std::span<const Cell> cells, bool semicolons) const {
  const auto has_comma = [](const Cell& cell) { return cell.text.find(',') != std::string::npos; };
  const auto has_decimal_comma = [&](const Mapping& input) {
    return input.port.type.dtype != DType::string &&
           std::ranges::any_of(cells.subspan(input.first, input.count), has_comma);
  };
  const bool commas = semicolons && std::ranges::any_of(mappings_, has_decimal_comma);
  const DecimalMark mark = commas ? DecimalMark::comma : DecimalMark::point;
  std::vector<Input> inputs = given_;
  for (const Mapping& input : mappings_) {
    const Tensor value = read_one(input, cells, mark);
    inputs.emplace_back(input.port.name, value.reshaped(row_shape(value, input.port.type)));
  }
  return inputs;
}

Tensor RowInputs::read_one(const Mapping& input, std::span<const Cell> cells,
                           DecimalMark mark) const {
  const Type& type = input.port.type;
  const DType dtype = type.dtype == DType::undefined ? DType::float32 : type.dtype;
  const Shape shape = input.count == 1 ? Shape{} : Shape{static_cast<int64_t>(input.count)};
  size_t column = input.first;
  try {
    const Cell& first = cells[column];
    if (input.count == 1 && trimmed(first.text).starts_with('[') &&
        (first.json || dtype != DType::string)) {
      return parse_json_tensor(first.text, dtype);
    }
    if (dtype == DType::string) {
      std::vector<std::string> texts;
      for (; texts.size() < input.count; ++column)
        texts.push_back(read_text(cells[column], type.holds_files));
      return Tensor::strings(shape, texts);
    }
    const Tensor numbers(dtype, shape);
    for (size_t i = 0; i < input.count; ++i, ++column) {
      store_number(trimmed(cells[column].text), mark, dtype, numbers.data() + i * size_of(dtype));
    }
    return numbers;
  } catch (const Error& error) {
    throw error.within(fmt::format("column \"{}\"", columns_[column]));
  }
}

std::string RowInputs::read_text(const Cell& cell, bool holds_files) const {
  if (cell.json) fail("{} is not a string", cell.text);
  if (!holds_files) return cell.text;
  if (cell.text.empty()) fail("it is empty, but must be the path of a file");
  std::error_code ignored;
  const bool elsewhere =
      !exists(folder_ / cell.text, ignored) && std::filesystem::exists(cell.text, ignored);
  return read_file(elsewhere ? std::filesystem::path(cell.text) : folder_ / cell.text);
}

}  // namespace troupe
