#pragma once

#include <catch2/catch.hpp>

#include "apps/common/inputs.hpp"
#include "apps/common/json_values.hpp"
#include "tests/support.hpp"

namespace troupe::test {

/// A folder with a few tiny models, in which pipelines are written and run.
struct PipelineFolder : Folder {
  PipelineFolder() {
    const auto model = [&](const char* name, const char* graph) { write(name, onnx_bytes(graph)); };
    model("double.onnx", "(float[n,2] x) => (float[n,2] y) { y = Add(x, x) }");
    model("square.onnx", "(float[n,2] a) => (float[n,2] b) { b = Mul(a, a) }");
    model("negate.onnx", "(float[n,2] x) => (float[n,2] y) { y = Neg(x) }");
    model("wide.onnx", "(float[n,2] x) => (float[n,4] y) { y = Concat<axis=1>(x, x) }");
    model("single.onnx", "(float[1,2] x) => (float[1,2] y) { y = Neg(x) }");
    model("minus.onnx", "(float[n,2] a, float[n,2] b) => (float[n,2] y) { y = Sub(a, b) }");
    model("high.onnx", R"((float[n,2] x) => (int64[n] label, float[n,2] scores) {
      scores = Relu(x)  label = ArgMax<axis=1, keepdims=0>(x) })");
    model("low.onnx", R"((float[n,2] x) => (int64[n] label, float[n,2] scores) {
      scores = Neg(x)  label = ArgMax<axis=1, keepdims=0>(scores) })");
    // It fails on any row that holds 2 or more.
    model("picky.onnx", R"((float[n,2] x) => (float[n,2] y) {
      table = Constant<value = float[2] {10, 20}>()  index = Cast<to=7>(x)  y = Gather(table, index) })");
    write("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\n");
  }

  [[nodiscard]] Model pipeline(const std::string& yaml) const {
    return load(write("p.yaml", yaml));
  }

  /// Each output as `name=JSON`, given each input as `name=VALUE`.
  static std::string run(const Model& model, const std::vector<std::string>& inputs,
                         const EngineOptions& options = {}) {
    const Predictor predictor = Engine(options).compile(model);
    const Outputs outputs = predictor.run(read_inputs(predictor.inputs(), inputs));
    std::string text;
    for (size_t i = 0; i < outputs.size(); ++i) {
      text += (i == 0 ? "" : " ") + outputs.name(i) + "=" + to_json(outputs.value(i));
    }
    return text;
  }

  /// What `action` throws, without the path of this folder.
  [[nodiscard]] std::string problem(const std::function<void()>& action) const {
    std::string message = message_of(action);
    const std::string folder = path().string() + "/";
    for (size_t at = 0; (at = message.find(folder)) != std::string::npos;) {
      message.erase(at, folder.size());
    }
    return message;
  }
};

/// A pipeline from `x: float[batch,2]` to `out`, which is its step `s` unless another is given.
inline std::string on_pairs(const std::string& steps, const std::string& output = "s") {
  return "inputs:\n  x: float[batch,2]\nsteps:\n  " + steps + "\noutputs:\n  out: " + output + "\n";
}

}  // namespace troupe::test
