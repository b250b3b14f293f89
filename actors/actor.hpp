// How Troupe's actors are defined and sent to. It brings in much of CAF, so few files include it.
#pragma once

#include <caf/actor_system.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/pool.hpp"
#include "actors/protocol.hpp"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace troupe {

// ThreadSanitizer cannot see the atomics inside the prebuilt CAF library. These tell it what they
// guarantee: a handler follows the sending of its message, and the actor's previous handler.
inline void annotate_release([[maybe_unused]] caf::abstract_actor* actor) {
#ifdef __SANITIZE_THREAD__
  __tsan_release(actor);
#endif
}

inline void annotate_acquire([[maybe_unused]] caf::abstract_actor* actor) {
#ifdef __SANITIZE_THREAD__
  __tsan_acquire(actor);
#endif
}

template <class Handle>
class Actor : public Handle::base {
 public:
  explicit Actor(caf::actor_config& config) : Handle::base(config) {}

  caf::invoke_message_result consume(caf::mailbox_element& message) override {
    annotate_acquire(this);
    const auto result = Handle::base::consume(message);
    annotate_release(this);
    return result;
  }

 protected:
  /// Where the current handler is running.
  Seat& seat() { return static_cast<Seat&>(*this->context()); }
};

/// An actor costs no work until its first message, and ends with its last handle.
inline constexpr auto spawn_flags = caf::lazy_init + caf::hidden;

template <class Handle, class Message>
caf::mailbox_element_ptr seal(const Handle& receiver, Message message) {
  static_assert(
      caf::detail::tl_contains<typename Handle::signatures, caf::reacts_to<Message>>::value);
  auto element = caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, message);
  annotate_release(caf::actor_cast<caf::abstract_actor*>(receiver));
  return element;
}

/// From a seat, an idle receiver runs next in that seat. From elsewhere, pass null.
template <class Handle, class Message>
void send(const Handle& receiver, Message message, Seat* from) {
  caf::actor_cast<caf::abstract_actor*>(receiver)->enqueue(seal(receiver, message), from);
}

}  // namespace troupe
