#include "actors/memory_report.hpp"

#include <mutex>

#include "actors/occupancy.hpp"
#include "graph/program.hpp"

namespace troupe {
namespace {

size_t bytes_in(const Value& value) {
  if (value.kind() == Value::Kind::none) return 0;
  if (value.kind() == Value::Kind::tensor) return value.tensor().bytes();
  size_t bytes = 0;
  for (const Value& item : value.items()) bytes += bytes_in(item);
  return bytes;
}

/// Its time is the count of events so far.
class Meter final : public Observer {
 public:
  MemoryReport report() && {
    report_.arena_bytes = occupancy_.peak_bytes();
    report_.lower_bound_bytes = occupancy_.peak_live_bytes();
    report_.steps = step_times_.size();
    const auto steps_before = [&](int64_t time) {
      return static_cast<size_t>(std::ranges::lower_bound(step_times_, time) - step_times_.begin());
    };
    for (const auto& [tensor, offset, bytes, start, end] : occupancy_.buffers()) {
      const size_t first = std::min(steps_before(start), report_.steps - 1);
      report_.unshared_bytes += round_up(bytes, buffer_alignment);
      report_.buffers.push_back(
          {std::string(tensor == Occupancy::unnamed ? "(working memory)" : names_[tensor]), offset,
           bytes, first, std::max(steps_before(end), first + 1) - 1});
    }
    std::ranges::stable_sort(report_.buffers, {}, &MemoryReport::Buffer::first_step);
    return std::move(report_);
  }

 private:
  Interest interest(const RunInfo& run) override {
    report_.regions = run.program->regions.size();
    return {.runs = true, .messages = true, .leases = true, .inputs = true, .outputs = true};
  }

  void end(const Scope& run, Context /*context*/) override {
    for (size_t i = 0; i < run.outputs.size(); ++i)
      report_.output_bytes += bytes_in(run.outputs[i]);
  }

  void forked(const RunInfo& /*info*/, const FrameInfo& /*frame*/, Context /*run*/) override {
    const std::scoped_lock lock(mutex_);
    ++report_.frames;
  }

  void leased(const LeaseEvent& event, Context /*run*/) override {
    const std::scoped_lock lock(mutex_);
    if (event.taken) return occupancy_.take(event.offset, event.bytes, ++time_);
    occupancy_.give_back(event.offset, ++time_);
  }

  void handled(const Message& message, Context /*run*/) override {
    if (message.to == nullptr) return;
    const auto offset_of = [&](const Value& value) {
      return value.kind() == Value::Kind::tensor ? message.offset_of(value.tensor()) : std::nullopt;
    };
    const std::scoped_lock lock(mutex_);
    step_times_.push_back(++time_);
    for (size_t i = 0; i < message.inputs.size(); ++i) {
      if (const auto offset = offset_of(message.inputs[i])) occupancy_.read(*offset, time_ + 1);
    }
    for (size_t i = 0; i < message.outputs.size(); ++i) {
      const auto offset = offset_of(message.outputs[i]);
      if (!offset) continue;
      occupancy_.write({names_.size(), *offset, bytes_in(message.outputs[i]), time_, time_ + 1},
                       message.to->controls);
      names_.push_back(message.to->output_name(i));
    }
  }

  std::mutex mutex_;
  MemoryReport report_;
  Occupancy occupancy_;
  int64_t time_ = 0;
  std::vector<int64_t> step_times_;
  std::vector<std::string_view> names_;
};

}  // namespace

MemoryReport predict_memory(const Program& program, std::span<const Value> inputs) {
  const auto plan = program.plan(0, inputs);
  MemoryReport report{.arena_bytes = plan->memory.arena_bytes,
                      .unshared_bytes = plan->memory.unshared_bytes,
                      .lower_bound_bytes = plan->memory.lower_bound_bytes,
                      .output_bytes = plan->caller_bytes,
                      .steps = plan->tasks.size(),
                      .regions = 1};
  for (const Plan::Handle& handle : plan->handles) {
    if (handle.source != Plan::Handle::Source::slab) continue;
    const Lifetime& life = plan->lifetimes[report.buffers.size()];
    report.buffers.push_back({program.names[handle.slot], handle.where, life.bytes, life.producer,
                              life.readers.empty() ? life.producer : life.readers.back()});
  }
  return report;
}

MemoryReport measure_memory(const std::function<void(Observer&)>& run) {
  Meter meter;
  run(meter);
  return std::move(meter).report();
}

}  // namespace troupe
