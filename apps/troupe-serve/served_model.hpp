#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "actors/batching.hpp"
#include "actors/engine.hpp"
#include "apps/troupe-serve/background.hpp"
#include "apps/troupe-serve/layout.hpp"
#include "apps/troupe-serve/statistics.hpp"

namespace troupe::serve {

/// One version of a model, as its files were when it was loaded. A request keeps hold of it from
/// admission to the response, so a reload never changes a request's model. Thread-safe.
class ServedModel : public std::enable_shared_from_this<ServedModel> {
 public:
  /// Compiles and warms up. `loader` compiles more later on.
  ServedModel(Engine engine, const Model& model, const ModelFile& file, Statistics& books,
              Background& loader);

  [[nodiscard]] const Predictor& predictor() const { return whole_.predictor(); }
  [[nodiscard]] std::span<const std::string> labels(size_t output) const { return labels_[output]; }

  /// As `Batcher::submit`.
  Batcher::Cancel submit(Batcher::Request request, Batcher::Callback done);

  Statistics& statistics;
  const std::string_view platform;

 private:
  [[nodiscard]] Batcher compile(const Model& model) const;
  std::optional<Batcher> subset_for(const std::vector<size_t>& outputs);
  void compile_subset(const std::vector<size_t>& outputs);

  const Engine engine_;
  Background& loader_;
  const Batcher whole_;
  std::vector<std::vector<std::string>> labels_;
  /// Kept for a pipeline with several outputs, of which a request may need only some steps.
  std::optional<Model> source_;

  std::mutex mutex_;
  /// By sorted outputs. An entry is empty until it has been compiled, or if that failed.
  std::map<std::vector<size_t>, std::optional<Batcher>> subsets_;
};

}  // namespace troupe::serve
