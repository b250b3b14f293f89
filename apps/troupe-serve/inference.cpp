#include "apps/troupe-serve/inference.hpp"

#include "apps/troupe-serve/limits.hpp"
#include "graph/log.hpp"
#include "memory/check.hpp"

namespace troupe::serve {
namespace {

using Clock = std::chrono::steady_clock;

size_t bytes_of(const Value& value) {
  return value.kind() == Value::Kind::tensor ? value.tensor().bytes() : 0;
}

}  // namespace

bool is_heavy(const Request& request) {
  return request.body.size() > limits::small_body_bytes || !request.content_encoding.empty();
}

void unpack(Exchange& exchange) {
  exchange.check_awaited();
  decompress(exchange.request);
  exchange.hold(exchange.request.body.size());
}

Inference::Inference(std::shared_ptr<Exchange> exchange, std::shared_ptr<ServedModel> model,
                     Background& coders)
    : exchange_(std::move(exchange)),
      model_(std::move(model)),
      coders_(coders),
      place_(model_->statistics.requests),
      bytes_(model_->statistics.bytes) {}

bool Inference::admit() {
  try {
    if (!place_.try_set(1)) {
      throw Refusal(Status::unavailable, "model \"{}\" holds its limit of {} requests",
                    model_->statistics.name, model_->statistics.requests.limit());
    }
    hold(exchange_->request.body.size());
    return true;
  } catch (...) {
    refuse();
    return false;
  }
}

void Inference::hold(size_t bytes) {
  if (!bytes_.try_set(bytes > limits::small_body_bytes ? bytes : 0)) {
    throw Refusal(Status::unavailable, "model \"{}\" holds its limit of {} of requests",
                  model_->statistics.name, format_bytes(model_->statistics.bytes.limit()));
  }
  exchange_->hold(bytes);
}

void Inference::start(const std::function<Call(Exchange&, const ServedModel&)>& decode) {
  std::optional<Deadline> deadline;
  Batcher::Cancel cancel;
  try {
    Call call = decode(*exchange_, *model_);
    std::string().swap(exchange_->request.body);
    size_t bytes = 0;
    for (const Input& input : call.inputs) bytes += bytes_of(input.value);
    hold(bytes);
    encode_ = std::move(call.encode);
    if (call.timeout) deadline = exchange_->arrived + *call.timeout;
    timing_.decoding = Clock::now() - exchange_->arrived;
    cancel = model_->submit({std::move(call.inputs), std::move(call.outputs), deadline},
                            std::bind_front(&Inference::take, shared_from_this()));
  } catch (...) {
    return refuse();
  }
  exchange_->watch(deadline, std::move(cancel));
}

void Inference::take(Batcher::Answer answer) {
  size_t bytes = 0;
  for (const Value& output : answer.outputs) bytes += bytes_of(output);
  if (bytes <= limits::small_body_bytes) return encode(answer);
  bytes_.set(bytes);
  coders_.post(std::bind_front(&Inference::encode, shared_from_this(), std::move(answer)));
}

void Inference::encode(const Batcher::Answer& answer) {
  Response response;
  try {
    if (answer.error) throw *answer.error;
    exchange_->check_awaited();
    const auto started = Clock::now();
    response = encode_(answer.outputs);
    // OpenAI's clients all accept gzip unasked, and would only be slowed by it.
    if (!is_openai(exchange_->request)) compress(exchange_->request, response);
    timing_.encoding = Clock::now() - started;
  } catch (...) {
    return refuse();
  }
  timing_.queued = answer.queued;
  timing_.computed = answer.computed;
  timing_.rows = answer.rows;
  finish(std::move(response));
}

void Inference::refuse() { finish(error_response(exchange_->request, current_refusal())); }

/// The books are settled first, so that the client's next request finds them so.
void Inference::finish(Response response) {
  timing_.total = Clock::now() - exchange_->arrived;
  model_->statistics.count_request(response.status, timing_);
  place_.set(0);
  bytes_.set(0);
  exchange_->respond(std::move(response));
}

}  // namespace troupe::serve
