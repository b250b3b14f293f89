// What more than one command works out from a trace.
#pragma once

#include "actors/occupancy.hpp"
#include "apps/troupe-trace/trace.hpp"

namespace troupe::trace {

/// Of all runs, in the order that they were sent.
std::vector<const Event*> events_in_order(const Trace& trace);

/// The chain of messages, each sent by the handling of the one before, that ended the run.
std::vector<const Event*> critical_path(const Run& run);

/// What lay where in a run's lease. A buffer's `tensor` is an index into `writers`.
struct LeaseHistory {
  struct Writer {
    const Event* event;
    std::string_view tensor;
  };

  Occupancy occupancy;
  std::vector<Writer> writers;
};
LeaseHistory lease_history(const Run& run);

/// "850 ns", "1.25 ms" and so on.
std::string format_time(double ns);

/// Any bytes as a JSON string that is also safe inside an HTML script element.
std::string json_text(std::string_view text);

/// A JSON list of `to_text(item)` for each item.
template <class Range, class ToText>
std::string json_list(const Range& items, const ToText& to_text) {
  std::string text;
  for (const auto& item : items) (text += text.empty() ? "" : ", ") += to_text(item);
  return "[" + text + "]";
}

std::string_view name_of(Message::Outcome outcome);

}  // namespace troupe::trace
