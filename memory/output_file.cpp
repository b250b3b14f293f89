#include "memory/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>

#include "memory/check.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int appending = O_WRONLY | O_APPEND | O_CLOEXEC;

[[noreturn]] void cannot_write(const fs::path& path, int code) {
  fail("cannot write {}: {}", path.string(), std::generic_category().message(code));
}

int open_as(const fs::path& shown, const fs::path& path, int flags, mode_t mode = 0) {
  const int descriptor = open(path.c_str(), flags, mode);
  if (descriptor < 0) cannot_write(shown, errno);
  return descriptor;
}

}  // namespace

OutputFile::OutputFile(fs::path path, int descriptor)
    : path_(std::move(path)), descriptor_(descriptor) {}

OutputFile::OutputFile(const fs::path& path, std::string_view first)
    : OutputFile(path, open_as(path, path, appending)) {
  append(first);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) cannot_write(path_, errno);
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || fs::equivalent(path, "/dev/stdout", ignored);
}

void replace_file(const fs::path& path, std::initializer_list<std::string_view> parts,
                  bool secret) {
  const auto fill = [&](const OutputFile& file) {
    for (const std::string_view part : parts) file.append(part);
  };
  if (is_stream(path)) return fill(OutputFile(path));

  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) cannot_write(path, error.value());
  if (fs::is_directory(target, error)) cannot_write(path, EISDIR);
  // The permissions of a missing file are `unknown`, which has every bit set.
  const auto before = static_cast<mode_t>(fs::status(target, error).permissions());
  const mode_t mode = 0600U | (secret ? 0U : before & 0066U);
  static std::atomic<uint64_t> drafts = 0;
  const fs::path draft =
      target.parent_path() / fmt::format(".troupe-{}-{}.tmp", getpid(), drafts++);
  try {
    fs::remove(draft, error);
    const OutputFile file(path, open_as(path, draft, appending | O_CREAT | O_EXCL, mode));
    fill(file);
    // NFS reports a full disk only when a descriptor is closed.
    if (close(dup(file.descriptor_)) != 0) cannot_write(path, errno);
    if (rename(draft.c_str(), target.c_str()) != 0) cannot_write(path, errno);
  } catch (...) {
    fs::remove(draft, error);
    throw;
  }
}

}  // namespace troupe
