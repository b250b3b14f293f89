#pragma once

#include <caf/fwd.hpp>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "actors/engine.hpp"
#include "actors/observer_list.hpp"
#include "memory/arena.hpp"

namespace troupe {

class Pool;
class Run;
class Seat;

/// What an engine and its predictors share: the actor system, the pool and the arena.
class Runtime {
 public:
  static std::shared_ptr<Runtime> make(EngineOptions options);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  [[nodiscard]] const EngineOptions& options() const { return options_; }
  [[nodiscard]] Arena& arena() { return arena_; }
  [[nodiscard]] ObserverList& observers() const { return *observers_; }
  [[nodiscard]] Recorder* recorder() const { return recorder_.get(); }
  [[nodiscard]] Pool& pool() const;
  [[nodiscard]] caf::actor_system& system() const;

  /// Whether this process is a fork of the one that made it, and so has none of its threads.
  [[nodiscard]] bool is_inherited() const;
  /// Throws if it is.
  void check_process() const;

  // Messages to the arena actor.
  void admit(Run& run, Seat& from) const;
  void release(Run& run, Seat& from) const;
  void review() const;

  /// Brackets a run that nobody waits for, which must end before the runtime does.
  void detached_run_began();
  void detached_run_ended();
  void wait_for_detached_runs();

 private:
  struct Actors;

  explicit Runtime(const EngineOptions& options);
  ~Runtime();

  const uint64_t forks_before_;
  EngineOptions options_;
  Arena arena_;
  std::shared_ptr<ObserverList> observers_ = std::make_shared<ObserverList>();
  std::shared_ptr<Recorder> recorder_;
  ObserverHandle recording_;
  ObserverHandle checking_;
  std::mutex mutex_;
  std::condition_variable all_ended_;
  size_t detached_runs_ = 0;
  std::unique_ptr<Actors> actors_;
};

}  // namespace troupe
