#include <catch2/catch.hpp>

#include "graph/kernels/packed_weights.hpp"
#include "memory/check.hpp"
#include "tests/graph/each_target.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

TEST_CASE("bf16 rounds only the weights that it halves, and nothing else", "[products]") {
  const int64_t n = GENERATE(128, 531, 10, 100);
  const bool halved = n > 100;
  const Tensor a = random_tensor({3, 256});
  const Tensor b = random_tensor({256, n}, 2);
  const auto model = [](const Tensor& weights) {
    return model_of("(float[m,k] a) => (float[m,n] y) { y = MatMul(a, b) }", {{"b", weights}});
  };
  const auto measure = [&](Precision precision, const Tensor& weights) {
    const Engine engine({.precision = precision});
    const Predictor predictor = engine.compile(model(weights));
    return std::pair(predictor.run({a})[0], engine.memory().weight_bytes);
  };
  const auto [exact, exact_bytes] = measure(Precision::fp32, b);
  const auto [rounded, rounded_bytes] = measure(Precision::bf16, b);
  const Tensor by_hand = halved ? b.as(DType::bfloat16).as(DType::float32) : b;
  CHECK(identical(rounded, measure(Precision::fp32, by_hand).first));
  CHECK(identical(rounded, exact) == !halved);
  CHECK((rounded_bytes < exact_bytes * 6 / 10) == halved);
}

TEST_CASE_METHOD(EachTarget, "weights that fit in 16 bits stay so, and give the same bits",
                 "[products]") {
  using Sizes = std::array<int64_t, 3>;
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
    for (const auto [m, k, n] : {Sizes{1, 7, 64}, {13, 1100, 128}, {5, 33, 531}, {50, 600, 531}}) {
      CAPTURE(dtype, m, k, n);
      const Tensor a = random_tensor({m, k});
      const Tensor b = random_tensor({k, n}, 2).as(dtype).as(DType::float32);
      const Tensor packed = pack_exactly({b.data<float>(), n}, k, n);
      CHECK(packed.dtype() == dtype);

      const std::string body = " => (float[m,n] y) { y = MatMul(a, b) }";
      const Engine engine({.threads = 2});
      CHECK(identical(
          engine.compile(model_of("(float[m,k] a)" + body, {{"b", b}})).run({a})[0],
          engine.compile(model_of("(float[m,k] a, float[k,n] b)" + body)).run({a, b})[0]));

      std::vector<float> column(static_cast<size_t>(k));
      for (const int64_t j : {int64_t{0}, int64_t{21}, n - 1}) {
        unpack_column(packed, k, n, j, column.data());
        CHECK(column.front() == b.data<float>()[j]);
        CHECK(column.back() == b.data<float>()[(k - 1) * n + j]);
      }
      b.data<float>()[k * n - 1] = 0.1F;
      CHECK(pack_exactly({b.data<float>(), n}, k, n).dtype() == DType::float32);
    }
  }
}

TEST_CASE("products fuse through the Reshapes that exporters put around them", "[products]") {
  const Initializers weights{{"w1", random_tensor({8, 8}, 1)},
                             {"w2", random_tensor({8, 8}, 2)},
                             {"w3", random_tensor({8, 8}, 3)},
                             {"b", random_tensor({8}, 4)},
                             {"mask", random_tensor({3, 1, 5, 5}, 5)},
                             {"rows", ints({-1, 8})},
                             {"flat", ints({3, 5, 8})},
                             {"cut", ints({3, 5, 2, 4})},
                             {"fold", ints({6, 5, 4})},
                             {"apart", ints({3, 2, 5, 5})},
                             {"together", ints({6, 5, 5})},
                             {"heads", ints({3, 2, 5, 4})}};
  std::string scores;
  for (const int i : {1, 2, 3}) {
    scores += fmt::format(
        "p{0} = MatMul(x, w{0})  c{0} = Reshape(p{0}, cut)"
        "  t{0} = Transpose<perm = [0, 2, 1, 3]>(c{0})  f{0} = Reshape(t{0}, fold)\n",
        i);
  }
  scores += "kt = Transpose<perm = [0, 2, 1]>(f2)  s = MatMul(f1, kt)\n";
  const std::string mix =
      " o = MatMul(p, f3)  h = Reshape(o, heads)  t = Transpose<perm = [0, 2, 1, 3]>(h)"
      " y = Reshape(t, flat)";
  const auto [nodes, expected] = GENERATE_COPY(table<std::string, std::string>({
      {scores + "p = Softmax(s)" + mix, "Attention Linear"},
      {scores +
           "a = Reshape(s, apart)  m = Add(a, mask)  f = Reshape(m, together)  p = Softmax(f)" +
           mix,
       "Attention Linear"},
      {"r = Reshape(x, rows)  g = Gemm(r, w1, b)  f = Reshape(g, flat)  a = Add(f, x)  y = Relu(a)",
       "Linear"},
  }));
  CAPTURE(nodes);
  const Model model = model_of("(float[3,5,8] x) => (float[] y) { " + nodes + " }", weights);
  const Tensor x = random_tensor({3, 5, 8});
  const Predictor fused = Engine().compile(model);
  CHECK(nodes_run(fused, {x}) == expected);
  CHECK(difference(fused.run({x})[0], Engine({.fuse = false}).compile(model).run({x})[0]) < 2e-6);
}

}  // namespace
}  // namespace troupe::test
