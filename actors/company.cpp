#include "actors/company.hpp"

#include "actors/actor.hpp"
#include "actors/frame.hpp"
#include "actors/logger_guard.hpp"

namespace troupe {
namespace {

class NodeBehavior final : public Actor<NodeActor> {
 public:
  using Actor::Actor;

  behavior_type make_behavior() override {
    return {[this](const Inputs& inputs) {
      inputs.task->receive(inputs.values);
      seat().post(Job::of<&Task::compute>(*inputs.task));
    }};
  }
};

/// Drives any `Control`: it forks what the control asks for, and advances it when all have joined.
class CoordinatorBehavior final : public Actor<CoordinatorActor> {
 public:
  using Actor::Actor;

  behavior_type make_behavior() override {
    return {[this](const Inputs& inputs) {
              inputs.task->receive(inputs.values);
              seat().post(Job::of<&Task::coordinate>(*inputs.task));
            },
            [this](Joined joined) {
              if (joined.task->join(*joined.member, seat()))
                seat().post(Job::of<&Task::coordinate>(*joined.task));
            }};
  }
};

}  // namespace

struct Company::Member {
  NodeActor node;
  CoordinatorActor coordinator;
  std::vector<std::unique_ptr<Company>> bodies;
};

Company::Company(caf::actor_system& system, const Program& program) : program_(program) {
  const LoggerGuard guard;
  members_.reserve(program.steps.size());
  for (const Step& step : program.steps) {
    Member& member = members_.emplace_back();
    if (step.controls != nullptr) {
      member.coordinator = system.spawn<CoordinatorBehavior, spawn_flags>();
      member.node = member.coordinator;
    } else if (step.role == Step::Role::actor) {
      member.node = system.spawn<NodeBehavior, spawn_flags>();
    }
    for (const auto& body : step.bodies)
      member.bodies.push_back(std::make_unique<Company>(system, *body));
  }
}

Company::~Company() = default;

const Company& Company::body(uint32_t step, size_t index) const {
  return *members_[step].bodies[index];
}

void Company::send_inputs(uint32_t step, Task& task, std::span<const Value* const> values,
                          Seat& from) const {
  send(members_[step].node, Inputs{&task, values}, &from);
}

void Company::send_joined(uint32_t step, Task& task, const Frame& member, Seat& from) const {
  send(members_[step].coordinator, Joined{&task, &member}, &from);
}

}  // namespace troupe
