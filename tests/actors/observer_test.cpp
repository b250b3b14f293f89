#include <catch2/catch.hpp>
#include <cfloat>
#include <cstdlib>
#include <latch>
#include <mutex>
#include <thread>

#include "memory/check.hpp"
#include "tests/support.hpp"

namespace {
thread_local size_t allocations = 0;
}  // namespace

// These replace the allocator of the whole test program, in order to count.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(std::max<size_t>(bytes, 1));
}
void* operator new(size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace troupe::test {
namespace {

using Catch::EndsWith;
using Lines = std::vector<std::string>;

constexpr Interest all_scopes{.runs = true, .steps = true, .nodes = true};

/// Writes down what it sees, as `+name` and `-name`.
struct Diary : Observer {
  explicit Diary(Interest wanted = all_scopes) : wants(wanted) {}

  Interest interest(const RunInfo& /*run*/) override { return wants; }
  Context start(const Scope& scope) override { return {note('+' + title(scope))}; }
  void end(const Scope& scope, Context context) override {
    note('-' + title(scope) + (scope.failed ? " failed" : ""));
    const std::scoped_lock lock(mutex);
    paired = paired && lines.at(context.number) == '+' + title(scope) && scope.start <= scope.end;
    inputs += scope.inputs.size();
    outputs += scope.outputs.size();
  }

  static std::string title(const Scope& scope) {
    return std::string(scope.kind == Scope::Kind::run ? "run" : scope.name);
  }

  size_t note(std::string line) {
    const std::scoped_lock lock(mutex);
    lines.push_back(std::move(line));
    return lines.size() - 1;
  }

  Interest wants;
  std::mutex mutex;
  Lines lines;
  bool paired = true;
  size_t inputs = 0;
  size_t outputs = 0;
};

Model lookup() {
  return model_of("(int64[n] ids) => (float[n] y) { a = Gather(table, ids)  y = Neg(a) }",
                  {{"table", floats({1, 2, 3})}});
}

Model loop() {
  return model_of(R"((int64 n, float[1] x) => (float[1] y) {
      y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] w) { w = Neg(v) }> })",
                  {{"yes", Tensor::scalar(true)}});
}

std::vector<Input> turns(int64_t count) { return {Tensor::scalar(count), floats({1})}; }

TEST_CASE("scopes nest, carry their context, and end when a run fails", "[observer]") {
  const Engine engine;
  const Predictor predictor = engine.compile(lookup());
  Diary diary;
  predictor.run({ints({0})}, {.observer = &diary});
  CHECK(std::exchange(diary.lines, {}) ==
        Lines{"+run", R"(+Gather "a")", R"(-Gather "a")", R"(+Neg "y")", R"(-Neg "y")", "-run"});
  CHECK_THROWS(predictor.run({ints({3})}, {.observer = &diary}));
  CHECK(std::exchange(diary.lines, {}) ==
        Lines{"+run", R"(+Gather "a")", R"(-Gather "a" failed)", "-run failed"});
  engine.compile(loop()).run_async(turns(1), {.observer = &diary}).get();
  CHECK(diary.lines ==
        Lines{"+run", R"(+Loop "y")", R"(+Neg "w")", R"(-Neg "w")", R"(-Loop "y")", "-run"});
  CHECK(diary.paired);
}

TEST_CASE("each observer gets only the scopes and values that it asks for", "[observer]") {
  const Engine engine;
  const auto runs = std::make_shared<Diary>(Interest{.runs = true, .outputs = true});
  const auto nodes = std::make_shared<Diary>(Interest{.nodes = true, .inputs = true});
  const auto never = std::make_shared<Diary>(Interest{.nodes = true, .probability = 0});
  const std::array handles{engine.observe(runs), engine.observe(nodes), engine.observe(never)};
  engine.compile(lookup()).run({ints({0})});
  CHECK(runs->lines == Lines{"+run", "-run"});
  CHECK(std::pair(runs->inputs, runs->outputs) == std::pair<size_t, size_t>(0, 1));
  CHECK(nodes->lines.size() == 4);
  CHECK(std::pair(nodes->inputs, nodes->outputs) == std::pair<size_t, size_t>(3, 0));
  CHECK(never->lines.empty());
}

TEST_CASE("starts and ends are sampled together", "[observer]") {
  Diary diary({.nodes = true, .probability = 0.25});
  Engine().compile(loop()).run(turns(4000), {.observer = &diary});
  const auto starts = std::ranges::count(diary.lines, R"(+Neg "w")");
  // Seven standard deviations.
  CHECK(std::abs(starts - 1000) < 192);
  CHECK(std::ranges::count(diary.lines, R"(-Neg "w")") == starts);
  CHECK(diary.paired);
}

TEST_CASE("messages name their causes, and blocks all come back", "[observer]") {
  struct Postman final : Diary {
    Postman() : Diary({.sends = true, .messages = true, .leases = true}) {}
    void sent(const Message& /*message*/, Context /*run*/) override { ++in_flight; }
    void handled(const Message& message, Context /*run*/) override {
      --in_flight;
      paired = paired && message.sent <= message.start && message.start <= message.end;
      note(fmt::format("{}<{} {} {}", message.id, message.cause, name_of(message.kind),
                       message.to != nullptr ? message.to->type : "arena"));
    }
    void leased(const LeaseEvent& event, Context /*run*/) override {
      ++blocks[event.taken ? 0 : 1];
    }
    int in_flight = 0;
    std::array<int, 2> blocks{};
  } postman;
  Engine().compile(loop()).run(turns(2), {.observer = &postman});
  CHECK(postman.lines == Lines{"1<0 admit arena", "2<1 inputs Loop", "3<2 fork Neg",
                               "4<3 join Loop", "5<4 fork Neg", "6<5 join Loop",
                               "7<6 release arena"});
  CHECK(postman.in_flight == 0);
  CHECK(postman.blocks == std::array{2, 2});
  CHECK(postman.paired);
}

TEST_CASE("a callback that throws does not fail the run, unless it means to", "[observer]") {
  struct Thrower final : Observer {
    Interest interest(const RunInfo& /*run*/) override {
      return {.runs = true, .nodes = true, .messages = true};
    }
    Context start(const Scope& scope) override {
      if (scope.kind == Scope::Kind::run) throw std::runtime_error("start");
      return {};
    }
    void end(const Scope& scope, Context /*context*/) override {
      ++ends;
      if (stops) throw StopRun("enough of " + std::string(scope.node->output_name(0)));
      throw std::runtime_error("end");
    }
    void handled(const Message& /*message*/, Context /*run*/) override { throw Error("handled"); }
    bool stops = false;
    int ends = 0;
  } thrower;
  const Predictor predictor = Engine().compile(lookup());
  set_log_level("off");
  CHECK(predictor.run({ints({1})}, {.observer = &thrower})[0].item<float>() == -2);
  CHECK(thrower.ends == 2);
  thrower.stops = true;
  CHECK_THROWS_WITH(predictor.run({ints({1})}, {.observer = &thrower}),
                    EndsWith(R"(Gather "a": enough of a)"));
  set_log_level("warn");
}

TEST_CASE("an observer that is removed finishes the runs that it began", "[observer]") {
  struct Gated final : Diary {
    Gated() : Diary({.runs = true, .nodes = true}) {}
    void end(const Scope& scope, Context context) override {
      if (scope.name == R"(Gather "a")") reached.count_down();
      opened.wait();
      Diary::end(scope, context);
    }
    std::latch reached{1};
    std::latch opened{1};
  };
  const Engine engine({.threads = 2});
  const Predictor predictor = engine.compile(lookup());
  const auto gated = std::make_shared<Gated>();
  ObserverHandle handle = engine.observe(gated);
  auto running = predictor.run_async({ints({0})});
  gated->reached.wait();
  handle.reset();
  predictor.run({ints({0})});
  gated->opened.count_down();
  running.get();
  CHECK(gated->lines.size() == 6);
  CHECK(gated.use_count() == 1);
}

TEST_CASE("observers come and go while runs are in flight", "[observer]") {
  ObserverHandle outlives_engine;
  const Engine engine({.threads = 3});
  const Predictor predictor = engine.compile(loop());
  std::vector<std::shared_ptr<Diary>> diaries;
  {
    std::vector<std::jthread> clients;
    clients.reserve(2);
    for (int i = 0; i < 2; ++i) {
      clients.emplace_back([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) predictor.run(turns(3));
      });
    }
    for (int i = 0; i < 100; ++i) {
      outlives_engine = engine.observe(diaries.emplace_back(std::make_shared<Diary>()));
      predictor.run(turns(3));
    }
  }
  CHECK(std::ranges::all_of(diaries, [](const auto& diary) {
    return diary->paired && !diary->lines.empty() && diary->lines.size() % 10 == 0;
  }));

  std::vector<ObserverHandle> handles;
  while (handles.size() < 4) handles.push_back(engine.observe(diaries[0]));
  CHECK_THROWS_WITH(engine.observe(diaries[0]), "an engine may have at most 5 observers");
  CHECK_THROWS_WITH(engine.observe(nullptr), "the observer is null");
}

TEST_CASE("observing allocates nothing", "[observer]") {
  struct Idler final : Observer {
    Interest interest(const RunInfo& /*run*/) override {
      return {true, true, true, 1, true, true, true, true, true};
    }
    void end(const Scope& /*scope*/, Context /*context*/) override { ++ends; }
    int ends = 0;
  };
  const Engine engine({.threads = 1});
  const Predictor predictor = engine.compile(loop());
  const auto inputs = turns(10);
  // The usual count, as now and then the pool's own thread has the seat, or a timer is set.
  const auto count = [&](Observer* observer) {
    std::vector<size_t> counts(101);
    for (size_t& made : counts) {
      const size_t before = allocations;
      predictor.run(inputs, {.observer = observer});
      made = allocations - before;
      if (made < 10) std::this_thread::yield();
    }
    std::ranges::sort(counts);
    return counts[90];
  };
  const size_t unobserved = count(nullptr);
  const auto for_engine = std::make_shared<Idler>();
  const ObserverHandle handle = engine.observe(for_engine);
  Idler for_run;
  CHECK(unobserved > 10);
  CHECK(count(&for_run) == unobserved);
  CHECK(for_engine->ends == 101 * 12);
  CHECK(for_run.ends == 101 * 12);
}

TEST_CASE("check_finite stops at the first node that spoils finite numbers", "[observer]") {
  const Engine engine({.check_finite = true});
  const Initializers constants{{"minus_infinity", Tensor::scalar(-INFINITY)},
                               {"lowest", Tensor::scalar(-FLT_MAX)},
                               {"zero", Tensor::scalar(0.0F)},
                               {"spoilt", floats({1, NAN})}};
  for (
      const auto& [nodes, x, message] :
      std::vector<std::tuple<std::string, std::vector<float>, std::string>>{
          {"a = Neg(x)  b = Sqrt(a)  y = Exp(b)",
           {-1, 1},
           R"(Sqrt "b": it made NaN in 1 of the 2 elements of "b", the first at [1], from finite inputs)"},
          {"a = Exp(x)  y = Tanh(a)",
           {100, 0},
           R"(Exp "a": it made an infinity in 1 of the 2 elements of "a", the first at [0], from finite inputs)"},
          {"a = Log(x)  y = Relu(a)", {1, 0}, R"(of "a", the first at [1], from finite inputs)"},
          {"y = Mul(x, spoilt)", {1, 1}, R"(as the constant "spoilt" holds one)"},
          {"y = Sub(x, x)", {1, INFINITY}, "from infinite inputs"},
          // What came in is passed on.
          {"a = Exp(x)  y = Sqrt(a)", {NAN, INFINITY}, ""},
          {"y = Exp(x)", {}, ""},
          // Masks, made in the ways that models make them.
          {"off = Less(x, zero)  s = Where(off, minus_infinity, x)  y = Softmax(s)", {1, -1}, ""},
          {"m = Log(x)  s = Add(x, m)  y = Softmax(s)", {1, 0}, ""},
          {"m = Mul(x, lowest)  twice = Add(m, m)  y = Exp(twice)", {1, 0}, ""},
          {"s = Add(x, minus_infinity)  p = Softmax(s)  bad = IsNaN(p)  y = Where(bad, zero, p)",
           {1, 1},
           ""},
          {"s = Add(x, minus_infinity)  y = Softmax(s)", {1, 1}, "from infinite inputs"}}) {
    CAPTURE(nodes);
    const Predictor predictor =
        engine.compile(model_of("(float[n] x) => (float[] y) { " + nodes + " }", constants));
    if (message.empty()) {
      CHECK_NOTHROW(predictor.run({floats(x)}));
    } else {
      CHECK_THROWS_WITH(predictor.run({floats(x)}), EndsWith(message));
    }
  }
}

TEST_CASE("a plan covers every region and frame", "[observer]") {
  const Predictor predictor = Engine({.threads = 1, .fuse = false})
                                  .compile(model_of(
                                      R"((int64 n, float[m] x) => (float[] y) {
      at = NonZero(x)  picked = Gather(x, at)
      y = Loop(n, yes, picked) <body = b (int64 i, bool c, float[] v) => (bool c, float[] w) {
        wide = Concat<axis = 0>(v, v, v, v)  bent = Tanh(wide)  w = ReduceMax<axes = [0]>(bent) }> })",
                                      {{"yes", Tensor::scalar(true)}}));
  const MemoryReport report = predictor.plan({Tensor::scalar(int64_t{3}), random_tensor({256})});
  constexpr size_t row = 1024;
  CHECK(predictor.depends_on_data());
  CHECK(report.frames == 4);
  CHECK(std::ranges::count(report.buffers, "wide", &MemoryReport::Buffer::name) == 3);
  // Less than a row of it is NonZero's working memory.
  CHECK(report.unshared_bytes / row == 2 + 1 + 3 * (4 + 4 + 1));
  // The indices, the first value, the one carried, the body's slab and its result.
  CHECK(report.arena_bytes == (2 + 1 + 1 + 4 + 1) * row);
  CHECK(report.lower_bound_bytes == report.arena_bytes);
  CHECK(report.output_bytes == row);
  for (const auto& buffer : report.buffers) {
    CHECK(buffer.first_step <= buffer.last_step);
    CHECK(buffer.last_step < report.steps);
  }
}

}  // namespace
}  // namespace troupe::test
