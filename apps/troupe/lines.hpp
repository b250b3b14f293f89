#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>

namespace troupe {

struct Line {
  /// Counted from 1.
  int64_t number = 0;
  /// Without its end, which is LF, CRLF or CR.
  std::string text;
};

/// Streams the lines of a UTF-8 file, or of standard input if the path is "-".
class Lines {
 public:
  explicit Lines(const std::filesystem::path& path);
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines();

  /// Throws if the line is longer than `limits::row_bytes`.
  std::optional<Line> next();
  /// Makes `line` the next one again.
  void unread(Line line) { unread_.push_front(std::move(line)); }

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Whether `next` would wait for a writer.
  [[nodiscard]] bool would_wait() const;
  /// The share of the file that has been read, if its size is known.
  [[nodiscard]] std::optional<double> share_read() const;

 private:
  bool fill();

  std::string name_;
  int descriptor_;
  uint64_t size_ = 0;
  uint64_t filled_ = 0;
  std::string buffer_;
  size_t position_ = 0;
  int64_t number_ = 0;
  bool after_return_ = false;
  std::deque<Line> unread_;
};

}  // namespace troupe
