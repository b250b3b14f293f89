#include "actors/arena_actor.hpp"

#include <deque>

#include "actors/actor.hpp"
#include "actors/run.hpp"
#include "graph/log.hpp"

namespace troupe {
namespace {

class ArenaBehavior final : public Actor<ArenaActor> {
 public:
  ArenaBehavior(caf::actor_config& config, Arena* arena, Pool* pool)
      : Actor(config), arena_(*arena), pool_(*pool) {}

  behavior_type make_behavior() override {
    return {[this](Admit admit) { on_admit(*admit.run); },
            [this](Release release) { on_release(*release.run); }, [this](Review) { on_review(); },
            [this](Trim) { on_trim(); }};
  }

 private:
  void on_admit(Run& run) {
    if (waiting_.size() >= limits::waiting_runs) {
      return refuse(run,
                    Error(fmt::format("{} runs are already waiting for memory", waiting_.size()),
                          Error::Kind::out_of_memory));
    }
    if (waiting_.empty() ? try_to_start(run) : refuse_if_hopeless(run)) return;
    waiting_.push_back(&run);
    watch_deadline(run);
  }

  void on_release(Run& run) {
    --running_;
    exclusive_ = false;
    used_since_trim_ = true;
    if (!std::exchange(trim_due_, true)) remind(Trim{}, Deadline::clock::now() + limits::idle_slab);
    try {
      if (run.close_lease(seat())) {
        log_debug("a run outgrew the memory left by its neighbours, and will run again alone");
        waiting_.push_front(&run);
        watch_deadline(run);
      } else {
        seat().post(Job::of<&Run::finish>(run));
      }
    } catch (...) {
      refuse(run, current_error());
    }
    start_waiting_runs();
  }

  void on_review() {
    std::erase_if(waiting_, [&](Run* run) { return refuse_if_hopeless(*run); });
    start_waiting_runs();
    if (review_due_ <= Deadline::clock::now()) review_due_ = Deadline::max();
    for (const Run* run : waiting_) watch_deadline(*run);
  }

  void on_trim() {
    const bool recently_used = std::exchange(used_since_trim_, false);
    trim_due_ = arena_.trim() || recently_used;
    if (!recently_used) pool_.release_scratch();
    if (trim_due_) remind(Trim{}, Deadline::clock::now() + limits::idle_slab);
  }

  // Strictly in order, so that small runs cannot keep a large one waiting for ever.
  void start_waiting_runs() {
    while (!waiting_.empty() && try_to_start(*waiting_.front())) waiting_.pop_front();
  }

  /// Starts or refuses the run, or returns false if it has to wait.
  bool try_to_start(Run& run) {
    if (refuse_if_hopeless(run)) return true;
    if (exclusive_ || (run.must_run_alone() && running_ != 0)) return false;
    try {
      if (!run.open_lease()) {
        if (running_ != 0) return false;
        throw over_budget(arena_, run.first_bytes());
      }
    } catch (...) {
      refuse(run, current_error());
      return true;
    }
    ++running_;
    exclusive_ = run.must_run_alone();
    seat().post(Job::of<&Run::start>(run));
    return true;
  }

  bool refuse_if_hopeless(Run& run) {
    try {
      run.check();
      if (run.first_bytes() > arena_.room_for_one_run())
        throw over_budget(arena_, run.first_bytes());
      return false;
    } catch (...) {
      refuse(run, current_error());
      return true;
    }
  }

  void refuse(Run& run, const Error& error) {
    run.fail(error);
    seat().post(Job::of<&Run::finish>(run));
  }

  /// Reminders are set at most a second ahead, so that those for runs long gone do not pile up.
  void watch_deadline(const Run& run) {
    const auto& deadline = run.deadline();
    if (!deadline || *deadline >= review_due_) return;
    review_due_ = std::min(*deadline, Deadline::clock::now() + std::chrono::seconds(1));
    remind(Review{}, review_due_);
  }

  template <class Message>
  void remind(Message message, Deadline when) {
    const auto self = caf::actor_cast<ArenaActor>(this);
    system().clock().schedule_message(when, ctrl(), seal(self, message));
  }

  Arena& arena_;
  Pool& pool_;
  std::deque<Run*> waiting_;
  size_t running_ = 0;
  bool exclusive_ = false;
  bool trim_due_ = false;
  bool used_since_trim_ = false;
  Deadline review_due_ = Deadline::max();
};

}  // namespace

ArenaActor spawn_arena_actor(caf::actor_system& system, Arena& arena, Pool& pool) {
  return system.spawn<ArenaBehavior, spawn_flags>(&arena, &pool);
}

}  // namespace troupe
