#include <fmt/format.h>

#include <boost/json/value_to.hpp>
#include <catch2/catch.hpp>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "tests/apps/serve/harness.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;
constexpr size_t mebibyte = size_t{1} << 20;
constexpr const char* pending_counts = R"(troupe_pending_requests{model="count")";

struct Models : Folder {
  Models() {
    write("scale.onnx", scaling_model(2));
    write("count.onnx", counting_model());
  }
};

/// Requests that run, or wait, until their clients leave.
std::deque<Client> occupy(const ServerProcess& server, int count, const std::string& padding = {}) {
  std::deque<Client> clients;
  for (int i = 0; i < count; ++i)
    clients.emplace_back(server.port)
        .send(http_post("/v2/models/count/infer", count_request(for_ever) + padding));
  server.await(pending_counts, count);
  return clients;
}

std::string scaled(const ServerProcess& server, const std::string& model = "scale") {
  return server.infer(model, x_request({1})).at("/outputs/0/data");
}

TEST_CASE("a full queue refuses at once, spares other models, and empties as clients leave",
          "[serve]") {
  const Models models;
  const ServerProcess server(models, {"--max-queue", "4"});
  auto clients = occupy(server, 4);
  const Reply refused = server.infer("count", count_request(1));
  CHECK(refused.status == 503);
  CHECK(refused.field("Retry-After") == "1");
  CHECK(scaled(server) == "[2]");

  clients.clear();
  server.await(R"(troupe_requests_total{model="count",version="1",code="499"})", 4);
  // Both of the model's lanes were taken, so this runs only if those runs have stopped.
  CHECK(server.infer("count", count_request(3)).at("/outputs/0/data") == "[3]");
  server.await("troupe_arena_leased_bytes", 0);
}

TEST_CASE("a request fails at its own deadline, running or waiting", "[serve]") {
  const Models models;
  const ServerProcess server(models);
  const std::string timeout = R"(,"parameters":{"timeout":20000})";
  CHECK(server.infer("count", count_request(for_ever, timeout)).status == 504);
  const auto clients = occupy(server, 3);
  const auto start = Deadline::clock::now();
  CHECK(server.infer("count", count_request(1, timeout)).status == 504);
  CHECK(Deadline::clock::now() - start >= std::chrono::milliseconds(20));
  CHECK(server.infer("scale", x_request({1}, R"(,"parameters":{"timeout":9223372036854775807})"))
            .status == 200);
}

TEST_CASE("bytes, connections and slow senders are limited", "[serve]") {
  const Models models;
  const std::string path = "/v2/models/scale/infer";
  SECTION("bytes") {
    const ServerProcess server(models, {"--max-queue-mib", "1"});
    const std::string large = x_request({1}) + std::string(mebibyte * 3 / 5, ' ');
    {
      Client stalled(server.port);
      stalled.send(http_post(path, large).substr(0, large.size()));
      while (server.metric("troupe_queue_bytes") < 0.55 * mebibyte) {
      }
      CHECK(server.post(path, large).status == 503);
      CHECK(scaled(server) == "[2]");
    }
    server.await("troupe_queue_bytes", 0);
    CHECK(server.post(path, large + std::string(mebibyte, ' ')).status == 200);
  }
  SECTION("connections") {
    const ServerProcess server(models, {"--max-connections", "2"});
    Client first(server.port);
    Client second(server.port);
    CHECK(server.post(path, x_request({1})).status == 503);
    CHECK(first.send(http_post(path, x_request({1}))).receive().status == 200);
  }
  SECTION("time") {
    const ServerProcess server(models, {"--client-timeout", "0.1"});
    Client silent(server.port);
    CHECK(
        Client(server.port).send(http_post(path, x_request({1})).substr(0, 70)).receive().status ==
        408);
    CHECK(silent.receive().status == 0);
  }
}

TEST_CASE("a reload swaps only a model that is whole", "[serve]") {
  const Models models;
  const ServerProcess server(models, {"--allow-control"});
  const auto load = [&](const std::string& name, const std::string& body = {}) {
    return server.post("/v2/repository/models/" + name + "/load", body);
  };
  const std::string next = scaling_model(3);
  for (size_t size = 0; size < next.size(); size += 7) {
    models.write("scale.onnx", next.substr(0, size));
    for (int attempt = 0; attempt < 2; ++attempt)
      CHECK_THAT(load("scale").at("/error"), Contains("scale.onnx"));
    CHECK(scaled(server) == "[2]");
  }
  models.write("scale.onnx", next);
  CHECK(load("scale").status == 200);
  CHECK(scaled(server) == "[3]");

  models.write("new/1/model.onnx", scaling_model(5));
  CHECK_THAT(server.post("/v2/repository/index").body,
             Contains(R"("name":"new","version":"1","state":"UNAVAILABLE")"));
  CHECK(load("new").status == 200);
  std::filesystem::remove_all(models / "new/1");
  models.write("new/2/model.onnx", next.substr(0, 20));
  CHECK(load("new").status == 400);
  CHECK(scaled(server, "new") == "[5]");
  models.write("new/2/model.onnx", next);
  CHECK(load("new").status == 200);
  CHECK(server.get("/v2/models/new").at("/versions") == R"(["2"])");

  CHECK(load("new%2F2%2Fmodel.onnx").status == 404);
  CHECK(load("scale", R"({"parameters":{"config":"{}"}})").status == 400);
}

TEST_CASE("equal weights are held once, and unloading returns them to the system", "[serve]") {
  const Folder models;
  const std::string bytes = onnx_bytes("(int64[n] i) => (float[n,4096] y) { y = Gather(table, i) }",
                                       {{"table", random_tensor({1024, 4096})}});
  models.write("a.onnx", bytes);
  models.write("b.onnx", bytes);
  const ServerProcess server(models, {"--allow-control"});
  const size_t loaded = server.resident_bytes();
  CHECK(server.metric("troupe_weight_bytes") == 16 * mebibyte);
  for (const char* name : {"a", "b"})
    CHECK(server.post(fmt::format("/v2/repository/models/{}/unload", name)).status == 200);
  CHECK(server.metric("troupe_weight_bytes") == 0);
  CHECK_THAT(server.get("/v2/models/a/ready").at("/error"), Contains("unloaded"));
  if (can_measure_memory) CHECK(server.resident_bytes() + 14 * mebibyte < loaded);
}

TEST_CASE("on SIGTERM readiness fails first, and accepted requests finish", "[serve]") {
  const Models models;
  ServerProcess server(models);
  auto blockers = occupy(server, 2);
  Client accepted(server.port);
  accepted.send(http_post("/v2/models/count/infer", count_request(1000)));
  server.await(pending_counts, 3);
  const Client idle(server.port);

  server.terminate();
  while (server.get("/v2/health/ready").status == 200) {
  }
  CHECK(server.get("/v2/health/ready").status == 503);
  CHECK(server.get("/v2/health/live").status == 200);
  CHECK(server.infer("scale", x_request({1})).status == 503);
  blockers.clear();
  CHECK(accepted.receive().at("/outputs/0/data") == "[1000]");
  CHECK(server.wait() == 0);
}

TEST_CASE("the trace keeps sampled and failed runs", "[serve]") {
  const Models models;
  models.write("pick.onnx", onnx_bytes("(float[n] x) => (float[1] y) { y = Gather(x, at) }",
                                       {{"at", ints({5})}}));
  const ServerProcess server(models, {"--allow-control"});
  CHECK(scaled(server) == "[2]");
  CHECK(server.get("/v2/trace/setting").at("/trace_level") == R"(["OFF"])");
  CHECK(server.post("/v2/trace/setting", R"({"trace_file":"x"})").status == 400);
  CHECK_THAT(server.get("/v2/trace").body, !Contains("scale.onnx"));
  CHECK(server.post("/v2/trace/setting", R"({"trace_rate":"1"})").at("/trace_rate") == "1");
  CHECK(scaled(server) == "[2]");
  CHECK_THAT(server.get("/v2/trace").body, Contains("scale.onnx"));
}

/// Clients that together offer three times what the queue holds, and tally what becomes of it.
class Soak {
 public:
  explicit Soak(uint16_t port) : port_(port) {}

  void run(unsigned seed) {
    std::mt19937 random(seed);
    std::optional<Client> client;
    for (bool up = true; up;) {
      if (!client) client.emplace(port_);
      const auto roll = random() % 20;
      std::vector<float> x(roll == 0 ? 6000 : 1 + random() % 4);
      for (float& element : x) element = static_cast<float>(1 + random() % 1000);
      const std::string body = x_request(x, fmt::format(R"(,"id":"{}")", random()));
      const std::string bytes =
          http_post("/v2/models/scale/infer", roll == 1 ? body.substr(9) : body);
      if (roll == 2 || roll == 3) {
        client->send(roll == 2 ? bytes.substr(0, bytes.size() / 2)
                               : http_post("/v2/models/count/infer", count_request(for_ever)));
        client.reset();
        continue;
      }
      const Reply reply = client->send(bytes).receive();
      up = !stopping || (reply.status != 0 && reply.field("Connection") != "close");
      const std::scoped_lock lock(mutex_);
      ++outcomes[judge(reply, body, x, roll == 1)];
      ++done;
      done.notify_all();
    }
  }

  std::atomic<int> done = 0;
  std::atomic<bool> stopping = false;
  std::map<std::string, int> outcomes;

 private:
  [[nodiscard]] std::string judge(const Reply& reply, const std::string& body,
                                  const std::vector<float>& x, bool bad) const {
    if (reply.status == 503 || (reply.status == 0 && reply.head.empty() && stopping))
      return "refused";
    if (reply.status == 400 && bad) return "rejected";
    if (reply.status != 200 || bad) return "wrong: " + reply.head + reply.body;
    const auto answer = reply.json();
    const auto y = boost::json::value_to<std::vector<float>>(answer.at_pointer("/outputs/0/data"));
    const float factor = y.at(0) / x[0];
    const bool right =
        body.ends_with(fmt::format("\"{}\"}}", answer.at("id").as_string().c_str())) &&
        std::ranges::equal(x, y, [&](float a, float b) { return a * factor == b; });
    return right ? fmt::format("times {}", factor) : "wrong: " + reply.body;
  }

  uint16_t port_;
  std::mutex mutex_;
};

TEST_CASE("a soak with disconnects, bad requests, reloads and SIGTERM loses nothing", "[serve]") {
  constexpr int rounds = 30;
  constexpr int requests_a_round = 200;
  const Models models;
  ServerProcess server(models, {"--allow-control", "--max-queue", "4"});
  Soak soak(server.port);
  std::vector<std::jthread> clients;
  clients.reserve(12);
  for (unsigned seed = 0; seed < 12; ++seed) clients.emplace_back(&Soak::run, &soak, seed);
  size_t early_bytes = 0;
  for (int round = 0; round < rounds; ++round) {
    const int goal = soak.done + requests_a_round;
    for (int done = 0; (done = soak.done) < goal;) soak.done.wait(done);
    const std::string next = scaling_model(round % 3 == 0 ? 3 : 2);
    models.write("scale.onnx", round % 3 == 2 ? next.substr(0, 40) : next);
    CHECK(server.post("/v2/repository/models/scale/load").status == (round % 3 == 2 ? 400 : 200));
    if (round == rounds / 3) early_bytes = server.resident_bytes();
  }
  if (can_measure_memory) CHECK(server.resident_bytes() < early_bytes + 8 * mebibyte);
  soak.stopping = true;
  server.terminate();
  clients.clear();
  CHECK(server.wait() == 0);

  std::string outcomes;
  for (const auto& [outcome, count] : soak.outcomes) outcomes += outcome + ";";
  CHECK(outcomes == "refused;rejected;times 2;times 3;");
}

}  // namespace
}  // namespace troupe::test
