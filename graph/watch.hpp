// The engine's side of observation. A run that nobody observes has no Watch, and pays for one test
// of a null pointer wherever it would have called one.
#pragma once

#include <array>
#include <atomic>
#include <boost/container/static_vector.hpp>
#include <memory>

#include "graph/observer.hpp"
#include "memory/lease.hpp"
#include "memory/limits.hpp"

namespace troupe {

/// The observers of one run. It never allocates. Once they are added, it is thread-safe.
class Watch final : public Lease::Listener {
  static constexpr size_t capacity = limits::observers + 2;
  /// A set of observers, a bit each.
  using Mask = uint32_t;

 public:
  /// A scope that has started and not ended.
  class Span {
   public:
    // Not defaulted, so that `emplace` does not clear contexts that will never be read.
    Span() {}  // NOLINT(modernize-use-equals-default)

   private:
    friend class Watch;
    Mask chosen_;
    Time start_;
    std::array<Observer::Context, capacity> contexts_;
  };

  explicit Watch(const RunInfo& run) : run_(run) {}

  /// Asks `observer` what it wants to see, and holds on to it if that is anything.
  void add(std::shared_ptr<Observer> observer);
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const RunInfo& run() const { return run_; }

  /// Starts a scope in `span`, unless no observer wants it or samples it. Only then is `describe`
  /// called for the `Scope`.
  template <class Describe>
  void start(std::optional<Span>& span, Scope::Kind kind, const Describe& describe) {
    if (const Mask chosen = choose(kind); chosen != 0) open(span.emplace(), chosen, describe());
  }
  /// Throws only what an observer of a node throws as `StopRun`.
  void end(const Span& span, Scope scope);

  [[nodiscard]] bool wants_steps() const { return scopes_[index(Scope::Kind::step)] != 0; }
  [[nodiscard]] bool wants_sends() const { return sends_ != 0; }
  [[nodiscard]] bool wants_messages() const { return messages_ != 0; }
  [[nodiscard]] bool wants_leases() const { return leases_ != 0; }
  /// Whether messages need envelopes and times.
  [[nodiscard]] bool follows_messages() const { return (sends_ | messages_) != 0; }

  [[nodiscard]] uint32_t next_message_id() { return next(messages_sent_); }
  /// Numbers the frame and announces it.
  void forked(FrameInfo& frame);
  void sent(Message& message);
  void handled(Message& message);
  void on_block(size_t offset, size_t bytes, bool taken) override;

 private:
  struct Entry {
    std::shared_ptr<Observer> observer;
    /// A scope is seen if a random number is below this.
    uint64_t threshold;
    bool inputs;
    bool outputs;
    Observer::Context run;
  };

  static size_t index(Scope::Kind kind) { return static_cast<size_t>(kind); }
  static uint32_t next(std::atomic<uint32_t>& count) {
    return count.fetch_add(1, std::memory_order_relaxed) + 1;
  }

  [[nodiscard]] Mask choose(Scope::Kind kind) const {
    const Mask wanted = scopes_[index(kind)];
    return (wanted & sampled_) == 0 ? wanted : sample(wanted);
  }
  [[nodiscard]] Mask sample(Mask wanted) const;
  void open(Span& span, Mask chosen, Scope scope);
  template <class Call>
  void each(Mask mask, const Call& call);
  template <class Subject, class Call>
  void each_with_values(Mask mask, Subject& subject, const Call& call);

  RunInfo run_;
  std::array<Mask, 3> scopes_{};
  Mask sampled_ = 0;
  Mask sends_ = 0;
  Mask messages_ = 0;
  Mask leases_ = 0;
  boost::container::static_vector<Entry, capacity> entries_;
  std::atomic<uint32_t> messages_sent_ = 0;
  std::atomic<uint32_t> frames_forked_ = 0;
};

}  // namespace troupe
