//   coordinator ─Begin─► link ──Request──► (caf::io) ──► rank ─► its own engine
//   coordinator ◄resume─ link ◄──Reply─── (caf::io) ◄────────────────┘
//
// These actors live in a system of their own, so that sockets and pings never wait for a kernel.
#include "actors/network.hpp"

#include <arpa/inet.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/openssl/publish.hpp>
#include <caf/openssl/session.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <condition_variable>

#include "actors/actor.hpp"
#include "actors/logger_guard.hpp"
#include "actors/wire.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace troupe {
namespace {

/// One call of a remote model. The link has it from `Begin` until it calls `resume`.
struct Call {
  wire::Request request;
  const Interruptible* run = nullptr;
  std::function<void()> resume;
  std::variant<wire::Reply, Error> result;
};

struct Begin {
  Call* call;
};

}  // namespace
}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Begin)

namespace troupe {
namespace {

using Clock = std::chrono::steady_clock;
using Ping = caf::atom_constant<caf::atom("ping")>;
using Tick = caf::atom_constant<caf::atom("tick")>;

bool is_loopback(const std::string& host) {
  in_addr v4{};
  in6_addr v6{};
  return host == "localhost" ||
         (inet_pton(AF_INET, host.c_str(), &v4) == 1 &&
          ntohl(v4.s_addr) >> 24U == IN_LOOPBACKNET) ||
         (inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

/// An actor system with CAF's network modules.
class Network {
 public:
  explicit Network(const TlsOptions& tls) : config_(tls), system(config_) {
    const LoggerGuard guard;
    // CAF reads the files for each connection, on a thread where a fault would end the process.
    try {
#ifdef __SANITIZE_ADDRESS__
      const __lsan::ScopedDisabler expected;  // CAF drops its SSL_CTX when it rejects a file.
#endif
      if (is_secure()) caf::openssl::session(system).init();
    } catch (const std::exception& error) {
      fail("TLS with {}, {} and {}: {}", tls.certificate, tls.key, tls.authority, error.what());
    }
  }

  /// The models of one process share one, if they have the same certificate.
  static std::shared_ptr<Network> shared(const TlsOptions& tls) {
    static std::mutex mutex;
    static std::map<TlsOptions, std::weak_ptr<Network>> known;
    const std::scoped_lock lock(mutex);
    auto network = known[tls].lock();
    if (!network) known[tls] = network = std::make_shared<Network>(tls);
    return network;
  }

  [[nodiscard]] bool is_secure() const { return !config_.openssl_certificate.empty(); }
  [[nodiscard]] caf::io::middleman_actor middleman() {
    return is_secure() ? system.openssl_manager().actor_handle()
                       : system.middleman().actor_handle();
  }

 private:
  struct Config final : caf::actor_system_config {
    explicit Config(const TlsOptions& tls) {
      const int given = (tls.certificate.empty() ? 0 : 1) + (tls.key.empty() ? 0 : 1) +
                        (tls.authority.empty() ? 0 : 1);
      if (given % 3 != 0) fail("TLS needs all three of a certificate, a key and an authority");
      // Work sharing is the policy whose worker sleeps when it is idle.
      set("scheduler.policy", caf::atom("sharing"));
      set("scheduler.max-threads", 1);
      set("middleman.workers", 0);
      set("middleman.app-identifiers", std::vector<std::string>{"troupe/1"});
      add_message_type<wire::Request>("troupe::Request");
      add_message_type<wire::Reply>("troupe::Reply");
      load<caf::io::middleman>();
      if (given == 0) return;
      load<caf::openssl::manager>();
      openssl_certificate = tls.certificate;
      openssl_key = tls.key;
      openssl_cafile = tls.authority;
    }
  };

  Config config_;

 public:
  caf::actor_system system;
};

void stop(caf::actor_system& system, const caf::actor& actor) {
  const LoggerGuard guard;
  const caf::scoped_actor self(system, true);
  self->send_exit(actor, caf::exit_reason::kill);
  self->wait_for(actor);
}

/// The callers' end of the connection to one rank. It connects when a call finds it unconnected.
class Link final : public caf::event_based_actor {
 public:
  Link(caf::actor_config& config, Address address, caf::io::middleman_actor middleman)
      : event_based_actor(config), address_(std::move(address)), middleman_(std::move(middleman)) {}

  caf::behavior make_behavior() override {
    set_down_handler([this](const caf::down_msg&) { drop("it closed the connection"); });
    return {[this](Begin begin) {
              annotate_acquire(this);
              begin.call->request.id = ++last_id_;
              calls_[last_id_] = {begin.call, false};
              flush();
            },
            [this](wire::Reply& reply) {
              heard();
              const uint64_t id = reply.id;
              finish(id, std::move(reply));
            },
            [this](Ping) { heard(); },
            [this](Tick) {
              ticking_ = false;
              watch();
            }};
  }

  void on_exit() override {
    rank_ = nullptr;
    middleman_ = nullptr;
  }

 private:
  struct Pending {
    Call* call;
    bool sent;
  };

  void flush() {
    if (calls_.empty()) return;
    if (!silent_since_) silent_since_ = Clock::now();
    if (!std::exchange(ticking_, true)) delayed_send(this, limits::call_tick, Tick::value);
    if (!rank_) return connect();
    for (auto& [call, sent] : std::views::values(calls_)) {
      if (!pinged_ && !std::exchange(sent, true)) send(rank_, std::move(call->request));
    }
  }

  void connect() {
    if (std::exchange(connecting_, true)) return;
    request(middleman_, limits::rank_stall, caf::connect_atom::value, address_.host, address_.port)
        .then(
            [this](const caf::node_id&, const caf::strong_actor_ptr& rank,
                   const std::set<std::string>&) {
              connecting_ = false;
              if (!rank) return drop("no rank listens there");
              rank_ = caf::actor_cast<caf::actor>(rank);
              monitor(rank_);
              heard();
            },
            [this](const caf::error& error) {
              connecting_ = false;
              if (error == caf::sec::request_timeout) return drop(silence());
              drop(error == caf::sec::cannot_connect_to_node
                       ? "cannot connect"
                       : "it turned the connection away; both ends need the same TLS authority, or "
                         "none");
            });
  }

  void heard() {
    silent_since_.reset();
    pinged_ = false;
    flush();
  }

  void watch() {
    const auto silent = Clock::now() - silent_since_.value_or(Clock::now());
    if (rank_ && silent > limits::rank_doubt && !std::exchange(pinged_, true))
      send(rank_, Ping::value);
    for (auto next = calls_.begin(); next != calls_.end();) {
      const auto [id, pending] = *next++;
      try {
        pending.call->run->check();
        if (pinged_ && silent > limits::rank_stall)
          throw Error(silence(), Error::Kind::unavailable);
      } catch (const Error& error) {
        finish(id, error);
      }
    }
    if (calls_.empty() && !pinged_) silent_since_.reset();
    flush();
  }

  static std::string silence() {
    return fmt::format("it has not answered for {} s", limits::rank_stall.count());
  }

  void drop(const std::string& reason) {
    rank_ = nullptr;
    silent_since_.reset();
    pinged_ = false;
    while (!calls_.empty()) finish(calls_.begin()->first, Error(reason, Error::Kind::unavailable));
  }

  void finish(uint64_t id, std::variant<wire::Reply, Error> result) {
    const auto entry = calls_.extract(id);
    if (!entry) return;
    Call& call = *entry.mapped().call;
    call.result = std::move(result);
    std::exchange(call.resume, {})();
  }

  Address address_;
  caf::io::middleman_actor middleman_;
  caf::actor rank_;
  std::map<uint64_t, Pending> calls_;
  uint64_t last_id_ = 0;
  std::optional<Clock::time_point> silent_since_;
  bool connecting_ = false;
  bool pinged_ = false;
  bool ticking_ = false;
};

class ConnectedCall final : public RemoteCall {
 public:
  ConnectedCall(const RemoteCall& call, std::shared_ptr<Network> network)
      : RemoteCall(call),
        network_(std::move(network)),
        link_(network_->system.spawn<Link, caf::hidden>(address, network_->middleman())) {
    const LoggerGuard guard;
  }
  ConnectedCall(const ConnectedCall&) = delete;
  ConnectedCall& operator=(const ConnectedCall&) = delete;
  ~ConnectedCall() override { stop(network_->system, link_); }

  [[nodiscard]] std::unique_ptr<Activation> activate(std::span<const Type> outputs) const override {
    return std::make_unique<Exchange>(*this, outputs);
  }

 private:
  class Exchange final : public WaitingActivation {
   public:
    Exchange(const ConnectedCall& owner, std::span<const Type> types)
        : owner_(owner), types_(types) {}

    std::vector<Fork> advance(const Invocation& invocation, Results /*results*/) override {
      waiting_ = !waiting_;
      if (waiting_) {
        call_.request.identity = owner_.identity;
        call_.request.tensors =
            wire::pack(invocation.inputs.size(), [&](size_t i) { return invocation.in(i); });
        return {};
      }
      if (const auto* error = std::get_if<Error>(&call_.result)) throw *error;
      const wire::Reply& reply = std::get<wire::Reply>(call_.result);
      reply.throw_if_failed();
      if (reply.tensors.size() != types_.size())
        fail("it gave {} outputs, not {}", reply.tensors.size(), types_.size());
      for (size_t i = 0; i < types_.size(); ++i) {
        invocation.outputs[i] = reply.tensors[i].unpack(invocation.memory);
        if (types_[i].admits(invocation.outputs[i])) continue;
        fail("it gave {}, not {}", describe(invocation.outputs[i]), describe(types_[i]));
      }
      return {};
    }

    [[nodiscard]] bool is_waiting() const override { return waiting_; }

    void wait(const Interruptible& run, std::function<void()> resume) override {
      call_.run = &run;
      call_.resume = std::move(resume);
      const caf::actor link = owner_.link_;
      annotate_release(caf::actor_cast<caf::abstract_actor*>(link));
      caf::anon_send(link, Begin{&call_});
    }

   private:
    const ConnectedCall& owner_;
    std::span<const Type> types_;
    Call call_;
    bool waiting_ = false;
  };

  std::shared_ptr<Network> network_;
  caf::actor link_;
};

}  // namespace

void check_reach(const Address& address, const TlsOptions& tls) {
  if (tls.certificate.empty() && !is_loopback(address.host)) {
    fail("{} is not a loopback address, so it needs --tls-cert, --tls-key and --tls-ca",
         address.host);
  }
}

void connect_remote_calls(Graph& graph, const TlsOptions& tls) {
  for (Node& node : graph.nodes) {
    for (Graph& subgraph : node.subgraphs) connect_remote_calls(subgraph, tls);
    const auto* call = node.as<RemoteCall>();
    if (call == nullptr) continue;
    check_reach(call->address, tls);
    node.op = std::make_shared<const ConnectedCall>(*call, Network::shared(tls));
  }
}

struct RankServer::State {
  State(Predictor model, uint64_t model_identity, const TlsOptions& tls)
      : predictor(std::move(model)), identity(model_identity), network(tls) {}

  void answer(const wire::Request& request, const caf::actor& caller) {
    {
      const std::scoped_lock lock(mutex);
      if (closing) return;  // The caller hears of that when the connection closes.
      ++unanswered;
    }
    auto reply = [this, id = request.id, to = caller](const Outputs& outputs,
                                                      const Error* error) mutable {
      caf::anon_send(std::exchange(to, nullptr), wire::Reply::of(id, outputs, error));
      const std::scoped_lock lock(mutex);
      if (--unanswered == 0) answered.notify_all();
    };
    std::vector<Input> inputs;
    try {
      if (request.identity != identity) fail("it holds another model, plan or rank");
      Allocator heap;
      for (const wire::Array& array : request.tensors) inputs.emplace_back(array.unpack(heap));
    } catch (...) {
      const Error error = current_error();
      return reply({}, &error);
    }
    predictor.run_async(std::move(inputs), {}, std::move(reply));
  }

  Predictor predictor;
  uint64_t identity;
  Network network;
  caf::actor actor;
  uint16_t port = 0;
  std::mutex mutex;
  std::condition_variable answered;
  size_t unanswered = 0;
  bool closing = false;
};

RankServer::RankServer(Predictor predictor, uint64_t identity, const Address& address,
                       const TlsOptions& tls) {
  check_reach(address, tls);
  const LoggerGuard guard;
  state_ = std::make_unique<State>(std::move(predictor), identity, tls);
  Network& network = state_->network;
  // The state is an argument, as CAF dereferences a null pointer for a function that has none.
  const auto serve = [](caf::event_based_actor* self, State* state) {
    return caf::behavior{[=](const wire::Request& request) {
                           state->answer(request,
                                         caf::actor_cast<caf::actor>(self->current_sender()));
                         },
                         [](Ping ping) { return ping; }};
  };
  state_->actor = network.system.spawn<caf::hidden>(serve, state_.get());
  const char* host = address.host.c_str();
  const auto port =
      network.is_secure()
          ? caf::openssl::publish(state_->actor, address.port, host, true)
          : network.system.middleman().publish(state_->actor, address.port, host, true);
  if (!port) {
    stop(network.system, state_->actor);
    fail("cannot listen on {}", address.text());
  }
  state_->port = *port;
}

RankServer::~RankServer() {
  {
    std::unique_lock lock(state_->mutex);
    state_->closing = true;
    state_->answered.wait(lock, [&] { return state_->unanswered == 0; });
  }
  stop(state_->network.system, state_->actor);
}

uint16_t RankServer::port() const { return state_->port; }

}  // namespace troupe
