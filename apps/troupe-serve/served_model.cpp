#include "apps/troupe-serve/served_model.hpp"

#include <algorithm>

#include "apps/common/inputs.hpp"
#include "apps/troupe-serve/limits.hpp"
#include "graph/log.hpp"
#include "memory/check.hpp"
#include "models/pipeline/pipeline.hpp"

namespace troupe::serve {
namespace {

/// Spares the first client the cost of a first run. A sound model may reject made-up inputs, so a
/// failure proves nothing.
void warm_up(const Predictor& predictor) {
  try {
    std::vector<Input> inputs;
    invent_inputs(predictor.inputs(), {}, true, inputs);
    predictor.run(std::move(inputs), {.deadline = Deadline::clock::now() + limits::warm_up});
  } catch (...) {
    log_debug(current_error().within("a model was not warmed up").what());
  }
}

}  // namespace

ServedModel::ServedModel(Engine engine, const Model& model, const ModelFile& file,
                         Statistics& books, Background& loader)
    : statistics(books),
      platform(is_pipeline(file.path) ? "troupe_pipeline" : "onnx_onnxv1"),
      engine_(std::move(engine)),
      loader_(loader),
      whole_(compile(model)) {
  auto listed = read_labels(file.config);
  for (const auto& [name, type, optional] : predictor().outputs()) {
    labels_.push_back(type.class_names && !listed.contains(name) ? *type.class_names
                                                                 : listed[name]);
  }
  if (is_pipeline(file.path) && labels_.size() > 1) source_ = model;
}

Batcher ServedModel::compile(const Model& model) const {
  Predictor compiled = engine_.compile(model);
  warm_up(compiled);
  return Batcher(std::move(compiled),
                 {.lanes = std::max<size_t>(engine_.threads(), 2),
                  .answer_bytes = limits::answer_bytes,
                  .on_run = std::bind_front(&Statistics::count_run, &statistics)});
}

Batcher::Cancel ServedModel::submit(Batcher::Request request, Batcher::Callback done) {
  if (!source_) return whole_.submit(std::move(request), std::move(done));
  std::vector<size_t> wanted = request.outputs;
  std::ranges::sort(wanted);
  const auto subset = wanted.size() < labels_.size() ? subset_for(wanted) : std::nullopt;
  if (!subset) return whole_.submit(std::move(request), std::move(done));
  // A subset may need fewer inputs, but what is valid must not change once it is ready.
  static_cast<void>(predictor().arrange(request.inputs));
  for (size_t& output : request.outputs)
    output = static_cast<size_t>(std::ranges::find(wanted, output) - wanted.begin());
  return subset->submit(std::move(request), std::move(done));
}

/// The whole pipeline answers until the subset is ready.
std::optional<Batcher> ServedModel::subset_for(const std::vector<size_t>& outputs) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = subsets_.find(outputs); known != subsets_.end()) return known->second;
  if (subsets_.size() < limits::output_subsets) {
    subsets_.emplace(outputs, std::nullopt);
    loader_.post([weak = weak_from_this(), outputs] {
      if (const auto self = weak.lock()) self->compile_subset(outputs);
    });
  }
  return std::nullopt;
}

/// It shares its weights with the whole. If their files have changed, compiling it fails.
void ServedModel::compile_subset(const std::vector<size_t>& outputs) {
  try {
    std::vector<std::string> names;
    names.reserve(outputs.size());
    for (const size_t output : outputs) names.push_back(predictor().outputs()[output].name);
    Batcher subset = compile(source_->select(names));
    const std::scoped_lock lock(mutex_);
    subsets_[outputs] = std::move(subset);
  } catch (...) {
    log_warning(current_error().within("requests for some outputs will compute them all").what());
  }
}

}  // namespace troupe::serve
