#pragma once

#include "actors/pool.hpp"
#include "actors/protocol.hpp"
#include "memory/arena.hpp"

namespace troupe {

/// Spawns the actor that admits runs, in order of arrival, as the arena has room for them, takes
/// their leases back, and returns idle memory to the system.
ArenaActor spawn_arena_actor(caf::actor_system& system, Arena& arena, Pool& pool);

}  // namespace troupe
