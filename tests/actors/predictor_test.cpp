#include <catch2/catch.hpp>
#include <cfloat>
#include <latch>
#include <thread>

#include "actors/cpu.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

using Catch::EndsWith;
using namespace std::chrono_literals;

Model lookup() {
  return model_of(
      "(int64[n] ids, float[n,2] x) => (float[n,2] y) { rows = Gather(table, ids)  y = Add(x, "
      "rows) }",
      {{"table", Tensor::of<float>({3, 2}, {1, 2, 3, 4, 5, 6})}});
}

Model endless() {
  return model_of(
      R"((float[1] x) => (float[1] y) { y = Loop(forever, yes, x) <body = b (int64 i, bool c, float[1] v)
                       => (bool c, float[1] w) { w = Neg(v) }> })",
      {{"forever", Tensor::scalar(INT64_MAX)}, {"yes", Tensor::scalar(true)}});
}

TEST_CASE("inputs go by name or position, and outputs outlive the engine", "[predictor]") {
  const std::vector<float> x{10, 20};
  Outputs named;
  {
    const Predictor predictor = Engine().compile(lookup());
    named = predictor.run({{"x", Tensor::borrow({1, 2}, x)}, {"ids", ints({-1})}});
    CHECK(identical(predictor.run_async({ints({2}), Tensor::borrow({1, 2}, x)}).get()[0],
                    named["y"]));
  }
  CHECK(named["y"].to_vector<float>() == std::vector<float>{15, 26});
  CHECK_THROWS_WITH(named["z"], R"(there is no output "z"; the model has "y")");
}

TEST_CASE("an output that is an input, a constant or another output is a copy", "[predictor]") {
  const Tensor x = floats({1, 2});
  const Predictor predictor =
      Engine().compile(model_of("(float[2] x) => (float[] a, float[] b, float[] c, float[] d) { a "
                                "= Flatten(x)  b = Identity(w)  c = Neg(x)  d = Flatten(c) }",
                                {{"w", floats({7})}}));
  const Outputs outputs = predictor.run({x});
  CHECK(outputs["a"].data() != x.data());
  CHECK(outputs["c"].data() != outputs["d"].data());
  outputs["b"].data<float>()[0] = 0;
  CHECK(predictor.run({x})["b"].item<float>() == 7);
}

TEST_CASE("a bad call fails alone, and says why", "[predictor]") {
  const Engine engine;
  const Predictor predictor = engine.compile(lookup());
  const Tensor x = random_tensor({2, 2});
  for (
      const auto& [inputs, message] : std::vector<std::pair<std::vector<Input>, std::string>>{
          {{{"id", ints({0})}}, R"(there is no input "id"; the model has "ids", "x")"},
          {{ints({0})}, R"(input "x", float32[n,2], is missing)"},
          {{{"x", x}, {"x", x}}, R"(input "x" is given twice)"},
          {{ints({0, 1}), x, x}, "3 inputs were given, but it takes 2"},
          {{x, x}, R"(input "ids" is float32[2,2], but must be int64[n])"},
          {{ints({0}), floats({1, 2})}, R"(input "x" is float32[2], but must be float32[n,2])"},
          {{ints({0, 1, 2}), x}, R"(Add "y": the shapes [2,2] and [3,2] do not broadcast)"},
          {{ints({0, 3}), x},
           R"(Gather "rows": index 3 (element 1 of int64[2]) is out of range for axis 0 of float32[3,2])"}}) {
    CHECK_THROWS_WITH(predictor.run(inputs), EndsWith("model.onnx: " + message));
    CHECK_THROWS_WITH(predictor.run_async(inputs).get(), EndsWith("model.onnx: " + message));
    CHECK(engine.memory().leased_bytes == 0);
  }
  CHECK(predictor.run({ints({0, 1}), x})[0].shape() == Shape{2, 2});
}

TEST_CASE("a run stops at its deadline or on request, and holds up no other", "[predictor]") {
  const Engine engine({.threads = 1});
  const Predictor loop = engine.compile(endless());
  const std::stop_source stop;
  auto running = loop.run_async({floats({1})}, {.stop = stop.get_token()});
  CHECK(error_of([&] {
          loop.run({floats({1})}, {.deadline = Deadline::clock::now() + 20ms});
        }).kind() == Error::Kind::deadline);
  CHECK(engine.compile(lookup()).run({ints({1}), random_tensor({1, 2})}).size() == 1);
  stop.request_stop();
  CHECK(error_of([&] { running.get(); }).kind() == Error::Kind::cancelled);
  CHECK(engine.memory().leased_bytes == 0);
}

TEST_CASE("a deadline names the nodes that were left", "[predictor]") {
  struct Dawdler final : Observer {
    Interest interest(const RunInfo& /*run*/) override { return {.nodes = true}; }
    void end(const Scope& /*node*/, Context /*context*/) override {
      std::this_thread::sleep_until(deadline);
    }
    Deadline deadline;
  } dawdler;
  const Predictor predictor =
      Engine({.fuse = false}).compile(model_of(R"((float[n] x) => (float[] y) {
      a = Neg(x)  b = Abs(a)  at = NonZero(b)  c = Gather(b, at)  d = Exp(c)  e = Sin(d)  f = Cos(e)  y = Tanh(f) })"));
  const auto missed = [&](auto allowed) {
    dawdler.deadline = Deadline::clock::now() + allowed;
    return message_of([&] {
      predictor.run({floats({1})}, {.deadline = dawdler.deadline, .observer = &dawdler});
    });
  };
  CHECK_THAT(missed(300ms),
             EndsWith(R"(Abs "b": the run missed its deadline; unfinished: Abs "b", NonZero "at", )"
                      R"(Gather "c", Exp "d", Sin "e" and 2 more)"));
  CHECK_THAT(missed(0ms), EndsWith("the run missed its deadline before any node had started"));
}

TEST_CASE("a run of long nodes gives way for as long as each one took", "[predictor]") {
  struct LongNodes final : Observer {
    Interest interest(const RunInfo& /*run*/) override { return {.nodes = true}; }
    void end(const Scope& node, Context /*context*/) override {
      std::this_thread::sleep_for(10ms);
      spent += Time::clock::now() - node.end;
      ++count;
    }
    std::chrono::nanoseconds spent{};
    int64_t count = 0;
  } long_nodes;
  const Engine engine({.threads = 1});
  const Predictor quick = engine.compile(model_of(
      R"((int64 n, float[1] x) => (float[1] y) { y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1] v)
                       => (bool c, float[1] w) { w = Neg(v) }> })",
      {{"yes", Tensor::scalar(true)}}));
  const Predictor slow = engine.compile(endless());
  const std::stop_source stop;
  const Time start = Time::clock::now();
  auto running = slow.run_async({floats({1})}, {.stop = stop.get_token(), .observer = &long_nodes});
  quick.run({Tensor::scalar(int64_t{20000}), floats({1})});
  stop.request_stop();
  running.wait();
  // However slow the machine is, each long node has been followed by a long turn for the other run.
  CHECK(long_nodes.count <= 4 + (Time::clock::now() - start - long_nodes.spent) / 5ms);
}

/// Lets a node finish only when another is finishing too.
struct Rendezvous final : Observer {
  Interest interest(const RunInfo& /*run*/) override { return {.nodes = true}; }
  void end(const Scope& scope, Context /*context*/) override {
    if (scope.node->type != "CumSum") return;
    both.arrive_and_wait();
    ++met;
  }
  std::latch both{2};
  std::atomic<int> met = 0;
};

TEST_CASE("branches run at once, and so do two runs of one node", "[predictor]") {
  const Engine engine({.threads = 2});
  const Initializers axis{{"axis", Tensor::scalar(int64_t{0})}};
  const Tensor x = random_tensor({100000});
  Rendezvous branches;
  engine
      .compile(model_of("(float[n] x) => (float[n] y) { a = CumSum(x, axis)  b = CumSum<reverse = "
                        "1>(x, axis)  y = Add(a, b) }",
                        axis))
      .run({x}, {.observer = &branches});
  CHECK(branches.met == 2);

  Rendezvous runs;
  const Predictor one_node =
      engine.compile(model_of("(float[n] x) => (float[n] y) { y = CumSum(x, axis) }", axis));
  auto other = one_node.run_async({x}, {.observer = &runs});
  one_node.run({x}, {.observer = &runs});
  other.get();
  CHECK(runs.met == 2);
}

TEST_CASE("a callback may run a model, even on an engine of one thread", "[predictor]") {
  const Predictor predictor = Engine({.threads = 1}).compile(lookup());
  std::promise<float> result;
  predictor.run_async(
      {ints({0}), Tensor::of<float>({1, 2}, {0, 0})}, {},
      [&](const Outputs& outputs, const Error*) {
        result.set_value(predictor.run({ints({1}), outputs[0]})[0].data<float>()[0]);
      });
  CHECK(result.get_future().get() == 4);
}

TEST_CASE("the pool does not grow with models, and leaves the caller's floats alone",
          "[predictor]") {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const Engine engine({.threads = 2});
  const auto before = threads();
  std::vector<Predictor> predictors;
  for (int i = 0; i < 10; ++i)
    predictors.emplace_back(engine.compile(lookup())).run({ints({1}), random_tensor({1, 2})});
  CHECK(threads() == before);
  CHECK(engine.memory().weight_bytes == 24);
  const volatile float smallest = FLT_MIN;
  CHECK(smallest / 4 > 0);
}

TEST_CASE("the cgroup quota is the tightest on the way to the root", "[predictor]") {
  const Folder root;
  CHECK_FALSE(cgroup_cores(root.path()));
  root.write("proc/self/cgroup", "0::/a/b\n");
  root.write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  CHECK_FALSE(cgroup_cores(root.path()));
  root.write("sys/fs/cgroup/a/cpu.max", "250000 100000\n");
  CHECK(cgroup_cores(root.path()) == 3U);
  root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/x\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  CHECK(cgroup_cores(root.path()) == 1U);
}

TEST_CASE("the memory limit is read from either version of cgroups", "[predictor]") {
  const Folder root;
  root.write("proc/self/cgroup", "0::/a/b\n");
  root.write("sys/fs/cgroup/a/b/memory.max", "max\n");
  CHECK_FALSE(cgroup_memory(root.path()));
  root.write("sys/fs/cgroup/a/memory.max", "5000000000\n");
  CHECK(cgroup_memory(root.path()) == 5000000000U);
  root.write("proc/self/cgroup", "4:memory:/docker/x\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  CHECK(cgroup_memory(root.path()) == 4096U);
}

TEST_CASE("an engine may be made, used and destroyed on different threads", "[predictor]") {
  std::optional<Engine> engine(std::in_place);
  const Model model = model_of("(float[n] x) => (float[n] y) { y = Neg(x) }");
  CHECK(identical(engine->compile(model).run({floats({1})})[0], floats({-1})));
  std::thread([&] { engine.reset(); }).join();
  CHECK_FALSE(engine);
}

}  // namespace
}  // namespace troupe::test
