// Without libFuzzer: runs a target on its seeds, and on the same few mutations of them every time.
// Any further arguments are files to run it on instead, such as those that the fuzzer saved.
#include <random>

#include "apps/common/files.hpp"
#include "memory/check.hpp"
#include "tests/fuzz/targets.hpp"

namespace troupe::fuzz {
namespace {

constexpr size_t mutations = 1000;

std::string mutated(std::string bytes, std::mt19937& random) {
  const size_t at = random() % bytes.size();
  switch (random() % 4) {
    case 0: return bytes.erase(at, 1 + random() % 8);
    case 1: return bytes.insert(at, bytes.substr(random() % bytes.size(), 1 + random() % 8));
    case 2: return bytes.replace(at, 1, 1, static_cast<char>(bytes[at] + 1));
    default: return bytes.replace(at, 1, 1, static_cast<char>(random()));
  }
}

void replay(const Target& target) {
  const Seeds seeds = target.seeds();
  const auto accepted = std::ranges::count_if(seeds, std::bind_front(&Target::accepts, target));
  // Seeds that are refused at the door would test nothing behind it.
  if (accepted * 10 < std::ssize(seeds) * 8)
    fail("only {} of {} seeds were accepted", accepted, seeds.size());
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the cases must repeat.
  size_t refused = 0;
  for (size_t i = 0; i < mutations; ++i)
    refused += target.accepts(mutated(seeds[random() % seeds.size()], random)) ? 0U : 1U;
  if (refused == 0) fail("no mutation was refused");
  fmt::print("{} of {} seeds accepted, {} of {} mutations refused\n", accepted, seeds.size(),
             refused, mutations);
}

}  // namespace
}  // namespace troupe::fuzz

int main(int argc, char** argv) {
  using namespace troupe;
  try {
    const fuzz::Target& target = fuzz::find_target(argc > 1 ? argv[1] : "");
    if (argc == 2) fuzz::replay(target);
    for (int i = 2; i < argc; ++i) target.use(read_file(argv[i]));
    return 0;
  } catch (...) {
    std::fprintf(stderr, "%s\n", current_error().what());
    return 1;
  }
}
