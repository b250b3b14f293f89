#include "memory/lease.hpp"

#include <algorithm>

#include "memory/check.hpp"

namespace troupe {

Error over_budget(const Arena& arena, size_t needed_bytes) {
  return Error(fmt::format("the run needs {}, but the memory budget of {} leaves {} beside the "
                           "weights",
                           format_bytes(needed_bytes), format_bytes(arena.budget()),
                           format_bytes(arena.room_for_one_run())),
               Error::Kind::out_of_memory);
}

bool Lease::open(size_t bytes, size_t output_bytes, bool alone) {
  auto slab = arena_.take(bytes, output_bytes, alone);
  if (!slab) return false;
  alone_ = alone;
  starved_ = false;
  charged_output_bytes_ = output_bytes;
  add_slab(std::move(*slab));
  return true;
}

void Lease::close() {
  for (Slab& slab : slabs_) arena_.give_back(std::move(slab.pages), 0);
  if (charged_output_bytes_ != 0) arena_.give_back({}, charged_output_bytes_);
  slabs_.clear();
  gaps_.clear();
  output_bytes_ = 0;
  charged_output_bytes_ = 0;
}

std::shared_ptr<std::byte> Lease::allocate(size_t bytes) {
  if (bytes == 0) return allocate_bytes(0);
  const size_t size = round_up(bytes, buffer_alignment);
  Gap block{};
  {
    const std::scoped_lock lock(mutex_);
    const auto fit = [&](const Gap& gap) { return gap.bytes >= size ? gap.bytes : SIZE_MAX; };
    auto gap = std::ranges::min_element(gaps_, {}, fit);
    if (gap == gaps_.end() || gap->bytes < size) {
      add_slab(take(size, 0));
      gap = std::ranges::min_element(gaps_, {}, fit);
    }
    block = {gap->data, size, gap->slab};
    gap->data += size;
    gap->bytes -= size;
    if (gap->bytes == 0) gaps_.erase(gap);
    used_bytes_ += size;
  }
  set_accessible(block.data, bytes, true);
  announce(block, true);
  return {block.data, [this, block](std::byte*) { free(block); }};
}

std::shared_ptr<std::byte> Lease::allocate_output(size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    if (output_bytes_ + bytes > charged_output_bytes_) {
      take(0, output_bytes_ + bytes - charged_output_bytes_);
      charged_output_bytes_ = output_bytes_ + bytes;
    }
    output_bytes_ += bytes;
  }
  return arena_.outputs().allocate(bytes);
}

Pages Lease::take(size_t bytes, size_t beside) {
  return_unused_slabs();
  if (auto slab = arena_.take(bytes, beside, alone_)) return std::move(*slab);
  const size_t needed = used_bytes_ + charged_output_bytes_ + Pages::rounded(bytes) + beside;
  if (!alone_ && needed <= arena_.room_for_one_run()) starved_ = true;
  throw over_budget(arena_, needed);
}

void Lease::add_slab(Pages slab) {
  if (slab.size() == 0) return;
  set_accessible(slab.data(), slab.size(), false);
  const Gap gap{slab.data(), slab.size(), slab.data()};
  gaps_.insert(std::ranges::upper_bound(gaps_, gap.data, {}, &Gap::data), gap);
  const size_t offset = slabs_.empty() ? 0 : slabs_.back().offset + slabs_.back().pages.size();
  slabs_.push_back({std::move(slab), offset});
}

// Slabs that a growing run has outgrown must not count against it.
void Lease::return_unused_slabs() {
  std::erase_if(gaps_, [&](const Gap& gap) {
    if (gap.data != gap.slab) return false;
    const auto slab =
        std::ranges::find(slabs_, gap.data, [](const Slab& own) { return own.pages.data(); });
    if (slab->pages.size() != gap.bytes) return false;
    arena_.give_back(std::move(slab->pages), 0);
    slabs_.erase(slab);
    return true;
  });
}

std::optional<size_t> Lease::offset_of(const std::byte* address) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [pages, offset] : slabs_) {
    const auto distance =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(pages.data());
    if (distance < pages.size()) return offset + distance;
  }
  return std::nullopt;
}

void Lease::announce(const Gap& block, bool taken) {
  if (listener_ != nullptr) listener_->on_block(*offset_of(block.data), block.bytes, taken);
}

void Lease::free(Gap gap) {
  announce(gap, false);
  set_accessible(gap.data, gap.bytes, false);
  const std::scoped_lock lock(mutex_);
  used_bytes_ -= gap.bytes;
  const auto touch = [](const Gap& a, const Gap& b) {
    return a.slab == b.slab && a.data + a.bytes == b.data;
  };
  auto next = std::ranges::upper_bound(gaps_, gap.data, {}, &Gap::data);
  if (next != gaps_.end() && touch(gap, *next)) {
    gap.bytes += next->bytes;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin() && touch(next[-1], gap)) {
    next[-1].bytes += gap.bytes;
  } else {
    gaps_.insert(next, gap);
  }
}

}  // namespace troupe
