#include "actors/trace_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "actors/trace_format.hpp"
#include "memory/check.hpp"

namespace troupe::trace {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& path, int code) {
  fail("cannot write the trace {}: {}", path.string(), std::generic_category().message(code));
}

}  // namespace

std::string header() { return fmt::format("{}{}\n", magic, version); }

void check_replaceable(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || fs::is_empty(path, ignored)) return;
  std::string start(magic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (start != magic) fail("{} is not a trace, so it was not overwritten", path.string());
}

File::File(fs::path path, bool secret, std::string_view first)
    : path_(std::move(path)),
      descriptor_(
          open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, secret ? 0600 : 0666)) {
  if (descriptor_ < 0) cannot_write(path_, errno);
  try {
    append(first);
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

File::~File() { close(descriptor_); }

void File::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) cannot_write(path_, errno);
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void replace(const fs::path& path, std::string_view bytes, bool secret) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) cannot_write(path, error.value());
  if (fs::exists(target, error) && !fs::is_regular_file(target, error))
    fail("cannot write the trace {}: it is not a regular file", path.string());
  const fs::path draft = target.string() + ".tmp" + std::to_string(getpid());
  try {
    fs::remove(draft, error);
    static_cast<void>(File(draft, secret, bytes));
    if (rename(draft.c_str(), target.c_str()) != 0) cannot_write(path, errno);
  } catch (...) {
    fs::remove(draft, error);
    throw;
  }
}

File start(const fs::path& path, bool secret) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) return {path, secret, header()};  // A pipe or a device.
  replace(path, header(), secret);
  return {path, secret};
}

}  // namespace troupe::trace
