#include <catch2/catch.hpp>
#include <random>

#include "memory/check.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

/// Every value is [n,16,h,16] or broadcasts to it, so that any node can read any other.
std::string random_graph(std::mt19937& random) {
  const std::vector<std::string> templates{
      "{0} = Add({1}, {2})",
      "{0} = Add({3}, {1})",
      "{0} = Mul({1}, {3})",
      "{0} = Sub({2}, {1})",
      "{0} = Max({1}, {3})",
      "{0} = Relu({1})",
      "{0} = Tanh({1})",
      "{0} = Clip({1}, low, scalar)",
      "{0} = Softmax<axis = 1>({1})",
      "{0} = MatMul({1}, matrix)",
      "{0} = Conv<pads = [1, 1, 1, 1]>({1}, kernel, row)",
      "{0} = AveragePool<kernel_shape = [1, 3], pads = [0, 1, 0, 1]>({1})",
      "{0} = Transpose<perm = [0, 3, 2, 1]>({1})",
      R"({0}f = Flatten({1})  {0}s = Shape({2})  {0}n = Neg({0}f)
         {0} = Reshape<allowzero = 1>({0}n, {0}s))",
      "{0}m = ReduceMean<axes = [3]>({1})  {0} = Sub({2}, {0}m)",
      "{0}c = Concat<axis = 1>({1}, {2})  {0}a, {0} = Split<axis = 1>({0}c)",
      "{0}g = Greater({1}, {1})  {0} = Where({0}g, {3}, {2})",
      "{0}u = Resize<mode = \"linear\">({1}, , twice)  {0} = Slice({0}u, i1, far, i3, i2)",
      "{0}p = Pad<mode = \"edge\">({1}, pads)  {0} = Slice({0}p, i1, far, i1)",
      "{0}k, {0}i = TopK({1}, i3)  {0}m = ReduceMax<axes = [3]>({0}k)  {0} = Sub({2}, {0}m)",
      "{0}l = Cast<to = 11>({1})  {0}r = Relu({0}l)  {0} = CastLike({0}r, {2})",
      "{0} = Einsum<equation = \"nchw,vw->nchv\">({1}, matrix)",
      "{0} = ConvTranspose<pads = [1, 1, 1, 1]>({1}, kernel)",
      "{0}z = Mul({3}, {3})  {0}t = Trilu({1})  {0} = Add({0}t, {0}z)",
      R"({0} = Loop(rounds, , {1}) <body = b (int64 i, bool c, float[] s) => (bool c, float[] r) {{
           r = Sub({2}, s) }}>)",
      R"({0} = If(flag) <then_branch = t () => (float[] r) {{ r = Add({1}, {2}) }},
                         else_branch = e () => (float[] r) {{ r = Identity({2}) }}>)"};
  const std::vector<std::string> small{"scalar", "row", "channel", "side"};
  std::vector<std::string> values{"x"};
  const auto recent = [&] {
    return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 3)];
  };
  std::string nodes;
  for (size_t count = 2 + random() % 24; count > 0; --count) {
    const std::string name = fmt::format("v{}", values.size());
    const std::string first = recent();
    const std::string second = values[random() % values.size()];
    const std::string& third = small[random() % small.size()];
    nodes += fmt::format(fmt::runtime(templates[random() % templates.size()]), name, first, second,
                         third) +
             "\n";
    values.push_back(name);
  }
  const std::string near_end = recent();
  return fmt::format(
      "(float[n,16,h,16] x, float[h,1] side, bool flag) => (float[] {}, float[] {}, float[] {}) "
      "{{\n{}}}",
      values.back(), near_end, values[random() % values.size()], nodes);
}

TEST_CASE("random graphs agree with fusion, reuse and threads on and off", "[passes]") {
  const auto scaled = [](const Tensor& tensor, float factor) {
    for (float& element : tensor.elements<float>()) element *= factor;
    return tensor;
  };
  const Initializers weights{{"scalar", Tensor::scalar(0.75F)},
                             {"low", Tensor::scalar(-0.5F)},
                             {"rounds", Tensor::scalar(int64_t{2})},
                             {"i1", ints({1})},
                             {"i2", ints({2})},
                             {"i3", ints({3})},
                             {"far", ints({INT64_MAX})},
                             {"pads", ints({0, 0, 0, 0, 0, 1, 0, 0})},
                             {"twice", floats({1, 1, 1, 2})},
                             {"row", random_tensor({16}, 2)},
                             {"channel", random_tensor({16, 1, 1}, 3)},
                             {"matrix", scaled(random_tensor({16, 16}, 4), 0.4F)},
                             {"kernel", scaled(random_tensor({16, 16, 3, 3}, 5), 0.15F)}};
  const Engine plain({.threads = 1, .reuse = false, .fuse = false});
  const Engine unfused({.threads = 3, .fuse = false});
  const Engine sequential({.threads = 2, .reuse = false, .sequential = true});
  const Engine fast({.threads = 4});
  for (unsigned seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    const std::string graph = random_graph(random);
    CAPTURE(seed, graph);
    const Model model = model_of(graph, weights);
    const int64_t height = 1 + seed % 4 * 20;
    const std::vector<Input> inputs{random_tensor({seed % 7 % 3, 16, height, 16}),
                                    random_tensor({height, 1}, 6), Tensor::scalar(seed % 2 == 0)};
    const auto run = [&](const Engine& engine) { return engine.compile(model).run(inputs); };
    const std::array results{run(plain), run(unfused), run(sequential), run(fast)};
    for (size_t i = 0; i < results[0].size(); ++i) {
      CHECK(identical(results[1][i], results[0][i]));
      CHECK(identical(results[3][i], results[2][i]));
      CHECK(difference(results[3][i], results[0][i]) < 1e-4);
    }
  }
}

}  // namespace
}  // namespace troupe::test
