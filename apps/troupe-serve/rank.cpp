#include "apps/troupe-serve/rank.hpp"

#include <csignal>

#include "actors/network.hpp"
#include "apps/common/files.hpp"
#include "models/load.hpp"
#include "models/shards/sharding.hpp"

namespace troupe::serve {
namespace {

/// The model is gone by the time that this returns, with any tables that it read whole.
std::pair<Predictor, uint64_t> compile_rank(const Engine& engine, const std::filesystem::path& path,
                                            const std::string& plan_path, int64_t rank) {
  const Model model = load(path);
  if (plan_path.empty()) return {engine.compile(model), fingerprint(model.graph())};
  const ShardPlan plan = load_shard_plan(plan_path);
  return {engine.compile(rank_part(model, plan, rank)), rank_identity(model, plan, rank)};
}

}  // namespace

void serve_rank(const std::filesystem::path& path, const std::string& plan, int64_t rank,
                Address address, const EngineOptions& options) {
  check_reach(address, options.tls);
  // Every thread inherits the mask, so that the signals come to `sigwait`.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  const Engine engine(options);
  {
    auto [predictor, identity] = compile_rank(engine, path, plan, rank);
    const RankServer server(std::move(predictor), identity, address, options.tls);
    address.port = server.port();
    fmt::print("rank {} holds {} of {} at {}\n", rank, format_bytes(engine.memory().weight_bytes),
               path.string(), address.text());
    flush_output();
    int signal = 0;
    sigwait(&stops, &signal);
  }
  engine.flush_trace();
}

}  // namespace troupe::serve
