#include <catch2/catch.hpp>
#include <latch>
#include <random>
#include <thread>

#include "memory/check.hpp"
#include "memory/pages.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
constexpr size_t kibibyte = 1024;

/// Its hidden layer takes 4 x `width` bytes a row.
Model perceptron(int64_t width) {
  return model_of(
      "(float[n,8] x) => (float[n,8] y) { h = MatMul(x, up)  r = Relu(h)  y = MatMul(r, down) }",
      {{"up", random_tensor({8, width})}, {"down", random_tensor({width, 8}, 2)}});
}

/// Keeps a run, and so its lease, waiting after its first node.
struct Gate final : Observer {
  Interest interest(const RunInfo& /*run*/) override { return {.nodes = true}; }
  void end(const Scope& /*node*/, Context /*context*/) override {
    if (!passed.exchange(true)) reached.count_down();
    opened.wait();
  }
  std::atomic<bool> passed = false;
  std::latch reached{1};
  std::latch opened{1};
};

Model growing() {
  return model_of(R"((float[n] x) => (float[] y) {
      r = Relu(x)  at = NonZero(r)  picked = Gather(r, at)  t = Transpose(picked)
      square = MatMul(t, picked)  y = ReduceMax<axes = [0]>(square) })");
}

TEST_CASE("twenty models called in turn need the memory of the largest run", "[budget]") {
  const Engine engine;
  const Tensor x = random_tensor({64, 8});
  std::vector<Predictor> predictors;
  size_t largest = 0;
  for (int64_t i = 0; i < 20; ++i) {
    predictors.push_back(engine.compile(perceptron(100 + i * 7 % 20 * 50)));
    const MemoryReport plan = predictors.back().plan({x});
    largest = std::max(largest, Pages::rounded(plan.arena_bytes) + plan.output_bytes);
  }
  for (int round = 0; round < 2; ++round) {
    for (const Predictor& predictor : predictors) predictor.run({x});
  }
  CHECK(engine.memory().peak_bytes == largest);

  // Nothing announces that idle slabs have gone, so this has to look.
  const auto give_up = Deadline::clock::now() + 20s;
  while (engine.memory().idle_bytes != 0 && Deadline::clock::now() < give_up)
    std::this_thread::sleep_for(50ms);
  CHECK(engine.memory().idle_bytes == 0);
  predictors.clear();
  CHECK(engine.memory().weight_bytes == 0);
}

TEST_CASE("what can never fit is refused", "[budget]") {
  const Engine engine({.memory_budget = 256 * kibibyte});
  CHECK_THROWS_WITH(engine.compile(perceptron(10000)),
                    Catch::EndsWith("the weights do not fit in the memory budget of 256.0 KiB"));
  CHECK(engine.memory().weight_bytes == 0);
  CHECK_THROWS_WITH(engine.compile(perceptron(256)).run({random_tensor({1024, 8})}),
                    Catch::Contains("the run needs 1.0 MiB, but the memory budget"));
  CHECK(error_of([&] { engine.compile(growing()).run({random_tensor({2000})}); }).kind() ==
        Error::Kind::out_of_memory);
  CHECK(engine.memory().leased_bytes == 0);
}

TEST_CASE("runs wait their turn, and can give up while they wait", "[budget]") {
  const Engine engine({.threads = 2, .memory_budget = 400 * kibibyte});
  const Predictor predictor = engine.compile(perceptron(256));
  const Tensor x = random_tensor({256, 8});
  Gate gate;
  auto first = predictor.run_async({x}, {.observer = &gate});
  gate.reached.wait();

  // This one is admitted, starves as it grows, and is run again when it can be alone.
  auto starved = engine.compile(growing()).run_async({floats(std::vector<float>(256, 2))});
  const std::stop_source stop;
  auto cancelled = predictor.run_async({x}, {.stop = stop.get_token()});
  auto patient = predictor.run_async({x});
  CHECK(error_of([&] { predictor.run({x}, {.deadline = Deadline::clock::now() + 50ms}); }).kind() ==
        Error::Kind::deadline);
  stop.request_stop();
  CHECK(error_of([&] { cancelled.get(); }).kind() == Error::Kind::cancelled);
  CHECK(patient.wait_for(0s) == std::future_status::timeout);
  CHECK(starved.wait_for(0s) == std::future_status::timeout);

  gate.opened.count_down();
  CHECK(identical(first.get()[0], patient.get()[0]));
  CHECK(starved.get()[0].data<float>()[255] == 4);
}

TEST_CASE("eight threads, three models and a tight budget give the lone answers", "[budget]") {
  const std::vector<Model> models{perceptron(256), growing(),
                                  model_of(R"((int64[n] ids) => (float[] y) {
          rows = Gather(table, ids)
          y = Loop(four, yes, rows) <body = b (int64 i, bool c, float[] v) => (bool c, float[] w) {
            t = Tanh(v)  w = Concat<axis = 0>(v, t) }> })",
                                           {{"table", random_tensor({10, 16})},
                                            {"four", Tensor::scalar(int64_t{4})},
                                            {"yes", Tensor::scalar(true)}})};
  constexpr size_t budget = 512 * kibibyte;
  const Engine lone({.threads = 1});
  const Engine engine({.threads = 3, .memory_budget = budget});
  struct Call {
    Predictor predictor;
    Tensor input;
    std::optional<Tensor> answer;
  };
  std::vector<Call> calls;
  for (size_t m = 0; m < models.size(); ++m) {
    const Predictor reference = lone.compile(models[m]);
    const Predictor predictor = engine.compile(models[m]);
    for (int64_t n = 1; n < 400; n += 37) {
      const Tensor input = m == 2 ? ints(std::vector(static_cast<size_t>(n / 4), n % 10))
                                  : random_tensor(m == 0 ? Shape{n, 8} : Shape{n});
      calls.push_back({predictor, input, reference.run({input})[0]});
    }
    for (int i = 0; i < 3; ++i) calls.push_back({predictor, ints({3, 10}), std::nullopt});
  }

  std::atomic<int> right = 0;
  std::atomic<int> wrong = 0;
  const auto client = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 150; ++i) {
      const Call& call = calls[random() % calls.size()];
      const auto style = random() % 6;
      const std::stop_source stop;
      RunOptions options{.stop = stop.get_token()};
      if (style == 0)
        options.deadline = Deadline::clock::now() + std::chrono::microseconds(random() % 1000);
      try {
        auto future = style == 1 || style == 2 ? call.predictor.run_async({call.input}, options)
                                               : std::future<Outputs>();
        if (style == 1 &&
            future.wait_for(std::chrono::microseconds(random() % 300)) != std::future_status::ready)
          stop.request_stop();
        const Outputs outputs =
            future.valid() ? future.get() : call.predictor.run({call.input}, options);
        ++(call.answer && identical(outputs[0], *call.answer) ? right : wrong);
      } catch (const Error& error) {
        const bool expected = (error.kind() == Error::Kind::invalid && !call.answer) ||
                              (error.kind() == Error::Kind::deadline && style == 0) ||
                              (error.kind() == Error::Kind::cancelled && style == 1);
        if (!expected) ++wrong;
      }
    }
  };
  {
    std::vector<std::jthread> clients;
    clients.reserve(8);
    for (unsigned seed = 0; seed < 8; ++seed) clients.emplace_back(client, seed);
  }
  CHECK(wrong == 0);
  CHECK(right > 500);
  const MemoryStats memory = engine.memory();
  CHECK(memory.leased_bytes == 0);
  CHECK(memory.peak_bytes + memory.weight_bytes <= budget);
}

}  // namespace
}  // namespace troupe::test
