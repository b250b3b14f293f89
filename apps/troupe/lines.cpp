#include "apps/troupe/lines.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "memory/check.hpp"
#include "memory/limits.hpp"
#include "memory/names.hpp"

namespace troupe {

Lines::Lines(const std::filesystem::path& path)
    : name_(path == "-" ? "standard input" : path.string()),
      descriptor_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail("cannot read {}: {}", name_, std::generic_category().message(errno));
  std::error_code unknown;
  if (const auto size = file_size(path, unknown); !unknown) size_ = size;
}

Lines::~Lines() { close(descriptor_); }

bool Lines::fill() {
  buffer_.resize(size_t{1} << 16);
  const ssize_t count = read(descriptor_, buffer_.data(), buffer_.size());
  if (count < 0) fail("cannot read {}: {}", name_, std::generic_category().message(errno));
  buffer_.resize(static_cast<size_t>(count));
  filled_ += buffer_.size();
  position_ = 0;
  return count != 0;
}

std::optional<Line> Lines::next() {
  if (!unread_.empty()) {
    Line line = std::move(unread_.front());
    unread_.pop_front();
    return line;
  }
  Line line{number_ + 1};
  bool ended = false;
  while (!ended && (position_ < buffer_.size() || fill())) {
    if (std::exchange(after_return_, false) && buffer_[position_] == '\n') {
      ++position_;
      continue;
    }
    const std::string_view rest = std::string_view(buffer_).substr(position_);
    const auto* end = std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; });
    line.text.append(rest.begin(), end);
    ended = end != rest.end();
    after_return_ = ended && *end == '\r';
    position_ += static_cast<size_t>(end - rest.begin()) + (ended ? 1 : 0);
    if (line.text.size() > limits::row_bytes) {
      fail("{}:{}: a line may be at most {}", name_, line.number, format_bytes(limits::row_bytes));
    }
  }
  if (!ended && line.text.empty()) return std::nullopt;
  if (++number_ == 1) {
    if (line.text.starts_with("\xFF\xFE") || line.text.starts_with("\xFE\xFF")) {
      fail("{}: it is UTF-16; save it as UTF-8", name_);
    }
    line.text = std::string(without_mark(line.text));
  }
  return line;
}

bool Lines::would_wait() const {
  pollfd request{descriptor_, POLLIN};
  return unread_.empty() && buffer_.size() - position_ <= (after_return_ ? 1U : 0U) &&
         poll(&request, 1, 0) == 0;
}

std::optional<double> Lines::share_read() const {
  if (size_ == 0) return std::nullopt;
  return static_cast<double>(filled_ - (buffer_.size() - position_)) / static_cast<double>(size_);
}

}  // namespace troupe
