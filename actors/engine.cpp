#include "actors/engine.hpp"

#include <malloc.h>

#include "actors/compiled_model.hpp"
#include "actors/runtime.hpp"
#include "graph/log.hpp"
#include "graph/passes/passes.hpp"
#include "memory/check.hpp"

namespace troupe {

Precision precision_named(std::string_view name) {
  if (name == "fp32") return Precision::fp32;
  if (name == "bf16") return Precision::bf16;
  fail(R"(the precision must be "fp32" or "bf16", not "{}")", name);
}

Engine::Engine(const EngineOptions& options) : runtime_(Runtime::make(options)) {}

Predictor Engine::compile(const Model& model) const {
  runtime_->check_process();
  Graph graph = model.graph();
  normalize(graph);
  try {
    // Runs that are waiting may fit once a model's weights are gone.
    const std::shared_ptr<const CompiledModel> compiled(
        new CompiledModel(*runtime_, std::move(graph)),
        [runtime = runtime_.get()](const CompiledModel* old) {
          if (runtime->is_inherited()) return;
          delete old;
          runtime->review();
        });
    // The unpacked weights passed through the heap, which would otherwise keep their pages.
    malloc_trim(0);
    log_debug(fmt::format("{}: {} nodes became {} steps in {} regions, with {} of weights",
                          compiled->name, model.graph().nodes.size(),
                          compiled->program.steps.size(), compiled->program.regions.size(),
                          format_bytes(compiled->weights.bytes())));
    return {runtime_, compiled};
  } catch (...) {
    throw current_error().within(model.graph().name);
  }
}

ObserverHandle Engine::observe(std::shared_ptr<Observer> observer) const {
  return runtime_->observers().add(std::move(observer));
}

Recorder* Engine::recorder() const { return runtime_->recorder(); }

void Engine::flush_trace() const {
  runtime_->check_process();
  if (Recorder* own = recorder()) own->flush();
}

void Engine::wait() const {
  runtime_->check_process();
  runtime_->wait_for_detached_runs();
}

size_t Engine::threads() const { return runtime_->options().threads; }

MemoryStats Engine::memory() const { return runtime_->arena().stats(); }

}  // namespace troupe
