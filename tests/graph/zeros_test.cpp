#include <cmath>

#include "graph/kernels/gemm_sparse.hpp"
#include "graph/kernels/packed_weights.hpp"
#include "graph/ops/weighted.hpp"
#include "graph/passes/passes.hpp"
#include "memory/check.hpp"
#include "tests/graph/each_target.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

/// Not negative, and zero but for about `share` of the elements.
Tensor rectified(const Shape& shape, float share) {
  Tensor tensor = random_tensor(shape);
  for (float& x : tensor.elements<float>()) x = std::max(x - (1 - 2 * share), 0.0F);
  return tensor;
}

/// Runs `nodes` on an `r` that is known to be rectified, and on one that is not known to be.
void check_same_bits(const std::string& type, const std::string& nodes, const Initializers& weights,
                     const Tensor& r) {
  const auto run = [&](const std::string& start, size_t threads) {
    const std::string graph = fmt::format("({} x) => (float[] y) {{ {} {} }}", type, start, nodes);
    return Engine({.threads = threads}).compile(model_of(graph, weights)).run({r})[0];
  };
  const Tensor expected = run("r = Identity(x)", 1);
  CHECK(identical(run("r = Relu(x)", 1), expected));
  CHECK(identical(run("r = Relu(x)", 3), expected));
}

TEST_CASE_METHOD(EachTarget, "zeros are skipped where they are many", "[zeros]") {
  constexpr int64_t m = 20;
  constexpr int64_t k = 200;
  const Tensor b = random_tensor({k, 131}, 2);
  const Tensor packed = pack_exactly({b.data<float>(), 131}, k, 131);
  const Tensor c(DType::float32, {m, 131});
  const auto columns_done = [&](float share) {
    const Tensor a = rectified({m, k}, share);
    return sparse_gemm({m, 131, k, a.data<float>(), k, packed.data<float>(), c.data<float>(), 131});
  };
  CHECK(columns_done(0.2F) == 128);
  CHECK(columns_done(0.9F) == 0);
}

TEST_CASE_METHOD(EachTarget, "skipping zeros changes no bit of a product", "[zeros]") {
  using Sizes = std::array<int64_t, 3>;
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const auto [m, k, n] :
         {Sizes{1, 1100, 128}, {7, 67, 531}, {205, 40, 64}, {13, 600, 115}}) {
      CAPTURE(dtype, m, k, n);
      const Initializers weights{{"w", random_tensor({k, n}, 2).as(dtype).as(DType::float32)},
                                 {"b", random_tensor({n}, 3)},
                                 {"other", random_tensor({m, n}, 4)}};
      const std::string type = fmt::format("float[{},{}]", m, k);
      const Tensor r = rectified({m, k}, 0.1F);
      r.data<float>()[m * k - 1] = m == 1 ? 1 : NAN;
      check_same_bits(type, "y = MatMul(r, w)", weights, r);
      check_same_bits(type, "p = MatMul(r, w)  q = Add(p, b)  y = Tanh(q)", weights, r);
      check_same_bits(type, "p = MatMul(r, w)  q = Add(p, b)  s = Add(q, other)  y = Relu(s)",
                      weights, r);
    }
  }
}

TEST_CASE_METHOD(EachTarget, "skipping zeros changes no bit of a convolution", "[zeros]") {
  const std::vector<std::pair<std::string, Shape>> cases{
      {"<group = 1>", {80, 272, 1, 1}},
      {"<strides = [2, 2], pads = [1, 1, 1, 1]>", {64, 272, 3, 3}},
      {"<group = 2>", {128, 136, 1, 1}},
      {"<pads = [1, 1, 1, 1]>", {256, 272, 3, 3}}};
  for (const auto& [attributes, shape] : cases) {
    CAPTURE(attributes);
    check_same_bits("float[1,272,5,6]", "y = Conv" + attributes + "(r, w, b)",
                    {{"w", random_tensor(shape, 2)}, {"b", random_tensor({shape[0]}, 3)}},
                    rectified({1, 272, 5, 6}, 0.05F));
  }
}

TEST_CASE("zero times a weight that is not finite is still NaN", "[zeros]") {
  const Tensor w = random_tensor({100, 64});
  w.data<float>()[99 * 64 + 63] = GENERATE(INFINITY, -INFINITY, NAN);
  const Model model =
      model_of("(float[2,100] x) => (float[] y) { r = Relu(x)  y = MatMul(r, w) }", {{"w", w}});
  const Tensor y = Engine().compile(model).run({rectified({2, 100}, 0)})[0];
  CHECK(y.data<float>()[62] == 0);
  CHECK(std::isnan(y.data<float>()[63]));
}

TEST_CASE("zeros are expected after a rectifier, and only there", "[zeros]") {
  const auto [nodes, expected] = GENERATE(table<std::string, bool>({
      {"r = Relu(x)", true},
      {"r = Clip(x, zero, six)", true},
      {"p = MatMul(x, v)  r = Relu(p)", true},
      {"p = Relu(x)  r = Mul(p, p)", true},
      {"p = Relu(x)  r = Transpose(p)", true},
      {"r = Tanh(x)", false},
      {"p = Relu(x)  r = Add(p, six)", false},
      {"r = MatMul(x, v)", false},
  }));
  CAPTURE(nodes);
  Graph graph = model_of("(float[8,8] x) => (float[] y) { " + nodes + "  y = MatMul(r, w) }",
                         {{"v", random_tensor({8, 8})},
                          {"w", random_tensor({8, 8}, 2)},
                          {"zero", Tensor::scalar(0.0F)},
                          {"six", Tensor::scalar(6.0F)}})
                    .graph();
  normalize(graph);
  optimize(graph, true, false);
  const Node& product = graph.nodes.back();
  REQUIRE(product.as<Weighted>() != nullptr);
  static_cast<void>(graph.constant(product.input(Weighted::weights))->read());
  CHECK(product.as<Weighted>()->skips_zeros() == expected);
}

}  // namespace
}  // namespace troupe::test
