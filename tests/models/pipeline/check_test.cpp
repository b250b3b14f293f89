#include "memory/check.hpp"

#include "models/pipeline/pipeline.hpp"
#include "tests/models/pipeline/workspace.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(PipelineFolder, "a fault in a step is located and named", "[pipeline]") {
  write("loop.yaml", on_pairs("s: {model: p.yaml, in: x}"));
  for (
      const auto& [steps, message] : std::vector<std::pair<std::string, std::string>>{
          {"s: {modle: double.onnx, in: x}",
           R"(4:7: "modle" is not a kind of step; did you mean "model"?)"},
          {"s: {ensemble: [double.onnx], combin: max, in: x}",
           R"(4:32: unknown key "combin"; did you mean "combine"?)"},
          {"s: {model: double.onnx, op: Neg, in: x}",
           R"(4:6: a step has one kind, but this has "model" and "op")"},
          {"s: {model: double.onnx, in: x, in: x}", R"(4:34: the key "in" is given twice)"},
          {"s: {model: double.onnx, in: xx}",
           R"(4:31: there is no input or step "xx"; did you mean "x"?)"},
          {"t: {model: high.onnx, in: x}\n  s: {op: Neg, in: t.score}",
           R"(5:20: "t" has no output "score"; did you mean "scores"?)"},
          {"t: {model: high.onnx, in: x}\n  s: {op: Neg, in: t}",
           R"(5:20: "t" has 2 outputs; name one: "t.label" or "t.scores")"},
          {"s: {op: Neg, in: t}\n  t: {op: Neg, in: s}",
           "4:3: the steps form a cycle: s reads t reads s"},
          {"s: {model: p.yaml, in: x}", R"(4:3: step "s": "p.yaml" includes itself)"},
          {"s: {model: loop.yaml, in: x}", R"("p.yaml" includes itself through loop.yaml)"},
          {"s: {model: none.onnx, in: x}", R"(4:3: step "s": cannot read none.onnx)"},
          {"s: {model: double.onnx}", R"(4:6: step "s" needs "x")"},
          {"s: {model: double.onnx, in: {y: x}}", R"(4:32: step "s" has no input "y")"},
          {"t: {model: wide.onnx, in: x}\n  s: {model: double.onnx, in: t}",
           R"(5:31: "t.y" is float32[batch,4], but input "x" of step "s" must be float32[n,2])"},
          {"s: {op: Add, in: [x, [1, 2, 3]]}",
           R"(4:3: step "s", Add: the shapes [batch,2] and [3])"},
          {"s: {op: softmax, in: x}",
           R"(4:11: unknown operator "softmax"; did you mean "Softmax"?)"},
          {"s: {op: Softmax, with: {axes: 1}, in: x}",
           R"(4:3: step "s": attribute "axes" is not supported)"},
          {"t: {op: ArgMax, in: x}\n  s: {op: Mul, in: [t, 0.5]}",
           "5:24: 0.5 is not a valid int64"},
          {"s: {ensemble: [double.onnx, wide.onnx], in: x}",
           R"("y" is float32[batch,4] from member 2 (wide.onnx), but float32[batch,2] from member 1 (double.onnx))"},
          {"s: {ensemble: [double.onnx, high.onnx], in: x}",
           "4:17: the members have no output in common"},
          {"s: {ensemble: [{model: high.onnx, out: label}], in: x}", "labels are never averaged"},
          {"t: {ensemble: [high.onnx, low.onnx], in: x}\n  s: {op: Neg, in: t.label}",
           "labels are never averaged"},
          {"s: {ensemble: [double.onnx], weights: [1, 2], in: x}",
           "4:41: there are 2 weights for 1 members"},
          {"s: {ensemble: [double.onnx], combine: median, in: x}",
           R"(4:41: expected "mean", "sum", "max", "vote" or "stack")"},
          {"s: {op: Neg, in: x, when: x > 0, else: x}", "4:29: the condition is bool[batch,2]"},
          {"s: {op: Neg, in: x, when: x = 0, else: x}", "is not a boolean value or one comparison"},
          {"s: {op: Neg, in: x, when: true}", R"("when" needs an "else")"},
          {"t: {op: ArgMax, in: x}\n  s: {op: Neg, in: x, when: true, else: t}",
           R"(but its "else" is int64)"},
          {"s: {labels: [a, b, c], in: x}",
           "4:15: there are 3 labels, but the scores are float32[batch,2]"},
          {"s: {tokenize: words, in: x}", R"(input "text" of step "s" must be string)"},
          {"s: [1, 2", "it is not valid YAML"},
      }) {
    CAPTURE(steps);
    CHECK_THAT(problem([&, &steps = steps] { std::ignore = pipeline(on_pairs(steps)); }),
               Catch::StartsWith("p.yaml:") && Contains(message) && !Contains("\n"));
  }
}

TEST_CASE_METHOD(PipelineFolder, "every problem is listed at once, in order", "[pipeline]") {
  const std::string yaml = R"(inputs:
  x: flaot[batch]
  y: {type: "float[batch,3]", columns: [f0..f3]}
steps:
  a: {model: none.onnx, in: x}
  b: {op: Neg, in: a, colour: red}
output: b
)";
  CHECK_THAT(problem([&] { std::ignore = pipeline(yaml); }),
             Catch::Matches(R"(p.yaml:2:6: unknown element type "flaot"; did you mean "float"\?
p.yaml:3:40: there are 4 columns for float32\[batch,3\]
p.yaml:5:3: step "a": cannot read none.onnx.*
p.yaml:6:23: unknown key "colour".*
p.yaml:7:1: unknown key "output"; did you mean "outputs"\?)"));
}

TEST_CASE_METHOD(PipelineFolder, "a file that would grow without bound is refused", "[pipeline]") {
  std::string aliases = "a0: &a0 [x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 30; ++i) {
    const std::string last = "*a" + std::to_string(i - 1);
    aliases += fmt::format("a{0}: &a{0} [{1}, {1}, {1}, {1}]\n", i, last);
  }
  for (const auto& [yaml, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "the file is empty"},
           {",", "not valid YAML"},
           {"inputs:\r  x: float\r\ty: float", "indent with spaces"},
           {"a: 1\n---\nb: 2", "a second document"},
           {"a: &a [*a]", "within its own anchor"},
           {std::string(5000, '['), "nested too deeply"},
           {aliases, "more than 1000000 values"},
           {R"(inputs: {x: {type: "float[b,n]", columns: [f0..f9999999999]}})",
            "at most 1000000 columns"}}) {
    CHECK_THAT(problem([&, &yaml = yaml] { std::ignore = pipeline(yaml); }), Contains(message));
  }
}

TEST_CASE_METHOD(PipelineFolder, "a long chain of steps loads in any order", "[pipeline]") {
  constexpr int steps = 2000;
  std::string yaml = "s0: {op: Neg, in: x}";
  for (int i = steps; i > 0; --i) yaml += fmt::format("\n  s{}: {{op: Neg, in: s{}}}", i, i - 1);
  CHECK(run(pipeline(on_pairs(yaml, "s2000")), {"x=[[1,2]]"}) == "out=[[-1, -2]]");
}

TEST_CASE_METHOD(PipelineFolder, "a drawing keeps names as text", "[pipeline]") {
  const auto file = write("p.yaml", on_pairs(R"('a"b': {model: wide.onnx, in: x})", R"('a"b')"));
  CHECK_THAT(draw_pipeline(file),
             Contains(R"(step1 [label="a\"b\nmodel: wide.onnx"];)") &&
                 Contains(R"(step1 -> output0 [label="y: float32[batch,4]"];)"));
}

}  // namespace
}  // namespace troupe::test
