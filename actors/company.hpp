#pragma once

#include <caf/fwd.hpp>
#include <memory>
#include <span>
#include <vector>

#include "graph/program.hpp"

namespace troupe {

class Frame;
class Seat;
class Task;

/// The actors of one program: a node actor for each step that computes, and a coordinator for each
/// that controls. They are spawned once, and hold no state of any run.
class Company {
 public:
  Company(caf::actor_system& system, const Program& program);
  Company(const Company&) = delete;
  Company& operator=(const Company&) = delete;
  ~Company();

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const Company& body(uint32_t step, size_t index) const;

  void send_inputs(uint32_t step, Task& task, std::span<const Value* const> values,
                   Seat& from) const;
  void send_joined(uint32_t step, Task& task, const Frame& member, Seat& from) const;

 private:
  struct Member;

  const Program& program_;
  std::vector<Member> members_;  // By step.
};

}  // namespace troupe
