// Calls between processes, as CAF remote actors. Only here is tensor data serialised.
#pragma once

#include <functional>
#include <memory>

#include "actors/engine.hpp"
#include "graph/remote.hpp"

namespace troupe {

class Interruptible;

/// The activation of a control that waits for another process, and holds no worker meanwhile.
class WaitingActivation : public Control::Activation {
 public:
  /// Whether the last `advance` began a wait, and did not finish.
  [[nodiscard]] virtual bool is_waiting() const = 0;
  /// Calls `resume` once, on another thread, when it is time to advance again. That is soon after
  /// `run` is no longer wanted, at the latest.
  virtual void wait(const Interruptible& run, std::function<void()> resume) = 0;
};

/// Throws if `address` is not a loopback one, and there is no TLS.
void check_reach(const Address& address, const TlsOptions& tls);

/// Lets the graph's remote calls run. None connects before it is first made.
void connect_remote_calls(Graph& graph, const TlsOptions& tls);

/// Answers other processes' calls of one model, until it is destroyed.
class RankServer {
 public:
  /// It refuses callers that expect another `identity`. Port 0 takes any free one. An address
  /// other than loopback needs TLS.
  RankServer(Predictor predictor, uint64_t identity, const Address& address, const TlsOptions& tls);
  RankServer(const RankServer&) = delete;
  RankServer& operator=(const RankServer&) = delete;
  /// Finishes the calls that it has taken.
  ~RankServer();

  [[nodiscard]] uint16_t port() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe
