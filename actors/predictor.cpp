#include "actors/predictor.hpp"

#include <condition_variable>

#include "actors/compiled_model.hpp"
#include "actors/memory_report.hpp"
#include "actors/run.hpp"
#include "actors/runtime.hpp"
#include "graph/log.hpp"

namespace troupe {
namespace {

/// A run on the stack of the thread that waits for it.
class AwaitedRun final : public Run {
 public:
  using Run::Run;

  std::vector<Value> wait(Pool& pool) {
    pool.work_on(Job::of<&Run::submit>(static_cast<Run&>(*this)), done_);
    std::unique_lock lock(mutex_);
    delivered_.wait(lock, [&] { return done_.load(); });
    if (error_) throw *error_;
    return std::move(outputs_);
  }

  void deliver() override {
    const std::scoped_lock lock(mutex_);
    done_ = true;
    delivered_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable delivered_;
  std::atomic<bool> done_ = false;
};

void call_back(const Predictor::Callback& done, Outputs outputs, const Error* error) {
  try {
    done(std::move(outputs), error);
  } catch (...) {
    log_error(current_error().within("a run's callback threw").what());
  }
}

/// A run that owns itself.
class DetachedRun final : public Run {
 public:
  DetachedRun(Runtime& runtime, std::shared_ptr<const CompiledModel> model,
              std::vector<Value> inputs, RunOptions options)
      : Run(runtime, model->company, std::move(inputs), std::move(options)),
        runtime_(runtime),
        model_(std::move(model)) {}

  void launch(Predictor::Callback done) {
    done_ = std::move(done);
    runtime_.detached_run_began();
    runtime_.pool().push(Job::of<&Run::submit>(static_cast<Run&>(*this)));
  }

  void deliver() override {
    Runtime& runtime = runtime_;
    {
      // By the time of the callback, the run holds nothing of the caller's.
      const auto model = std::move(model_);
      const auto done = std::move(done_);
      Outputs outputs(model->outputs, std::move(outputs_));
      const auto error = error_ ? std::optional(error_->within(model->name)) : std::nullopt;
      delete this;
      call_back(done, std::move(outputs), error ? &*error : nullptr);
    }
    runtime.detached_run_ended();
  }

 private:
  Runtime& runtime_;
  std::shared_ptr<const CompiledModel> model_;
  Predictor::Callback done_;
};

}  // namespace

const std::string& Outputs::name(size_t i) const {
  static_cast<void>(value(i));
  return (*ports_)[i].name;
}

const Value& Outputs::value(size_t i) const {
  if (i >= values_.size()) fail("there is no output {}; there are {}", i, values_.size());
  return values_[i];
}

const Value& Outputs::value(std::string_view name) const {
  return value(find_port(ports_ ? *ports_ : std::span<const Port>(), name, "output"));
}

const std::vector<Port>& Predictor::inputs() const { return model_->inputs; }

const std::vector<Port>& Predictor::outputs() const { return *model_->outputs; }

const std::optional<std::string>& Predictor::row_mixer() const { return model_->row_mixer; }

Outputs Predictor::run(std::vector<Input> inputs, RunOptions options) const {
  try {
    runtime_->check_process();
    AwaitedRun run(*runtime_, model_->company, model_->arrange(std::move(inputs)),
                   std::move(options));
    return {model_->outputs, run.wait(runtime_->pool())};
  } catch (...) {
    throw current_error().within(model_->name);
  }
}

void Predictor::run_async(std::vector<Input> inputs, RunOptions options, Callback done) const {
  DetachedRun* run = nullptr;
  try {
    runtime_->check_process();
    run =
        new DetachedRun(*runtime_, model_, model_->arrange(std::move(inputs)), std::move(options));
  } catch (...) {
    const Error error = current_error().within(model_->name);
    return call_back(done, {}, &error);
  }
  run->launch(std::move(done));
}

std::future<Outputs> Predictor::run_async(std::vector<Input> inputs, RunOptions options) const {
  const auto promise = std::make_shared<std::promise<Outputs>>();
  auto future = promise->get_future();
  run_async(std::move(inputs), std::move(options), [promise](Outputs outputs, const Error* error) {
    if (error != nullptr) return promise->set_exception(std::make_exception_ptr(*error));
    promise->set_value(std::move(outputs));
  });
  return future;
}

std::vector<Value> Predictor::arrange(std::vector<Input> inputs) const {
  try {
    return model_->arrange(std::move(inputs));
  } catch (...) {
    throw current_error().within(model_->name);
  }
}

bool Predictor::depends_on_data() const { return model_->program.depends_on_data(); }

MemoryReport Predictor::plan(std::vector<Input> inputs) const {
  MemoryReport report;
  if (depends_on_data()) {
    report = measure_memory([&](Observer& meter) { run(std::move(inputs), {.observer = &meter}); });
  } else {
    try {
      report = predict_memory(model_->program, model_->arrange(std::move(inputs)));
    } catch (...) {
      throw current_error().within(model_->name);
    }
  }
  report.weight_bytes = model_->weights.bytes();
  return report;
}

}  // namespace troupe
