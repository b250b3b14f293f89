// Lets what GCC 13 builds run on the libstdc++ of GCC 12, which is Debian 12's. These are the only
// two symbols that it lacks, and the test of the package checks that no other joins them.
#include <ios>
#include <string>

#if _GLIBCXX_RELEASE == 13

template void std::string::_M_replace_cold(char*, size_type, const char*, size_type, size_type);

namespace troupe {

// GCC 13's <iostream> asks for this symbol in place of initialising the standard streams itself.
void streams_are_initialised() __asm__("_ZSt21ios_base_library_initv");
void streams_are_initialised() {}
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): as every <iostream> used to have.
[[gnu::init_priority(101)]] const std::ios_base::Init streams;

}  // namespace troupe

#endif
