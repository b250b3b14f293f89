#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <random>

#include "graph/graph.hpp"
#include "graph/kernels/integer_conv.hpp"
#include "graph/passes/passes.hpp"
#include "graph/rows.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

/// Mostly the extremes, which are what saturates a 16-bit sum.
Tensor random_bytes(DType dtype, const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  Tensor tensor(dtype, shape);
  constexpr std::array<uint8_t, 4> extremes{0, 127, 128, 255};
  std::generate_n(tensor.data<uint8_t>(), tensor.count(), [&] {
    return random() % 3 == 0 ? static_cast<uint8_t>(random()) : extremes[random() % 4];
  });
  return tensor;
}

TEST_CASE("integer products are exact, with and without VNNI", "[quantization]") {
  const DType a_type = GENERATE(DType::uint8, DType::int8);
  const DType b_type = GENERATE(DType::uint8, DType::int8);
  // Two weights of 64 are the most that a 16-bit sum can take, and get a kernel of their own.
  const int largest = GENERATE(64, 65, 128);
  for (const auto [m, n, k] : std::vector<std::array<int64_t, 3>>{
           {1, 1, 1}, {3, 5, 0}, {7, 17, 6}, {5, 130, 64}, {101, 48, 33}, {13, 64, 700}}) {
    const Tensor a = random_bytes(a_type, {m, k}, 1);
    const Tensor b = random_bytes(b_type, {k, n}, 2);
    const int flip = b_type == DType::uint8 ? 0x80 : 0;
    for (uint8_t& byte : std::span(b.data<uint8_t>(), b.bytes())) {
      byte = static_cast<uint8_t>(
          std::clamp<int>(static_cast<int8_t>(byte ^ flip), -largest, largest) ^ flip);
    }
    const auto zeros = random_bytes(b_type, {n}, 3).to_vector<int32_t>();
    const auto as = a.to_vector<int32_t>();
    const auto bs = b.to_vector<int32_t>();
    const auto at = [](const auto& list, int64_t i) { return list[static_cast<size_t>(i)]; };
    std::vector<int32_t> expected(static_cast<size_t>(m * n));
    for (int64_t i = 0; int32_t& sum : expected) {
      for (int64_t p = 0; p < k; ++p)
        sum += (at(as, i / n * k + p) - 9) * (at(bs, p * n + i % n) - at(zeros, i % n));
      ++i;
    }
    const IntegerFilters filters{b.data<uint8_t>(), b_type == DType::int8, n, k, 1, 1, n, 1, false,
                                 zeros.data()};
    std::vector<int32_t> packed(static_cast<size_t>(filters.packed_words()));
    filters.pack(packed.data());
    for (const bool vnni : {true, false}) {
      CAPTURE(m, n, k, vnni);
      std::vector<int32_t> sums(expected.size());
      ThisThread worker;
      integer_conv({.geometry = {m, k, n},
                    .groups = 1,
                    .in = a.data<uint8_t>(),
                    .input = {1, 9, a_type == DType::int8},
                    .packed_weights = packed.data(),
                    .out = sums.data(),
                    .allows_vnni = vnni},
                   worker);
      CHECK(sums == expected);
    }
  }
}

TEST_CASE("16-bit sums are used only where they fit", "[quantization]") {
  // Rows and weights that point the same way come to the bound, and some spans pass it.
  constexpr int64_t m = 120;
  constexpr int64_t n = 260;
  constexpr int64_t k = 200;
  const int zero = GENERATE(0, 131, 255);
  std::vector<uint8_t> a(m * k);
  std::vector<int8_t> b(k * n);
  for (int64_t at = 0; uint8_t& x : a) {
    const int64_t size = at / k / 6 * 3 + (at % k / 64 == 1 ? 0 : at % 3);
    x = static_cast<uint8_t>(zero + (zero > 128 ? -size : size));
    ++at;
  }
  for (int64_t at = 0; int8_t& w : b) {
    w = static_cast<int8_t>((at % n / 4) * (at % 2 == 0 ? 1 : -1));
    ++at;
  }
  // Two large neighbours would saturate, even for a row that is all at the zero point.
  if (GENERATE(false, true)) {
    b[70 * n + 2] = b[71 * n + 2] = 127;
    b[198 * n + 259] = b[199 * n + 259] = -128;
  }
  std::vector<int32_t> expected(m * n);
  for (size_t at = 0; at < expected.size(); ++at) {
    for (size_t i = 0; i < k; ++i) expected[at] += (a[at / n * k + i] - zero) * b[i * n + at % n];
  }
  const std::vector<int32_t> zeros(n);
  const IntegerFilters filters{
      reinterpret_cast<uint8_t*>(b.data()), true, n, k, 1, 1, n, 1, false, zeros.data()};
  std::vector<int32_t> packed(static_cast<size_t>(filters.packed_words()));
  filters.pack(packed.data());
  std::vector<int32_t> sums(expected.size());
  ThisThread worker;
  integer_conv({.geometry = {m, k, n},
                .groups = 1,
                .in = a.data(),
                .input = {1, zero, false},
                .packed_weights = packed.data(),
                .out = sums.data(),
                .allows_vnni = false},
               worker);
  CHECK(sums == expected);
}

TEST_CASE("quantising rounds halves to even and saturates", "[quantization]") {
  const Model model =
      model_of("(float[n] x) => (int8[n] y) { y = QuantizeLinear(x, scale, zero) }",
               {{"scale", Tensor::scalar(2.0F)}, {"zero", Tensor::scalar<int8_t>(1)}});
  const Tensor y = Engine().compile(model).run({floats({1, 3, -1, -3, 1e30F, -INFINITY, NAN})})[0];
  CHECK(y.to_vector<int>() == std::vector{1, 3, 1, -1, 127, -128, -128});
}

TEST_CASE("dynamic quantisation mixes rows, and static does not", "[quantization]") {
  const auto mixer = [](const std::string& nodes) {
    Graph graph =
        model_of("(float[n, 4] x) => (float[n, 4] y) {" + nodes + " y = DequantizeLinear(q, s) }",
                 {{"one", Tensor::scalar(1.0F)}})
            .graph();
    normalize(graph);
    return find_row_mixer(graph).value_or("");
  };
  CHECK_THAT(mixer("q, s, z = DynamicQuantizeLinear(x)"), Catch::Contains("DynamicQuantizeLinear"));
  CHECK(mixer("s = Identity(one)  q = QuantizeLinear(x, s)").empty());
}

TEST_CASE("quantised layers run on the integer kernel and keep their meaning", "[quantization]") {
  const DType dtype = GENERATE(DType::uint8, DType::int8);
  // Scales are powers of two, so that every way to compute these is exact.
  std::vector<float> scales(24, 1.0F / 64);
  scales[5] = scales[20] = 1.0F / 128;
  const Initializers constants{{"s", Tensor::scalar(1.0F / 32)},
                               {"z", Tensor::scalar(7).as(dtype)},
                               {"ys", Tensor::scalar(0.25F)},
                               {"ws", floats(scales)},
                               {"wz", random_bytes(dtype, {24}, 1)},
                               {"bias", random_bytes(DType::int8, {24}, 2).as(DType::float32)}};
  struct Case {
    Shape weights;
    std::string nodes;
    std::string expected;
  };
  const std::string both =
      "q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  b = DequantizeLinear<axis = "
      "0>(w, ws, wz) ";
  const std::string ending = " r = QuantizeLinear(c, ys, z)  y = DequantizeLinear(r, ys, z)";
  const std::string convolution = "DequantizeLinear IntegerConv QuantizeLinear Relayout Relayout";
  const std::vector<Case> cases{
      {{24, 11},
       both + "t = Transpose(b)  m = MatMul(a, t)  p = Add(m, bias)  y = Abs(p)",
       "IntegerLinear QuantizeLinear"},
      {{24, 24, 3, 2},
       both + "p = Conv<pads = [1, 2, 0, 1], strides = [2, 1]>(a, b, bias)  c = Relu(p)" + ending,
       convolution},
      {{24, 8, 2, 2},
       both + "p = Conv<group = 3, dilations = [1, 2]>(a, b)  c = Neg(p)" + ending,
       convolution},
      {{24, 1, 3, 3},
       both + "c = Conv<group = 24, pads = [1, 1, 1, 1]>(a, b, bias)" + ending,
       convolution},
      {{24, 24, 1, 1},
       both +
           "p = Conv(a, b)  u = QuantizeLinear(p, ys, z)  v = DequantizeLinear(u, ys, z)  c = "
           "Add(v, a)" +
           ending,
       "DequantizeLinear IntegerConv QuantizeLinear QuantizedElementwise Relayout Relayout"},
      {{11, 24},
       "q = QuantizeLinear(x, s, z)  r = QLinearMatMul(q, s, z, w, ws, wz, ys, z)  y = "
       "DequantizeLinear(r, ys, z)",
       "DequantizeLinear IntegerLinear QuantizeLinear"},
      {{11, 24},
       "q, d, e = DynamicQuantizeLinear(x)  m = MatMulInteger(q, w, e, wz)  c = Cast<to = "
       "1>(m)  f = Mul(d, ws)  y = Mul(c, f)",
       "DynamicQuantizeLinear IntegerLinear"},
  };
  for (const Case& given : cases) {
    CAPTURE(given.nodes);
    const Tensor x = random_tensor({2, 24, 9, 11});
    const Tensor w = random_bytes(dtype, given.weights, 3);
    Initializers with_weights = constants;
    with_weights["w"] = w;
    const Predictor fixed = Engine().compile(
        model_of("(float[n, 24, 9, 11] x) => (float[] y) {" + given.nodes + "}", with_weights));
    // Weights that are an input take the general operators.
    const auto open = fmt::format("(float[n, 24, 9, 11] x, {}{} w) => (float[] y) {{ {} }}",
                                  name_of(dtype), to_string(given.weights), given.nodes);
    CHECK(nodes_run(fixed, {x}) == given.expected);
    CHECK(difference(fixed.run({x})[0],
                     Engine().compile(model_of(open, constants)).run({x, w})[0]) == 0);
  }
}

TEST_CASE("MatMulInteger broadcasts, with a zero point for each row", "[quantization]") {
  const Predictor predictor = Engine().compile(
      model_of("(uint8[] a, int8[] b, uint8[] z) => (int32[] y) { y = MatMulInteger(a, b, z) }"));
  const Tensor a = Tensor::of<uint8_t>({2, 2}, {1, 2, 30, 40});
  const Tensor b = Tensor::of<int8_t>({2, 2, 1}, {1, 1, 0, -1});
  CHECK(identical(predictor.run({a, b, Tensor::of<uint8_t>({2}, {1, 30})})[0],
                  Tensor::of<int32_t>({2, 2, 1}, {1, 10, -1, -10})));
  CHECK_THAT(message_of([&] { predictor.run({a, b, Tensor::of<uint8_t>({3}, {1, 2, 3})}); }),
             Catch::Contains("the zero point uint8[3] does not fit"));
}

TEST_CASE("depthwise convolutions match the library's, alone and after a pointwise one",
          "[depthwise]") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the cases must repeat.
  const auto pick = [&](int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  const Engine engine({.threads = 3});
  for (int round = 0; round < 40; ++round) {
    const int64_t channels = pick(2, 150);
    const Shape kernel{channels, 1, pick(1, 4), round % 8 == 0 ? 2 : 2 * pick(1, 3) + 1};
    const Tensor x = random_tensor({pick(1, 2), 5, pick(7, 60), pick(13, 40)});
    const Initializers weights{{"p", random_tensor({channels, 5, 1, 1}, 2)},
                               {"d", random_tensor(kernel, 3)},
                               {"b", random_tensor({channels}, 4)}};
    const auto nodes = fmt::format(
        "=> (float[] y) {{ e = Conv(x, p, b)  r = Relu(e)  c = Conv<group = {}, strides = [{}, "
        "{}], "
        "dilations = [{}, {}], pads = [{}, {}, {}, {}]>(r, d, b)  y = Tanh(c) }}",
        channels, pick(1, 3), pick(1, 2), pick(1, 2), round % 5 == 0 ? 2 : 1, pick(0, 4),
        pick(0, 4), pick(0, 2), pick(0, 2));
    CAPTURE(nodes, describe(x), to_string(kernel));
    const Model model = model_of("(float[n, 5, h, w] x)" + nodes, weights);
    const Predictor fused = engine.compile(model);
    const Tensor expected =
        engine.compile(model_of("(float[] x, float[] p, float[] d, float[] b)" + nodes))
            .run({x, weights.at("p"), weights.at("d"), weights.at("b")})[0];
    CHECK(nodes_run(fused, {x}) == "ExpandedConv Relayout Relayout");
    CHECK(difference(fused.run({x})[0], expected) < 1e-5);
    CHECK(difference(Engine({.fuse = false}).compile(model).run({x})[0], expected) < 1e-5);
  }
}

}  // namespace
}  // namespace troupe::test
