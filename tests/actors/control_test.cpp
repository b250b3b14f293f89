#include <catch2/catch.hpp>

#include "tests/support.hpp"

namespace troupe::test {
namespace {

TEST_CASE("If runs one branch, and a fault in it is located", "[control]") {
  const Predictor predictor =
      Engine().compile(model_of(R"((bool c, float[n] x) => (float[] z) {
      d = Add(x, x)
      y = If(c) <then_branch = t () => (float[] a) { a = MatMul(d, w) },
                 else_branch = e () => (float[] b) { b = Concat<axis = 0>(d, x) }>
      z = Neg(y) })",
                                {{"w", Tensor::of<float>({2, 1}, {1, 10})}}));
  const auto run = [&](bool c, const Tensor& x) {
    return predictor.run({Tensor::scalar(c), x})[0].to_vector<float>();
  };
  CHECK(run(true, floats({1, 2})) == std::vector<float>{-42});
  CHECK(run(false, floats({3})) == std::vector<float>{-6, -3});
  CHECK_THROWS_WITH(
      run(true, floats({3})),
      Catch::EndsWith(R"(If "y": then_branch: MatMul "a": [1] x [2,1], inner sizes differ)"));
}

TEST_CASE("Loop carries growing values, stacks items and obeys both limits", "[control]") {
  const Engine engine;
  const Predictor predictor = engine.compile(
      model_of(R"((int64 trips, int64 end, int64[n] start) => (int64[] all, int64[] squares) {
      all, squares = Loop(trips, yes, start) <body = b (int64 i, bool c, int64[] seen) => (bool go, int64[] more, int64 square) {
        item = Unsqueeze(i, zero)  more = Concat<axis = 0>(seen, item)  square = Mul(i, i)  go = Less(i, end) }> })",
               {{"yes", Tensor::scalar(true)}, {"zero", ints({0})}}));
  const auto run = [&](int64_t trips, int64_t end) {
    return predictor.run({Tensor::scalar(trips), Tensor::scalar(end), ints({7})});
  };
  CHECK(identical(run(3, 9)["all"], ints({7, 0, 1, 2})));
  CHECK(identical(run(9, 3)["squares"], ints({0, 1, 4, 9})));
  CHECK(identical(run(0, 9)["all"], ints({7})));
  CHECK(identical(run(0, 9)["squares"], ints({})));
  CHECK(run(5000, 9999)["all"].elements<int64_t>().back() == 4999);
  CHECK(engine.memory().peak_bytes < 500000);
}

TEST_CASE("nested controls see every outer scope, and a carried value may change rank",
          "[control]") {
  const Predictor predictor = Engine().compile(model_of(
      R"((int64 trips, float[1] x) => (float[] y) {
      y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] v) => (bool c, float[] next) {
        first = Less(i, one)
        next = If(first) <then_branch = t () => (float[] p) { p = Unsqueeze(v, zero) },
                          else_branch = e () => (float[] q) { q = Add(v, x) }> }> })",
      {{"yes", Tensor::scalar(true)}, {"zero", ints({0})}, {"one", Tensor::scalar(int64_t{1})}}));
  CHECK(identical(predictor.run({Tensor::scalar(int64_t{4}), floats({2})})[0],
                  Tensor::of<float>({1, 1}, {8})));
}

TEST_CASE("sizes that depend on data start a new region", "[control]") {
  const Predictor predictor = Engine().compile(model_of(R"((float[n] x) => (float[] y) {
      r = Relu(x)  at = NonZero(r)  picked = Gather(r, at)  size = Size(at)  count = Cast<to = 1>(size)  y = Mul(picked, count) })"));
  CHECK(identical(predictor.run({floats({-1, 2, 0, 3})})[0], Tensor::of<float>({1, 2}, {4, 6})));
  CHECK(predictor.run({floats({-1, -2, 0, -3})})[0].shape() == Shape{1, 0});
  CHECK(predictor.plan({floats({1})}).regions == 2);
}

}  // namespace
}  // namespace troupe::test
