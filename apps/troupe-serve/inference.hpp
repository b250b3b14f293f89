// One request's way through a model, whichever protocol it came in.
#pragma once

#include <functional>
#include <memory>

#include "apps/troupe-serve/served_model.hpp"
#include "apps/troupe-serve/server.hpp"

namespace troupe::serve {

/// What a request asks of a model, and how to word the answer.
struct Call {
  std::vector<Input> inputs;
  std::vector<size_t> outputs;
  std::optional<std::chrono::microseconds> timeout;
  std::function<Response(std::span<const Value> outputs)> encode;
};

/// Whether reading the request's body would hold up the network thread.
bool is_heavy(const Request& request);
/// Decompresses the body, and counts its new size against the server's limit.
void unpack(Exchange& exchange);

/// It answers its exchange, whatever happens.
class Inference : public std::enable_shared_from_this<Inference> {
 public:
  /// `coders` encodes a large answer.
  Inference(std::shared_ptr<Exchange> exchange, std::shared_ptr<ServedModel> model,
            Background& coders);

  /// Takes a place in the model's queue, or refuses the request and returns false.
  [[nodiscard]] bool admit();
  void start(const std::function<Call(Exchange&, const ServedModel&)>& decode);

 private:
  void hold(size_t bytes);
  void take(Batcher::Answer answer);
  void encode(const Batcher::Answer& answer);
  void refuse();
  void finish(Response response);

  const std::shared_ptr<Exchange> exchange_;
  const std::shared_ptr<ServedModel> model_;
  Background& coders_;
  Claim place_;
  Claim bytes_;
  Timing timing_;
  decltype(Call::encode) encode_;
};

}  // namespace troupe::serve
