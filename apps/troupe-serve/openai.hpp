// The bodies of /v1/embeddings, as OpenAI has it, and /v1/rerank, as Cohere and Jina have it.
#pragma once

#include "apps/troupe-serve/inference.hpp"
#include "apps/troupe-serve/json.hpp"
#include "apps/troupe-serve/repository.hpp"

namespace troupe::serve {

/// A kind of request that any model with fitting inputs and outputs can answer.
struct Task {
  bool (*fits)(const Predictor& predictor);
  /// What fits, for messages.
  std::string_view needs;
  Call (*decode)(const json::object& body, const ServedModel& model);
};

extern const Task embedding_task;
extern const Task reranking_task;

/// The model that the body names or, if it names none, the only one that fits.
std::shared_ptr<ServedModel> choose_model(const Task& task, const json::object& body,
                                          const Repository& repository);

std::string model_list(const Repository& repository);

}  // namespace troupe::serve
