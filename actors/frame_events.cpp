// What tasks and frames tell observers. A run that nobody observes calls none of it.
#include "actors/frame.hpp"
#include "actors/run.hpp"

namespace troupe {

Message Task::message(const Envelope& envelope) const {
  const Step& own = step();
  Message message{envelope};
  message.to = &own.info;
  message.frame = &frame_->info_;
  if (envelope.kind != Envelope::Kind::join) {
    message.inputs =
        Values(std::span(frame_->arguments_).subspan(own.first_argument, own.node.inputs.size()));
  }
  return message;
}

Scope Task::scope() const {
  const NodeInfo& node = step().info;
  return {.kind = Scope::Kind::node,
          .name = node.label,
          .frame = &frame_->info_,
          .node = &node,
          .inputs = Values(inputs_)};
}

void Task::announce(Watch& watch, Seat& seat, Envelope::Kind kind, Envelope& envelope) const {
  if (!watch.follows_messages()) return;
  envelope = seat.sender();
  envelope.id = watch.next_message_id();
  envelope.kind = kind;
  if (!watch.wants_sends()) return;
  Message sent = message(envelope);
  watch.sent(sent);
}

void Task::handle_observed(Watch& watch, Seat& seat) {
  using enum Message::Outcome;
  const Step& own = step();
  const bool controls = own.controls != nullptr;
  const bool staged = own.stage && watch.wants_steps();
  const bool timed = watch.follows_messages();

  // A coordinator's scope lasts from its first message to its last.
  std::optional<Watch::Span> kernel_span;
  auto& span = controls ? coordination_->span : kernel_span;
  if ((!controls || !coordination_->activation) && !frame_->run_.failed()) {
    if (staged) frame_->start_stage(watch, *own.stage);
    watch.start(span, Scope::Kind::node, [&] { return scope(); });
  }

  const Time start = timed ? Time::clock::now() : Time();
  auto outcome = controls ? run_control(seat) : run_kernel(seat);
  const Time end = timed ? Time::clock::now() : Time();

  const bool finished = !controls || coordination_->is_over();
  const Values outputs = finished && outcome == done ? Values(frame_->outputs_of(own)) : Values();
  if (finished && span) {
    Scope ended = scope();
    ended.outputs = outputs;
    ended.failed = outcome != done;
    try {
      watch.end(*span, ended);
    } catch (...) {
      frame_->fail(&own);
      outcome = failed;
    }
  }
  if (finished && staged && outcome == done) {
    const uint32_t actors = frame_->program_.stages[*own.stage].actors;
    if (++frame_->stages_[*own.stage].finished == actors)
      frame_->end_stage(watch, *own.stage, false);
  }
  if (!timed) return;

  Message handled = message(*envelope_);
  handled.start = start;
  handled.end = end;
  handled.worker = seat.index();
  handled.outcome = outcome;
  handled.outputs = outputs;
  watch.handled(handled);
  seat.sender() = {
      .sent = end, .from = &own.info, .from_frame = frame_->info_.id, .cause = envelope_->id};
}

void Task::report_join(Watch& watch, const Frame& member, const Seat& seat) const {
  if (!watch.wants_messages()) return;
  Message handled = message(member.joined_);
  handled.start = handled.end = Time::clock::now();
  handled.worker = seat.index();
  watch.handled(handled);
}

void Frame::report_region(Watch& watch, Seat& seat) {
  if (!watch.follows_messages()) return;
  info_.slab = {slab_.get(), plan_->memory.arena_bytes};
  info_.slab_offset = run_.lease().offset_of(slab_.get()).value_or(0);
  // Planning and binding have taken time since the sender finished.
  seat.sender().sent = Time::clock::now();
}

void Frame::start_stage(Watch& watch, uint32_t stage) {
  if (stages_[stage].started.exchange(true)) return;
  watch.start(stages_[stage].span, Scope::Kind::step, [&] {
    return Scope{.kind = Scope::Kind::step, .name = program_.stages[stage].name, .frame = &info_};
  });
}

void Frame::end_stage(Watch& watch, uint32_t stage, bool failed) {
  auto& span = stages_[stage].span;
  if (!span) return;
  watch.end(*span, {.kind = Scope::Kind::step,
                    .name = program_.stages[stage].name,
                    .frame = &info_,
                    .failed = failed});
  span.reset();
}

}  // namespace troupe
