#include "actors/batching.hpp"

#include <catch2/catch.hpp>
#include <latch>
#include <mutex>
#include <numeric>
#include <random>

#include "tests/support.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using Rows = std::vector<int64_t>;

/// A batcher with one worker, which is held in a first run until `release`, so that the requests
/// submitted before then are all waiting when it next makes a batch.
class Rig {
 public:
  Rig(const Model& model, std::vector<Input> first, BatchOptions options = {.lanes = 1}) {
    options.run_time = 0ns;
    options.on_run = [this](int64_t rows, auto /*time*/) {
      const std::scoped_lock lock(mutex_);
      runs_.push_back(rows);
    };
    predictor = engine_.compile(model);
    batcher_.emplace(*predictor, options);
    batcher_->submit({std::move(first), {0}}, [this](const Batcher::Answer& /*answer*/) {
      held_.count_down();
      released_.wait();
    });
    held_.wait();
    runs_.clear();
  }

  struct Ticket {
    std::shared_future<Batcher::Answer> answer;
    Batcher::Cancel cancel;

    [[nodiscard]] const Tensor& output() const { return answer.get().outputs.at(0).tensor(); }
    [[nodiscard]] std::string error() const {
      return answer.get().error.value_or(Error("")).what();
    }
  };

  Ticket submit(std::vector<Input> inputs, std::vector<size_t> outputs = {0}) {
    const auto promise = std::make_shared<std::promise<Batcher::Answer>>();
    return {promise->get_future(), batcher_->submit({std::move(inputs), std::move(outputs)},
                                                    [promise](Batcher::Answer answer) {
                                                      promise->set_value(std::move(answer));
                                                    })};
  }

  void release() { released_.count_down(); }

  /// The rows of each run that has succeeded.
  Rows runs() {
    const std::scoped_lock lock(mutex_);
    return runs_;
  }

 private:
  std::mutex mutex_;
  Rows runs_;
  std::latch held_{1};
  std::latch released_{1};
  Engine engine_{{.threads = 1}};
  std::optional<Batcher> batcher_;

 public:
  std::optional<Predictor> predictor;
};

/// It fails on an index past 9.
Model lookup() {
  return model_of("(int64[n] i) => (float[n] y) { y = Gather(table, i) }",
                  {{"table", floats({0, 10, 20, 30, 40, 50, 60, 70, 80, 90})}});
}

Tensor digits(int64_t count) {
  Rows indices;
  for (int64_t i = 0; i < count; ++i) indices.push_back(i % 10);
  return ints(indices);
}

TEST_CASE("waiting requests are merged where their rows have one shape", "[batching]") {
  Rig rig(model_of("(float[n,m] x) => (float[n,m] y) { y = Softmax(x) }"), {random_tensor({1, 3})});
  const std::vector<Shape> shapes{{1, 3}, {2, 3}, {1, 5}, {4, 3}, {0, 3}, {3, 5}};
  std::vector<Rig::Ticket> tickets;
  tickets.reserve(shapes.size());
  for (unsigned seed = 0; const Shape& shape : shapes)
    tickets.push_back(rig.submit({random_tensor(shape, ++seed)}));
  rig.release();
  for (unsigned i = 0; i < shapes.size(); ++i)
    CHECK(identical(tickets[i].output(), rig.predictor->run({random_tensor(shapes[i], i + 1)})[0]));
  // The first found the lane free, and so waited for nobody.
  CHECK(rig.runs() == Rows{1, 6, 4, 0});
}

TEST_CASE("rows that depend on each other are never merged or sliced", "[batching]") {
  Rig rig(model_of("(float[n] x) => (float[n] y) { mean = ReduceMean(x)  y = Sub(x, mean) }"),
          {floats({1})}, {.lanes = 1, .least_rows = 2});
  const std::vector tickets{rig.submit({floats({5})}), rig.submit({floats({1})}),
                            rig.submit({floats({7})}), rig.submit({floats({1, 2, 3, 6})})};
  rig.release();
  CHECK(identical(tickets[1].output(), floats({0})));
  CHECK(identical(tickets[2].output(), floats({0})));
  CHECK(identical(tickets[3].output(), floats({-2, -1, 0, 3})));
}

TEST_CASE("a bad request fails alone", "[batching]") {
  Rig rig(lookup(), {ints({0})});
  CHECK_THROWS_WITH(rig.submit({floats({1})}), Catch::Contains("must be int64[n]"));
  const Rows indices{1, 2, 77, 3, 4, 88, 5};
  std::vector<Rig::Ticket> tickets;
  for (const int64_t index : indices) tickets.push_back(rig.submit({ints({index})}));
  rig.release();
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] > 9) {
      CHECK_THAT(tickets[i].error(), Catch::Contains(std::to_string(indices[i])));
    } else {
      CHECK(identical(tickets[i].output(), floats({static_cast<float>(indices[i]) * 10})));
    }
  }
}

TEST_CASE("a large request is cut into slices that take turns with the rest", "[batching]") {
  Rig rig(lookup(), {ints({0})}, {.lanes = 1, .least_rows = 4});
  const auto large = rig.submit({digits(14)});
  const auto small = rig.submit({digits(3)});
  rig.release();
  CHECK(identical(large.output(), rig.predictor->run({digits(14)})[0]));
  CHECK(identical(small.output(), floats({0, 10, 20})));
  CHECK(rig.runs() == Rows{4, 4, 3, 4, 2});

  const Tensor faulty = digits(100);
  faulty.data<int64_t>()[42] = 77;
  CHECK_THAT(rig.submit({faulty}).error(), Catch::Contains("row 42") && Catch::Contains("77"));
}

TEST_CASE("sliced texts come back in their own order", "[batching]") {
  const Tensor texts =
      Tensor::strings({7}, {"three", "", "a longer one", "1", "22", "\xff", "four"});
  Rig rig(model_of("(string[n] x) => (string[n] y) { y = Identity(x) }"),
          {Tensor::strings({1}, {""})}, {.lanes = 2, .least_rows = 2});
  const auto ticket = rig.submit({texts});
  rig.release();
  CHECK(identical(ticket.output(), texts));
  CHECK(rig.runs() == Rows{2, 2, 2, 1});
}

TEST_CASE("a cancelled request is answered at once, and its neighbours are not harmed",
          "[batching]") {
  Rig rig(lookup(), {ints({0})}, {.lanes = 1, .least_rows = 4});
  const std::vector tickets{rig.submit({digits(1000)}), rig.submit({ints({1})}),
                            rig.submit({ints({2})}), rig.submit({ints({3})})};
  for (const size_t i : {0U, 2U, 2U}) tickets[i].cancel(Error("stop", Error::Kind::cancelled));
  CHECK(tickets[0].error() == "stop");
  CHECK(tickets[2].error() == "stop");
  rig.release();
  CHECK(identical(tickets[1].output(), floats({10})));
  CHECK(identical(tickets[3].output(), floats({30})));
  CHECK(rig.runs() == Rows{2});
  tickets[3].cancel(Error("too late"));
}

TEST_CASE("outputs that would pass the limit fail after one slice", "[batching]") {
  Rig rig(lookup(), {ints({0})}, {.lanes = 1, .least_rows = 4, .answer_bytes = 400});
  rig.release();
  CHECK_THAT(rig.submit({digits(101)}).error(), Catch::Contains("past the limit of 400 B"));
  CHECK(rig.runs() == Rows{4});
  CHECK(rig.submit({digits(100)}).output().count() == 100);
}

TEST_CASE("a batch that does not fit in memory is run in halves", "[batching]") {
  const Model model = model_of(
      "(float[n,8] x) => (float[n,8] y) { h = MatMul(x, up)  r = Relu(h)  y = MatMul(r, down) }",
      {{"up", random_tensor({8, 256})}, {"down", random_tensor({256, 8}, 2)}});
  const Tensor x = random_tensor({1024, 8});
  std::promise<Batcher::Answer> promise;
  const Engine engine({.memory_budget = 256 << 10});
  Batcher(engine.compile(model), {.least_rows = 1024})
      .submit({{x}, {0}}, [&](Batcher::Answer answer) { promise.set_value(std::move(answer)); });
  CHECK(difference(promise.get_future().get().outputs.at(0).tensor(),
                   Engine().compile(model).run({x})[0]) < 1e-5);
}

TEST_CASE("under random load each request gets one answer, and its own", "[batching]") {
  constexpr int count = 1500;
  std::latch answered(count);
  std::atomic<int> wrong = 0;
  const Engine engine({.threads = 3});
  const Batcher batcher(engine.compile(lookup()), {.lanes = 3, .least_rows = 8, .most_rows = 16});
  std::mt19937 random(GENERATE(1U, 2U));
  for (int i = 0; i < count; ++i) {
    Rows indices(random() % 8 == 0 ? random() % 100 : 1);
    for (int64_t& index : indices)
      index = random() % 200 == 0 ? 77 : static_cast<int64_t>(random() % 10);
    const bool cancelled = random() % 10 == 0;
    const auto cancel =
        batcher.submit({{ints(indices)}, {0}}, [&, indices, cancelled](auto answer) {
          std::vector<float> expected;
          for (const int64_t index : indices) expected.push_back(static_cast<float>(index) * 10);
          const bool right = answer.error ? cancelled || std::ranges::count(indices, 77) != 0
                                          : identical(answer.outputs[0].tensor(), floats(expected));
          wrong += right ? 0 : 1;
          answered.count_down();
        });
    if (cancelled) cancel(Error("stop", Error::Kind::cancelled));
  }
  answered.wait();
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace troupe::test
