#include "apps/common/files.hpp"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "memory/check.hpp"

namespace troupe {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) {
    fail("cannot read {}: {}", path.string(),
         std::generic_category().message(file ? EISDIR : errno));
  }
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail("cannot make the folder {}: {}", path.string(), error.message());
}

void flush_output() {
  if (std::fflush(stdout) != 0)
    fail("cannot write the result: {}", std::generic_category().message(errno));
}

void replace_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  const fs::path draft = path.parent_path() / fmt::format(".troupe-{}.tmp", getpid());
  std::ofstream file(draft, std::ios::binary);
  for (const std::string_view part : parts) file << part;
  file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (file) fs::rename(draft, path, error);
  if (file && !error) return;
  std::error_code ignored;
  fs::remove(draft, ignored);
  fail("cannot write {}: {}", path.string(), error.message());
}

}  // namespace troupe
