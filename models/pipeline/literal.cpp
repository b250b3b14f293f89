#include "models/pipeline/literal.hpp"

#include <cmath>

#include "memory/names.hpp"

namespace troupe::pipeline {
namespace {

bool is_text(const Item& item) {
  const std::string& text = item.text;
  return text.size() >= 2 && (text[0] == '\'' || text[0] == '"') && text.back() == text[0];
}

void flatten(const Item& item, const Shape& shape, size_t axis, std::vector<const Item*>& leaves) {
  const bool is_list = item.kind == Item::Kind::list;
  if (is_list != (axis < shape.size()) || (is_list && std::ssize(item.items) != shape[axis])) {
    item.reject("the lists of a constant must all have one length and depth");
  }
  if (!is_list) leaves.push_back(&item);
  for (const Item& inner : item.items) flatten(inner, shape, axis + 1, leaves);
}

void store(const Item& item, DType dtype, std::byte* target) {
  const auto flag = item.as_flag();
  const auto number = item.as_number();
  if (is_floating(dtype) && number) return convert(DType::float64, &*number, dtype, target, 1);
  auto whole = flag && dtype == DType::boolean ? int64_t{*flag ? 1 : 0} : item.as_integer();
  if (!whole && number && *number == std::floor(*number) && std::abs(*number) < 0x1p63) {
    whole = static_cast<int64_t>(*number);
  }
  if (whole && store_exactly(*whole, dtype, target)) return;
  item.reject("{} is not a valid {}", item.word(), name_of(dtype));
}

Dim parse_size(const Item& type, std::string_view text, std::map<std::string, Dim>& sizes) {
  if (text == "?" || text == "-1") return Dim::size();
  if (const auto number = parse_number<int64_t>(text); number >= 0) return *number;
  if (text.empty() || parse_number<double>(text) ||
      text.find_first_of("[] ;") != std::string_view::npos) {
    type.reject("\"{}\" is not a size; write a number, a name or ?, with commas between", text);
  }
  return sizes.try_emplace(std::string(text), Dim::size(std::string(text))).first->second;
}

}  // namespace

bool is_literal(const Item& item) {
  return item.kind == Item::Kind::list || item.as_number() || item.as_flag() || is_text(item);
}

DType natural_dtype(const Item& item) {
  if (item.kind != Item::Kind::list) {
    if (item.as_flag()) return DType::boolean;
    if (item.as_integer()) return DType::int64;
    return item.as_number() ? DType::float32 : DType::string;
  }
  for (const Item& inner : item.items) {
    if (const DType dtype = natural_dtype(inner); dtype != DType::int64) return dtype;
  }
  return DType::int64;
}

Tensor literal(const Item& item, DType dtype) {
  Shape shape;
  for (const Item* list = &item; list != nullptr && list->kind == Item::Kind::list;
       list = list->items.empty() ? nullptr : list->items.data()) {
    shape.push_back(std::ssize(list->items));
  }
  std::vector<const Item*> leaves;
  flatten(item, shape, 0, leaves);
  if (dtype == DType::string) {
    std::vector<std::string> texts;
    for (const Item* leaf : leaves) {
      const std::string& text = leaf->word();
      texts.push_back(is_text(*leaf) ? text.substr(1, text.size() - 2) : text);
    }
    return Tensor::strings(shape, texts);
  }
  const Tensor tensor(dtype, shape);
  for (size_t i = 0; i < leaves.size(); ++i) {
    store(*leaves[i], dtype, tensor.data() + i * size_of(dtype));
  }
  return tensor;
}

DType parse_dtype(const Item& item, std::string_view name) {
  using enum DType;
  std::map<std::string_view, DType> known{
      {"float", float32}, {"double", float64}, {"half", float16}, {"bytes", string}};
  for (const DType dtype : {float32, float64, float16, bfloat16, boolean, string, int8, int16,
                            int32, int64, uint8, uint16, uint32, uint64}) {
    known.emplace(name_of(dtype), dtype);
  }
  if (const auto found = known.find(lower_case(name)); found != known.end()) return found->second;
  const auto names = std::views::keys(known);
  item.reject("unknown element type \"{}\"{}", name, suggest(name, {names.begin(), names.end()}));
}

Type parse_type(const Item& item, std::map<std::string, Dim>& sizes) {
  const std::string_view text = trimmed(item.word());
  const size_t bracket = std::min(text.find('['), text.size());
  const std::string_view element = trimmed(text.substr(0, bracket));
  Type type = Type::tensor(parse_dtype(item, element), Dims{});
  type.holds_files = lower_case(element) == "bytes";
  if (bracket == text.size()) return type;
  if (!text.ends_with(']')) item.reject("\"{}\" is not a type such as float[batch,3]", text);
  const std::string_view axes = trimmed(text.substr(bracket + 1, text.size() - bracket - 2));
  for (const auto size : std::views::split(axes, ',')) {
    type.dims->push_back(parse_size(item, trimmed({size.begin(), size.end()}), sizes));
  }
  try {
    check_limits(type.dtype, *type.dims);
  } catch (const Error& error) {
    throw item.problem(error.what());
  }
  return type;
}

}  // namespace troupe::pipeline
