// The two things that a node can be: an Operator, which computes, or a Control, which runs
// subgraphs. Both are immutable and shared by every run.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/inference.hpp"
#include "graph/kernels/workers.hpp"
#include "memory/allocator.hpp"

namespace troupe {

/// A set of input positions.
class InputSet {
 public:
  constexpr InputSet() = default;
  constexpr InputSet(std::initializer_list<unsigned> positions) {
    for (const unsigned position : positions) bits_ |= 1U << position;
  }
  static constexpr InputSet all() {
    InputSet set;
    set.bits_ = ~0U;
    return set;
  }
  [[nodiscard]] constexpr bool contains(size_t position) const {
    return ((bits_ >> std::min<size_t>(position, 31)) & 1U) != 0;
  }

 private:
  uint32_t bits_ = 0;
};

/// What the compiler and the planner may assume about a node.
struct Traits {
  /// Inputs whose elements the shape rule reads.
  InputSet shape_inputs;
  /// Inputs that the first output may overwrite, given an equal size and element size.
  InputSet in_place;
  /// Inputs whose elements are copied to the outputs without being looked at.
  InputSet moved;
  /// The output is the first input under another shape. It gets no buffer and no actor.
  bool view = false;
  /// It looks at its inputs' shapes alone, and its rule gives the output's `contents`.
  bool reads_only_shapes = false;
  /// It allocates its own outputs, whose sizes may depend on data. Their readers start a region.
  bool dynamic = false;
  /// Its kernel spreads over the workers when there is enough to do.
  bool tiled = true;
  /// The batch size may be in a shape input without changing what any row holds.
  bool sized_by_batch = false;
  /// The first input may be in either layout, and the outputs are in the same.
  bool keeps_layout = false;
};

/// One execution of a node.
struct Invocation {
  /// An omitted input is null.
  std::span<const Value* const> inputs;
  /// Already allocated, unless the node is `dynamic`.
  std::span<Value> outputs;
  Workers& workers;
  /// For dynamic outputs and large temporaries.
  Allocator& memory;

  [[nodiscard]] bool has(size_t i) const { return i < inputs.size() && inputs[i] != nullptr; }
  [[nodiscard]] const Value& value(size_t i) const {
    if (!has(i)) fail("input {} is missing", i + 1);
    return *inputs[i];
  }
  [[nodiscard]] const Tensor& in(size_t i) const { return value(i).tensor(); }
  [[nodiscard]] const Tensor& out(size_t i = 0) const { return outputs[i].tensor(); }
};

class Op {
 public:
  explicit Op(Traits traits = {}) : traits_(traits) {}
  Op(const Op&) = default;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  [[nodiscard]] const Traits& traits() const { return traits_; }
  /// The shape rule: checks the inputs and describes the outputs.
  virtual void infer(Inference& in) const = 0;

 private:
  Traits traits_;
};

class Operator : public Op {
 public:
  using Op::Op;
  /// Throws on bad data. Unless it is `dynamic`, it is not called when every output is empty.
  virtual void run(const Invocation& call) const = 0;
};

class Control : public Op {
 public:
  /// A request to run one of the node's subgraphs.
  struct Fork {
    size_t subgraph;
    std::vector<Value> inputs;
    /// What messages call it, if not by the name of its subgraph.
    std::string name;
    /// If it gets only some rows of a batch, which they are, so that an error can name its own.
    Ints rows;
  };
  using Results = std::vector<std::vector<Value>>;

  /// The state of one execution of the node.
  class Activation {
   public:
    Activation() = default;
    Activation(const Activation&) = delete;
    Activation& operator=(const Activation&) = delete;
    virtual ~Activation() = default;

    /// Takes the outputs of the forks that it last asked for, in the order it asked, and none at
    /// first. Returns the forks to run next, in parallel, or sets the outputs and returns none.
    virtual std::vector<Fork> advance(const Invocation& call, Results results) = 0;
  };

  Control() : Op({.dynamic = true}) {}
  /// `outputs` are the types that the rule gave at compile time, and outlive the activation.
  [[nodiscard]] virtual std::unique_ptr<Activation> activate(
      std::span<const Type> outputs) const = 0;
  /// What files and messages call the subgraphs, in order.
  [[nodiscard]] virtual std::vector<std::string> subgraph_names() const = 0;
};

}  // namespace troupe
