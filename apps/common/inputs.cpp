#include "apps/common/inputs.hpp"

#include <map>
#include <random>
#include <ranges>

#include "apps/common/files.hpp"
#include "apps/common/json_values.hpp"
#include "apps/common/npy.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"
#include "models/load.hpp"

namespace troupe {
namespace {

std::pair<std::string, std::string> split(const std::string& argument) {
  const size_t at = argument.find('=');
  if (at == std::string::npos) fail(R"("{}" has no "=" after the input's name)", argument);
  return {argument.substr(0, at), argument.substr(at + 1)};
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  for (const auto part : std::views::split(text, 'x')) {
    const int64_t size = parse_number<int64_t>({part.begin(), part.end()}).value_or(-1);
    if (size < 0) fail("\"{}\" is not a shape such as 1x3x224x224", text);
    shape.push_back(size);
  }
  return shape;
}

Tensor read_tensor_file(const std::filesystem::path& path, DType dtype) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".pb") return load_onnx_tensor(path);
  const std::string bytes = read_file(path);
  try {
    if (extension == ".npy") return parse_npy(bytes);
    if (extension == ".json") return parse_json_tensor(bytes, dtype);
    fail("an input file must be .npy, .pb or .json");
  } catch (const Error& error) {
    throw error.within(path.string());
  }
}

Tensor read_value(const Type& type, std::vector<std::string> values) {
  const DType dtype = type.dtype == DType::undefined ? DType::float32 : type.dtype;
  const auto is_file = [](const std::string& value) { return value.starts_with('@'); };
  if (type.holds_files) {
    for (std::string& value : values) {
      if (!is_file(value)) fail("it takes the bytes of a file, so write @{}", value);
      value = read_file(value.substr(1));
    }
  }
  if (type.holds_files || (dtype == DType::string && std::ranges::none_of(values, is_file))) {
    const bool scalar = type.dims && type.dims->empty() && values.size() == 1;
    return Tensor::strings(scalar ? Shape{} : Shape{std::ssize(values)}, values);
  }
  if (values.size() > 1) fail("it is given twice");
  return is_file(values[0]) ? read_tensor_file(values[0].substr(1), dtype)
                            : parse_json_tensor(values[0], dtype);
}

Tensor invent(const Type& type, const Shape& shape, bool elements) {
  const DType dtype = type.dtype;
  if (byte_size(dtype, shape) > limits::shape_input_bytes && !elements) {
    return {dtype, shape, nullptr, nullptr};
  }
  if (dtype == DType::string) {
    const std::string element = type.holds_files
                                    ? "P6 640 480 255\n" + std::string(640 * 480 * 3, '\x80')
                                    : "This sentence stands in for the text that nobody gave.";
    return Tensor::strings(shape, std::vector(static_cast<size_t>(shape.count()), element));
  }
  const Tensor tensor(DType::float32, shape);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every benchmark sees the same numbers.
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& element : tensor.elements<float>())
    element = is_floating(dtype) ? uniform(random) : 1;
  return tensor.as(dtype);
}

template <class Check>
std::string problem_of(const Check& check) {
  try {
    check();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::vector<Input> read_inputs(const std::vector<Port>& ports,
                               const std::vector<std::string>& arguments) {
  std::map<size_t, std::vector<std::string>> values;
  for (const std::string& argument : arguments) {
    auto [name, value] = split(argument);
    values[find_port(ports, name, "input")].push_back(std::move(value));
  }
  std::vector<Input> inputs;
  for (const auto& [position, texts] : values) {
    const Port& port = ports[position];
    try {
      inputs.emplace_back(port.name, read_value(port.type, texts));
    } catch (const Error& error) {
      throw error.within("input \"" + port.name + '"');
    }
  }
  return inputs;
}

void invent_inputs(const std::vector<Port>& ports, const std::vector<std::string>& shapes,
                   bool elements, std::vector<Input>& inputs) {
  std::map<size_t, Shape> given;
  for (const std::string& argument : shapes) {
    const auto [name, text] = split(argument);
    given[find_port(ports, name, "input")] = parse_shape(text);
  }
  for (const Input& input : inputs)
    given[find_port(ports, input.name, "input")] = input.value.tensor().shape();
  std::map<std::string, int64_t> named_sizes;
  for (const auto& [position, shape] : given) {
    const Dims dims = ports[position].type.dims.value_or(Dims{});
    for (size_t axis = 0; axis < std::min(dims.size(), shape.size()); ++axis) {
      named_sizes.emplace(to_string(dims[axis]), shape[axis]);
    }
  }
  named_sizes.erase("?");

  for (size_t position = 0; position < ports.size(); ++position) {
    const auto& [name, type, optional] = ports[position];
    if (type.kind != Value::Kind::tensor || std::ranges::count(inputs, name, &Input::name) != 0)
      continue;
    if (!given.contains(position) && !type.dims)
      fail("input \"{}\" declares no shape; give one with --shape", name);
    Shape shape;
    for (const Dim& dim : type.dims.value_or(Dims{})) {
      shape.push_back(dim.is_number() ? dim.number()
                                      : named_sizes.try_emplace(to_string(dim), 1).first->second);
    }
    inputs.emplace_back(name,
                        invent(type, given.try_emplace(position, shape).first->second, elements));
  }
}

std::string describe(const std::vector<Input>& inputs) {
  std::string text;
  for (const Input& input : inputs)
    text += (text.empty() ? "" : ", ") + input.name + " " + describe(input.value);
  return text;
}

std::string check_input_argument(const std::string& argument) {
  return problem_of([&] { split(argument); });
}

std::string check_shape_argument(const std::string& argument) {
  return problem_of([&] { parse_shape(split(argument).second); });
}

}  // namespace troupe
