#include "actors/message_log.hpp"

#include "graph/log.hpp"
#include "graph/program.hpp"

namespace troupe {
namespace {

std::string member_of(const FrameInfo& frame) {
  const std::string outer = frame.parent != nullptr ? member_of(*frame.parent) : "";
  return outer + (outer.empty() || frame.name.empty() ? "" : "/") + std::string(frame.name);
}

class MessageLog final : public Observer {
  Interest interest(const RunInfo& /*run*/) override {
    return {.runs = true, .sends = true, .inputs = true};
  }

  Context start(const Scope& run) override {
    log_trace(fmt::format("run {}: begins on {}", run.run->id, run.name));
    return {};
  }

  void end(const Scope& run, Context /*context*/) override {
    log_trace(fmt::format("run {}: {}{}", run.run->id, run.failed ? "failed: " : "ended",
                          run.failed ? run.error->what() : ""));
  }

  void sent(const Message& message, Context /*run*/) override {
    const NodeInfo* to = message.to;
    const char* outsider = message.cause == 0 ? "caller" : "arena";
    std::string text = fmt::format(
        "run {}: {} {} -> {}", message.run->id, name_of(message.kind),
        message.from != nullptr ? actor_name(*message.from) : outsider,
        to != nullptr ? actor_name(to->step, member_of(*message.frame), to->label) : "arena");
    const char* separator = ":";
    for (size_t i = 0; to != nullptr && i < message.inputs.size(); ++i) {
      if (to->inputs[i] == no_value || to->inputs[i] < to->program->constants.size()) continue;
      text += fmt::format("{} {} {}", std::exchange(separator, ","), to->input_name(i),
                          describe(message.inputs[i]));
    }
    log_trace(text);
  }
};

}  // namespace

Observer& message_log() {
  static MessageLog log;
  return log;
}

std::string actor_name(std::string_view step, std::string_view member, std::string_view label) {
  return fmt::format("{}{}{}{}{}", step, step.empty() ? "" : "/", member, member.empty() ? "" : "/",
                     label);
}

}  // namespace troupe
