#include "apps/troupe-serve/service.hpp"

#include <malloc.h>

#include <charconv>
#include <cstdio>

#include "apps/common/json_values.hpp"
#include "apps/troupe-serve/kserve.hpp"
#include "apps/troupe-serve/limits.hpp"
#include "graph/log.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe::serve {
namespace {

/// Removes one segment from the front of `path`, and returns it percent-decoded.
std::string take_segment(std::string_view& path) {
  std::string segment;
  while (!path.empty() && path[0] != '/') {
    uint8_t byte = 0;
    const bool escaped =
        path[0] == '%' && path.size() >= 3 &&
        std::from_chars(&path[1], path.data() + 3, byte, 16).ptr == path.data() + 3;
    segment += escaped ? static_cast<char>(byte) : path[0];
    path.remove_prefix(escaped ? 3 : 1);
  }
  return segment;
}

bool matches(std::string_view pattern, std::string_view path, std::string& model,
             std::string& version) {
  constexpr std::string_view versions = "/versions/";
  model.clear();
  version.clear();
  for (const char c : pattern) {
    if (c == '*') {
      model = take_segment(path);
      if (model.empty()) return false;
    } else if (c == '#') {
      if (!path.starts_with(versions)) continue;
      path.remove_prefix(versions.size());
      version = take_segment(path);
    } else {
      if (!path.starts_with(c)) return false;
      path.remove_prefix(1);
    }
  }
  return path.empty() || path == "/";
}

/// Its time does not depend on how much of the token is right.
bool bears(std::string_view authorization, std::string_view token) {
  constexpr std::string_view scheme = "bearer ";
  if (lower_case(authorization.substr(0, scheme.size())) != scheme) return false;
  const std::string_view given = authorization.substr(scheme.size());
  size_t difference = given.size() ^ token.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<uint8_t>(given[i] ^ token[i % token.size()]);
  return difference == 0;
}

json::object body_of(Exchange& exchange) {
  unpack(exchange);
  return parse_object(exchange.request.body);
}

}  // namespace

Service::Service(Server& server, Engine engine, ServiceOptions options)
    : server_(server),
      engine_(std::move(engine)),
      options_(std::move(options)),
      controls_(limits::waiting_controls),
      loader_(std::make_unique<Background>(1)),
      coders_(
          std::make_unique<Background>(std::clamp<size_t>(engine_.threads(), 2, limits::coders))),
      repository_(engine_, options_.repository, *loader_) {}

void Service::run() {
  bool useless = false;
  loader_->post([&, url = server_.url()] {
    const size_t count = repository_.load_all(stopping_);
    if (stopping_) return;
    useless = count == 0 && !options_.allow_control;
    if (useless) return server_.stop();
    loaded_ = true;
    fmt::print("Serving {} model{} at {}\n", count, count == 1 ? "" : "s", url);
    static_cast<void>(std::fflush(stdout));
  });
  server_.run(*this);
  // A run that was cancelled may still be going, and its callback holds what is destroyed next.
  engine_.wait();
  coders_.reset();
  loader_.reset();
  engine_.flush_trace();
  if (!useless) return;
  fail("there is nothing to serve: {}",
       repository_.index().empty()
           ? "the paths hold no NAME.onnx, NAME.yaml or NAME/VERSION/model.onnx"
           : "no model could be loaded");
}

const Service::Route& Service::route(const Request& request, Visit& visit) {
  using S = Service;
  static constexpr Route routes[] = {
      {"POST", "/v2/models/*#/infer", &S::infer},
      {"POST", "/v1/embeddings", &S::by_weight<&S::perform<embedding_task>>},
      {"POST", "/v1/rerank", &S::by_weight<&S::perform<reranking_task>>},
      {"GET", "/v2/health/live", &S::live, Access::open},
      {"GET", "/v2/health/ready", &S::ready, Access::open},
      {"GET", "/v2", &S::about_server},
      {"GET", "/v2/models/stats", &S::on_coder<&S::statistics>},
      {"GET", "/v2/models/*#", &S::about_model},
      {"GET", "/v2/models/*#/ready", &S::model_ready},
      {"GET", "/v2/models/*#/config", &S::config},
      {"GET", "/v2/models/*#/stats", &S::on_coder<&S::statistics>},
      {"GET", "/v1/models", &S::models},
      {"GET", "/metrics", &S::on_coder<&S::metrics>},
      {"POST", "/v2/repository/index", &S::on_coder<&S::index>},
      {"POST", "/v2/repository/models/*/load", &S::on_loader<&S::load>, Access::control},
      {"POST", "/v2/repository/models/*/unload", &S::on_loader<&S::unload>, Access::control},
      {"GET", "/v2/trace", &S::on_coder<&S::trace>, Access::control},
      {"GET", "/v2/trace/setting", &S::trace_settings},
      {"POST", "/v2/trace/setting", &S::on_coder<&S::change_trace_settings>, Access::control},
  };
  const std::string_view method = request.method == "HEAD" ? "GET" : request.method.c_str();
  std::string_view other_method;
  for (const Route& known : routes) {
    if (!matches(known.path, request.path, visit.model, visit.version)) continue;
    if (known.method == method) return known;
    other_method = known.method;
  }
  if (other_method.empty())
    throw Refusal(Status::not_found, "there is no endpoint {}", request.path);
  throw Refusal(Status::method_not_allowed, "{} takes {}, not {}", request.path, other_method,
                method);
}

void Service::screen(const Request& request) {
  Visit visit;
  const Access access = route(request, visit).access;
  if (access != Access::open && !options_.token.empty() &&
      !bears(request.authorization, options_.token))
    throw Refusal(Status::unauthorized, "the request lacks the server's bearer token");
  if (access != Access::control) return;
  if (!options_.allow_control)
    throw Refusal(Status::forbidden, "the server was started without --allow-control");
  // Any page open in a browser on the server's machine can post to loopback.
  if (request.has_origin) throw Refusal(Status::forbidden, "a web page may not control the server");
}

// NOLINTNEXTLINE(bugprone-exception-escape): `screen` has routed the request already.
void Service::handle(const std::shared_ptr<Exchange>& exchange) noexcept {
  Visit visit{exchange};
  const Endpoint endpoint = route(exchange->request, visit).endpoint;
  attempt(endpoint, visit);
}

void Service::attempt(Endpoint endpoint, const Visit& visit) noexcept {
  try {
    visit.exchange->check_awaited();
    (this->*endpoint)(visit);
  } catch (...) {
    visit.exchange->respond(error_response(visit.exchange->request, current_refusal()));
  }
}

template <Service::Endpoint Next>
void Service::on_coder(const Visit& visit) {
  coders_->post([this, visit] { attempt(Next, visit); });
}

template <Service::Endpoint Next>
void Service::by_weight(const Visit& visit) {
  check_running();
  is_heavy(visit.exchange->request) ? on_coder<Next>(visit) : (this->*Next)(visit);
}

template <Service::Endpoint Next>
void Service::on_loader(const Visit& visit) {
  check_running();
  const auto place = std::make_shared<Claim>(controls_);
  if (!place->try_set(1))
    throw Refusal(Status::unavailable, "{} loads and unloads are waiting", controls_.limit());
  loader_->post([this, visit, place] { attempt(Next, visit); });
}

void Service::stopping() {
  stopping_ = true;
  log_info("stopping, once the accepted requests have been answered");
}

/// The heap would otherwise keep the pages of the largest bodies that it has seen.
void Service::idle() {
  coders_->post([] { malloc_trim(0); });
}

void Service::check_running() const {
  if (stopping_) throw Refusal(Status::unavailable, "the server is stopping");
}

void Service::live(const Visit& visit) { visit.answer(R"({"live":true})"); }

void Service::ready(const Visit& visit) {
  check_running();
  if (!loaded_) throw Refusal(Status::unavailable, "the server is loading its models");
  visit.answer(R"({"ready":true})");
}

void Service::about_server(const Visit& visit) { visit.answer(server_metadata()); }

void Service::about_model(const Visit& visit) {
  visit.answer(model_metadata(*repository_.find(visit.model, visit.version), repository_.index()));
}

void Service::model_ready(const Visit& visit) {
  check_running();
  const auto model = repository_.find(visit.model, visit.version);
  visit.answer(fmt::format(R"({{"name":{},"ready":true}})", json_string(model->statistics.name)));
}

void Service::config(const Visit& visit) {
  visit.answer(model_config(*repository_.find(visit.model, visit.version)));
}

void Service::statistics(const Visit& visit) {
  if (!visit.model.empty()) static_cast<void>(repository_.find(visit.model, visit.version));
  visit.answer(model_statistics(repository_.index(), visit.model, visit.version));
}

void Service::metrics(const Visit& visit) {
  Metrics all;
  for (const auto& entry : repository_.index())
    entry.statistics->report(all, entry.model != nullptr);
  const MemoryStats memory = engine_.memory();
  all.gauge("troupe_weight_bytes", "Weights of all models, equal ones counted once.",
            memory.weight_bytes);
  all.gauge("troupe_arena_leased_bytes", "Memory that runs hold.", memory.leased_bytes);
  all.gauge("troupe_arena_idle_bytes", "Memory kept for the next runs.", memory.idle_bytes);
  all.gauge("troupe_arena_peak_bytes", "The most that the arena has held.", memory.peak_bytes);
  all.gauge("troupe_queue_bytes", "Large requests and responses in memory.",
            server_.bytes().used());
  all.gauge("troupe_connections", "Open connections.", server_.connections().used());
  visit.exchange->respond(
      {.body = all.text(), .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void Service::models(const Visit& visit) { visit.answer(model_list(repository_)); }

void Service::index(const Visit& visit) {
  const bool only_ready = flag_in(body_of(*visit.exchange), "ready").value_or(false);
  visit.answer(repository_index(repository_.index(true), only_ready));
}

void Service::infer(const Visit& visit) {
  check_running();
  const auto inference = std::make_shared<Inference>(
      visit.exchange, repository_.find(visit.model, visit.version), *coders_);
  if (!inference->admit()) return;
  const auto start = [inference] {
    inference->start([](Exchange& exchange, const ServedModel& model) {
      unpack(exchange);
      return decode_inference(exchange.request, model);
    });
  };
  is_heavy(visit.exchange->request) ? coders_->post(start) : start();
}

template <const Task& Kind>
void Service::perform(const Visit& visit) {
  const json::object body = body_of(*visit.exchange);
  const auto inference =
      std::make_shared<Inference>(visit.exchange, choose_model(Kind, body, repository_), *coders_);
  if (!inference->admit()) return;
  inference->start([&](Exchange&, const ServedModel& model) { return Kind.decode(body, model); });
}

void Service::load(const Visit& visit) {
  if (!object_in(body_of(*visit.exchange), "parameters").empty())
    fail("a model is loaded only from the server's own files, so \"parameters\" must be empty");
  repository_.load(visit.model);
  visit.answer("{}");
}

void Service::unload(const Visit& visit) {
  repository_.unload(visit.model);
  visit.answer("{}");
}

void Service::trace(const Visit& visit) {
  if (engine_.recorder() == nullptr) throw Refusal(Status::not_found, "tracing is off");
  visit.exchange->respond(
      {.body = engine_.recorder()->snapshot(), .content_type = "application/octet-stream"});
}

void Service::trace_settings(const Visit& visit) {
  const size_t every = engine_.recorder() != nullptr ? engine_.recorder()->every() : 0;
  visit.answer(fmt::format(R"({{"trace_level":["{}"],"trace_rate":"{}"}})",
                           every == 0 ? "OFF" : "TIMESTAMPS", every));
}

void Service::change_trace_settings(const Visit& visit) {
  const json::object settings = body_of(*visit.exchange);
  for (const auto& setting : settings) {
    if (setting.key() != "trace_rate" && setting.key() != "trace_level")
      fail(R"(only "trace_rate" and "trace_level" can be set, not "{}")",
           std::string_view(setting.key()));
  }
  if (engine_.recorder() == nullptr) throw Refusal(Status::not_found, "tracing is off");
  std::optional<int64_t> rate = count_in(settings, "trace_rate");
  if (const json::array* levels = list_in(settings, "trace_level")) {
    if (*levels == json::array{"OFF"}) {
      rate = 0;
    } else if (*levels != json::array{"TIMESTAMPS"}) {
      fail(R"("trace_level" must be ["OFF"] or ["TIMESTAMPS"])");
    } else if (!rate && engine_.recorder()->every() == 0) {
      report_missing("trace_rate");
    }
  }
  if (rate) engine_.recorder()->set_every(static_cast<size_t>(*rate));
  trace_settings(visit);
}

}  // namespace troupe::serve
