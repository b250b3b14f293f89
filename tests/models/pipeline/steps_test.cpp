#include "models/export.hpp"
#include "tests/models/pipeline/workspace.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;

struct Case {
  std::string steps;
  std::string expected;
  std::string output = "s";
};

TEST_CASE_METHOD(PipelineFolder, "steps give their answers, as do their exports", "[pipeline]") {
  write("inner.yaml", on_pairs("s: {model: double.onnx, in: x}"));
  write("names.txt",
        "\xEF\xBB\xBF"
        "cat\r\n\r\ndog\r\n");
  write("multi/config.json",
        R"({"id2label": {"1": "b", "0": "a"}, "problem_type": "multi_label_classification"})");
  const std::string sum = "t: {op: ReduceSum, with: {keepdims: false}, in: [x, [1]]}\n  ";
  const std::string voters = "s: {ensemble: [high.onnx, low.onnx, low.onnx], combine: vote, in: x";
  for (const auto& [steps, expected, output] : std::vector<Case>{
           {"s: {model: square.onnx, in: x}", "[[1, 4], [16, 9]]"},
           {"s: {model: inner.yaml, in: later}\n  later: {op: Neg, in: x}", "[[-2, -4], [-8, -6]]"},
           {"s: {model: minus.onnx, in: {b: x, a: t.y}}\n  t: {model: double.onnx, in: x}",
            "[[1, 2], [4, 3]]"},
           {"s: {model: minus.onnx, in: [x, t]}\n  t: {model: double.onnx, in: x}",
            "[[-1, -2], [-4, -3]]"},
           {"s: {Model: high.onnx, IN: x, out: label}", "[1, 0]"},
           {"s: {op: Mul, in: [x, 0.5]}", "[[0.5, 1], [2, 1.5]]"},
           {"s: {op: Mul, in: [x, [2, 3]]}", "[[2, 6], [8, 9]]"},
           {"s: {op: Gather, with: {axis: 1}, in: [x, 1]}", "[2, 3]"},
           {"s: {op: Clip, in: [x, ~, 2]}", "[[1, 2], [2, 2]]"},
           {"s: {op: Pad, in: [x, [0, 1, 0, 0], 7]}", "[[7, 1, 2], [7, 4, 3]]"},
           {"s: {op: LeakyRelu, with: {alpha: 2}, in: t}\n  t: {op: Neg, in: x}",
            "[[-2, -4], [-8, -6]]"},
           {"s: {op: Cast, with: {to: bool}, in: x}", "[[true, true], [true, true]]"},
           {"s: {op: TopK, in: [x, [1]]}", "[[1], [0]]", "s.indices"},
           {"s: {op: Split, with: {axis: 1, num_outputs: 2}, outputs: [l, r], in: x}", "[[2], [3]]",
            "s.r"},

           {"s: {ensemble: [double.onnx, square.onnx], in: x}", "[[1.5, 4], [12, 7.5]]"},
           {"s: {ensemble: [double.onnx, square.onnx], weights: [3, 1], in: x}",
            "[[1.75, 4], [10, 6.75]]"},
           {"s: {ensemble: [inner.yaml, square.onnx], combine: sum, in: x}", "[[3, 8], [24, 15]]"},
           {"s: {ensemble: [double.onnx, square.onnx], combine: MAX, in: x}", "[[2, 4], [16, 9]]"},
           {"s: {ensemble: [double.onnx, negate.onnx], combine: stack, in: x}",
            "[[[2, 4], [8, 6]], [[-1, -2], [-4, -3]]]"},
           {"s: {ensemble: [double.onnx, negate.onnx], in: x}", "[[-1, -2], [-4, -3]]", "s.2.y"},
           {"s: {ensemble: [high.onnx, low.onnx], in: x}", "[[0, 0], [0, 0]]"},
           {voters + ", weights: [2, 1, 1]}", "[[0.5, 0.5], [0.5, 0.5]]", "s.scores"},
           {voters + "}", "[0, 1]", "s.label"},
           {voters + ", weights: [3, 1, 1]}", "[1, 0]", "s.label"},
           {"s: {ensemble: [{model: high.onnx, in: x, out: scores}, {op: Mul, in: [x, 3]}]}",
            "[[2, 4], [8, 6]]"},

           {sum + "s: {model: square.onnx, in: x, when: t > 5, else: x}", "[[1, 2], [16, 9]]"},
           {sum + "s: {model: square.onnx, in: x, when: 3 == t, else: -1}", "[[1, 4], [-1, -1]]"},
           {sum + "s: {model: square.onnx, in: x, when: t != 0, else: 0}", "[[1, 4], [16, 9]]"},
           {sum + "h: {model: high.onnx, in: x}\n  s: {model: low.onnx, in: x, when: t <= 3, else: "
                  "h}",
            "[0, 0]", "s.label"},
           {"t: {op: ReduceMax, with: {keepdims: 0}, in: x}\n  s: {op: Neg, in: x, when: t >= 4, "
            "else: x}",
            "[[-1, -2], [-4, -3]]"},
           {"t: {op: ReduceMax, with: {keepdims: 0}, in: x}\n  s: {op: Neg, in: x, when: t < 4, "
            "else: 5}",
            "[[5, 5], [5, 5]]"},
           {"t: {labels: [p, q], in: x}\n  s: {op: Neg, in: x, when: t.label == 'q', else: x}",
            "[[-1, -2], [4, 3]]"},
           {"s: {model: square.onnx, each: x}", "[[1, 4], [16, 9]]"},

           {"s: {labels: names.txt, in: x}", R"(["dog", "cat"])", "s.label"},
           {"s: {labels: names.txt, top: 5, in: x}", R"([["dog", "cat"], ["cat", "dog"]])",
            "s.label"},
           {"s: {labels: names.txt, activation: none, in: x}", "[2, 4]", "s.score"},
           {"t: {op: Mul, in: [x, 0]}\n  s: {labels: names.txt, in: t}", "[0.5, 0.5]", "s.score"},
           {"t: {op: Mul, in: [x, 100]}\n  s: {labels: multi, top: 2, in: t}", "[[1, 1], [1, 1]]",
            "s.score"},
           {"t: {op: Mul, in: [x, 100]}\n  s: {labels: multi, in: t}", R"(["b", "a"])", "s.label"},
           {"t: {op: MatMul, in: [x, [[1], [-1]]]}\n  s: {labels: [no, yes], in: t}",
            R"(["no", "yes"])", "s.label"},
       }) {
    CAPTURE(steps);
    const std::vector<std::string> inputs{"x=[[1,2],[4,3]]"};
    const Model model = pipeline(on_pairs(steps, output));
    CHECK(run(model, inputs) == "out=" + expected);
    CHECK(run(load(write("flat.onnx", export_onnx(model)[0].bytes)), inputs) == "out=" + expected);
  }
}

TEST_CASE_METHOD(PipelineFolder, "each runs items together or one by one", "[pipeline]") {
  for (const auto& [steps, expected, empty] : std::vector<Case>{
           {"s: {model: wide.onnx, each: x}", "[[1, 2, 1, 2], [4, 3, 4, 3]]", "float32[0,4]"},
           {"s: {model: single.onnx, each: x}", "[[-1, -2], [-4, -3]]", "float32[0,2]"},
           {"s: {op: ReduceSum, with: {keepdims: 0}, each: x}", "[3, 7]", "float32[0]"},
           {"t: {op: ReduceMax, in: x}\n  s: {op: Sub, each: x, in: t}", "[[[-3, -2]], [[0, -1]]]",
            ""},
           {"s: {ensemble: [single.onnx, square.onnx], combine: sum, each: x}", "[[0, 2], [12, 6]]",
            "float32[0,2]"}}) {
    CAPTURE(steps);
    const Model model = pipeline(on_pairs(steps));
    CHECK(run(model, {"x=[[1,2],[4,3]]"}) == "out=" + expected);
    if (empty.empty()) continue;
    CHECK(describe(Engine().compile(model).run({Tensor(DType::float32, {0, 2})})[0]) == empty);
  }
  const Predictor together = Engine().compile(pipeline(on_pairs("s: {model: wide.onnx, each: x}")));
  CHECK(nodes_run(together, {random_tensor({50, 2})}) == "Concat");
  CHECK_THAT(problem([&] { export_onnx(pipeline(on_pairs("s: {model: single.onnx, each: x}"))); }),
             Contains(R"(p.yaml:4:3: step "s", each: its items cannot be run as one batch)"));
}

TEST_CASE_METHOD(PipelineFolder, "a skipped step and what only it needs are not run",
                 "[pipeline]") {
  const Model model = pipeline(on_pairs(R"(t: {op: ReduceMax, with: {keepdims: 0}, in: [x, [1]]}
  looked_up: {model: picky.onnx, in: x}
  s: {op: Neg, in: looked_up, when: t < 2, else: x})"));
  CHECK(run(model, {"x=[[5,6],[0,1],[7,8]]"}) == "out=[[5, 6], [-10, -20], [7, 8]]");
  const Predictor predictor = Engine({.fuse = false}).compile(model);
  CHECK(nodes_run(predictor, {Tensor::of<float>({1, 2}, {5, 6})}) == "Less ReduceMax");
  CHECK_FALSE(predictor.row_mixer());
  CHECK(run(model.select({"looked_up"}), {"x=[[1,0]]"}) == "looked_up=[[20, 10]]");

  const Error nan = error_of([&] { run(model, {R"(x=[[5,6],["NaN","NaN"]])"}); });
  CHECK(nan.row() == 1);
  CHECK_THAT(nan.what(), Contains(R"(step "s", when: row 1: the condition compares a NaN)"));
}

TEST_CASE_METHOD(PipelineFolder, "a step that mixes rows stays outside a branch", "[pipeline]") {
  const Model model = pipeline(on_pairs(R"(t: {op: ReduceMax, with: {keepdims: 0}, in: [x, [1]]}
  top: {op: ReduceMax, in: [x, [0]]}
  centred: {op: Sub, in: [x, top]}
  s: {op: Neg, in: centred, when: t < 3, else: x})"));
  CHECK(run(model, {"x=[[5,6],[0,1]]"}) == "out=[[5, 6], [5, 5]]");
  CHECK_THAT(Engine().compile(model).row_mixer().value_or(""),
             Contains(R"(step "top", ReduceMax)"));
}

TEST_CASE_METHOD(PipelineFolder, "a failed member fails the run by name", "[pipeline]") {
  const Model model = pipeline(on_pairs("s: {ensemble: [double.onnx, picky.onnx], in: x}"));
  CHECK_THAT(
      problem([&] { run(model, {"x=[[0,9]]"}); }),
      Catch::StartsWith(R"(p.yaml:4:3: step "s", ensemble: member 2 (picky.onnx): Gather "y")"));
  CHECK(run(model.select({"s/2/index"}), {"x=[[0,9]]"}) == "s/2/index=[[0, 9]]");
}

TEST_CASE_METHOD(PipelineFolder, "some outputs need only their own steps and inputs",
                 "[pipeline]") {
  const Model model = pipeline(R"(
inputs:
  x: float[batch,2]
  z: float[batch,2]
steps:
  a: {model: picky.onnx, in: x}
  b: {model: minus.onnx, in: [x, z]}
outputs: [a, b]
)");
  CHECK(run(model.select({"b"}), {"x=[[9,9]]", "z=[[1,2]]"}) == "b=[[8, 7]]");
  CHECK(run(model.select({"a/index", "a.y"}), {"x=[[1,0]]"}) == "a/index=[[1, 0]] a.y=[[20, 10]]");
  CHECK_THAT(problem([&] { run(model.select({"a/indx"}), {}); }),
             Contains(R"(did you mean "a/index")"));
  CHECK_THAT(problem([&] { run(model, {"x=[[0,0],[0,0]]", "z=[[1,2]]"}); }),
             Contains(R"(they disagree on the size "batch")"));
  CHECK_THAT(problem([&] {
               run(pipeline(on_pairs("s: {model: single.onnx, in: x}")), {"x=[[1,2],[3,4]]"});
             }),
             Contains(R"(step "s", input "x": it is float32[2,2], but must be float32[1,2])"));
}

TEST_CASE_METHOD(PipelineFolder, "pooling leaves out the padding", "[pipeline]") {
  for (const auto& [pool, expected] : std::vector<std::pair<std::string, std::string>>{
           {"mean", "[[1.5, -2]]"},
           {"cls", "[[0, -1]]"},
           {"max", "[[3, -1]]"},
           {"mean, normalize: true", "[[0.6, -0.8]]"}}) {
    const Model model =
        pipeline("inputs:\n  v: float[b,t,2]\n  m: int64[b,t]\nsteps:\n  s: {pool: " + pool +
                 ", in: {values: v, mask: m}}\noutputs: s");
    CHECK(run(model, {"v=[[[0,-1],[3,-3],[9,9]]]", "m=[[1,1,0]]"}) == "s=" + expected);
  }
}

TEST_CASE_METHOD(PipelineFolder, "a row of text never sees another's padding", "[pipeline]") {
  const std::string steps = R"(
inputs:
  text: string[batch]
steps:
  tokens: {tokenize: words, overflow: error, max_length: 6, in: text}
  real: {op: Cast, with: {to: float}, in: tokens.input_ids}
  s: {op: ReduceMin, with: {keepdims: 0}, in: [real, [1]]}
outputs: s)";
  write("inner.yaml", steps);
  const std::string outer =
      "inputs:\n  text: string[batch]\nsteps:\n  s: {ensemble: [inner.yaml, inner.yaml], in: "
      "text}\noutputs: s";
  const Model model = pipeline(GENERATE(false, true) ? outer : steps);
  CHECK(run(model, {"text=a b a", "text=", "text=?", "text=b"}) == "s=[2, 2, 1, 2]");
  CHECK(error_of([&] { run(model, {"text=a", "text=a a a a a", "text=a b"}); }).row() == 1);
}

TEST_CASE_METHOD(PipelineFolder, "a large batch runs in bounded memory", "[pipeline]") {
  const Model model = pipeline(on_pairs(R"(tiled: {op: Tile, in: [x, [1, 4096]]}
  s: {op: ReduceMax, with: {keepdims: 0}, in: [tiled, [1]]})"));
  const Tensor x = random_tensor({4000, 2});
  const Engine engine({.threads = 2, .memory_budget = size_t{32} << 20});
  const Tensor result = engine.compile(model).run({x})[0];
  std::vector<float> expected;
  for (int64_t i = 0; i < x.count(); i += 2)
    expected.push_back(std::max(x.data<float>()[i], x.data<float>()[i + 1]));
  CHECK(identical(result, floats(expected)));
}

}  // namespace
}  // namespace troupe::test
