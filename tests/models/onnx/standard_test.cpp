// The ONNX standard's own cases, from Debian's libonnx-testdata.
#include <catch2/catch.hpp>
#include <cmath>

#include "memory/check.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

/// The standard's own tolerance.
bool is_close(const Tensor& actual, const Tensor& expected) {
  if (!is_floating(expected.dtype()) || describe(actual) != describe(expected))
    return identical(actual, expected);
  return std::ranges::equal(actual.to_vector<double>(), expected.to_vector<double>(),
                            [](double a, double b) {
                              return a == b || (std::isnan(a) && std::isnan(b)) ||
                                     std::abs(a - b) <= 1e-7 + 1e-3 * std::abs(b);
                            });
}

/// False if the case uses something that Troupe says it does not support.
bool check_case(const Engine& engine, const fs::path& folder) {
  const auto data = [&](const char* kind, size_t i) {
    return load_onnx_tensor(folder / "test_data_set_0" / fmt::format("{}_{}.pb", kind, i));
  };
  try {
    const Predictor predictor = engine.compile(load(folder / "model.onnx"));
    const auto is_tensor = [](const Port& port) { return port.type.kind == Value::Kind::tensor; };
    if (!std::ranges::all_of(predictor.inputs(), is_tensor)) return false;
    std::vector<Input> inputs;
    for (size_t i = 0; i < predictor.inputs().size(); ++i) inputs.emplace_back(data("input", i));
    const Outputs outputs = predictor.run(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) CHECK(is_close(outputs[i], data("output", i)));
    return true;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) FAIL_CHECK(error.what());
    return false;
  }
}

TEST_CASE("each of the standard's node cases passes or is refused as unsupported", "[onnx]") {
  const Engine engine({.fuse = GENERATE(true, false)});
  int passed = 0;
  for (const auto& entry : fs::directory_iterator("/usr/share/libonnx-testdata/data/node")) {
    const std::string name = entry.path().filename();
    // These store bfloat16 as uint16, against their own models.
    if (name.find("BFLOAT16") != std::string::npos) continue;
    CAPTURE(name);
    passed += check_case(engine, entry.path()) ? 1 : 0;
  }
  CHECK(passed >= 9999);
}

}  // namespace
}  // namespace troupe::test
