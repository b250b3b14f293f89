#include <catch2/catch.hpp>
#include <cmath>
#include <random>

#include "memory/check.hpp"
#include "tests/graph/each_target.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

/// Runs on one thread and on three, which must give the same bits.
Tensor run(const Model& model, const std::vector<Input>& inputs) {
  Tensor result = Engine({.threads = 1}).compile(model).run(inputs)[0];
  CHECK(identical(Engine({.threads = 3}).compile(model).run(inputs)[0], result));
  return result;
}

TEST_CASE_METHOD(EachTarget, "matrix products equal their definition", "[kernels]") {
  using Sizes = std::array<int64_t, 3>;
  for (const auto [m, k, n] : {Sizes{1, 1, 1},
                               {0, 4, 3},
                               {3, 0, 5},
                               {7, 33, 17},
                               {13, 1100, 130},
                               {205, 40, 70},
                               {1, 531, 450},
                               {2, 67, 200}}) {
    CAPTURE(m, k, n);
    const Tensor a = random_tensor({m, k});
    const Tensor b = random_tensor({k, n}, 2);
    const Tensor expected(DType::float32, {m, n});
    const float* x = a.data<float>();
    const float* w = b.data<float>();
    for (int64_t at = 0; at < m * n; ++at) {
      double sum = 0;
      for (int64_t i = 0; i < k; ++i) sum += double{x[at / n * k + i]} * w[i * n + at % n];
      expected.data<float>()[at] = static_cast<float>(sum);
    }
    const std::string body = " => (float[m,n] y) { y = MatMul(a, b) }";
    CHECK(difference(run(model_of("(float[m,k] a, float[k,n] b)" + body), {a, b}), expected) <
          2e-6);
    CHECK(difference(run(model_of("(float[m,k] a)" + body, {{"b", b}}), {a}), expected) < 2e-6);
  }
}

TEST_CASE_METHOD(EachTarget, "packed convolutions equal oneDNN's", "[kernels]") {
  struct Case {
    Shape input;
    Shape weights;
    std::string attributes;
  };
  for (const auto& [input, weights, attributes] : std::vector<Case>{
           {{2, 3, 17, 15}, {20, 3, 7, 7}, "strides = [2, 2], pads = [3, 3, 3, 3]"},
           {{2, 16, 13, 18}, {80, 16, 3, 3}, "pads = [1, 0, 2, 1]"},
           {{1, 272, 5, 7}, {272, 272, 3, 3}, "auto_pad = \"SAME_UPPER\""},
           {{1, 16, 1, 1}, {16, 16, 3, 3}, "pads = [1, 1, 1, 1]"},
           {{3, 21, 6, 5}, {9, 21, 1, 1}, "group = 1"},
           {{1, 8, 1, 1}, {4, 8, 1, 1}, "strides = [3, 3], pads = [1, 1, 0, 0]"},
           {{1, 8, 9, 9}, {5, 8, 1, 1}, "strides = [2, 2]"},
           {{2, 101, 9, 8}, {101, 1, 3, 3}, "group = 101, strides = [2, 1], pads = [1, 1, 1, 1]"},
           {{1, 12, 11, 9}, {18, 4, 3, 2}, "group = 3, dilations = [2, 3], pads = [2, 1, 0, 3]"},
           {{1, 132, 12, 9}, {66, 12, 3, 3}, "group = 11, pads = [1, 1, 1, 1]"},
           {{2, 5, 40}, {7, 5, 4}, "strides = [3], auto_pad = \"SAME_LOWER\""},
           {{1, 2, 5, 6, 4}, {3, 2, 2, 3, 2}, "pads = [1, 0, 1, 0, 1, 1]"}}) {
    CAPTURE(to_string(input), to_string(weights), attributes);
    const Tensor x = random_tensor(input);
    const Tensor w = random_tensor(weights, 2);
    const Tensor b = random_tensor({weights[0]}, 3);
    const auto body =
        fmt::format(" => (float[] y) {{ c = Conv<{}>(x, w, b)  y = Relu(c) }}", attributes);
    const Tensor expected =
        run(model_of(fmt::format("(float{} x, float[] w){}", to_string(input), body), {{"b", b}}),
            {x, w});
    const Model packed =
        model_of(fmt::format("(float{} x){}", to_string(input), body), {{"w", w}, {"b", b}});
    CHECK(difference(run(packed, {x}), expected) < 2e-5);
  }
}

TEST_CASE_METHOD(EachTarget, "3 by 3 depthwise convolutions equal oneDNN's", "[kernels]") {
  const Tensor w = random_tensor({32, 1, 3, 3}, 2);
  for (int i = 0; i < 2 * 3 * 3; ++i) {
    const auto body = fmt::format(
        " => (float[] y) {{ y = Conv<group = 32, strides = [2, {}], pads = [1, {}, 2, {}]>(x, w) "
        "}}",
        1 + i % 2, i / 2 % 3, i / 6);
    const Model plain = model_of("(float[1,32,4,n] x, float[] w)" + body);
    const Model packed = model_of("(float[1,32,4,n] x)" + body, {{"w", w}});
    for (const int64_t width : {3, 4, 11}) {
      CAPTURE(body, width);
      const Tensor x = random_tensor({1, 32, 4, width});
      CHECK(difference(run(packed, {x}), Engine().compile(plain).run({x, w})[0]) < 1e-6);
    }
  }
}

TEST_CASE_METHOD(EachTarget, "vector functions are accurate, and keep NaN", "[kernels]") {
  std::vector<float> points{0, NAN, INFINITY, -INFINITY, 88.5F, 89, -200, 1e30F, -1e30F, 1e-20F};
  for (int i = -2000; i <= 2000; ++i) points.push_back(static_cast<float>(i * std::abs(i)) * 2e-5F);
  using Function = double (*)(double);
  for (const auto& [name, function] : std::map<std::string, Function>{
           {"Exp", [](double x) { return std::exp(x); }},
           {"Tanh", [](double x) { return std::tanh(x); }},
           {"Log", [](double x) { return std::log(x); }},
           {"Softplus", [](double x) { return x > 700 ? x : std::log1p(std::exp(x)); }},
           {"Erf", [](double x) { return std::erf(x); }},
           {"Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
           {"Round", [](double x) { return std::nearbyint(x); }},
           {"Relu", [](double x) { return x < 0 ? 0 : x; }}}) {
    const Tensor y =
        run(model_of("(float[n] x) => (float[n] y) { y = " + name + "(x) }"), {floats(points)});
    double worst = 0;
    for (size_t i = 0; i < points.size(); ++i) {
      const double exact = function(points[i]);
      const auto expected = static_cast<float>(exact > 3.5e38 ? INFINITY : exact);
      worst =
          std::max(worst, difference(Tensor::scalar(y.data<float>()[i]), Tensor::scalar(expected)));
    }
    CAPTURE(name);
    CHECK(worst < 4e-7);
  }
}

TEST_CASE_METHOD(EachTarget, "float32 operators equal their float64 forms", "[kernels]") {
  for (const std::string nodes :
       {"y = ReduceMean<axes = [1]>(x)", "y = ReduceMean<axes = [2]>(x)",
        "y = ReduceMax<axes = [1]>(x)", "y = ReduceMin<axes = [2]>(x)", "y = ArgMax<axis = 2>(x)",
        "y = Sin(x)", "y = Cos(x)", "m = ReduceMax<axes = [1]>(x)  y = Less(x, m)",
        "m = ReduceMax<axes = [2]>(x)  y = Sub(x, m)",
        "m = ReduceMax<axes = [1]>(x)  y = Sub(m, x)"}) {
    for (const Shape& shape :
         {Shape{2, 700, 3}, {3, 300, 250}, {3, 1500, 3}, {3, 2, 4200}, {1, 1, 1}}) {
      CAPTURE(nodes, to_string(shape));
      const Tensor x = random_tensor(shape);
      x.data<float>()[x.count() / 2] = NAN;
      const Tensor actual = run(model_of("(float[a,b,c] x) => (float[] y) {" + nodes + "}"), {x});
      const Tensor wide = run(model_of("(double[a,b,c] x) => (double[] y) {" + nodes + "}"),
                              {x.as(DType::float64)});
      CHECK(difference(actual, wide.as(actual.dtype())) < 2e-6);
    }
  }
}

TEST_CASE("ArgMax and ArgMin find the same along any axis", "[kernels]") {
  const Tensor x = random_tensor({2, 9, 300});
  for (int64_t i = 0; i < x.count(); ++i) {
    x.data<float>()[i] = i % 37 == 0 ? NAN : std::round(x.data<float>()[i] * 2);
  }
  for (const char* op : {"ArgMax<", "ArgMin<", "ArgMax<select_last_index = 1, "}) {
    const auto found = [&](const char* order, int axis) {
      return run(
          model_of(fmt::format("(float[a,b,c] x) => (int64[] y) {{ t = Transpose<perm = {}>(x)"
                               " y = {}keepdims = 0, axis = {}>(t) }}",
                               order, op, axis)),
          {x});
    };
    CHECK(identical(found("[0, 1, 2]", 1), found("[0, 2, 1]", 2)));
  }
}

TEST_CASE_METHOD(EachTarget, "fused attention equals its parts", "[kernels]") {
  const Model model = model_of(
      R"((float[b,2,q,5] q, float[b,k,2,5] k, float[b,2,k,19] v, bool[b,1,1,k] m, float[q,k] bias) => (float[] y) {
      kt = Transpose<perm = [0, 2, 3, 1]>(k)  s = MatMul(q, kt)  masked = Where(m, s, low)
      biased = Add(bias, masked)  p = Softmax(biased)  y = MatMul(p, v) })",
      {{"low", Tensor::scalar(-INFINITY)}});
  for (const int64_t keys : {1, 16, 75}) {
    const Tensor mask = random_tensor({2, 1, 1, keys}, 4).as(DType::boolean);
    for (int64_t i = 1; i < 2 * keys; i += 3) mask.data<bool>()[i] = false;
    const std::vector<Input> inputs{
        random_tensor({2, 2, 100, 5}), random_tensor({2, keys, 2, 5}, 2),
        random_tensor({1, 2, keys, 19}, 3), mask, random_tensor({100, keys}, 5)};
    CHECK(nodes_run(Engine().compile(model), inputs) == "Attention");
    CHECK(difference(run(model, inputs), Engine({.fuse = false}).compile(model).run(inputs)[0]) <
          1e-6);
  }
}

TEST_CASE_METHOD(EachTarget, "attention leaves out only keys that have no weight", "[kernels]") {
  const Model model = model_of(
      R"((float[1,2,n,5] q, float[1,2,5,n] k, float[1,2,n,70] v, float[r,n] bias) => (float[] y) {
      s = MatMul(q, k)  biased = Add(bias, s)  p = Softmax(biased)  y = MatMul(p, v) })");
  constexpr int64_t n = 100;
  using Rule = float (*)(int64_t, int64_t);
  for (const auto& [rows, rule] : std::vector<std::pair<int64_t, Rule>>{
           {n, [](int64_t row, int64_t key) { return key > row ? -INFINITY : 0.0F; }},
           {n, [](int64_t row, int64_t key) { return key > 98 - row ? -3e38F : 0.0F; }},
           {1, [](int64_t, int64_t key) { return key > 20 || key == 3 ? -1e9F : 0.0F; }},
           {1, [](int64_t, int64_t key) { return key > 20 ? -1e9F : -0.9999e9F; }},
           {1, [](int64_t, int64_t) { return -INFINITY; }}}) {
    const Tensor bias(DType::float32, {rows, n});
    for (int64_t at = 0; at < rows * n; ++at) bias.data<float>()[at] = rule(at / n, at % n);
    const std::vector<Input> inputs{random_tensor({1, 2, n, 5}), random_tensor({1, 2, 5, n}, 2),
                                    random_tensor({1, 2, n, 70}, 3), bias};
    CHECK(difference(run(model, inputs), Engine({.fuse = false}).compile(model).run(inputs)[0]) <
          1e-6);
  }
}

TEST_CASE("pooling is the same in either layout", "[kernels]") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the cases must repeat.
  const auto upto = [&](unsigned most) { return 1 + static_cast<int64_t>(random() % most); };
  const Initializers identity{{"w", Tensor::of<float>({2, 2, 1, 1}, {1, 0, 0, 1})}};
  for (int round = 0; round < 60; ++round) {
    const int64_t kernel = upto(5);
    const std::array kinds{"MaxPool<", "MaxPool<dilations = [1, 2], ", "AveragePool<",
                           "AveragePool<count_include_pad = 1, "};
    const auto pool = fmt::format(
        "y = {}kernel_shape = [2, {}], strides = [{}, {}], pads = [1, {}, 0, {}], ceil_mode = {}>",
        kinds.at(random() % 4), kernel, upto(2), upto(round % 4 == 0 ? 20 : 3), upto(5) % kernel,
        upto(5) % kernel, random() % 2);
    const Tensor x = random_tensor({2, 2, 1 + upto(4), 8 + upto(40)});
    CAPTURE(pool, describe(x));
    const auto pooled = [&](const char* before) {
      const auto graph =
          fmt::format("(float[n,2,h,v] x) => (float[] y) {{ {} {}(c) }}", before, pool);
      return run(model_of(graph, identity), {x});
    };
    CHECK(difference(pooled("c = Identity(x)"), pooled("c = Conv(x, w)")) < 1e-6);
  }
}

}  // namespace
}  // namespace troupe::test
