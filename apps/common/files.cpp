#include "apps/common/files.hpp"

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
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    fail("cannot write the result: {}", std::generic_category().message(errno));
}

}  // namespace troupe
