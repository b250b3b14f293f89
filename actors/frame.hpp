// The state of a run. Actors hold none of it: each message names a task in a frame.
//
// Once a job has sent the last message that it owes, the run may finish and be destroyed on another
// thread, so nothing here touches the frame after that.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "actors/company.hpp"

namespace troupe {

class Frame;
class Run;

/// One node's part in one frame.
class Task {
 public:
  void receive(std::span<const Value* const> inputs) { inputs_ = inputs; }
  /// Runs the kernel, unless the run has failed, and in either case tells the successors.
  void compute(Seat& seat);
  /// Advances the control, and forks what it asks for or tells the successors.
  void coordinate(Seat& seat);
  /// Counts one fork as finished, and says whether it was the last of those that were started.
  /// Only the coordinator calls it.
  bool join() { return --coordination_->running == 0; }

 private:
  friend class Frame;

  struct Coordination {
    std::unique_ptr<Control::Activation> activation;
    std::vector<std::unique_ptr<Frame>> members;
    size_t started = 0;
    size_t running = 0;
  };

  [[nodiscard]] const Step& step() const;
  void fork(Workers& workers);
  void begin(Seat& seat);
  void end(Seat& seat);

  Frame* frame_ = nullptr;
  const Plan::Task* planned_ = nullptr;
  std::atomic<uint32_t> waits_ = 0;
  std::span<const Value* const> inputs_;
  std::unique_ptr<Coordination> coordination_;
};

/// One activation of a program: the whole model, or a subgraph that a `parent` task has forked.
class Frame {
 public:
  /// Plans the first region, and throws if the inputs do not fit it.
  Frame(Run& run, const Company& company, std::vector<Value> inputs, Task* parent = nullptr,
        std::string name = {});

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  /// Enters the current region. When the last has ended, the frame joins its parent or ends the
  /// run.
  void enter(Seat& seat);
  /// Valid once the frame has finished in a run that has not failed.
  [[nodiscard]] std::vector<Value> outputs() const;

 private:
  friend class Task;

  void bind();
  /// Moves on to the next region, or finishes and returns false.
  bool advance(Seat& seat);
  /// Fails the run with the exception being handled, located in this frame and in `step`.
  void fail(const Step* step);
  [[nodiscard]] Value& value(Slot slot) { return values_[slot - program_.constants.size()]; }
  [[nodiscard]] std::span<Value> outputs_of(const Step& step) {
    return {&value(step.node.outputs[0]), step.node.outputs.size()};
  }

  Run& run_;
  const Company& company_;
  const Program& program_;
  Task* parent_;
  std::string name_;

  std::vector<Value> values_;  // The slots after the constants.
  std::vector<const Value*> arguments_;
  size_t region_ = 0;
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<std::byte> slab_;
  std::vector<Task> tasks_;
  std::atomic<uint32_t> unfinished_sinks_ = 0;
};

}  // namespace troupe
