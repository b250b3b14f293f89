// A graph compiled for any input shapes.
#pragma once

#include <deque>
#include <memory>

#include "graph/graph.hpp"
#include "graph/observer.hpp"
#include "graph/plan.hpp"
#include "memory/weights.hpp"

namespace troupe {

struct ProgramOptions {
  bool reuse = true;
  bool sequential = false;
  size_t threads = 1;
};

/// Values are numbered as slots: the constants, then the inputs, then each step's outputs in turn.
using Slot = ValueId;

class Program;

struct Step {
  enum class Role : uint8_t {
    shape,  ///< Shape arithmetic, done once when a plan is made.
    view,   ///< Another handle to its input's bytes, made when a region is entered.
    actor,  ///< Sent a message on every run.
  };

  /// With slots for value ids, and without its subgraphs.
  Node node;
  NodeInfo info;
  Role role = Role::actor;
  /// Exactly one of these is set.
  const Operator* computes = nullptr;
  const Control* controls = nullptr;
  std::vector<std::unique_ptr<Program>> bodies;
  std::vector<std::string> body_names;
  /// Where its inputs start in the program's `arguments`.
  size_t first_argument = 0;
  /// Its place in the program's `stages`, if it has one.
  std::optional<uint32_t> stage;
};

/// A stretch of the program in which every size follows from what is known on entering it.
struct Region {
  struct Entry {
    Slot slot;
    /// Whether sizes in the region depend on its elements, and not only on its shape.
    bool read;
  };

  std::vector<uint32_t> steps;
  /// What it reads from the inputs and from earlier regions.
  std::vector<Entry> entries;
  /// What nothing reads after it.
  std::vector<Slot> expiring;
  std::unique_ptr<PlanCache> plans = std::make_unique<PlanCache>();
};

/// The actors of one step of a pipeline, unless the program is a subgraph of that same step.
struct Stage {
  std::string_view name;
  uint32_t actors = 0;
};

/// Immutable, apart from its caches of plans, and safe to share between threads.
class Program {
 public:
  /// Where the bytes of a step's output come from.
  enum class Home : uint8_t {
    slab,    ///< The region's slab, at a planned offset.
    lease,   ///< A block of its own, because it outlives the region or a dynamic node may keep it.
    caller,  ///< The heap, because it is an output of the whole run.
  };

  struct Output {
    Slot slot;
    /// Whether it was made for the caller, and so need not be copied.
    bool owned_by_caller;
    std::string name;
  };

  /// Takes an optimized graph, and reads its constants into `weights`. The outputs of the
  /// `outermost` program go to the caller, and those of others to a control.
  Program(Graph graph, const ProgramOptions& options, Weights& weights, bool outermost = true);

  /// The plan for a region, given the value in each slot after the constants.
  [[nodiscard]] std::shared_ptr<const Plan> plan(size_t region,
                                                 std::span<const Value> values) const;

  [[nodiscard]] const Value& value(Slot slot, std::span<const Value> values) const {
    return slot < constants.size() ? constants[slot] : values[slot - constants.size()];
  }

  /// Whether a run's layout is known only once it has been run.
  [[nodiscard]] bool depends_on_data() const;

  /// For the outermost program, the model's file.
  std::string name;
  /// No other program in the process has had it.
  uint64_t id;
  ProgramOptions options;
  std::vector<Value> constants;
  size_t inputs = 0;
  std::vector<Output> outputs;
  std::deque<Step> steps;
  std::vector<Region> regions;
  std::vector<Stage> stages;
  /// The inputs of every step in turn.
  std::vector<Slot> arguments;

  // By slot.
  std::vector<std::string> names;
  std::vector<Type> types;
  std::vector<Home> homes;
  /// The slot whose bytes a view shares, and for any other value its own.
  std::vector<Slot> roots;
};

}  // namespace troupe
