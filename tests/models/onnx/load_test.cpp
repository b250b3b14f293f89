#include <onnx/onnx_pb.h>

#include <catch2/catch.hpp>

#include "memory/check.hpp"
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
  for (const size_t size : {size_t{20}, bytes.size() / 2, bytes.size() - 1}) {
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

TEST_CASE("a model and its data may be links into a download cache", "[onnx]") {
  namespace fs = std::filesystem;
  const Folder folder;
  const Tensor w = floats({1, 2, 3});
  onnx::ModelProto model;
  model.ParseFromString(onnx_bytes(adder, {{"w", w}}));
  onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
  folder.write("blobs/data", tensor.raw_data());
  folder.write("secret", tensor.raw_data());
  tensor.clear_raw_data();
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  tensor.add_external_data()->set_key("location");
  fs::create_directory(folder / "snapshot");
  fs::create_symlink("../blobs/model", folder / "snapshot/m.onnx");
  fs::create_symlink("../blobs/data", folder / "snapshot/w.bin");
  fs::create_symlink("../secret", folder / "snapshot/link.bin");
  folder.write("snapshot/lfs.bin", "version https://git-lfs.github.com/spec/v1\n");
  const auto run = [&](const std::string& location) {
    tensor.mutable_external_data(0)->set_value(location);
    folder.write("blobs/model", model.SerializeAsString());
    return Engine().compile(load(folder / "snapshot/m.onnx")).run({floats({0})})[0];
  };
  CHECK(identical(run("w.bin"), w));
  CHECK_THROWS_WITH(run("link.bin"), Contains("outside the model's folder"));
  CHECK_THROWS_WITH(run("../blobs/data"), Contains("outside the model's folder"));
  CHECK_THROWS_WITH(run("lfs.bin"), Contains("Git LFS pointer"));
}

TEST_CASE("a file of another kind is called what it is", "[onnx]") {
  using namespace std::string_literals;
  const Folder folder;
  for (const auto& [bytes, message] : std::map<std::string, std::string>{
           {"", "the file is empty"},
           {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"},
           {"PK\3\4archive/data.pkl", "PyTorch checkpoint"},
           {"\x80\2\x8a\nl", "PyTorch checkpoint"},
           {"\x40\0\0\0\0\0\0\0{\"w\":"s, "safetensors"},
           {"<!DOCTYPE html>", "web page"},
           {"hello", "not an ONNX model"}}) {
    CHECK_THROWS_WITH(load(folder.write("m.onnx", bytes)), Contains(message));
  }
}

Predictor compile_edited(const std::string& graph,
                         const std::function<void(onnx::ModelProto&)>& edit) {
  const Folder folder;
  onnx::ModelProto model;
  model.ParseFromString(onnx_bytes(graph));
  edit(model);
  return Engine().compile(load(folder.write("m.onnx", model.SerializeAsString())));
}

TEST_CASE("declared sizes are checked before anything is allocated", "[onnx]") {
  for (const auto& [size, message] : std::map<int64_t, std::string>{
           {-1, "negative size"}, {1 << 20, "elements, not 1"}, {INT64_MAX, "past the limit"}}) {
    const auto edit = [&, size = size](onnx::ModelProto& model) {
      onnx::TensorProto& w = *model.mutable_graph()->add_initializer();
      w.set_name("w");
      w.set_data_type(onnx::TensorProto::FLOAT);
      w.add_dims(size);
      w.add_dims(size);
      w.add_float_data(1);
    };
    CHECK_THROWS_WITH(compile_edited(adder, edit), Contains(message));
  }
}

TEST_CASE("a sparse initializer is written out", "[onnx]") {
  const auto with_index = [](int64_t index) {
    return compile_edited(adder, [&](onnx::ModelProto& model) {
      onnx::SparseTensorProto& w = *model.mutable_graph()->add_sparse_initializer();
      w.add_dims(3);
      w.mutable_values()->set_name("w");
      w.mutable_values()->set_data_type(onnx::TensorProto::FLOAT);
      w.mutable_values()->add_dims(1);
      w.mutable_values()->add_float_data(5);
      w.mutable_indices()->set_data_type(onnx::TensorProto::INT64);
      w.mutable_indices()->add_dims(1);
      w.mutable_indices()->add_int64_data(index);
    });
  };
  CHECK(identical(with_index(1).run({floats({1})})[0], floats({1, 6, 1})));
  CHECK_THROWS_WITH(with_index(3), Contains("index 3 is out of range"));
}

/// Calls the function F, of `a` to `b`, twice. Function i + 1 is "F" and then i letters "x".
Predictor compile_functions(const std::vector<std::string>& bodies) {
  const std::string graph = "(float[2] x) => (float[] y) { b = F<slope = 0.5>(x)  y = F(b) }";
  return compile_edited(graph, [&](onnx::ModelProto& model) {
    for (const std::string& body : bodies) {
      onnx::ModelProto parsed;
      parsed.ParseFromString(onnx_bytes("(float[] a) => (float[] b) {" + body + "}"));
      onnx::FunctionProto& function = *model.add_functions();
      function.set_name("F" + std::string(static_cast<size_t>(model.functions_size() - 1), 'x'));
      function.add_input("a");
      function.add_output("b");
      *function.mutable_node() = parsed.graph().node();
      for (auto& node : *function.mutable_node()) {
        for (auto& attribute : *node.mutable_attribute()) {
          if (attribute.has_f()) attribute.set_ref_attr_name("slope");
        }
      }
    }
  });
}

TEST_CASE("local functions are written out, within limits", "[onnx]") {
  const Predictor predictor = compile_functions({"x = Fx(a)  b = LeakyRelu<alpha = 0.0>(x)", R"(
      c = Constant<value = bool {1}>()
      b = If(c) <then_branch = t () => (float[] x) { x = Add(a, a) }, else_branch = e () => (float[] x) { x = Neg(a) }>)"});
  CHECK(difference(predictor.run({floats({1, -100})})[0], floats({4, -2})) < 1e-6);
  CHECK_THROWS_WITH(compile_functions({"b = F(a)"}), Contains("never themselves"));
  std::vector<std::string> doubling;
  for (size_t i = 1; i < 40; ++i)
    doubling.push_back(fmt::format("m = F{0}(a)  b = F{0}(m)", std::string(i, 'x')));
  CHECK_THROWS_WITH(compile_functions(doubling), Contains("its functions come to more than"));
}

TEST_CASE("a damaged file is run or refused, and nothing worse", "[onnx]") {
  const Folder folder;
  const std::string bytes = onnx_bytes(R"((float[1,2,4,4] x) => (float[] y) {
      c = ConvTranspose<strides = [2, 2], pads = [1, 1, 0, 0]>(x, k)  p = AveragePool<kernel_shape = [2, 2]>(c)
      r = Resize<mode = "cubic">(p, , scales)  s = Slice(r, one, two)  t, i = TopK<axis = 1>(r, two)
      g = GatherElements<axis = 1>(t, i)  q = Squeeze(g)  l = GRU(q, w, w)  y = Concat<axis = 0>(l, l) })",
                                       {{"k", random_tensor({2, 2, 2, 2})},
                                        {"w", random_tensor({1, 9, 3})},
                                        {"scales", floats({1, 1, 0.5, 0.5})},
                                        {"one", ints({1})},
                                        {"two", ints({2})}});
  const Engine engine({.threads = 1, .memory_budget = 1 << 24});
  const auto runs = [&](const std::string& file) {
    try {
      engine.compile(load(folder.write("m.onnx", file))).run({random_tensor({1, 2, 4, 4})});
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  REQUIRE(runs(bytes));
  size_t refused = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    for (const int change : {1, -1, 0x80}) {
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(damaged[at] + change);
      refused += runs(damaged) ? 0U : 1U;
    }
  }
  CHECK(refused > bytes.size());
}

}  // namespace
}  // namespace troupe::test
