// What the standard's own cases leave out: other element types, bad inputs, and batch rows.
#include <catch2/catch.hpp>
#include <cmath>

#include "apps/common/json_values.hpp"
#include "memory/check.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;

const Initializers& constants() {
  static const Initializers all{{"i0", ints({0})},
                                {"i1", ints({1})},
                                {"i2", ints({2})},
                                {"i9", ints({9})},
                                {"back", ints({2, 0})},
                                {"pads", ints({1, 0})},
                                {"n2", Tensor::scalar(int64_t{2})},
                                {"n0", Tensor::scalar(int64_t{0})},
                                {"switch", floats({0, 1})},
                                {"twice", floats({1, 1, 2})},
                                {"spread", floats({2, 1, 1})},
                                {"w", random_tensor({1, 16, 4}, 2)},
                                {"r", random_tensor({1, 16, 4}, 3)},
                                {"k", random_tensor({4, 4, 2}, 4)}};
  return all;
}

Predictor compile(const std::string& input, const std::string& nodes) {
  return Engine().compile(
      model_of(fmt::format("({} x) => (float[] y) {{ {} }}", input, nodes), constants()));
}

using Cases = std::vector<std::pair<std::string, std::string>>;

TEST_CASE("strings go through every operator that only moves or compares", "[operators]") {
  const Tensor x = Tensor::strings({3}, {"b", "10", "b"});
  for (const auto& [nodes, expected] : Cases{
           {"y = Gather(x, back)", R"(["b","b"])"},
           {"y = Concat<axis = 0>(x, x)", R"(["b","10","b","b","10","b"])"},
           {"y = Pad(x, pads)", R"(["","b","10","b"])"},
           {"y = Slice(x, i9, i9)", "[]"},
           {"u = Unsqueeze(x, i0)  y = Transpose(u)", R"([["b"],["10"],["b"]])"},
           {"f = Gather(x, i0)  y = Equal(x, f)", "[true,false,true]"},
           {"f = Gather(x, i1)  e = Equal(x, f)  g = Gather(x, i0)  y = Where(e, g, f)",
            R"(["10","b","10"])"},
           {"y = Unique(x)", R"(["10","b"])"},
           {"f = Gather(x, i1)  n = Cast<to = 7>(f)  m = Add(n, i2)  y = CastLike(m, x)",
            R"(["12"])"},
           {"s = SplitToSequence(x)  e = SequenceErase(s, n0)  y = ConcatFromSequence<axis = 0>(e)",
            R"(["10","b"])"},
           {"y = Scan<num_scan_inputs = 1, body = b (string s) => (string t) { t = Identity(s) "
            "}>(x)",
            R"(["b","10","b"])"}}) {
    CAPTURE(nodes);
    std::string actual = to_json(compile("string[n]", nodes).run({x}).value(0));
    std::erase(actual, ' ');
    CHECK(actual == expected);
  }
  CHECK_THROWS_WITH(compile("string[n]", "y = Cast<to = 1>(x)").run({x}),
                    Contains(R"(element 0, "b", is not a number)"));
  CHECK_THROWS_WITH(compile("string[n]", "y = Add(x, x)"), Contains("must hold numbers"));
}

TEST_CASE("an empty tensor's JSON is bounded", "[operators]") {
  CHECK(to_json(Tensor(DType::float32, {2, 0})) == "[[], []]");
  CHECK_THROWS_WITH(to_json(Tensor(DType::float32, {int64_t{1} << 40, 0})),
                    Catch::Contains("too many rows"));
}

TEST_CASE("a half-precision model runs as its float32 twin does", "[operators]") {
  const DType half = DType::float16;
  const Tensor w = random_tensor({600, 600}).as(half);
  const Tensor b = random_tensor({600}, 2).as(half);
  const Tensor x = random_tensor({3, 600}, 3).as(half);
  const std::string body =
      "[n,600] x) => (float[] y) { h = Gemm<transB = 1>(x, w, b)  r = Relu(h)  y = Softmax(r) }";
  const Predictor narrow = Engine().compile(model_of("(float16" + body, {{"w", w}, {"b", b}}));
  const Predictor wide = Engine().compile(
      model_of("(float" + body, {{"w", w.as(DType::float32)}, {"b", b.as(DType::float32)}}));
  CHECK(nodes_run(narrow, {x}) == "Cast Cast Linear Softmax");
  CHECK(identical(narrow.run({x})[0], wide.run({x.as(DType::float32)})[0].as(half)));
}

TEST_CASE("wide types keep their digits, and casts keep their rounding", "[operators]") {
  const auto run = [](const char* type, const char* nodes, const Tensor& x) {
    return compile(type, nodes).run({x})[0];
  };
  CHECK(run("int64[1]", "y = MatMul(x, x)", ints({3000000001})).item<int64_t>() ==
        9000000006000000001);
  CHECK(
      run("double[1]", "y = MatMul(x, x)", Tensor::of<double>({1}, {1 + 0x1p-40})).item<double>() ==
      1 + 0x1p-39);
  CHECK(run("float[1]", "h = Cast<to = 10>(x)  n = Neg(h)  y = Cast<to = 1>(n)", floats({2049}))
            .item<float>() == -2048);
  CHECK(identical(run("float[4]", "y = Cast<to = 7>(x)", floats({-1.9F, NAN, 3e9F, 1e30F})),
                  ints({-1, 0, 3000000000, INT64_MAX})));
  CHECK(identical(run("uint8[1,1,3]", "y = MaxPool<kernel_shape = [2]>(x)",
                      Tensor::of<uint8_t>({1, 1, 3}, {7, 255, 0})),
                  Tensor::of<uint8_t>({1, 1, 2}, {255, 255})));
}

TEST_CASE("inputs that do not fit an operator are refused", "[operators]") {
  for (const auto& [nodes, message] :
       Cases{{"y, i = TopK(x, i9)", "k is 9"},
             {"y = GatherND(x, i9)", "index 9 (element 0 of int64[1]) is out of range"},
             {"u = Gather(x, n0)  y = ScatterND(x, i9, u)", "out of range"},
             {"y = ScatterND(x, i0, x)", "but must be [4,4]"},
             {"y = Resize(x)", "either scales or sizes"},
             {"y = Resize(x, , switch)", "but must be [3]"},
             {R"(y = Einsum<equation = "ab->ba">(x))", "does not fit"},
             {R"(y = Einsum<equation = "abc->z">(x))", "is not valid"},
             {"y = LSTM<hidden_size = 5>(x, w, r)", "do not fit a hidden size of 5"},
             {"y = GRU(x, w, r)", "do not have 3 gates"},
             {"y = ConvTranspose<group = 3>(x, k)", "do not fit the input"},
             {"y = DFT(x)", "must hold a real or a complex number"},
             {"y = OneHot(i0, n2, twice)", "but must be [2]"},
             {"y = Scan<num_scan_inputs = 2, body = b (float s) => (float t) { t = Neg(s) }>(x)",
              "num_scan_inputs is 2"}}) {
    CAPTURE(nodes);
    const auto run = [&] { compile("float[n,4,4]", nodes).run({random_tensor({2, 4, 4})}); };
    CHECK_THAT(message_of(run), Contains(message));
  }
}

/// A rule may be too careful, but for these it must be right.
TEST_CASE("rows are called independent when a row alone gives what it does in a batch",
          "[operators]") {
  const Tensor x = random_tensor({3, 4, 4});
  const std::string time_first = "t = Transpose<perm = [1, 0, 2]>(x) ";
  for (const auto& [nodes, independent] : std::vector<std::pair<std::string, bool>>{
           {"y, i = TopK(x, i2)", true},
           {"y, i = TopK<axis = 0>(x, i1)", false},
           {"a = ArgMax<axis = 1>(x)  y = OneHot(a, i9, switch)", true},
           {R"(y = Resize<mode = "cubic">(x, , twice))", true},
           {"y = Resize(x, , spread)", false},
           {R"(y = Einsum<equation = "bij,bjk->bik">(x, x))", true},
           {R"(y = Einsum<equation = "bij,cij->bi">(x, x))", false},
           {"y = ConvTranspose(x, k)", true},
           {"y = Trilu(x)", true},
           {"f = Flatten(x)  y = Trilu(f)", false},
           {"y = Det(x)", true},
           {"y = Hardmax(x)", true},
           {"y = CumSum(x, n0)", false},
           {"y = LRN<size = 3>(x)", true},
           {"y = MeanVarianceNormalization<axes = [0, 2]>(x)", false},
           {"v, y = MaxPool<kernel_shape = [2]>(x)", false},
           {"y = RandomUniformLike(x)", false},
           {time_first + "o, h = LSTM(t, w, r)  y = Squeeze(h, i0)", true},
           {"y = LSTM<layout = 1>(x, w, r)", true},
           {"y = LSTM(x, w, r)", false}}) {
    CAPTURE(nodes);
    const Predictor predictor = compile("float[n,4,4]", nodes);
    CHECK(predictor.row_mixer().has_value() == !independent);
    if (!independent) continue;
    const Tensor last(DType::float32, {1, 4, 4}, x.data<float>() + 32, nullptr);
    const auto alone = predictor.run({last})[0].to_vector<float>();
    const auto all = predictor.run({x})[0].to_vector<float>();
    CHECK(alone == std::vector(all.end() - std::ssize(alone), all.end()));
    CHECK(predictor.run({random_tensor({0, 4, 4})})[0].count() == 0);
  }
}

TEST_CASE("Scan follows any axis in either direction", "[operators]") {
  const Predictor predictor = compile("int64[2,n]", R"(
      s, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
                  body = b (int64[] a, int64[] e) => (int64[] c, int64[] d) { c = Add(a, e)  d = Mul(c, i2) }>(pads, x))");
  CHECK(identical(predictor.run({ints({1, 2, 3, 4, 5, 6}).reshaped({2, 3})})[0],
                  ints({8, 12, 14, 12, 22, 30}).reshaped({2, 3})));
  CHECK(describe(predictor.run({ints({}).reshaped({2, 0})})[0]) == "int64[2,0]");
}

TEST_CASE("random operators draw from their distributions, anew on each run", "[operators]") {
  const Tensor x = Tensor::of({10000}, std::vector(10000, 0.25F));
  for (const auto& [nodes, mean] : std::map<std::string, double>{
           {"v = RandomUniformLike<low = 1.0, high = 2.0, seed = 1.0>(x)", 1.5},
           {"v = RandomNormal<shape = [10000], mean = -3.0, seed = 1.0>()", -3},
           {"v = Bernoulli<seed = 1.0>(x)", 0.25},
           {"u = Unsqueeze(switch, i0)  m = Multinomial<sample_size = 10000, seed = 1.0>(u)  v = "
            "Cast<to = 1>(m)",
            0.731}}) {
    CAPTURE(nodes);
    const std::string averaged = nodes + " y = ReduceMean(v)";
    const Predictor predictor = compile("float[n]", averaged);
    const Tensor first = predictor.run({x})[0];
    CHECK(std::abs(first.item<double>() - mean) < 0.03);
    CHECK(!identical(predictor.run({x})[0], first));
    CHECK(identical(compile("float[n]", averaged).run({x})[0], first));
  }
}

}  // namespace
}  // namespace troupe::test
