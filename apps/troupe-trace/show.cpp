// Every message in turn: for people, as JSON lines, and as Chrome's trace events.
#include <fmt/format.h>

#include <set>

#include "apps/common/json_values.hpp"
#include "apps/troupe-trace/analysis.hpp"
#include "apps/troupe-trace/commands.hpp"

namespace troupe::trace {
namespace {

bool matches(const Event& event, const Arguments& arguments) {
  const auto mentions = [&](const std::string& name) {
    return name.find(arguments.actor) != std::string::npos;
  };
  if (!arguments.step.empty() &&
      (event.to == nullptr || !(event.to->step + '/').starts_with(arguments.step + '/'))) {
    return false;
  }
  // A node that was fused away is found in the one that replaced it.
  return arguments.actor.empty() || mentions(event.sender()) || mentions(event.receiver()) ||
         (event.to != nullptr && std::ranges::any_of(event.to->absorbed, mentions));
}

/// As JSON, or the first `limit` elements of a larger tensor.
std::string elements_of(const Value& stored, int64_t limit = INT64_MAX) {
  const Value value = stored.transformed([](const Tensor& tensor) {
    if (tensor.dtype() != DType::string) return tensor;
    std::vector<std::string> strings;
    strings.reserve(static_cast<size_t>(tensor.count()));
    for (int64_t i = 0; i < tensor.count(); ++i) strings.push_back(printable(tensor.string_at(i)));
    return Tensor::strings(tensor.shape(), strings);
  });
  if (value.kind() != Value::Kind::tensor || value.tensor().count() <= limit ||
      value.tensor().dtype() == DType::string) {
    return to_json(value);
  }
  std::string text = to_json(value.tensor().reshaped({limit}));
  return text.insert(text.size() - 1, ", ...");
}

std::string tensors_as_json(const Trace& trace, const Event& event, bool values) {
  return json_list(event.tensors(), [&](const Outline& tensor) {
    const Stored* stored = values ? event.run->stored(event, tensor) : nullptr;
    return fmt::format(
        R"({{"name": {}, "role": "{}", "type": "{}", "shape": {}, "bytes": {}, "offset": {}{}}})",
        json_text(tensor.name), tensor.output ? "output" : "input", tensor.type,
        to_string(tensor.shape), tensor.bytes,
        tensor.offset ? std::to_string(*tensor.offset) : "null",
        stored != nullptr ? R"(, "value": )" + elements_of(trace.read(*stored)) : "");
  });
}

void print_json(const Trace& trace, const Event& event, bool values, Report& report) {
  static const Node arena;
  const Node& to = event.to != nullptr ? *event.to : arena;
  report.print(
      R"({{"run": {}, "id": {}, "cause": {}, "kind": "{}", "from": {}, "to": {}, "step": {}, )"
      R"("member": {}, "operator": {}, "fused": {}, "sent_ns": {}, "start_ns": {}, "end_ns": {}, )"
      R"("worker": {}, "outcome": "{}", "tensors": {}}})"
      "\n",
      event.run->id, event.id, event.cause, name_of(event.kind), json_text(event.sender()),
      json_text(event.receiver()), json_text(to.step), json_text(event.frame->member),
      json_text(to.type), json_list(to.absorbed, json_text), event.sent, event.start, event.end,
      event.worker, name_of(event.outcome), tensors_as_json(trace, event, values));
}

void print_text(const Trace& trace, const Event& event, bool values, Report& report) {
  const Run& run = *event.run;
  report.print(
      "{:>5} {:>10.3f} {:>8} {:>8} {:>6}  {:<7} {} -> {}{}\n", run.id,
      static_cast<double>(event.sent - run.start) / 1e6,
      format_time(static_cast<double>(event.start - event.sent)),
      format_time(static_cast<double>(event.end - event.start)), event.worker, name_of(event.kind),
      event.sender(), event.receiver(),
      event.outcome == Message::Outcome::done ? "" : fmt::format(" ({})", name_of(event.outcome)));
  const auto detail = [&](std::string_view title, const std::string& text) {
    report.print("{:43}{:<8}{}\n", "", title, text);
  };
  if (event.to != nullptr && !event.to->absorbed.empty())
    detail("  with", fmt::to_string(fmt::join(event.to->absorbed, ", ")));
  for (const Outline& tensor : event.tensors()) {
    const Stored* stored = values ? run.stored(event, tensor) : nullptr;
    detail(tensor.output ? "  out" : "  in",
           fmt::format("{} {}{}{}", printable(tensor.name), tensor.described(),
                       tensor.offset ? fmt::format(" at {}", *tensor.offset) : "",
                       stored != nullptr ? " = " + elements_of(trace.read(*stored), 8) : ""));
  }
  if (&event == &run.events.back() && !run.error.empty()) detail("  error", printable(run.error));
}

/// Chrome's format counts in microseconds.
std::string micros(int64_t ns) { return fmt::format("{}.{:03}", ns / 1000, ns % 1000); }

}  // namespace

int show_command(const Trace& trace, const Arguments& arguments, Report& report) {
  size_t shown = 0;
  for (const Event* event : events_in_order(trace)) {
    if (!matches(*event, arguments)) continue;
    if (shown++ == 0 && !arguments.json) {
      report.print("{:>5} {:>10} {:>8} {:>8} {:>6}  {:<7} from -> to\n", "run", "sent (ms)",
                   "waited", "took", "worker", "kind");
    }
    (arguments.json ? print_json : print_text)(trace, *event, arguments.values, report);
  }
  if (shown == 0) fmt::print(stderr, "no message in {} matches\n", trace.path);
  return 0;
}

int export_command(const Trace& trace, const Arguments& /*arguments*/, Report& report) {
  report.print(R"({{"displayTimeUnit": "ns", "traceEvents": [)"
               "\n"
               R"({{"ph": "M", "pid": 1, "name": "process_name", "args": {{"name": "Troupe"}}}})");
  const auto emit = [&](char phase, int64_t time, uint32_t worker, std::string_view category,
                        std::string_view name, const std::string& rest) {
    report.print(
        ",\n"
        R"({{"ph": "{}", "pid": 1, "tid": {}, "ts": {}, "cat": "{}", "name": {}, {}}})",
        phase, worker + 1, micros(time), category, json_text(name), rest);
  };
  std::set<uint32_t> workers;
  std::vector<Block> blocks;
  size_t arrows = 0;
  for (const auto& [id, run] : trace.runs) {
    const auto title = fmt::format("run {}", id);
    const auto about = fmt::format(R"("id": {}, "args": {{"model": {}, "error": {}}})", id,
                                   json_text(run.model->path), json_text(run.error));
    emit('b', run.start, 0, "run", title, about);
    emit('e', run.end, 0, "run", title, about);
    blocks.insert(blocks.end(), run.blocks.begin(), run.blocks.end());
    for (const Event& event : run.events) {
      workers.insert(event.worker);
      emit('X', event.start, event.worker, name_of(event.kind), event.receiver(),
           fmt::format(
               R"("dur": {}, "args": {{"run": {}, "from": {}, "waited_us": {}, "tensors": {}}})",
               micros(event.end - event.start), id, json_text(event.sender()),
               micros(event.start - event.sent), tensors_as_json(trace, event, false)));
      const Event* cause = run.event(event.cause);
      if (cause == nullptr) continue;
      // An arrow's ends must lie within the slices that it joins.
      const auto arrow = fmt::format(R"("id": {}, "bp": "e")", ++arrows);
      emit('s', std::max(cause->start, cause->end - 1), cause->worker, "message",
           name_of(event.kind), arrow);
      emit('f', event.start, event.worker, "message", name_of(event.kind), arrow);
    }
  }
  std::ranges::stable_sort(blocks, {}, &Block::time);
  size_t held = 0;
  for (const Block& block : blocks) {
    held = block.taken ? held + block.bytes : held - std::min(held, block.bytes);
    emit('C', block.time, 0, "arena", "arena", fmt::format(R"("args": {{"bytes": {}}})", held));
  }
  for (const uint32_t worker : workers) {
    emit('M', 0, worker, "__metadata", "thread_name",
         fmt::format(R"("args": {{"name": "worker {}"}})", worker));
  }
  report.print("\n]}}\n");
  return 0;
}

}  // namespace troupe::trace
