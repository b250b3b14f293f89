#include "actors/run.hpp"

#include "actors/message_log.hpp"
#include "actors/runtime.hpp"
#include "graph/log.hpp"

namespace troupe {

void Run::ReviewOnStop::operator()() const { runtime->review(); }

Run::Run(Runtime& runtime, const Company& company, std::vector<Value> inputs, RunOptions options)
    : runtime_(runtime),
      company_(company),
      inputs_(std::move(inputs)),
      options_(std::move(options)),
      on_stop_(options_.stop, ReviewOnStop{&runtime}),
      lease_(runtime.arena()) {
  if (options_.observer != nullptr || !runtime.observers().empty() || logs_messages()) [[unlikely]]
    start_watch();
  try {
    make_frame();
  } catch (...) {
    error_ = current_error();
    if (watch_) end_watch();
    throw;
  }
  if (watch_) announce_to_arena({.sent = Time::clock::now()}, Envelope::Kind::admit);
}

void Run::make_frame() { frame_.emplace(*this, company_, inputs_); }

void Run::submit(Seat& seat) { runtime_.admit(*this, seat); }

size_t Run::first_bytes() const {
  const Plan& plan = frame_->plan();
  return Pages::rounded(plan.memory.arena_bytes + plan.lease_bytes) + plan.caller_bytes;
}

bool Run::open_lease() {
  const Plan& plan = frame_->plan();
  return lease_.open(plan.memory.arena_bytes + plan.lease_bytes, plan.caller_bytes, alone_);
}

bool Run::close_lease(const Seat& seat) {
  lease_.close();
  if (!lease_.starved() || !error_ || error_->kind() != Error::Kind::out_of_memory) return false;
  make_frame();
  alone_ = true;
  error_.reset();
  failed_ = false;
  unfinished_.clear();
  unfinished_count_ = 0;
  if (watch_) announce_to_arena(report_from_arena(seat), Envelope::Kind::admit);
  return true;
}

void Run::start(Seat& seat) {
  if (watch_) seat.sender() = report_from_arena(seat);
  frame_->enter(seat);
}

void Run::finish(Seat& seat) {
  if (error_ && error_->kind() == Error::Kind::deadline) name_unfinished_nodes();
  if (watch_) {
    const bool refused = to_arena_.kind == Envelope::Kind::admit;
    report_from_arena(seat, refused ? Message::Outcome::failed : Message::Outcome::done);
    end_watch();
  }
  deliver();
}

void Run::check() const {
  if (failed() || options_.stop.stop_requested())
    throw Error("the run was cancelled", Error::Kind::cancelled);
  if (options_.deadline && Deadline::clock::now() >= *options_.deadline) {
    throw Error("the run missed its deadline", Error::Kind::deadline);
  }
}

void Run::fail(const Error& error) {
  if (!failed_.exchange(true)) error_ = error;
}

void Run::leave_unfinished(const NodeInfo& node) {
  const std::scoped_lock lock(unfinished_mutex_);
  if (unfinished_count_++ < unfinished_.capacity()) unfinished_.push_back(&node);
}

void Run::name_unfinished_nodes() {
  std::string text = error_->what();
  if (unfinished_.empty()) text += " before any node had started";
  for (const NodeInfo* const& node : unfinished_)
    text += (&node == unfinished_.data() ? "; unfinished: " : ", ") + actor_name(*node);
  if (unfinished_count_ > unfinished_.size())
    text += fmt::format(" and {} more", unfinished_count_ - unfinished_.size());
  error_ = Error(text, Error::Kind::deadline);
}

void Run::end(Seat& seat) {
  const auto copy = [&](const Tensor& tensor) {
    const auto block = lease_.allocate_output(tensor.bytes());
    std::copy_n(tensor.data(), tensor.bytes(), block.get());
    return Tensor(tensor.dtype(), tensor.shape(), block.get(), block);
  };
  try {
    if (!failed()) outputs_ = frame_->outputs();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!company_.program().outputs[i].owned_by_caller)
        outputs_[i] = outputs_[i].transformed(copy);
    }
  } catch (...) {
    outputs_.clear();
    fail(current_error());
  }
  frame_.reset();
  if (watch_) announce_to_arena(seat.sender(), Envelope::Kind::release);
  runtime_.release(*this, seat);
}

void Run::start_watch() {
  const Program& program = company_.program();
  watch_.emplace(RunInfo{runtime_.observers().next_run_id(), program.name, &program, &lease_});
  const auto borrow = [&](Observer* observer) { watch_->add({std::shared_ptr<void>(), observer}); };
  for (auto& observer : runtime_.observers().current()) watch_->add(std::move(observer));
  if (options_.observer != nullptr) borrow(options_.observer);
  if (logs_messages()) borrow(&message_log());
  if (watch_->empty()) return watch_.reset();
  if (watch_->wants_leases()) lease_.set_listener(&*watch_);
  watch_->start(span_, Scope::Kind::run, [&] { return scope(); });
}

void Run::end_watch() {
  if (span_) {
    Scope ended = scope();
    ended.outputs = Values(outputs_);
    ended.failed = error_.has_value();
    ended.error = error_ ? &*error_ : nullptr;
    watch_->end(*span_, ended);
  }
  watch_.reset();
}

Scope Run::scope() const {
  return {.kind = Scope::Kind::run, .name = watch_->run().model, .inputs = Values(inputs_)};
}

void Run::announce_to_arena(Envelope envelope, Envelope::Kind kind) {
  envelope.id = watch_->next_message_id();
  envelope.kind = kind;
  Message message{to_arena_ = envelope};
  watch_->sent(message);
}

Envelope Run::report_from_arena(const Seat& seat, Message::Outcome outcome) {
  if (!watch_->follows_messages()) return {};
  Message message{to_arena_};
  message.start = message.end = Time::clock::now();
  message.worker = seat.index();
  message.outcome = outcome;
  watch_->handled(message);
  return {.sent = message.end, .cause = message.id};
}

}  // namespace troupe
