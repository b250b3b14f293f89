#include "graph/watch.hpp"

#include <bit>
#include <random>

#include "graph/log.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

/// Each thread's own xorshift generator, as a standard one costs more than a scope may.
uint64_t draw() {
  thread_local uint64_t state = 0;
  uint64_t bits = state;
  if (bits == 0) [[unlikely]]
    bits = (uint64_t{std::random_device()()} << 32U) | 1U;
  bits ^= bits << 13U;
  bits ^= bits >> 7U;
  bits ^= bits << 17U;
  return state = bits;
}

void log_thrown() { log_error(current_error().within("an observer threw").what()); }

}  // namespace

void Watch::add(std::shared_ptr<Observer> observer) {
  Interest interest;
  try {
    interest = observer->interest(run_);
  } catch (...) {
    log_thrown();
  }
  const Mask bit = Mask{1} << entries_.size();
  bool wanted = false;
  const auto join = [&](Mask& mask, bool wants) {
    if (wants) mask |= bit;
    wanted = wanted || wants;
  };
  const bool possible = interest.probability > 0;
  join(scopes_[index(Scope::Kind::run)], interest.runs && possible);
  join(scopes_[index(Scope::Kind::step)], interest.steps && possible);
  join(scopes_[index(Scope::Kind::node)], interest.nodes && possible);
  join(sends_, interest.sends);
  join(messages_, interest.messages);
  join(leases_, interest.leases);
  if (!wanted) return;
  const bool samples = possible && interest.probability < 1;
  join(sampled_, samples);
  const auto threshold = samples ? static_cast<uint64_t>(interest.probability * 0x1p64) : 0;
  entries_.push_back({std::move(observer), threshold, interest.inputs, interest.outputs, {}});
}

Watch::Mask Watch::sample(Mask wanted) const {
  for (Mask left = wanted & sampled_; left != 0; left &= left - 1) {
    const auto i = static_cast<size_t>(std::countr_zero(left));
    if (draw() >= entries_[i].threshold) wanted &= ~(Mask{1} << i);
  }
  return wanted;
}

template <class Call>
void Watch::each(Mask mask, const Call& call) {
  for (; mask != 0; mask &= mask - 1) {
    const auto i = static_cast<size_t>(std::countr_zero(mask));
    try {
      call(entries_[i], i);
    } catch (...) {
      log_thrown();
    }
  }
}

template <class Subject, class Call>
void Watch::each_with_values(Mask mask, Subject& subject, const Call& call) {
  subject.run = &run_;
  const Values inputs = subject.inputs;
  const Values outputs = subject.outputs;
  each(mask, [&](Entry& entry, size_t i) {
    subject.inputs = entry.inputs ? inputs : Values();
    subject.outputs = entry.outputs ? outputs : Values();
    call(entry, i);
  });
}

void Watch::open(Span& span, Mask chosen, Scope scope) {
  span.chosen_ = 0;
  span.start_ = scope.start = Time::clock::now();
  each_with_values(chosen, scope, [&](Entry& entry, size_t i) {
    span.contexts_[i] = entry.observer->start(scope);
    // A start that throws has no end.
    span.chosen_ |= Mask{1} << i;
    if (scope.kind == Scope::Kind::run) entry.run = span.contexts_[i];
  });
}

void Watch::end(const Span& span, Scope scope) {
  scope.start = span.start_;
  scope.end = Time::clock::now();
  std::exception_ptr stop;
  each_with_values(span.chosen_, scope, [&](Entry& entry, size_t i) {
    try {
      entry.observer->end(scope, span.contexts_[i]);
    } catch (const StopRun&) {
      if (scope.kind != Scope::Kind::node) throw;
      stop = std::current_exception();
    }
  });
  if (stop) std::rethrow_exception(stop);
}

void Watch::forked(FrameInfo& frame) {
  frame.id = next(frames_forked_);
  each(messages_, [&](Entry& entry, size_t) { entry.observer->forked(run_, frame, entry.run); });
}

void Watch::sent(Message& message) {
  each_with_values(sends_, message,
                   [&](Entry& entry, size_t) { entry.observer->sent(message, entry.run); });
}

void Watch::handled(Message& message) {
  each_with_values(messages_, message,
                   [&](Entry& entry, size_t) { entry.observer->handled(message, entry.run); });
}

void Watch::on_block(size_t offset, size_t bytes, bool taken) {
  const LeaseEvent event{&run_, Time::clock::now(), offset, bytes, taken};
  each(leases_, [&](Entry& entry, size_t) { entry.observer->leased(event, entry.run); });
}

}  // namespace troupe
