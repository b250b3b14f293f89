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
#include "graph/watch.hpp"

namespace troupe {

class Frame;
class Run;
class WaitingActivation;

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
  bool join(const Frame& member, Seat& seat);

 private:
  friend class Frame;

  struct Coordination {
    std::unique_ptr<Control::Activation> activation;
    std::vector<std::unique_ptr<Frame>> members;
    size_t started = 0;
    size_t running = 0;
    std::optional<Watch::Span> span;
    /// The activation, while it waits for another process, and the envelope for its reply.
    WaitingActivation* waiting = nullptr;
    Envelope sender;

    [[nodiscard]] bool is_over() const { return members.empty() && waiting == nullptr; }
  };

  [[nodiscard]] const Step& step() const;
  void begin(Seat& seat, Envelope::Kind kind);
  /// These two fail the run, and do not throw.
  Message::Outcome run_kernel(Seat& seat);
  Message::Outcome run_control(Seat& seat);
  template <class Work>
  Message::Outcome attempt(const Work& work);
  void fork(Workers& workers);
  void resume(Seat& seat);
  void end(Seat& seat);

  // For observed runs only, in frame_events.cpp.
  void announce(Watch& watch, Seat& seat, Envelope::Kind kind, Envelope& envelope) const;
  /// Runs the kernel or the control, inside its step's and its own scope, and reports the message.
  void handle_observed(Watch& watch, Seat& seat);
  void report_join(Watch& watch, const Frame& member, const Seat& seat) const;
  [[nodiscard]] Message message(const Envelope& envelope) const;
  [[nodiscard]] Scope scope() const;

  Frame* frame_ = nullptr;
  const Plan::Task* planned_ = nullptr;
  std::atomic<uint32_t> waits_ = 0;
  std::span<const Value* const> inputs_;
  std::unique_ptr<Coordination> coordination_;
  /// Of the message that it is about to handle, if the run is observed.
  std::optional<Envelope> envelope_;
};

/// One activation of a program: the whole model, or a subgraph that a `parent` task has forked.
class Frame {
 public:
  /// Plans the first region, and throws if the inputs do not fit it.
  Frame(Run& run, const Company& company, std::vector<Value> inputs, Task* parent = nullptr,
        std::string name = {}, std::vector<int64_t> rows = {});

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  /// Enters the current region. When the last has ended, the frame joins its parent or ends the
  /// run.
  void enter(Seat& seat);
  /// Valid once the frame has finished in a run that has not failed.
  [[nodiscard]] std::vector<Value> outputs() const;

 private:
  friend class Task;

  struct StageState {
    std::atomic<bool> started = false;
    std::atomic<uint32_t> finished = 0;
    std::optional<Watch::Span> span;
  };

  void bind();
  /// Moves on to the next region, or finishes and returns false.
  bool advance(Seat& seat);
  /// Fails the run with the exception being handled, located in this frame and in `step`.
  void fail(const Step* step);
  [[nodiscard]] Value& value(Slot slot) { return values_[slot - program_.constants.size()]; }
  [[nodiscard]] std::span<Value> outputs_of(const Step& step) {
    return {&value(step.node.outputs[0]), step.node.outputs.size()};
  }

  // For observed runs only, in frame_events.cpp.
  void report_region(Watch& watch, Seat& seat);
  void start_stage(Watch& watch, uint32_t stage);
  void end_stage(Watch& watch, uint32_t stage, bool failed);

  Run& run_;
  const Company& company_;
  const Program& program_;
  Task* parent_;
  std::string name_;
  /// The parent's row that each of its own stands for, if they differ.
  std::vector<int64_t> rows_;

  std::vector<Value> values_;  // The slots after the constants.
  std::vector<const Value*> arguments_;
  size_t region_ = 0;
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<std::byte> slab_;
  std::vector<Task> tasks_;
  std::atomic<uint32_t> unfinished_sinks_ = 0;

  FrameInfo info_;
  std::vector<StageState> stages_;
  Envelope joined_;
};

}  // namespace troupe
