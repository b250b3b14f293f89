#include <catch2/catch.hpp>

#include "tests/support.hpp"

namespace troupe::test {
namespace {

Model model_with(const std::string& nodes) {
  static const Initializers constants{
      {"w", random_tensor({8, 24}, 2)},
      {"b", random_tensor({24}, 3)},
      {"m", random_tensor({8, 8}, 4)},
      {"gamma", random_tensor({8}, 5)},
      {"beta", random_tensor({8}, 6)},
      {"root", Tensor::scalar(1.41421356F)},
      {"one", Tensor::scalar(1.0F)},
      {"half", Tensor::scalar(0.5F)},
      {"heads", ints({0, 0, 2, 4})},
      {"flat", ints({0, 0, 8})},
      {"ends", Tensor::of<int32_t>({2}, {3, 1})},
      {"flags", Tensor::of<int32_t>({2, 3}, {1, 1, 1, 1, 0, 0})},
      {"hidden", Tensor::of<float>({2, 1, 1, 3}, {0, 0, 0, 0, -1e4F, -1e4F})}};
  return model_of("(float[n, t, 8] x) => (float[] y) {" + nodes + "}", constants);
}

TEST_CASE("ONNX Runtime's fused operators become Troupe's own", "[microsoft]") {
  struct Case {
    std::string nodes;
    std::string meaning;
    std::string expected;
  };
  const std::string attention = R"(
      p = MatMul(x, w)  all = Add(p, b)  q0, k0, v0 = Split<axis = 2>(all)
      q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
      k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
      v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
      d = MatMul(q, k)  s = Mul(d, half)  masked = Add(s, hidden)  a = Softmax(masked)
      o = MatMul(a, v)  u = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(u, flat))";
  for (const Case& given : std::vector<Case>{
           {"y = com.microsoft.Attention<num_heads = 2>(x, w, b, ends)", attention,
            "Attention AttentionBias Linear"},
           {"y = com.microsoft.Attention<num_heads = 2>(x, w, b, flags)", attention,
            "Attention AttentionBias Linear"},
           {"p = MatMul(x, m)  y = com.microsoft.SkipLayerNormalization<epsilon = 0.1>(p, x, "
            "gamma, beta, gamma)",
            "p = MatMul(x, m)  s = Sum(p, x, gamma)  y = LayerNormalization<epsilon = 0.1>(s, "
            "gamma, beta)",
            "LayerNormalization Linear"},
           {"p = MatMul(x, w)  y = com.microsoft.BiasGelu(p, b)",
            "p = MatMul(x, w)  s = Add(p, b)  r = Div(s, root)  e = Erf(r)  g = Add(e, one)  h = "
            "Mul(s, half)  y = Mul(h, g)",
            "Linear"},
           {"y = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, m)",
            "u = Transpose(m)  p = MatMul(x, u)  y = Mul(p, half)", "Linear"},
       }) {
    CAPTURE(given.nodes);
    const Tensor x = random_tensor({2, 3, 8});
    const Predictor predictor = Engine().compile(model_with(given.nodes));
    CHECK(nodes_run(predictor, {x}) == given.expected);
    CHECK(difference(predictor.run({x})[0],
                     Engine().compile(model_with(given.meaning)).run({x})[0]) < 2e-6);
  }
}

TEST_CASE("Tokenizer takes matches, or what lies between them", "[microsoft]") {
  const auto tokens = [](const std::string& attributes, const std::vector<std::string>& texts) {
    const Model model =
        model_of("(string[n] x) => (string[] y) { y = com.microsoft.Tokenizer<pad_value = \"#\", " +
                 attributes + ">(x) }");
    return Engine().compile(model).run({Tensor::strings({std::ssize(texts)}, texts)})[0];
  };
  CHECK(identical(tokens(R"(tokenexp = "[a-zé]+", mincharnum = 2)", {"an é été", ""}),
                  Tensor::strings({2, 2}, {"an", "été", "#", "#"})));
  CHECK(identical(tokens(R"(separators = [" ", ","])", {"a,b  c"}),
                  Tensor::strings({1, 3}, {"a", "b", "c"})));
  CHECK(identical(tokens(R"(separators = [""], mark = 1)", {"éa"}),
                  Tensor::strings({1, 4}, {"\x02", "é", "a", "\x03"})));
  CHECK(tokens(R"(tokenexp = "x*")", {"ab"}).count() == 0);
  CHECK_THAT(message_of([&] { tokens(R"(tokenexp = "[")", {}); }),
             Catch::Contains("the regular expression \"[\" is wrong"));
}

TEST_CASE("faulty fused operators are refused", "[microsoft]") {
  for (const auto& [nodes, message] : std::vector<std::pair<std::string, std::string>>{
           {"y = com.microsoft.Attention<num_heads = 0>(x, w, b)", "num_heads is 0"},
           {"y = com.microsoft.Attention<num_heads = 2, do_rotary = 1>(x, w, b)",
            "do_rotary is not supported"},
           {"y = com.microsoft.Attention<num_heads = 2>(x, w, b, ends)",
            "does not fit a batch of 5"},
           {R"(y = com.microsoft.FusedGemm<activation = "Loop">(m, m))",
            R"(activation "Loop" is not supported)"},
       }) {
    CHECK_THAT(
        message_of([&] { Engine().compile(model_with(nodes)).run({random_tensor({5, 3, 8})}); }),
        Catch::Contains(message));
  }
}

}  // namespace
}  // namespace troupe::test
