#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace troupe {

/// The one exception type that Troupe throws. `what()` locates the fault and names its cause.
class Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t {
    invalid,      ///< A file or an input is wrong.
    unsupported,  ///< It is valid, but Troupe cannot run it.
    out_of_memory,
    deadline,
    cancelled,
  };

  explicit Error(const std::string& message, Kind kind = Kind::invalid)
      : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const { return kind_; }

  /// The same error, located within `place`, unless it starts with that place already.
  [[nodiscard]] Error within(std::string_view place) const {
    const std::string prefix = std::string(place) + ':';
    return std::string_view(what()).starts_with(prefix) ? *this
                                                        : Error(prefix + ' ' + what(), kind_);
  }

 private:
  Kind kind_;
};

}  // namespace troupe
