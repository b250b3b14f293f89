#include "apps/troupe-trace/analysis.hpp"

#include "memory/check.hpp"

namespace troupe::trace {

std::vector<const Event*> events_in_order(const Trace& trace) {
  std::vector<const Event*> events;
  for (const auto& [id, run] : trace.runs) {
    for (const Event& event : run.events) events.push_back(&event);
  }
  std::ranges::stable_sort(events, {}, &Event::sent);
  return events;
}

std::vector<const Event*> critical_path(const Run& run) {
  std::vector<const Event*> path;
  if (run.events.empty()) return path;
  const auto order = [](const Event& event) { return std::pair(event.end, event.id); };
  for (const Event* event = &*std::ranges::max_element(run.events, {}, order); event != nullptr;
       event = run.event(event->cause)) {
    path.push_back(event);
  }
  std::ranges::reverse(path);
  return path;
}

LeaseHistory lease_history(const Run& run) {
  LeaseHistory history;
  Occupancy& occupancy = history.occupancy;
  std::vector<const Event*> events;
  events.reserve(run.events.size());
  for (const Event& event : run.events) events.push_back(&event);
  std::ranges::stable_sort(events, {}, &Event::end);

  auto block = run.blocks.begin();
  const auto catch_up = [&](int64_t time) {
    for (; block != run.blocks.end() && block->time < time; ++block) {
      block->taken ? occupancy.take(block->offset, block->bytes, block->time)
                   : occupancy.give_back(block->offset, block->time);
    }
  };
  for (const Event* event : events) {
    catch_up(event->end);
    for (const Outline& tensor : event->tensors()) {
      if (!tensor.offset) continue;
      if (!tensor.output) {
        occupancy.read(*tensor.offset, event->end);
      } else if (event->to != nullptr) {
        occupancy.write(
            {history.writers.size(), *tensor.offset, tensor.bytes, event->start, event->end},
            event->to->controls);
        history.writers.push_back({event, tensor.name});
      }
    }
  }
  catch_up(INT64_MAX);
  return history;
}

std::string format_time(double ns) {
  if (ns < 999.5) return fmt::format("{:.0f} ns", ns);
  if (ns < 999.5e3) return fmt::format("{:.3g} us", ns / 1e3);
  if (ns < 999.5e6) return fmt::format("{:.3g} ms", ns / 1e6);
  return fmt::format("{:.2f} s", ns / 1e9);
}

std::string json_text(std::string_view text) {
  std::string result = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') result += '\\';
    c == '<' ? result += "\\u003c" : result += c;
  }
  return result + '"';
}

std::string_view name_of(Message::Outcome outcome) {
  constexpr std::array names{"done", "failed", "skipped"};
  return names.at(static_cast<size_t>(outcome));
}

}  // namespace troupe::trace
