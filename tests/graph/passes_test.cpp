#include <catch2/catch.hpp>

#include "memory/check.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

const Initializers& weights() {
  static const Initializers all{{"w1", random_tensor({8, 8}, 1)},
                                {"w2", random_tensor({8, 8}, 2)},
                                {"w3", random_tensor({8, 8}, 3)},
                                {"b1", random_tensor({8}, 4)},
                                {"b2", random_tensor({8}, 5)},
                                {"k", random_tensor({8, 8, 3, 3}, 6)},
                                {"c", random_tensor({8, 1, 1}, 7)},
                                {"variance", floats({1, 2, 3, 4, 5, 6, 7, 8})},
                                {"half", Tensor::scalar(0.5F)},
                                {"one", Tensor::scalar(1.0F)},
                                {"two", Tensor::scalar(2.0F)},
                                {"root", Tensor::scalar(1.41421356F)},
                                {"yes", Tensor::scalar(true)},
                                {"i0", ints({0})},
                                {"i2", ints({2})},
                                {"heads", ints({2, 4})},
                                {"open", ints({-1})}};
  return all;
}

struct Case {
  std::string nodes;
  std::string expected;
};

void check_fusion(const std::string& input, const Shape& shape, const Case& given) {
  CAPTURE(given.nodes);
  const Model model =
      model_of(fmt::format("({} x) => (float[] y) {{ {} }}", input, given.nodes), weights(), 11);
  const Tensor x = random_tensor(shape);
  const Predictor fused = Engine().compile(model);
  CHECK(nodes_run(fused, {x}) == given.expected);
  CHECK(difference(fused.run({x})[0], Engine({.fuse = false}).compile(model).run({x})[0]) < 2e-6);
}

TEST_CASE("a large weight that is split folds into all its parts", "[passes]") {
  const Tensor w = random_tensor({2, 20000});
  const std::string nodes = "a, b = Split<axis = 0>(w)  d = Sub(b, a)  y = Add(d, x) }";
  const Tensor x = floats({1});
  const Model folded = model_of("(float[1] x) => (float[] y) { " + nodes, {{"w", w}}, 11);
  const Model plain = model_of("(float[1] x, float[2,20000] w) => (float[] y) { " + nodes, {}, 11);
  CHECK(identical(Engine().compile(folded).run({x})[0], Engine().compile(plain).run({x, w})[0]));
}

TEST_CASE("transformer patterns fuse and keep their meaning", "[passes]") {
  const std::string deviation = "m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)";
  const std::string spread =
      " p = Pow(d, two)  v = ReduceMean<axes = [2]>(p)  e = Add(v, half)  s = Sqrt(e)";
  const std::string gate = "h = MatMul(x, w1)  r = Div(h, root)  e = Erf(r)  g = Add(e, one)";
  const std::string project = R"(
      size = Shape(x)  lead = Slice(size, i0, i2)  cut = Concat<axis = 0>(lead, heads)
      q0 = MatMul(x, w1)  q1 = Add(b1, q0)  q2 = Reshape(q1, cut)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
      k0 = MatMul(x, w2)  k1 = Reshape(k0, cut)  kt = Transpose<perm = [0, 2, 3, 1]>(k1)
      v0 = MatMul(x, w3)  v1 = Reshape(v0, cut)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
      s = MatMul(q, kt)  scaled = Div(s, two)  p = Softmax<axis = 3>(scaled)  o = MatMul(p, v)
      t = Transpose<perm = [0, 2, 1, 3]>(o)  late = Shape(t)  rows = Slice(late, i0, i2)
      flat = Concat<axis = 0>(rows, open)  y = Reshape(t, flat))";
  for (const Case& given : std::vector<Case>{
           {deviation + spread + " n = Div(d, s)  g = Mul(n, b1)  y = Add(g, b2)",
            "LayerNormalization"},
           {"d = Identity(x)" + spread + " r = Div(one, s)  n = Mul(d, r)  y = Mul(b1, n)",
            "LayerNormalization"},
           {gate + " a = Mul(h, g)  y = Mul(a, half)", "Linear"},
           {gate + " a = Mul(half, h)  y = Mul(g, a)", "Linear"},
           {"h = MatMul(x, w1)  a = Add(h, b1)  m = Mul(a, b2)  r = Add(m, x)  y = Relu(r)",
            "Linear"},
           {"h = MatMul(x, w1)  r = Relu(h)  y = Add(r, b1)", "Elementwise Linear"},
           {"h = MatMul(x, w1)  y = Add(h, h)", "Linear"},
           {"s = Sigmoid(x)  a = Mul(x, s)  b = Sub(one, a)  c2 = Div(b1, b)  y = Max(c2, a, half)",
            "Elementwise"},
           {"t = Transpose(w1)  a = MatMul(t, w2)  unused = Exp(x)  y = MatMul(x, a)", "Linear"},
           {"y = If(yes) <then_branch = a () => (float[] p) { p = Abs(x) },"
            " else_branch = b () => (float[] q) { q = Neg(x) }>",
            "Abs"},
           {project, "Attention Linear"}}) {
    check_fusion("float[batch,length,8]", {2, 5, 8}, given);
  }
}

TEST_CASE("only the position that a Gather reads is computed", "[passes]") {
  const std::string block = R"(
      h = MatMul(x, w1)  n = LayerNormalization<axis = @>(h, b1)  f = MatMul(n, w2)  t = Tanh(f)
      g = MatMul(t, w3)  s = Add(g, n)  m = Mul(s, s)  first = Constant<value = int64 {0}>() )";
  const Tensor x = random_tensor({3, 50, 8});
  for (const auto& [norm_axis, ending, narrows] :
       std::vector<std::tuple<std::string, std::string, bool>>{
           {"2", "y = Gather<axis = 1>(m, first)", true},
           {"-1", "y = Gather<axis = -2>(m, open)", true},
           {"-1", "y = Gather<axis = 0>(m, i2)", true},
           {"1", "y = Gather<axis = 1>(m, i2)", false},
           {"-1", "y = Gather<axis = 2>(m, i2)", false},
           {"-1", "y = Gather<axis = 1>(m, heads)", false},
           {"-1", "p = Gather<axis = 1>(m, i2)  y = Add(p, m)", false}}) {
    CAPTURE(norm_axis, ending);
    const std::string nodes =
        std::string(block).replace(block.find('@'), 1, norm_axis).append(ending);
    const Model model = model_of("(float[b,n,8] x) => (float[] y) {" + nodes + "}", weights());
    const Predictor fused = Engine().compile(model);
    CHECK(difference(fused.run({x})[0], Engine({.fuse = false}).compile(model).run({x})[0]) < 1e-5);
    CHECK((fused.plan({x}).arena_bytes < x.bytes()) == narrows);
  }
}

TEST_CASE("padded tokens are computed only if they are read", "[passes]") {
  const auto layer = [](const char* in, const char* out) {
    return fmt::format(R"(
        {1}q0 = MatMul({0}, w1)  {1}q1 = Reshape({1}q0, cut)  {1}q = Transpose<perm = [0, 2, 1, 3]>({1}q1)
        {1}k0 = MatMul({0}, w2)  {1}k1 = Reshape({1}k0, cut)  {1}k = Transpose<perm = [0, 2, 3, 1]>({1}k1)
        {1}v0 = MatMul({0}, w3)  {1}v1 = Reshape({1}v0, cut)  {1}v = Transpose<perm = [0, 2, 1, 3]>({1}v1)
        {1}s = MatMul({1}q, {1}k)  {1}m = Add({1}s, bias)  {1}p = Softmax({1}m)  {1}o = MatMul({1}p, {1}v)
        {1}t = Transpose<perm = [0, 2, 1, 3]>({1}o)  {1}f = Reshape({1}t, flat)  {1}g = MatMul({1}f, w1)
        {1}r = Add({1}g, {0})  {1} = LayerNormalization({1}r, b1, b2) )",
                       in, out);
  };
  Initializers constants = weights();
  constants.insert({{"cut", ints({0, 0, 2, 4})}, {"flat", ints({0, 0, 8})}, {"i1", ints({1})}});
  // The third row is hidden whole, and one token of padding in the second has a share.
  constexpr int64_t length = 150;
  const std::array<int64_t, 5> counts{length, 3, 0, 1, 77};
  const Tensor bias(DType::float32, {5, 1, 1, length});
  const Tensor shares(DType::float32, {5, length, 1});
  for (int64_t at = 0; at < bias.count(); ++at) {
    const bool real = at % length < counts.at(static_cast<size_t>(at / length));
    bias.data<float>()[at] = real ? 0 : -3e38F;
    shares.data<float>()[at] = real || at == length + 9 ? 1 : 0;
  }
  const Tensor x = random_tensor({5, length, 8});
  const Tensor one_bias = Tensor::of<float>({1, 1, 1, 3}, {0, 0, -INFINITY});
  for (const auto& [ending, skips] : std::vector<std::pair<std::string, bool>>{
           {"y = Gather<axis = 1>(z, i0)", true},
           {"n = Mul(z, shares)  y = ReduceSum(n, i1)", true},
           {"y = Gather<axis = 1>(z, i2)", false},
           {"y = ReduceSum(z, i1)", false},
           {"l = Log(z)  n = Mul(l, shares)  y = IsNaN(n)", false},
           {"y = Identity(z)", false}}) {
    CAPTURE(ending);
    const Model model =
        model_of("(float[a,b,8] x, float[c,1,1,d] bias, float[e,f,1] shares) => (float[] y) {" +
                     layer("x", "h") + layer("h", "z") + ending + "}",
                 constants);
    const Predictor fused = Engine().compile(model);
    const Predictor plain = Engine({.fuse = false}).compile(model);
    for (const auto& inputs : std::vector<std::vector<Input>>{
             {x, bias, shares},
             {x, bias, random_tensor({1, length, 1})},
             {random_tensor({4, 3, 8}), one_bias, random_tensor({4, 3, 1})}}) {
      CHECK(difference(fused.run(inputs)[0], plain.run(inputs)[0]) < 1e-5);
    }
    CHECK((nodes_run(fused, {x, bias, shares}).find("RealTokens") != std::string::npos) == skips);
  }
}

TEST_CASE("convolutions absorb what follows, and change layout only at the ends", "[passes]") {
  const std::string conv = "h = Conv<pads = [1, 1, 1, 1]>(x, k, b1)";
  for (const Case& given : std::vector<Case>{
           {conv + " n = BatchNormalization(h, b1, b2, b1, variance)  r = Add(n, x)  y = Relu(r)",
            "PackedConv Relayout Relayout"},
           {conv +
                " m = Mul(h, c)  a = Add(c, m)  r = Clip(a, half, two)  y = GlobalAveragePool(r)",
            "GlobalAveragePool PackedConv Relayout"},
           {conv + " p = MaxPool<kernel_shape = [1, 1]>(h)  n = BatchNormalization(p, b1, b2, b1, "
                   "variance)"
                   " j = Concat<axis = 1>(n, h)  y = Flatten(j)",
            "BatchNormalization Concat MaxPool PackedConv Relayout Relayout"},
           {conv + " m = ReduceMean<axes = [-1, 2]>(h)  y = Mul(h, m)",
            "GlobalAveragePool Mul PackedConv Relayout Relayout"},
           {conv + " y = Add(h, b1)", "Add PackedConv Relayout Relayout"}}) {
    check_fusion("float[batch,8,height,8]", {2, 8, 5, 8}, given);
  }
}

TEST_CASE("dimension names promise nothing", "[passes]") {
  const Predictor predictor =
      Engine().compile(model_of("(float[n,8] x, float[n,8] z) => (float[] y) { s = Add(x, z)  h = "
                                "MatMul(s, w1)  y = Add(h, x) }",
                                weights()));
  const Tensor x = random_tensor({1, 8});
  const Tensor z = random_tensor({3, 8}, 2);
  std::vector<float> tiled;
  tiled.reserve(24);
  for (int i = 0; i < 24; ++i) tiled.push_back(x.data<float>()[i % 8]);
  CHECK(identical(predictor.run({x, z})[0], predictor.run({Tensor::of({3, 8}, tiled), z})[0]));
}

TEST_CASE("rules say whether rows are independent", "[passes]") {
  for (const auto& [nodes, mixer] :
       std::vector<Case>{{"h = MatMul(x, w1)  y = Softmax(h)", ""},
                         {"f = Reshape(x, open)  r = Relu(f)  s = Shape(x)  y = Reshape(r, s)", ""},
                         {"t = Transpose(x)  h = MatMul(w1, t)  y = Transpose(h)", ""},
                         {"y = Softmax<axis = 0>(x)", "Softmax \"y\""},
                         {"m = ReduceMean<axes = [0]>(x)  y = Sub(x, m)", "ReduceMean \"m\""},
                         {"t = Transpose(x)  s = Shape(x)  y = Reshape(t, s)", "Reshape \"y\""},
                         {"n = Size(x)  f = Cast<to = 1>(n)  y = Div(x, f)", "Cast \"f\""},
                         {"t = Transpose(x)  y = MatMul(x, t)", "MatMul \"y\""}}) {
    CAPTURE(nodes);
    const Model model = model_of("(float[batch,8] x) => (float[] y) {" + nodes + "}", weights());
    CHECK(Engine().compile(model).row_mixer().value_or("") == mixer);
  }
}

TEST_CASE("the unfused long chain needs two buffers for nine intermediates", "[passes]") {
  const Model model = model_of(R"((float[n,n] a, float[n,n] b, float[n,n] c) => (float[n,n] y) {
      ab = Mul(a, b)  d = Relu(ab)  ac = Mul(a, c)  e = Relu(ac)  ed = Mul(e, d)  f = Relu(ed)
      ff = Mul(f, f)  g = Relu(ff)  gc = Mul(g, c)  y = Relu(gc) })");
  const Tensor x = random_tensor({64, 64});
  const MemoryReport report = Engine({.fuse = false}).compile(model).plan({x, x, x});
  CHECK(report.unshared_bytes == 9 * x.bytes());
  CHECK(report.arena_bytes == 2 * x.bytes());
  CHECK(nodes_run(Engine().compile(model), {x, x, x}) == "Elementwise");
}

}  // namespace
}  // namespace troupe::test
