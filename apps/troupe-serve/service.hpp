#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "apps/troupe-serve/openai.hpp"
#include "apps/troupe-serve/repository.hpp"
#include "apps/troupe-serve/server.hpp"

namespace troupe::serve {

struct ServiceOptions {
  RepositoryOptions repository;
  bool allow_control = false;
  /// Empty if none is needed.
  std::string token;
};

/// Sends each request to its endpoint.
class Service final : public Handler {
 public:
  /// The server must outlive it.
  Service(Server& server, Engine engine, ServiceOptions options);

  /// Loads the models while it answers requests, and returns after the server has stopped. Throws
  /// if there is nothing to serve.
  void run();

  void screen(const Request& request) override;
  void handle(const std::shared_ptr<Exchange>& exchange) noexcept override;
  void stopping() override;
  void idle() override;

 private:
  /// A request, with the parts of its path that name a model. Either may be empty.
  struct Visit {
    std::shared_ptr<Exchange> exchange;
    std::string model;
    std::string version;

    void answer(std::string body) const { exchange->respond({std::move(body)}); }
  };
  using Endpoint = void (Service::*)(const Visit&);
  /// In the order of what they need of a client.
  enum class Access : uint8_t { open, token, control };
  struct Route {
    std::string_view method;
    /// `*` is a model's name, and `#` an optional "/versions/VERSION".
    std::string_view path;
    Endpoint endpoint;
    Access access = Access::token;
  };

  static const Route& route(const Request& request, Visit& visit);
  void attempt(Endpoint endpoint, const Visit& visit) noexcept;
  void check_running() const;

  void live(const Visit& visit);
  void ready(const Visit& visit);
  void about_server(const Visit& visit);
  void about_model(const Visit& visit);
  void model_ready(const Visit& visit);
  void config(const Visit& visit);
  void statistics(const Visit& visit);
  void metrics(const Visit& visit);
  void models(const Visit& visit);
  void index(const Visit& visit);
  void infer(const Visit& visit);
  template <const Task& Kind>
  void perform(const Visit& visit);
  void load(const Visit& visit);
  void unload(const Visit& visit);
  void trace(const Visit& visit);
  void trace_settings(const Visit& visit);
  void change_trace_settings(const Visit& visit);
  /// Runs the endpoint on a coder: always, or only if the body is heavy.
  template <Endpoint Next>
  void on_coder(const Visit& visit);
  template <Endpoint Next>
  void by_weight(const Visit& visit);
  template <Endpoint Next>
  void on_loader(const Visit& visit);

  Server& server_;
  const Engine engine_;
  const ServiceOptions options_;
  std::atomic<bool> loaded_ = false;
  std::atomic<bool> stopping_ = false;
  Meter controls_;
  std::unique_ptr<Background> loader_;
  std::unique_ptr<Background> coders_;
  Repository repository_;
};

}  // namespace troupe::serve
