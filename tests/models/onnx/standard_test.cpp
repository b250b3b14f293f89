// The ONNX standard's own cases. A list beside this file gives those that do not pass, and why.
#include <onnx/onnx-data_pb.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <fstream>
#include <set>

#include "apps/common/files.hpp"
#include "memory/check.hpp"
#include "models/onnx/tensors.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

template <class Proto>
Proto parse(const fs::path& path) {
  Proto proto;
  if (!proto.ParseFromString(read_file(path))) fail("cannot parse {}", path.string());
  return proto;
}

Value read_value(const fs::path& path, const onnx::TypeProto& type) {
  TensorReader reader(path);
  const auto tensor = [&](const onnx::TensorProto& proto) { return reader.read(proto).read(); };
  const auto sequence = [&](const onnx::SequenceProto& proto) {
    std::vector<Value> items;
    for (const auto& item : proto.tensor_values()) items.emplace_back(tensor(item));
    return Value::sequence(items);
  };
  if (type.has_sequence_type()) return sequence(parse<onnx::SequenceProto>(path));
  if (type.has_optional_type()) {
    const auto optional = parse<onnx::OptionalProto>(path);
    if (optional.has_sequence_value()) return sequence(optional.sequence_value());
    return optional.has_tensor_value() ? tensor(optional.tensor_value()) : Value();
  }
  auto proto = parse<onnx::TensorProto>(path);
  // NumPy has no bfloat16, so the cases store its bits as uint16.
  if (type.tensor_type().elem_type() == onnx::TensorProto::BFLOAT16) {
    proto.set_data_type(onnx::TensorProto::BFLOAT16);
  }
  return tensor(proto);
}

/// Within the standard's own tolerance.
bool is_close(const Value& actual, const Value& expected) {
  if (describe(actual) != describe(expected)) return false;
  if (expected.kind() == Value::Kind::none) return true;
  if (expected.kind() == Value::Kind::sequence) {
    return std::ranges::equal(actual.items(), expected.items(), is_close);
  }
  if (!is_floating(expected.tensor().dtype())) return identical(actual.tensor(), expected.tensor());
  return std::ranges::equal(actual.tensor().to_vector<double>(),
                            expected.tensor().to_vector<double>(), [](double a, double b) {
                              return a == b || (std::isnan(a) && std::isnan(b)) ||
                                     std::abs(a - b) <= 1e-7 + 1e-3 * std::abs(b);
                            });
}

/// What goes wrong in a case, or nothing if it passes.
std::string fault_in(const fs::path& folder, const Engine& engine) try {
  const Predictor predictor = engine.compile(load(folder / "model.onnx"));
  const auto graph = parse<onnx::ModelProto>(folder / "model.onnx").graph();
  for (const auto& data : fs::directory_iterator(folder)) {
    if (!data.is_directory()) continue;
    const auto read = [&](const char* kind, size_t i, const auto& ports, const std::string& name) {
      const auto port = std::ranges::find(ports, name, &onnx::ValueInfoProto::name);
      return read_value(data.path() / fmt::format("{}_{}.pb", kind, i), port->type());
    };
    std::vector<Input> inputs;
    for (const Port& port : predictor.inputs()) {
      inputs.emplace_back(read("input", inputs.size(), graph.input(), port.name));
    }
    const Outputs outputs = predictor.run(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value expected = read("output", i, graph.output(), outputs.name(i));
      if (!is_close(outputs.value(i), expected)) {
        return fmt::format("output {}, {}, is not the expected {}", i, describe(outputs.value(i)),
                           describe(expected));
      }
    }
  }
  return {};
} catch (const Error& error) {
  return error.what();
}

/// In the list, a line that starts with # is the reason for the names below it.
void check_suite(const fs::path& data, const fs::path& list) {
  std::set<std::string> listed;
  std::ifstream lines(list);
  REQUIRE(lines);
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty() && !line.starts_with('#')) listed.insert(line);
  }
  const Engine fused;
  const Engine unfused({.fuse = false});
  for (const char* group : {"node", "simple", "pytorch-converted", "pytorch-operator"}) {
    for (const auto& entry : fs::directory_iterator(data / group)) {
      const std::string name = fs::path(group) / entry.path().filename();
      const bool should_fail = listed.erase(name) != 0;
      for (const Engine* engine : {&fused, &unfused}) {
        std::string fault = fault_in(entry.path(), *engine);
        // One that draws random numbers may pass by luck, but not every time.
        for (int again = 0; again < 10 && should_fail && fault.empty(); ++again)
          fault = fault_in(entry.path(), *engine);
        if (fault.empty() != should_fail) continue;
        FAIL_CHECK(name << (engine == &fused ? ": " : ", unfused: ")
                        << (should_fail ? "it passes, but is listed" : fault));
      }
    }
  }
  CAPTURE(listed);
  CHECK(listed.empty());
}

TEST_CASE("the cases of ONNX 1.12 pass, but for those listed", "[onnx][standard]") {
  check_suite("/usr/share/libonnx-testdata/data",
              source_folder() / "tests/models/onnx/failing-1.12.txt");
}

// tests/peers/test_operators.py runs this from the data folder of the onnx package.
TEST_CASE("the cases of ONNX 1.14 pass, but for those listed", "[.onnx-1.14]") {
  check_suite(fs::current_path(), source_folder() / "tests/models/onnx/failing-1.14.txt");
}

}  // namespace
}  // namespace troupe::test
