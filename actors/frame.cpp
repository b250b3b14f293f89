#include "actors/frame.hpp"

#include "actors/network.hpp"
#include "actors/run.hpp"

namespace troupe {
namespace {

Error in_parent_row(const Error& error, const std::vector<int64_t>& rows) {
  const auto row = error.row();
  return row && *row < std::ssize(rows) ? error.in_row(rows[static_cast<size_t>(*row)]) : error;
}

}  // namespace

const Step& Task::step() const { return frame_->program_.steps[planned_->step]; }

void Task::begin(Seat& seat, Envelope::Kind kind) {
  const Step& own = step();
  if (Watch* watch = frame_->run_.watch()) [[unlikely]]
    announce(*watch, seat, kind, envelope_.emplace());
  frame_->company_.send_inputs(
      planned_->step, *this,
      std::span(frame_->arguments_).subspan(own.first_argument, own.node.inputs.size()), seat);
}

void Task::compute(Seat& seat) {
  if (Watch* watch = frame_->run_.watch()) [[unlikely]] {
    handle_observed(*watch, seat);
  } else {
    run_kernel(seat);
  }
  end(seat);
}

void Task::coordinate(Seat& seat) {
  if (!coordination_) coordination_ = std::make_unique<Coordination>();
  if (Watch* watch = frame_->run_.watch()) [[unlikely]] {
    handle_observed(*watch, seat);
  } else {
    run_control(seat);
  }
  if (coordination_->is_over()) {
    coordination_.reset();
    return end(seat);
  }
  if (coordination_->waiting != nullptr) {
    coordination_->sender = seat.sender();
    return coordination_->waiting->wait(
        frame_->run_, [this, &pool = seat.pool()] { pool.push(Job::of<&Task::resume>(*this)); });
  }
  const auto waiting = std::span(coordination_->members).subspan(coordination_->started);
  const ProgramOptions& options = frame_->program_.options;
  const size_t count = options.sequential || options.threads == 1 ? 1 : waiting.size();
  coordination_->started += coordination_->running = count;
  for (const auto& member : waiting.first(count)) member->enter(seat);
}

void Task::resume(Seat& seat) {
  seat.sender() = coordination_->sender;
  seat.sender().sent = Time::clock::now();
  begin(seat, Envelope::Kind::reply);
}

bool Task::join(const Frame& member, Seat& seat) {
  const bool last = --coordination_->running == 0;
  if (Watch* watch = frame_->run_.watch()) [[unlikely]] {
    envelope_ = member.joined_;
    if (!last) report_join(*watch, member, seat);
  }
  return last;
}

template <class Work>
Message::Outcome Task::attempt(const Work& work) {
  Run& run = frame_->run_;
  const bool skipped = run.failed();
  try {
    if (!skipped) {
      run.check();
      work();
      return Message::Outcome::done;
    }
  } catch (...) {
    frame_->fail(&step());
  }
  run.leave_unfinished(step().info);
  return skipped ? Message::Outcome::skipped : Message::Outcome::failed;
}

Message::Outcome Task::run_kernel(Seat& seat) {
  return attempt([&] {
    const Step& own = step();
    SeatWorkers workers(seat, frame_->run_);
    invoke(*own.computes, {inputs_, frame_->outputs_of(own), workers, frame_->run_.lease()});
  });
}

Message::Outcome Task::run_control(Seat& seat) {
  coordination_->waiting = nullptr;
  const auto outcome = attempt([&] {
    SeatWorkers workers(seat, frame_->run_);
    if (coordination_->started == coordination_->members.size()) fork(workers);
  });
  if (outcome != Message::Outcome::done) coordination_->members.clear();
  return outcome;
}

void Task::fork(Workers& workers) {
  const Step& own = step();
  if (!coordination_->activation) {
    coordination_->activation = own.controls->activate(
        std::span(frame_->program_.types).subspan(own.node.outputs[0], own.node.outputs.size()));
  }
  auto& members = coordination_->members;
  Control::Results results;
  for (const auto& member : members) results.push_back(member->outputs());
  members.clear();
  coordination_->started = 0;

  Run& run = frame_->run_;
  const auto seen = inputs_.first(inputs_.size() - own.node.captures);
  for (auto& [subgraph, inputs, name, rows] : coordination_->activation->advance(
           {seen, frame_->outputs_of(own), workers, run.lease()}, std::move(results))) {
    for (const Value* captured : inputs_.last(own.node.captures)) inputs.push_back(*captured);
    if (name.empty()) name = own.body_names[subgraph];
    try {
      members.push_back(std::make_unique<Frame>(run,
                                                frame_->company_.body(planned_->step, subgraph),
                                                std::move(inputs), this, name, rows));
    } catch (const Error& error) {
      throw in_parent_row(name.empty() ? error : error.within(name), rows);
    }
  }
  if (!own.bodies.empty()) return;
  auto* const remote = dynamic_cast<WaitingActivation*>(coordination_->activation.get());
  if (remote != nullptr && remote->is_waiting()) coordination_->waiting = remote;
}

void Task::end(Seat& seat) {
  Frame& frame = *frame_;
  if (planned_->successors.empty()) {
    if (frame.unfinished_sinks_.fetch_sub(1, std::memory_order_acq_rel) == 1 &&
        frame.advance(seat)) {
      frame.enter(seat);
    }
    return;
  }
  for (const uint32_t successor : planned_->successors) {
    Task& next = frame.tasks_[successor];
    if (next.waits_.fetch_sub(1, std::memory_order_acq_rel) == 1)
      next.begin(seat, Envelope::Kind::inputs);
  }
}

Frame::Frame(Run& run, const Company& company, std::vector<Value> inputs, Task* parent,
             std::string name, std::vector<int64_t> rows)
    : run_(run),
      company_(company),
      program_(company.program()),
      parent_(parent),
      name_(std::move(name)),
      rows_(std::move(rows)),
      values_(std::move(inputs)),
      stages_(program_.stages.size()) {
  if (values_.size() != program_.inputs) {
    troupe::fail("it takes {} inputs, but is given {}", program_.inputs, values_.size());
  }
  values_.resize(program_.types.size() - program_.constants.size());
  arguments_.reserve(program_.arguments.size());
  for (const Slot slot : program_.arguments) {
    arguments_.push_back(slot == no_value ? nullptr : &program_.value(slot, values_));
  }
  plan_ = program_.plan(0, values_);
  if (parent_ == nullptr) return;
  info_ = {.parent = &parent_->frame_->info_, .coordinator = &parent_->step().info, .name = name_};
  if (Watch* watch = run_.watch()) [[unlikely]]
    watch->forked(info_);
}

void Frame::enter(Seat& seat) {
  do {
    try {
      bind();
    } catch (...) {
      fail(nullptr);
      continue;
    }
    if (plan_->tasks.empty()) continue;
    if (Watch* watch = run_.watch()) [[unlikely]]
      report_region(*watch, seat);
    const bool forked = parent_ != nullptr && seat.sender().from == info_.coordinator;
    for (const uint32_t source : plan_->sources)
      tasks_[source].begin(seat, forked ? Envelope::Kind::fork : Envelope::Kind::inputs);
    return;
  } while (advance(seat));
}

void Frame::bind() {
  if (region_ != 0) plan_ = program_.plan(region_, values_);
  slab_ = run_.lease().allocate(plan_->memory.arena_bytes);
  for (const auto& [slot, source, like, where] : plan_->handles) {
    const auto over = [&, &like = like](const std::byte* data, std::shared_ptr<const void> owner) {
      return Tensor(like.dtype(), like.shape(), data, std::move(owner), like.layout());
    };
    using enum Plan::Handle::Source;
    if (source == ready) {
      value(slot) = like;
    } else if (source == slab) {
      value(slot) = over(slab_.get() + where, nullptr);
    } else if (source == view) {
      const Tensor& viewed = program_.value(static_cast<Slot>(where), values_).tensor();
      value(slot) = over(viewed.data(), viewed.owner());
    } else {
      const auto block = source == caller ? run_.lease().allocate_output(like.bytes())
                                          : run_.lease().allocate(like.bytes());
      value(slot) = over(block.get(), block);
    }
  }
  tasks_ = std::vector<Task>(plan_->tasks.size());
  for (size_t i = 0; i < tasks_.size(); ++i) {
    tasks_[i].frame_ = this;
    tasks_[i].planned_ = &plan_->tasks[i];
    tasks_[i].waits_.store(plan_->tasks[i].waits, std::memory_order_relaxed);
  }
  unfinished_sinks_.store(plan_->sinks, std::memory_order_relaxed);
}

bool Frame::advance(Seat& seat) {
  slab_.reset();
  if (region_ + 1 < program_.regions.size() && !run_.failed()) {
    for (const Slot slot : program_.regions[region_++].expiring) value(slot) = {};
    return true;
  }
  for (const Region& region : std::span(program_.regions).subspan(region_ + 1)) {
    for (const uint32_t index : region.steps) {
      const Step& step = program_.steps[index];
      if (step.role == Step::Role::actor) run_.leave_unfinished(step.info);
    }
  }
  if (Watch* watch = run_.watch()) [[unlikely]] {
    for (uint32_t stage = 0; stage < stages_.size(); ++stage) end_stage(*watch, stage, true);
    if (parent_ != nullptr) parent_->announce(*watch, seat, Envelope::Kind::join, joined_);
  }
  if (parent_ == nullptr) {
    run_.end(seat);
  } else {
    parent_->frame_->company_.send_joined(parent_->planned_->step, *parent_, *this, seat);
  }
  return false;
}

std::vector<Value> Frame::outputs() const {
  std::vector<Value> results;
  results.reserve(program_.outputs.size());
  for (const auto& output : program_.outputs)
    results.push_back(program_.value(output.slot, values_));
  return results;
}

void Frame::fail(const Step* step) {
  Error error = current_error();
  if (step != nullptr) error = error.within(step->node.full_label());
  for (const Frame* frame = this; frame->parent_ != nullptr; frame = frame->parent_->frame_) {
    error = in_parent_row(error, frame->rows_);
    // A frame with no name is one that the user never asked for.
    if (frame->name_.empty()) continue;
    error = error.within(frame->name_).within(frame->parent_->step().node.full_label());
  }
  run_.fail(error);
}

}  // namespace troupe
