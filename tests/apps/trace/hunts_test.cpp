// The three hunts of docs/tracing.md, on models small enough to need no download.
#include <boost/json.hpp>
#include <catch2/catch.hpp>
#include <mutex>

#include "memory/check.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

namespace json = boost::json;
using Catch::Contains;

/// A classifier of 8 numbers with `depth` hidden layers. `nudge` changes one weight of the last.
std::string classifier(int64_t width, int depth, float nudge = 0) {
  Initializers weights{{"w0", random_tensor({8, width})},
                       {"w", random_tensor({width, width}, 2)},
                       {"last", random_tensor({width, width}, 3)},
                       {"out", random_tensor({width, 3}, 4)}};
  weights.at("last").data<float>()[5] += nudge;
  std::string nodes = "h0 = MatMul(x, w0)";
  for (int i = 1; i <= depth; ++i)
    nodes += fmt::format("  t{0} = Tanh(h{1})  h{0} = MatMul(t{0}, {2})", i, i - 1,
                         i < depth ? "w" : "last");
  return onnx_bytes(
      fmt::format("(float[n,8] x) => (float[n,3] logits) {{ {}  logits = MatMul(h{}, out) }}",
                  nodes, depth),
      weights);
}

struct Hunt : Folder {
  Hunt() {
    write("a.onnx", classifier(8, 2));
    write("c.onnx", classifier(12, 2));
  }

  [[nodiscard]] Command troupe(const std::string& arguments) const {
    return troupe_command(*this, arguments);
  }
  [[nodiscard]] Command tool(const std::string& arguments) const {
    return troupe_command(*this, arguments, "troupe-trace");
  }

  void write_vote() const {
    write("vote.yaml", R"(
inputs:
  x: float[n,8]
steps:
  vote: {ensemble: [a.onnx, b.onnx, c.onnx], in: x}
  probs: {op: Softmax, in: vote.logits}
outputs:
  probs: probs
)");
  }

  const std::string x = " -i x=[[1,2,3,4,5,6,7,8]] ";
};

TEST_CASE_METHOD(Hunt, "stats finds the slow member of an ensemble", "[trace]") {
  // It has ten thousand times the arithmetic of the others.
  write("b.onnx", classifier(512, 24));
  write_vote();
  REQUIRE(troupe("bench vote.yaml --shape x=64x8 --seconds 0.1 --threads 1 --trace t").status == 0);
  const auto stats = json::parse(tool("stats t --json").out);
  const auto& ensemble = stats.at("ensembles").at(0);
  CHECK(stats.at("steps").at(0).at("name") == "vote");
  CHECK(ensemble.at("members").as_array().size() == 3);
  CHECK_THAT(ensemble.at("slowest_member").as_string().c_str(), Contains("member 2"));
  CHECK(ensemble.at("overlap") == 0.0);
  CHECK(stats.at("peak_arena_bytes") ==
        json::parse(troupe("plan vote.yaml --shape x=64x8 --threads 1 --json").out)
            .at("arena_bytes"));
  CHECK_THAT(tool("stats t").out,
             Contains("the slowest member is member 2") && Contains("critical path"));
  CHECK_THAT(tool("show t --run 1 --step probs").out, Contains("Softmax") && !Contains("MatMul"));
}

TEST_CASE_METHOD(Hunt, "check-finite finds where a NaN began", "[trace]") {
  write("doubt.yaml", R"(
inputs:
  x: float[n,8]
steps:
  net: {model: a.onnx, in: x}
  sharp: {op: Mul, in: [net, 1000]}
  probs: {op: Softmax, in: sharp}
  logs: {op: Log, in: probs}
  terms: {op: Mul, in: [probs, logs]}
  doubt: {op: ReduceSum, in: terms}
outputs:
  doubt: doubt
)");
  CHECK_THAT(troupe("run doubt.yaml" + x).out, Contains("NaN"));
  const Command checked = troupe("run doubt.yaml --check-finite --trace t --trace-values all" + x);
  CHECK(checked.status == 1);
  CHECK_THAT(checked.err, Contains("doubt.yaml:8") && Contains(R"(step "logs")") &&
                              Contains("it made an infinity"));
  CHECK_THAT(tool("show t --step logs --values").out,
             Contains("(failed)") && Contains("-Infinity"));
}

TEST_CASE_METHOD(Hunt, "diff finds the one weight that changed", "[trace]") {
  write_vote();
  write("b.onnx", classifier(16, 3));
  REQUIRE(troupe("run vote.yaml --trace old --trace-values all" + x).status == 0);
  write("b.onnx", classifier(16, 3, 0.5));
  CHECK(tool("replay old --trace new --trace-values all").status == 1);
  const Command result = tool("diff old new");
  CHECK(result.status == 1);
  CHECK_THAT(result.out, Contains("the first node that differs is vote/member 2") &&
                             Contains(R"(MatMul "h3")") && Contains("at [0,5]"));
}

TEST_CASE_METHOD(Hunt, "a step's scope holds all its nodes, on any worker", "[observer]") {
  struct Steps final : Observer {
    Interest interest(const RunInfo& /*run*/) override { return {.steps = true, .nodes = true}; }
    Context start(const Scope& scope) override { return note(scope, '+'); }
    void end(const Scope& scope, Context /*context*/) override { note(scope, '-'); }
    Context note(const Scope& scope, char sign) {
      const std::scoped_lock lock(mutex);
      if (scope.node == nullptr) {
        text += sign + std::string(scope.name);
      } else if (const std::string step(scope.node->step); !step.empty()) {
        text += text.ends_with('+' + step) ? "" : "?";
      }
      return {};
    }
    std::mutex mutex;
    std::string text;
  } steps;
  write("b.onnx", classifier(64, 4));
  write_vote();
  Engine({.threads = 3})
      .compile(load(*this / "vote.yaml"))
      .run({random_tensor({4, 8})}, {.observer = &steps});
  CHECK(steps.text == "+vote-vote+probs-probs");
}

}  // namespace
}  // namespace troupe::test
