// The network. One thread reads and writes every connection, and does nothing that takes long.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "apps/troupe-serve/http.hpp"
#include "apps/troupe-serve/meter.hpp"
#include "memory/error.hpp"

namespace troupe::serve {

struct ServerOptions {
  std::string host = "127.0.0.1";
  /// 0 picks a free one.
  uint16_t port = 8000;
  size_t max_connections = 4096;
  /// For the bodies of all the requests and responses that are in memory.
  size_t max_queue_bytes = size_t{1} << 30;
  /// How long a client has to send a request, and how long it may stop reading a response.
  std::chrono::duration<double> client_timeout{60};
};

class Connection;
class Network;

/// One request, and the way back to its client. Any thread may call it, while the server lasts.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  using Time = std::chrono::steady_clock::time_point;

  Exchange(Network& network, std::weak_ptr<Connection> connection);

  /// Call it exactly once. It never waits for the client.
  void respond(Response response);
  /// Until the response, has `cancel` called if the client leaves or the deadline passes.
  void watch(std::optional<Time> deadline, std::function<void(const Error&)> cancel);
  /// Throws if the client has left, so that work which was queued for it can be skipped.
  void check_awaited() const;
  /// Counts `bytes` against the server's limit, in place of the body. Throws if they do not fit.
  void hold(size_t bytes);

  Request request;
  /// When the last of it was read.
  Time arrived;

 private:
  friend class Connection;

  Network& network_;
  std::weak_ptr<Connection> connection_;
  Claim bytes_;
  // Only the network thread uses these.
  std::function<void(const Error&)> cancel_;
  bool responded_ = false;
};

/// The network thread makes these calls.
class Handler {
 public:
  Handler() = default;
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  virtual ~Handler() = default;

  /// Sees a request before its body is read, and throws to refuse it.
  virtual void screen(const Request& request) = 0;
  /// Sees to it that the exchange gets its response.
  virtual void handle(const std::shared_ptr<Exchange>& exchange) noexcept = 0;
  /// A signal has come. Requests still do, until every one in hand has been answered.
  virtual void stopping() = 0;
  /// A busy spell has ended.
  virtual void idle() = 0;
};

class Server {
 public:
  /// Starts to listen. Throws if it cannot.
  explicit Server(const ServerOptions& options);
  ~Server();

  /// "http://127.0.0.1:8000".
  [[nodiscard]] std::string url() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] const Meter& connections() const;
  [[nodiscard]] const Meter& bytes() const;

  /// Makes the calling thread the network thread, until SIGTERM, SIGINT or `stop`, and then until
  /// every response has been sent.
  void run(Handler& handler);
  /// Any thread may call it.
  void stop();

 private:
  std::unique_ptr<Network> network_;
};

}  // namespace troupe::serve
