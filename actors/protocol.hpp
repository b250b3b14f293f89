// Every message between actors.
//
//   caller ──Admit──► arena ─ ─ ► first nodes ──Inputs──► node ──Inputs──► ... ──Release──► arena
//                                       coordinator ──Inputs──► a member's nodes ──Joined──►
//                                       coordinator
//
// A handler only decides. Whatever takes time is posted as a job, which runs in the same seat as
// soon as the handler returns, so an actor is never busy and several runs can be in one node at
// once.
#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/typed_actor.hpp>
#include <span>

#include "memory/value.hpp"

namespace troupe {

class Frame;
class Run;
class Task;

/// The run wants its lease. It holds nothing while it waits.
struct Admit {
  Run* run;
};

/// The run's last handler and tile are over, however it ended.
struct Release {
  Run* run;
};

/// Something that waiting runs depend on has changed: a deadline, a cancellation, or the room left.
struct Review {};

/// Time to return idle slabs to the system.
struct Trim {};

/// All of a node's inputs are ready in the task's frame. An omitted one is null.
struct Inputs {
  Task* task;
  std::span<const Value* const> values;
};

/// One of the frames that the task forked has finished.
struct Joined {
  Task* task;
  const Frame* member;
};

using ArenaActor = caf::typed_actor<caf::reacts_to<Admit>, caf::reacts_to<Release>,
                                    caf::reacts_to<Review>, caf::reacts_to<Trim>>;
using NodeActor = caf::typed_actor<caf::reacts_to<Inputs>>;
using CoordinatorActor = NodeActor::extend<caf::reacts_to<Joined>>;

}  // namespace troupe

// They point into this process's memory, so they are never serialised.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Admit)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Release)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Review)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Trim)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Inputs)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Joined)
