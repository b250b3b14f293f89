#include "actors/run.hpp"

#include "actors/runtime.hpp"

namespace troupe {

void Run::ReviewOnStop::operator()() const { runtime->review(); }

Run::Run(Runtime& runtime, const Company& company, std::vector<Value> inputs, RunOptions options)
    : runtime_(runtime),
      company_(company),
      inputs_(std::move(inputs)),
      options_(std::move(options)),
      on_stop_(options_.stop, ReviewOnStop{&runtime}),
      lease_(runtime.arena()) {
  make_frame();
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

bool Run::close_lease() {
  lease_.close();
  if (!lease_.starved() || !error_ || error_->kind() != Error::Kind::out_of_memory) return false;
  make_frame();
  alone_ = true;
  error_.reset();
  failed_ = false;
  return true;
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
  runtime_.release(*this, seat);
}

}  // namespace troupe
