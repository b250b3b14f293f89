// What observers and tracing cost. bench_tracing.py runs it: troupe-observer-bench CHAIN.onnx
// TRACE. CHAIN is a long chain of tiny nodes, so that a run is nearly all messages.
#include <algorithm>
#include <iostream>
#include <troupe/troupe.hpp>

#include "apps/common/inputs.hpp"
#include "graph/watch.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

constexpr int rounds = 41;

class Counter final : public Observer {
 public:
  explicit Counter(Interest interest) : interest_(interest) {}
  Interest interest(const RunInfo& /*run*/) override { return interest_; }
  void end(const Scope& /*scope*/, Context /*context*/) override { ++count; }

  size_t count = 0;

 private:
  Interest interest_;
};

/// The median time of each piece of work, over rounds in which all take a turn.
std::vector<double> median_ns(const std::vector<std::function<void()>>& works) {
  std::vector<std::vector<double>> times(works.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < works.size(); ++i) {
      const Time start = Time::clock::now();
      works[i]();
      times[i].push_back(static_cast<double>((Time::clock::now() - start).count()));
    }
  }
  std::vector<double> medians;
  for (auto& sample : times) {
    std::ranges::sort(sample);
    medians.push_back(sample[rounds / 2]);
  }
  return medians;
}

/// Empty scopes, opened and closed as the engine does it.
void enter_scopes(Watch* watch, size_t count) {
  const auto describe = [] { return Scope{.kind = Scope::Kind::node}; };
  for (size_t i = 0; i < count; ++i) {
    // The compiler must not carry what it knows of the pointer from one scope to the next.
    asm volatile("" : "+r"(watch) : : "memory");
    if (watch == nullptr) [[likely]]
      continue;
    std::optional<Watch::Span> span;
    watch->start(span, Scope::Kind::node, describe);
    if (span) watch->end(*span, describe());
  }
}

void time_scopes() {
  constexpr size_t count = 100'000;
  Watch sampled({});
  sampled.add(std::make_shared<Counter>(Interest{.nodes = true, .probability = 1e-4}));
  Watch observed({});
  observed.add(std::make_shared<Counter>(Interest{.nodes = true}));
  const auto ns =
      median_ns({[] { enter_scopes(nullptr, count); }, [&] { enter_scopes(&sampled, count); },
                 [&] { enter_scopes(&observed, count); }});
  fmt::print("| A scope, unobserved | {:.2f} ns |\n", ns[0] / count);
  fmt::print("| A scope, sampled at 1 in 10,000 | {:.2f} ns |\n", ns[1] / count);
  fmt::print("| A scope, observed | {:.0f} ns |\n", ns[2] / count);
}

void time_messages(const Model& chain, const std::string& trace) {
  constexpr size_t runs = 40;
  const Engine plain({.threads = 1, .fuse = false});
  const Engine tracing({.threads = 1, .fuse = false, .trace = {.path = trace}});
  const Predictor untraced = plain.compile(chain);
  const Predictor traced = tracing.compile(chain);
  const Predictor ringed =
      Engine({.threads = 1, .fuse = false, .trace = {.every = 0, .keep = 8}}).compile(chain);
  std::vector<Input> inputs;
  invent_inputs(untraced.inputs(), {}, true, inputs);

  const auto repeat = [&](const Predictor& predictor, Observer* observer = nullptr) {
    for (size_t i = 0; i < runs; ++i) predictor.run(inputs, {.observer = observer});
  };
  Counter nodes({.nodes = true});
  repeat(untraced, &nodes);
  Counter sampler({.nodes = true, .probability = 1e-4});
  const auto ns = median_ns({[&] { repeat(untraced); }, [&] { repeat(untraced, &sampler); },
                             [&] {
                               repeat(traced);
                               tracing.flush_trace();
                             },
                             [&] { repeat(ringed); }});
  const auto messages = static_cast<double>(nodes.count);
  fmt::print("| A message and its tiny node, unobserved | {:.0f} ns |\n", ns[0] / messages);
  fmt::print("| Added by sampling nodes at 1 in 10,000 | {:.1f} ns |\n",
             (ns[1] - ns[0]) / messages);
  fmt::print("| Added by tracing to a file | {:.0f} ns |\n", (ns[2] - ns[0]) / messages);
  fmt::print("| Added by tracing to a ring | {:.0f} ns |\n", (ns[3] - ns[0]) / messages);
}

/// Runs alternate within one engine, so that both kinds have the same weights at the same
/// addresses.
void time_model(const Model& model, const std::string& trace,
                const std::vector<std::string>& shapes) {
  const Engine engine({.threads = 2, .trace = {.path = trace}});
  const Predictor predictor = engine.compile(model);
  std::vector<Input> inputs;
  invent_inputs(predictor.inputs(), shapes, true, inputs);
  const auto repeat = [&](size_t every) {
    engine.recorder()->set_every(every);
    predictor.run(inputs);
  };
  std::vector<std::function<void()>> works;
  works.reserve(24);
  for (size_t i = 0; i < 24; ++i) works.emplace_back([&, i] { repeat(i % 2); });
  const auto ns = median_ns(works);
  std::array<double, 2> ms{};
  for (size_t i = 0; i < ns.size(); ++i) ms[i % 2] += ns[i] / 12e6;
  engine.flush_trace();
  fmt::print("{} {}\n", ms[0], ms[1]);
}

}  // namespace
}  // namespace troupe

/// With shapes after the two files, it prints that model's milliseconds, untraced and traced.
int main(int argc, char** argv) {
  using namespace troupe;
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() < 2) fail("usage: troupe-observer-bench MODEL TRACE [NAME=SHAPE]...");
    if (arguments.size() > 2) {
      time_model(load(arguments[0]), arguments[1], {arguments.begin() + 2, arguments.end()});
    } else {
      time_scopes();
      time_messages(load(arguments[0]), arguments[1]);
    }
  } catch (...) {
    std::cerr << current_error().what() << '\n';
    return 1;
  }
}
