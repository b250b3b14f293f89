// Sharded lookups and remote members, all on loopback.
#include <csignal>
#include <thread>

#include "actors/network.hpp"
#include "models/shards/sharding.hpp"
#include "tests/apps/serve/harness.hpp"
#include "tests/models/pipeline/workspace.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;
using namespace std::chrono_literals;

/// An EmbeddingBag as PyTorch exports it, whose body ends with `pooling` of `rows`.
std::string bag_loop(const std::string& output, const std::string& table,
                     const std::string& pooling) {
  return fmt::format(R"(
    {0} = Loop(bags, yes) <body = b (int64 i, bool c) => (bool more, float[w] bag) {{
      s = Gather(starts, i)  e = Gather(ends, i)  s1 = Unsqueeze(s, zero)  e1 = Unsqueeze(e, zero)
      own = Slice(ids, s1, e1, zero)  rows = Gather({1}, own)  more = Cast<to=9>(yes)  {2} }}> )",
                     output, table, pooling);
}

struct Recommender : PipelineFolder {
  explicit Recommender(unsigned seed = 1) {
    const std::string graph =
        R"(
      (int64[n] ids, int64[b] offsets, float[n] w, int64[b,3] fixed) => (float[b,5] sums, float[b,20] means,
          float[b,20] tops, float[b,5] weighted, float[b,3,7] plain, float[b,7] pooled) {
        count = Shape(ids)  starts = Concat<axis=0>(offsets, count)  ends = Slice(starts, one, last, zero)
        size = Shape(ends)  bags = Gather(size, first))" +
        bag_loop("sums", "a", "bag = ReduceSum<keepdims=0>(rows, zero)") +
        bag_loop("means", "b", "bag = ReduceMean<keepdims=0, axes=[0]>(rows)") +
        bag_loop("tops", "b", "bag = ReduceMax<keepdims=0, axes=[0]>(rows)") +
        bag_loop("weighted", "a", R"(ws = Slice(w, s1, e1, zero)  column = Unsqueeze(ws, one)
                                     scaled = Mul(rows, column)  bag = ReduceSum<keepdims=0>(scaled, zero))") +
        "plain = Gather(c2, fixed)  picked = Gather(d, fixed)  pooled = "
        "ReduceSum<keepdims=0>(picked, one) }";
    const Initializers weights{{"a", random_tensor({300, 5}, seed)},
                               {"b", random_tensor({300, 20}, 2)},
                               {"c2", random_tensor({2, 7}, 3)},
                               {"d", random_tensor({2, 7}, 4)},
                               {"zero", ints({0})},
                               {"one", ints({1})},
                               {"last", ints({INT64_MAX})},
                               {"first", Tensor::scalar<int64_t>(0)},
                               {"yes", Tensor::scalar(true)}};
    model = load(write("served/model.onnx", onnx_bytes(graph, weights)));
    // The same loops, kept from being recognised by one more node.
    std::string disguised = graph;
    for (size_t at = 0; (at = disguised.find("own = Slice")) != std::string::npos;) {
      disguised.replace(at, 11, "own = Abs(raw)  raw = Slice");
    }
    loops = load(write("loops.onnx", onnx_bytes(disguised, weights)));
  }

  [[nodiscard]] ShardPlan plan(const std::string& flags) const {
    const Command result =
        troupe_command(*this, "shard served/model.onnx --device-type cpu -o plan.json " + flags);
    INFO(result.err);
    REQUIRE(result.status == 0);
    return load_shard_plan(*this / "plan.json");
  }

  static std::vector<Input> inputs(const std::vector<int64_t>& offsets = {0, 2, 2, 3}) {
    return {ints({299, 0, 150, 7, 7, 201}), ints(offsets), random_tensor({6}),
            Tensor::of<int64_t>({2, 3}, {0, 1, -1, 1, 0, 0})};
  }

  std::optional<Model> model;
  std::optional<Model> loops;
};

double largest_difference(const Outputs& actual, const Outputs& expected) {
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i)
    largest = std::max(largest, difference(actual[i], expected[i]));
  return largest;
}

std::string at(uint16_t port) { return fmt::format("127.0.0.1:{}", port); }

/// Ranks in this process, each with an engine of its own.
struct Ranks {
  Ranks(const Model& model, const ShardPlan& plan, const TlsOptions& tls = {}) {
    for (int64_t rank = 0; rank < plan.topology.world_size; ++rank) {
      const Engine engine({.threads = 1});
      servers.emplace_back(engine.compile(rank_part(model, plan, rank)),
                           rank_identity(model, plan, rank), Address{"127.0.0.1"}, tls);
      addresses.push_back(at(servers.back().port()));
      weight_bytes += engine.memory().weight_bytes;
    }
  }

  std::deque<RankServer> servers;
  std::vector<std::string> addresses;
  size_t weight_bytes = 0;
};

TEST_CASE_METHOD(Recommender, "PyTorch's loops over bags run as one kernel", "[ranks]") {
  const Predictor fused = Engine().compile(*model);
  const auto full = inputs({0, 2, 3, 5});
  CHECK(nodes_run(fused, full) ==
        "Concat Gather PooledLookup PooledLookup PooledLookup PooledLookup PooledLookup Slice");
  CHECK(largest_difference(fused.run(full), Engine().compile(*loops).run(full)) < 1e-6);
  // An empty bag is zeros, as in PyTorch.
  const Outputs outputs = fused.run(inputs());
  for (const char* name : {"means", "tops"}) CHECK(outputs[name].elements<float>()[20] == 0);
}

TEST_CASE_METHOD(Recommender, "every sharding gives the answer of one process", "[ranks]") {
  const std::string sharding = GENERATE("replicated", "table", "column", "row");
  const ShardPlan shards = plan("--world-size 3 --min-columns 3 --sharding " + sharding);
  const Ranks ranks(*model, shards);
  const Engine engine;
  const Predictor front = engine.compile(with_ranks(*model, shards, ranks.addresses));
  CHECK(largest_difference(front.run(inputs()), Engine().compile(*model).run(inputs())) < 1e-6);
  CHECK(engine.memory().weight_bytes < 100);
  CHECK(ranks.weight_bytes == (sharding == "replicated" ? 3 : 1) * (300 * 25 + 28) * sizeof(float));

  auto bad = inputs();
  bad[0] = ints({1, 2, 3, 4, 5, 300});
  CHECK_THAT(message_of([&] { front.run(bad); }), Contains("rank ") && Contains("id 300"));
  CHECK(engine.memory().leased_bytes == 0);
}

TEST_CASE_METHOD(Recommender, "a rank with another plan, model or number is refused", "[ranks]") {
  const ShardPlan shards = plan("--world-size 2 --sharding row");
  const Ranks ranks(*model, shards);
  const auto swapped = std::vector{ranks.addresses[1], ranks.addresses[0]};
  const Recommender retrained(9);
  for (const Model& front :
       {with_ranks(*model, plan("--world-size 2 --sharding table"), ranks.addresses),
        with_ranks(*retrained.model, shards, ranks.addresses),
        with_ranks(*model, shards, swapped)}) {
    CHECK_THAT(message_of([&] { Engine().compile(front).run(inputs()); }),
               Contains("it holds another model, plan or rank"));
  }
  CHECK_THROWS_WITH(with_ranks(*model, shards, {ranks.addresses[0]}),
                    Contains("for 2 ranks, but 1"));
  ShardPlan for_gpus = shards;
  for_gpus.topology.device_type = DeviceType::cuda;
  CHECK_THROWS_WITH(rank_part(*model, for_gpus, 0), Contains("no GPU back end"));
}

TEST_CASE_METHOD(Folder, "a plan must cover each table exactly once", "[ranks]") {
  const auto with_second_at = [&](int row) {
    return write("plan.json",
                 fmt::format(R"({{"version": 1, "device_type": "cpu", "world_size": 2, "tables": [
      {{"name": "t", "sharding": "row", "shards": [{{"rank": 0, "row": 0, "rows": 5, "column": 0, "columns": 8}},
        {{"rank": 1, "row": {}, "rows": 4, "column": 0, "columns": 8}}]}}]}})",
                             row));
  };
  CHECK(load_shard_plan(with_second_at(5)).tables[0].table.rows == 9);
  for (const int row : {4, 6})
    CHECK_THROWS_WITH(load_shard_plan(with_second_at(row)), Contains("do not cover the table"));
}

TEST_CASE_METHOD(Recommender, "TLS turns away a peer that the authority has not signed",
                 "[ranks]") {
  const auto certify = [&](const std::string& name) {
    const std::string file = *this / name;
    const std::string command = fmt::format(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={1} -days "
        "2 "
        "-keyout {0}.key -out {0}.pem 2>/dev/null",
        file, name);
    // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor)
    REQUIRE(std::system(command.c_str()) == 0);
    return TlsOptions{file + ".pem", file + ".key", file + ".pem"};
  };
  const TlsOptions ours = certify("ours");
  TlsOptions stranger = certify("stranger");
  stranger.authority = ours.authority;
  const ShardPlan shards = plan("--world-size 1");
  const Ranks ranks(*model, shards, ours);
  const Model front = with_ranks(*model, shards, ranks.addresses);
  for (const TlsOptions& tls : {stranger, TlsOptions()}) {
    CHECK_THAT(message_of([&] { Engine({.tls = tls}).compile(front).run(inputs()); }),
               Contains("rank 0") && Contains("turned the connection away"));
  }
  CHECK(largest_difference(Engine({.tls = ours}).compile(front).run(inputs()),
                           Engine().compile(*model).run(inputs())) < 1e-6);
  CHECK_THROWS_WITH(Engine({.tls = {ours.key, ours.key, ours.key}}).compile(front),
                    Contains("cannot load certificate"));
  CHECK_THROWS_WITH(check_reach({"0.0.0.0"}, {}), Contains("needs --tls-cert"));
}

TEST_CASE_METHOD(Recommender, "service survives a rank being stopped, killed and restarted",
                 "[ranks]") {
  const ShardPlan shards = plan("--world-size 2 --sharding row");
  const auto served = *this / "served/model.onnx";
  const auto flags = [&](const char* rank) {
    return std::vector<std::string>{"--plan", *this / "plan.json", "--rank", rank};
  };
  const ServerProcess steady(served, flags("0"));
  std::optional<ServerProcess> shaky(std::in_place, served, flags("1"));
  const uint16_t port = shaky->port;
  const Engine engine({.threads = 2});
  const Predictor front = engine.compile(with_ranks(*model, shards, {at(steady.port), at(port)}));
  const Outputs expected = Engine().compile(*model).run(inputs());
  const ServerProcess http(
      served, {"--plan", *this / "plan.json", "--ranks", at(steady.port) + "," + at(port)});
  const auto status = [&] {
    return http
        .infer("model",
               R"({"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1], "data": [1]},
      {"name": "offsets", "datatype": "INT64", "shape": [1], "data": [0]},
      {"name": "w", "datatype": "FP32", "shape": [1], "data": [1]},
      {"name": "fixed", "datatype": "INT64", "shape": [1, 3], "data": [0, 1, 0]}]})")
        .status;
  };

  std::atomic<int> answered = 0;
  std::atomic<int> failed = 0;
  std::atomic<int> wrong = 0;
  const auto client = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      try {
        const Outputs outputs = front.run(inputs(), {.deadline = Deadline::clock::now() + 300ms});
        if (largest_difference(outputs, expected) >= 1e-6) ++wrong;
        ++answered;
      } catch (const Error&) {
        ++failed;
      }
      answered.notify_all();
      failed.notify_all();
    }
  };
  const auto await_more = [](std::atomic<int>& count) {
    for (int seen = count, goal = seen + 6; seen < goal; seen = count) count.wait(seen);
  };
  const auto fault = [&](const RunOptions& options) {
    return error_of([&] { front.run(inputs(), options); });
  };
  {
    const std::array clients{std::jthread(client), std::jthread(client), std::jthread(client)};
    await_more(answered);
    CHECK(status() == 200);
    shaky->signal(SIGSTOP);
    await_more(failed);
    const Error late = fault({.deadline = Deadline::clock::now() + 500ms});
    CHECK(late.kind() == Error::Kind::deadline);
    CHECK_THAT(late.what(), Contains("rank 1: call to " + at(port)));
    CHECK_THAT(fault({}).what(), Contains("rank 1") && Contains("has not answered for 5 s"));
    shaky->signal(SIGCONT);
    await_more(answered);
    shaky->signal(SIGKILL);
    shaky->wait();
    await_more(failed);
    CHECK_THAT(fault({}).what(), Contains("rank 1: call to " + at(port)));
    CHECK(status() == 503);
    shaky.emplace(served, flags("1"), port);
    await_more(answered);
    CHECK(status() == 200);
  }
  CHECK(wrong == 0);
  CHECK(engine.memory().leased_bytes == 0);
}

TEST_CASE_METHOD(PipelineFolder, "a member of an ensemble can live in another process", "[ranks]") {
  write("ids.yaml",
        "inputs:\n  text: string[batch]\nsteps:\n  t: {tokenize: words, in: text}\noutputs: "
        "t.input_ids");
  const ServerProcess square(*this / "square.onnx", {"--rank", "0"});
  const ServerProcess ids(*this / "ids.yaml", {"--rank", "0"});
  const std::string address = at(square.port);
  const auto ensemble = [&](const std::string& model) {
    return pipeline(on_pairs(fmt::format(
        R"(s: {{ensemble: [double.onnx, {{model: {}, at: "{}"}}], in: x}})", model, address)));
  };
  CHECK_FALSE(Engine().compile(ensemble("square.onnx")).row_mixer());
  CHECK(troupe_command(*this, "run p.yaml -i x=[[1,2],[4,3]] --json --trace t").out ==
        "{\"out\": [[1.5, 4], [12, 7.5]]}\n");
  CHECK_THAT(troupe_command(*this, "show t", "troupe-trace").out,
             Contains("reply") && Contains("call to " + address));
  CHECK_THAT(problem([&] { run(ensemble("negate.onnx"), {"x=[[1,2]]"}); }),
             Contains("member 2 (negate.onnx): call to " + address + ": it holds another model"));
  const Model text =
      pipeline(fmt::format("inputs:\n  text: string[batch]\nsteps:\n  s: {{model: ids.yaml, at: "
                           "'{}', in: text}}\noutputs: s",
                           at(ids.port)));
  CHECK(run(text, {"text=a b", "text="}) == "s=[[2, 4, 5, 3], [2, 3, 0, 0]]");
}

}  // namespace
}  // namespace troupe::test
