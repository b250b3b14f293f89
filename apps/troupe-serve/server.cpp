#include "apps/troupe-serve/server.hpp"

#include <sys/resource.h>

#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/buffers_suffix.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <thread>
#include <unordered_set>

#include "apps/troupe-serve/limits.hpp"
#include "apps/troupe-serve/wire.hpp"
#include "graph/log.hpp"
#include "memory/check.hpp"

namespace troupe::serve {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

/// What the connections share. Only the network thread uses it, apart from the meters and `loop`.
class Network {
 public:
  explicit Network(const ServerOptions& options);
  void run(Handler& chosen);
  void begin_to_stop();
  /// Call it whenever a request has been answered or a connection has closed.
  void check_stopped();

  const Clock::duration client_timeout;
  Meter connection_count;
  Meter bytes;
  asio::io_context loop{1};
  asio::basic_socket_acceptor<tcp, Executor> acceptor{loop.get_executor()};
  std::unordered_set<std::shared_ptr<Connection>> connections;
  Handler* handler = nullptr;
  /// Requests that the handler has and has not answered, and responses that are not yet sent.
  size_t unfinished = 0;
  /// Whether the latest answer came quickly, and if so, how long to poll for the next.
  bool quick = false;
  Clock::time_point poll_until;
  bool busy = false;
  bool stopping = false;

 private:
  void accept();
  void add(Socket socket);
  void sweep_soon();

  asio::signal_set signals_{loop, SIGTERM, SIGINT};
  Timer sweeper_{loop.get_executor()};
  Timer last_call_{loop.get_executor()};
  bool sweep_due_ = false;
  bool accept_failed_ = false;
  bool last_call_due_ = false;
  int quiet_sweeps_ = 0;
};

/// It reads all the time, even while a request is in hand, which is how it sees its client leave.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Network& network, Socket socket)
      : network_(network), socket_(std::move(socket)), deadline_(socket_.get_executor()) {}

  void start() {
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
    admitted_ = place_.try_set(1);
    expires_ = Clock::now() + (admitted_ ? network_.client_timeout : limits::linger);
    read();
  }

  void send(Response response) {
    if (state_ == State::closed) return;
    if (state_ != State::waiting) ++network_.unfinished;
    state_ = State::writing;
    deadline_.cancel();
    closing_ = closing_ || network_.stopping || !reader_->keep_alive();
    head_ = response_head(response, !closing_);
    if (exchange_->request.method != "HEAD") body_ = std::move(response.body);
    if (body_.size() > limits::small_body_bytes) response_bytes_.set(body_.size());
    exchange_.reset();
    unsent_.emplace(Buffers{asio::buffer(head_), asio::buffer(body_)});
    write();
  }

  void watch(const std::shared_ptr<Exchange>& exchange, Exchange::Time deadline) {
    deadline_.expires_at(deadline);
    deadline_.async_wait([exchange](error_code error) {
      if (!error) cancel(*exchange, Error("the request timed out", Error::Kind::deadline));
    });
  }

  static void cancel(Exchange& exchange, const Error& error) {
    if (const auto action = std::exchange(exchange.cancel_, nullptr)) action(error);
  }
  static Error client_left() { return Error("the client has gone", Error::Kind::cancelled); }

  [[nodiscard]] bool is_closed() const { return state_ == State::closed; }

  void check_time(Clock::time_point now) {
    if (now < expires_ || state_ == State::waiting) return;
    if (state_ != State::reading || !exchange_) return close();
    closing_ = true;
    refuse({Status::request_timeout, "the request took more than {:g} s to arrive",
            std::chrono::duration<double>(network_.client_timeout).count()});
  }

  void close() {
    const State was = std::exchange(state_, State::closed);
    if (was == State::closed) return;
    const auto self = shared_from_this();
    error_code ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
    place_.set(0);
    network_.connections.erase(self);
    if (was == State::writing) --network_.unfinished;
    if (const auto exchange = std::move(exchange_)) cancel(*exchange, client_left());
    network_.check_stopped();
  }

 private:
  enum class State : uint8_t { reading, waiting, writing, lingering, closed };
  using Buffers = std::array<asio::const_buffer, 2>;

  /// What a client sends ahead of its turn is kept only up to a bound.
  void read() {
    constexpr size_t large_read = size_t{256} << 10;
    const bool ahead = state_ == State::waiting || state_ == State::writing;
    if (reading_ || is_closed() || (ahead && buffer_.size() > limits::header_bytes)) return;
    const bool in_bulk = state_ == State::lingering ||
                         (state_ == State::reading && exchange_ &&
                          exchange_->request.body.capacity() > limits::small_body_bytes);
    if (!in_bulk && buffer_.capacity() >= large_read) buffer_.shrink_to_fit();
    reading_ = true;
    landing_ = buffer_.prepare(in_bulk ? large_read : limits::header_bytes / 2);
    socket_.async_read_some(landing_, [self = shared_from_this()](error_code error, size_t size) {
      self->reading_ = false;
      if (error) return self->close();
      self->take(size);
    });
  }

  void take(size_t size) {
    // Bytes may have been consumed during the read, which moves the place where the next ones go.
    std::memmove(buffer_.prepare(size).data(), landing_.data(), size);
    buffer_.commit(size);
    advance();
  }

  void advance() {
    if (std::exchange(advancing_, true)) return;
    while (state_ == State::reading && buffer_.size() != 0 && parse()) {
    }
    if (state_ == State::lingering) buffer_.clear();
    advancing_ = false;
    read();
  }

  [[nodiscard]] std::string_view unread() const {
    return {static_cast<const char*>(buffer_.data().data()), buffer_.size()};
  }

  /// Says whether it got anywhere.
  bool parse() {
    if (!exchange_) {
      // Some clients end a body with a line break that its length leaves out.
      if (unread().starts_with('\r') || unread().starts_with('\n')) {
        buffer_.consume(1);
        return true;
      }
      exchange_ = std::make_shared<Exchange>(network_, weak_from_this());
      reader_.emplace(exchange_->request);
      expires_ = Clock::now() + network_.client_timeout;
      network_.busy = true;
    }
    try {
      const bool had_header = reader_->has_header();
      const size_t used = reader_->put(unread());
      buffer_.consume(used);
      if (!had_header && reader_->has_header()) screen();
      exchange_->hold(exchange_->request.body.size());
      if (!reader_->is_done()) return used != 0;
    } catch (...) {
      // Where the next request starts is not known.
      closing_ = closing_ || !reader_->is_done();
      refuse(current_refusal());
      return true;
    }
    state_ = State::waiting;
    ++network_.unfinished;
    const auto exchange = exchange_;
    exchange->arrived = Clock::now();
    if (network_.quick) network_.poll_until = exchange->arrived + limits::quick_answer;
    network_.handler->handle(exchange);
    return true;
  }

  void screen() {
    admitted_ = admitted_ || place_.try_set(1);
    if (!admitted_) {
      closing_ = true;
      throw Refusal(Status::unavailable, "the server has its limit of {} connections",
                    network_.connection_count.limit());
    }
    network_.handler->screen(exchange_->request);
    // Bytes are held only as they arrive, so that a stalled client keeps nobody else out.
    exchange_->hold(reader_->declared_bytes());
    if (reader_->expects_continue()) {
      error_code ignored;
      socket_.write_some(asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), ignored);
    }
  }

  void refuse(const Refusal& refusal) { send(error_response(exchange_->request, refusal)); }

  void write() {
    error_code error;
    unsent_->consume(socket_.write_some(*unsent_, error));
    if (error && error != asio::error::would_block) return close();
    if (asio::buffer_size(*unsent_) == 0) return finish_writing();
    expires_ = Clock::now() + network_.client_timeout;
    socket_.async_wait(Socket::wait_write, [self = shared_from_this()](error_code) {
      if (!self->is_closed()) self->write();
    });
  }

  void finish_writing() {
    std::string().swap(body_);
    response_bytes_.set(0);
    reader_.reset();
    --network_.unfinished;
    state_ = closing_ ? State::lingering : State::reading;
    expires_ = Clock::now() + (closing_ ? limits::linger : limits::idle_connection);
    error_code ignored;
    if (closing_) std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    network_.check_stopped();
    advance();
  }

  Network& network_;
  Socket socket_;
  Timer deadline_;
  Claim place_{network_.connection_count};
  Claim response_bytes_{network_.bytes};
  State state_ = State::reading;
  Clock::time_point expires_;
  bool admitted_ = false;
  bool reading_ = false;
  bool advancing_ = false;
  bool closing_ = false;

  boost::beast::flat_buffer buffer_;
  asio::mutable_buffer landing_;
  std::shared_ptr<Exchange> exchange_;
  std::optional<RequestReader> reader_;
  std::string head_;
  std::string body_;
  std::optional<boost::beast::buffers_suffix<Buffers>> unsent_;
};

Exchange::Exchange(Network& network, std::weak_ptr<Connection> connection)
    : network_(network), connection_(std::move(connection)), bytes_(network.bytes) {}

void Exchange::respond(Response response) {
  asio::dispatch(network_.loop, [self = shared_from_this(), sent = std::move(response)]() mutable {
    self->responded_ = true;
    self->cancel_ = nullptr;
    self->bytes_.set(0);
    self->network_.quick = Clock::now() - self->arrived < limits::quick_answer;
    const auto connection = self->connection_.lock();
    if (connection && !connection->is_closed()) return connection->send(std::move(sent));
    --self->network_.unfinished;
    self->network_.check_stopped();
  });
}

void Exchange::watch(std::optional<Time> deadline, std::function<void(const Error&)> cancel) {
  asio::dispatch(network_.loop, [self = shared_from_this(), deadline, action = std::move(cancel)] {
    if (self->responded_) return;
    const auto connection = self->connection_.lock();
    if (!connection || connection->is_closed()) return action(Connection::client_left());
    self->cancel_ = action;
    if (deadline) connection->watch(self, *deadline);
  });
}

void Exchange::check_awaited() const {
  if (connection_.expired()) throw Connection::client_left();
}

void Exchange::hold(size_t bytes) {
  if (bytes_.try_set(bytes > limits::small_body_bytes ? bytes : 0)) return;
  throw Refusal(Status::unavailable, "the server holds its limit of {} of requests",
                format_bytes(network_.bytes.limit()));
}

Network::Network(const ServerOptions& options)
    : client_timeout(std::chrono::duration_cast<Clock::duration>(options.client_timeout)),
      connection_count(options.max_connections),
      bytes(options.max_queue_bytes) {
  // The usual soft limit on open files is 1,024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  try {
    const tcp::endpoint address =
        *tcp::resolver(loop)
             .resolve(options.host, std::to_string(options.port), tcp::resolver::numeric_service)
             .begin();
    acceptor = {loop.get_executor(), address};
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on {} port {}: {}", options.host, options.port, error.code().message());
  }
}

void Network::run(Handler& chosen) {
  handler = &chosen;
  signals_.async_wait([this](error_code, int) {
    signals_.clear();  // A second signal ends the process.
    begin_to_stop();
  });
  accept();
  while (loop.run_one() != 0) {
    // Sleeping and being woken would take longer than a tiny model does.
    while (unfinished != 0 && Clock::now() < poll_until) {
      if (loop.poll() == 0) std::this_thread::yield();
    }
  }
}

void Network::accept() {
  acceptor.async_accept(loop.get_executor(), [this](error_code error, Socket socket) {
    if (error == asio::error::operation_aborted) return;
    accept_failed_ = error.failed();
    sweep_soon();
    if (error) return log_warning("cannot accept a connection: " + error.message());
    add(std::move(socket));
    accept();
  });
}

/// As many connections again as the limit are let in to be told that they are refused.
void Network::add(Socket socket) {
  if (connections.size() / 2 > connection_count.limit()) return;
  (*connections.insert(std::make_shared<Connection>(*this, std::move(socket))).first)->start();
}

/// It stops when there is nothing to watch, so that an unused server never wakes.
void Network::sweep_soon() {
  constexpr int sweeps_until_idle = std::chrono::seconds(1) / limits::sweep;
  if (std::exchange(sweep_due_, true)) return;
  sweeper_.expires_after(limits::sweep);
  sweeper_.async_wait([this](error_code) {
    sweep_due_ = false;
    const auto now = Clock::now();
    for (const auto& connection : std::vector(connections.begin(), connections.end()))
      connection->check_time(now);
    if (std::exchange(accept_failed_, false)) accept();
    quiet_sweeps_ = std::exchange(busy, false) || unfinished != 0 ? 0 : quiet_sweeps_ + 1;
    if (quiet_sweeps_ == sweeps_until_idle) handler->idle();
    if (!connections.empty() || quiet_sweeps_ < sweeps_until_idle) sweep_soon();
  });
}

void Network::begin_to_stop() {
  if (std::exchange(stopping, true)) return;
  handler->stopping();
  check_stopped();
}

void Network::check_stopped() {
  if (!stopping || unfinished != 0) return;
  if (connections.empty() || (last_call_due_ && Clock::now() >= last_call_.expiry()))
    return loop.stop();
  if (std::exchange(last_call_due_, true)) return;
  last_call_.expires_after(limits::last_call);
  last_call_.async_wait([this](error_code) { check_stopped(); });
}

Server::Server(const ServerOptions& options) : network_(std::make_unique<Network>(options)) {}

Server::~Server() = default;

std::string Server::url() const {
  const tcp::endpoint local = network_->acceptor.local_endpoint();
  const std::string host = local.address().to_string();
  return fmt::format("http://{}:{}", local.address().is_v6() ? '[' + host + ']' : host,
                     local.port());
}

bool Server::is_loopback() const {
  return network_->acceptor.local_endpoint().address().is_loopback();
}

const Meter& Server::connections() const { return network_->connection_count; }

const Meter& Server::bytes() const { return network_->bytes; }

void Server::run(Handler& handler) {
  network_->run(handler);
  network_->acceptor.close();
  for (const auto& connection : std::exchange(network_->connections, {})) connection->close();
}

void Server::stop() {
  asio::post(network_->loop, [network = network_.get()] { network->begin_to_stop(); });
}

}  // namespace troupe::serve
