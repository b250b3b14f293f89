// Usage: troupe-fuzz --TARGET CORPUS [libFuzzer's flags]. It adds the target's seeds to the corpus.
#include "memory/check.hpp"
#include "memory/output_file.hpp"
#include "tests/fuzz/targets.hpp"

namespace {

const troupe::fuzz::Target* target = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  if (*count < 3) troupe::fail("usage: troupe-fuzz --TARGET CORPUS");
  // libFuzzer ignores an argument that starts with two dashes.
  target = &troupe::fuzz::find_target(std::string_view((*arguments)[1]).substr(2));
  const std::filesystem::path corpus = (*arguments)[2];
  if (!is_directory(corpus)) return 0;
  for (int number = 0; const std::string& seed : target->seeds())
    troupe::replace_file(corpus / fmt::format("seed-{}", ++number), {seed});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static_cast<void>(target->accepts({data, size}));
  return 0;
}
// NOLINTEND(readability-identifier-naming)
