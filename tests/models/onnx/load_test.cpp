#include <onnx/onnx_pb.h>

#include <catch2/catch.hpp>

#include "tests/support.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;
constexpr const char* adder = "(float[1] x) => (float[] y) { y = Add(x, w) }";

TEST_CASE("every unsupported operator and attribute is listed at once", "[onnx]") {
  const Error error = error_of([] {
    model_of(R"((float[1] x, bool c) => (float[] y) {
        a = Frobnicate(x)  b = Frobnicate(a)  d = Relu<slope = 2, bias = 1>(b)  e = Pad<mode = "mirror">(d, d)
        y = If(c) <then_branch = t () => (float[] p) { p = Twiddle(e) }, else_branch = f () => (float[] q) { q = Neg(e) }> })");
  });
  CHECK(error.kind() == Error::Kind::unsupported);
  CHECK_THAT(error.what(),
             Contains(R"(Frobnicate "a" and 1 more: operator Frobnicate is not supported)") &&
                 Contains(R"(Relu "d": attributes "bias", "slope" are not supported)") &&
                 Contains(R"(Pad "e": mode "mirror" is not supported)") &&
                 Contains(R"(Twiddle "p")"));
}

TEST_CASE("a malformed graph is refused by name", "[onnx]") {
  for (const auto& [nodes, message] : std::map<std::string, std::string>{
           {"y = Add(x, z)", R"(Add "y": nothing defines "z")"},
           {"y = Add(x)", R"(Add "y": input 2 is missing)"},
           {"y = Neg(x)  y = Abs(x)", R"("y" is defined twice)"},
           {"a = Neg(y)  y = Abs(a)", "depends on its own output"},
           {"y = Concat<axis = 1.5>(x)", R"(attribute "axis" has the wrong type)"},
           {"y = MatMul(x, x)", R"(MatMul "y": [2,3] x [2,3], inner sizes differ)"},
           {"y = Softmax<axis = 2>(x)", "axis 2 is out of range for 2 axes"}}) {
    CHECK_THROWS_WITH(Engine().compile(model_of("(float[2,3] x) => (float[] y) {" + nodes + "}")),
                      Contains(message));
  }
  CHECK_THROWS_WITH(model_of(adder, {}, 20),
                    Contains("it uses opset 20, but Troupe reads opsets up to 19"));
}

TEST_CASE("nodes may be out of order, and old Softmax takes whole rows", "[onnx]") {
  const Model model =
      model_of("(float[1,2,2] x) => (float[] y) { y = Softmax(z)  z = Sub(x, x) }", {}, 7);
  CHECK(Engine().compile(model).run({random_tensor({1, 2, 2})})[0].to_vector<float>() ==
        std::vector(4, 0.25F));
}

TEST_CASE("weights are read at compile time, from a file that has not changed", "[onnx]") {
  const Folder folder;
  const Tensor w = random_tensor({1000});
  const std::string bytes = onnx_bytes(adder, {{"w", w}});
  const Model model = load(folder.write("m.onnx", bytes));
  const Predictor predictor = Engine().compile(model);
  folder.write("m.onnx", "overwritten");
  CHECK(identical(predictor.run({floats({0})})[0], w));
  CHECK_THROWS_WITH(Engine().compile(model), Contains("has changed since the model was loaded"));
  for (const size_t size : {size_t{0}, size_t{20}, bytes.size() / 2, bytes.size() - 1}) {
    CHECK_THROWS_WITH(load(folder.write("m.onnx", bytes.substr(0, size))), Contains("cut short"));
  }
  CHECK_THROWS_WITH(load(folder / "none.onnx"), Contains("No such file"));
}

TEST_CASE("external data is read from the model's folder and nowhere else", "[onnx]") {
  const Folder folder;
  const Tensor w = floats({1, 2, 3});
  const std::string data = "skip" + std::string(w.data<char>(), w.bytes());
  folder.write("model/w.bin", data);
  folder.write("outside.bin", data);
  const auto run = [&](const std::string& location, const std::string& offset) {
    onnx::ModelProto model;
    model.ParseFromString(onnx_bytes(adder, {{"w", w}}));
    onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
    tensor.clear_raw_data();
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
      auto* entry = tensor.add_external_data();
      entry->set_key(key);
      entry->set_value(value);
    }
    return Engine()
        .compile(load(folder.write("model/m.onnx", model.SerializeAsString())))
        .run({floats({0})})[0];
  };
  CHECK(identical(run("w.bin", "4"), w));
  CHECK_THROWS_WITH(run("w.bin", "5"),
                    Contains(R"(initializer "w": needs 12 bytes from offset 5)"));
  CHECK_THROWS_WITH(run("gone.bin", "4"), Contains("gone.bin: No such file"));
  CHECK_THROWS_WITH(run("../outside.bin", "4"), Contains("outside the model's folder"));
  CHECK_THROWS_WITH(run(folder / "outside.bin", "4"), Contains("outside the model's folder"));
}

}  // namespace
}  // namespace troupe::test
