#include "actors/runtime.hpp"

#include <pthread.h>

#include <caf/actor_system_config.hpp>
#include <caf/detail/thread_safe_actor_clock.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

#include "actors/actor.hpp"
#include "actors/arena_actor.hpp"
#include "actors/cpu.hpp"
#include "actors/finite_check.hpp"
#include "actors/logger_guard.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

/// Installs the pool as CAF's scheduler. The stock ones wake no sleeping worker for a job that
/// another worker made, and cannot lend a seat to a calling thread.
class Scheduler final : public caf::scheduler::abstract_coordinator {
 public:
  Scheduler(caf::actor_system& system, size_t threads)
      : abstract_coordinator(system), pool(system, threads) {}

  void enqueue(caf::resumable* actor) override { pool.push(Job::resuming(actor)); }
  caf::actor_clock& clock() noexcept override { return clock_; }

  void start() override {
    timer_ = std::thread([this] { clock_.run_dispatch_loop(); });
  }

  void stop() override {
    if (timer_.joinable()) {
      clock_.cancel_dispatch_loop();
      timer_.join();
    }
    pool.stop();
  }

  Pool pool;

 private:
  caf::detail::thread_safe_actor_clock clock_;
  std::thread timer_;
};

/// How many forks lie between this process and the one that first made an engine.
uint64_t forks() {
  static uint64_t count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

struct Config final : caf::actor_system_config {
  explicit Config(size_t threads) {
    module_factories.emplace_back(
        [threads](caf::actor_system& system) { return new Scheduler(system, threads); });
  }
};

}  // namespace

struct Runtime::Actors {
  Actors(size_t threads, Arena& arena)
      : config(threads),
        system(config),
        pool(static_cast<Scheduler&>(system.scheduler()).pool),
        arena_actor(spawn_arena_actor(system, arena, pool)) {}
  Actors(const Actors&) = delete;
  Actors& operator=(const Actors&) = delete;
  // The threads go first, so that the actors, CAF's own among them, all end on this one.
  ~Actors() { system.scheduler().stop(); }

  Config config;
  caf::actor_system system;
  Pool& pool;
  ArenaActor arena_actor;
};

std::shared_ptr<Runtime> Runtime::make(EngineOptions options) {
  if (options.threads > limits::threads)
    fail("an engine may have at most {} threads", limits::threads);
  if (options.threads == 0) options.threads = std::min(usable_cores(), limits::threads);
  if (options.check_finite) options.fuse = false;
  const LoggerGuard guard;
  return {new Runtime(options), [](Runtime* runtime) {
            if (runtime->is_inherited()) return;
            // A callback may hold the last predictor, and a worker cannot join itself.
            if (runtime->pool().is_working_here()) {
              std::thread([runtime] { delete runtime; }).detach();
            } else {
              delete runtime;
            }
          }};
}

Runtime::Runtime(const EngineOptions& options)
    : forks_before_(forks()),
      options_(options),
      arena_(options.memory_budget.value_or(SIZE_MAX)),
      actors_(std::make_unique<Actors>(options.threads, arena_)) {
  if (options.check_finite) checking_ = observers_->add(make_finite_check());
  if (options.trace.path.empty() && options.trace.keep == 0) return;
  recorder_ = Recorder::make(options.trace);
  recording_ = observers_->add(recorder_);
}

Runtime::~Runtime() { wait_for_detached_runs(); }

bool Runtime::is_inherited() const { return forks() != forks_before_; }

void Runtime::check_process() const {
  if (is_inherited()) fail("the engine was made before this process forked; make a new one in it");
}

void Runtime::wait_for_detached_runs() {
  std::unique_lock lock(mutex_);
  all_ended_.wait(lock, [&] { return detached_runs_ == 0; });
}

Pool& Runtime::pool() const { return actors_->pool; }

caf::actor_system& Runtime::system() const { return actors_->system; }

void Runtime::admit(Run& run, Seat& from) const { send(actors_->arena_actor, Admit{&run}, &from); }

void Runtime::release(Run& run, Seat& from) const {
  send(actors_->arena_actor, Release{&run}, &from);
}

void Runtime::review() const { send(actors_->arena_actor, Review{}, nullptr); }

void Runtime::detached_run_began() {
  const std::scoped_lock lock(mutex_);
  ++detached_runs_;
}

void Runtime::detached_run_ended() {
  const std::scoped_lock lock(mutex_);
  if (--detached_runs_ == 0) all_ended_.notify_all();
}

}  // namespace troupe

#ifdef __SANITIZE_THREAD__
// These follow atomics within prebuilt libraries, where nothing can be annotated: the reference
// counts of CAF's actors and of libstdc++'s exceptions and their texts, and oneDNN's statics.
extern "C" const char* __tsan_default_suppressions() {
  return "race:data_dtor\nrace:block_dtor\nrace:exception_ptr::_M_release\nrace:_Rep::_M_dispose\n"
         "race:libdnnl.so\n";
}
#endif
