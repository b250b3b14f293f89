#pragma once

#include <cstdint>
#include <optional>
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
    unavailable,  ///< Another process that the run needs does not answer.
  };

  explicit Error(const std::string& message, Kind kind = Kind::invalid)
      : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const { return kind_; }
  /// The row of the batch that is at fault, where the message names one.
  [[nodiscard]] std::optional<int64_t> row() const { return row_; }

  /// The same error, located within `place`, unless it starts with that place already.
  [[nodiscard]] Error within(std::string_view place) const;
  /// The same error, naming `row` in place of any row that it names now, or naming none.
  [[nodiscard]] Error in_row(std::optional<int64_t> row) const;

 private:
  [[nodiscard]] Error reworded(const std::string& message) const;

  Kind kind_;
  std::optional<int64_t> row_;
  /// The length of the text after the row's number.
  size_t cause_length_ = 0;
};

}  // namespace troupe
