// From the cells of a row to a model's inputs.
#pragma once

#include <filesystem>
#include <troupe/troupe.hpp>

#include "apps/troupe/records.hpp"

namespace troupe {

/// Whether the first axis of an input is that of the rows.
bool has_row_axis(const Type& type);

/// The other of the two is read as a decimal mark too, unless it could mark thousands.
enum class DecimalMark : uint8_t { point, comma };

class RowInputs {
 public:
  /// The inputs that are `given` are the same in every row. A `bytes` input is read from the path
  /// in its cell, which is relative to `folder` or else to the working directory.
  RowInputs(const Model& model, const std::vector<Port>& ports, std::vector<Input> given,
            std::filesystem::path folder);

  /// The columns that it reads.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  /// Whether it reads one column, of text or paths.
  [[nodiscard]] bool reads_lines() const;
  /// The inputs for one row, each as a batch of one. `cells` start with those of `columns`.
  [[nodiscard]] std::vector<Input> read(std::span<const Cell> cells, bool semicolons) const;

 private:
  struct Mapping {
    Port port;
    size_t first;
    size_t count;
  };

  [[nodiscard]] Tensor read_one(const Mapping& input, std::span<const Cell> cells,
                                DecimalMark mark) const;
  [[nodiscard]] std::string read_text(const Cell& cell, bool holds_files) const;

  std::vector<Input> given_;
  std::filesystem::path folder_;
  std::vector<Mapping> mappings_;
  std::vector<std::string> columns_;
};

}  // namespace troupe
