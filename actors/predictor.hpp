#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "graph/observer.hpp"
#include "graph/type.hpp"
#include "memory/error.hpp"

namespace troupe {

class Runtime;
struct CompiledModel;

/// One of a model's inputs or outputs.
struct Port {
  std::string name;
  Type type;
  /// An input that no output needs may be left out.
  bool optional = false;
};

/// The position of the port called `name`. Throws, listing the names of this `kind` that there are.
size_t find_port(std::span<const Port> ports, std::string_view name, std::string_view kind);

/// A value for the input of that name or, without a name, for the input in the same position. It is
/// never copied or written to, and must stay as it is until the run ends.
struct Input {
  Input(std::string input_name, Value input_value)
      : name(std::move(input_name)), value(std::move(input_value)) {}
  // NOLINTBEGIN(google-explicit-constructor): `run({a, b})` passes inputs by position.
  Input(Value input_value) : value(std::move(input_value)) {}
  Input(Tensor tensor) : value(std::move(tensor)) {}
  // NOLINTEND(google-explicit-constructor)

  std::string name;
  Value value;
};

/// A run's results, in the model's order. They belong to the caller, and may outlive the engine.
class Outputs {
 public:
  Outputs() = default;
  Outputs(std::shared_ptr<const std::vector<Port>> ports, std::vector<Value> values)
      : ports_(std::move(ports)), values_(std::move(values)) {}

  [[nodiscard]] size_t size() const { return values_.size(); }
  [[nodiscard]] const std::string& name(size_t i) const;
  [[nodiscard]] const Value& value(size_t i) const;
  [[nodiscard]] const Value& value(std::string_view name) const;
  const Tensor& operator[](size_t i) const { return value(i).tensor(); }
  const Tensor& operator[](std::string_view name) const { return value(name).tensor(); }

 private:
  std::shared_ptr<const std::vector<Port>> ports_;
  std::vector<Value> values_;
};

using Deadline = std::chrono::steady_clock::time_point;

/// A run stops at the next node or tile after its deadline or a request to stop, or at once if it
/// is waiting for memory.
struct RunOptions {
  std::optional<Deadline> deadline;
  std::stop_token stop;
  /// Watches this run alone, and must outlive it.
  Observer* observer = nullptr;
};

/// How the activations of a whole run are laid out.
struct MemoryReport {
  struct Buffer {
    std::string name;
    size_t offset;
    size_t bytes;
    /// The steps, of `steps` in all, that first and last touch it.
    size_t first_step;
    size_t last_step;
  };

  /// The most that the run holds at once.
  size_t arena_bytes = 0;
  /// What all its intermediates come to, and the most that are live at once.
  size_t unshared_bytes = 0;
  size_t lower_bound_bytes = 0;
  size_t weight_bytes = 0;
  size_t output_bytes = 0;
  size_t steps = 0;
  /// The model's own, between which sizes depend on data.
  size_t regions = 0;
  /// One for the model, and one for each subgraph that was run.
  size_t frames = 1;
  std::vector<Buffer> buffers;
};

/// A compiled model. Any number of threads may call it at once, and copies are cheap.
class Predictor {
 public:
  /// Gets the outputs and a null pointer, or no outputs and the error.
  using Callback = std::function<void(Outputs outputs, const Error* error)>;

  [[nodiscard]] const std::vector<Port>& inputs() const;
  [[nodiscard]] const std::vector<Port>& outputs() const;
  /// What makes one row of a batch depend on another, or nothing if rows are independent.
  [[nodiscard]] const std::optional<std::string>& row_mixer() const;

  /// The calling thread helps with the work. Throws `Error`, which fails this run and no other.
  Outputs run(std::vector<Input> inputs, RunOptions options = {}) const;
  [[nodiscard]] std::future<Outputs> run_async(std::vector<Input> inputs,
                                               RunOptions options = {}) const;
  /// `done` is called once: on a worker, which it should not hold up, or before this returns if the
  /// inputs do not fit.
  void run_async(std::vector<Input> inputs, RunOptions options, Callback done) const;

  /// Checks the inputs as `run` would, and puts them in the model's order.
  [[nodiscard]] std::vector<Value> arrange(std::vector<Input> inputs) const;

  /// Whether any size or any choice of nodes depends on the inputs' elements.
  [[nodiscard]] bool depends_on_data() const;
  /// If the model depends on data, this runs it once. Otherwise it reads no elements.
  [[nodiscard]] MemoryReport plan(std::vector<Input> inputs) const;

 private:
  friend class Engine;
  Predictor(std::shared_ptr<Runtime> runtime, std::shared_ptr<const CompiledModel> model)
      : runtime_(std::move(runtime)), model_(std::move(model)) {}

  std::shared_ptr<Runtime> runtime_;
  std::shared_ptr<const CompiledModel> model_;  // Destroyed first, as it needs the runtime.
};

}  // namespace troupe
