#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "apps/common/files.hpp"
#include "graph/ops/registry.hpp"
#include "memory/output_file.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

constexpr std::string_view header = "| Domain | Operator | Inputs | Outputs |\n|---|---|---|---|\n";

std::string between(size_t least, size_t most) {
  if (most == OpSpec::any) return fmt::format("{} or more", least);
  return least == most ? std::to_string(least) : fmt::format("{} to {}", least, most);
}

/// The page, with the table that ends it made from the registry.
std::string current_page(const std::string& page) {
  // The importer deals with these by itself.
  std::map<std::pair<std::string_view, std::string_view>, std::string> rows{
      {{"", "Constant"}, "0 | 1"}, {{"", "Scatter"}, "3 | 1"}, {{"", "Upsample"}, "1 to 2 | 1"}};
  for (const OpSpec& spec : all_ops()) {
    const size_t type = spec.name.rfind('.') + 1;
    rows[{spec.name.substr(0, type == 0 ? 0 : type - 1), spec.name.substr(type)}] =
        between(spec.required_inputs, spec.max_inputs) + " | " + between(1, spec.max_outputs);
  }
  std::string text = page.substr(0, page.find(header)).append(header);
  for (const auto& [name, arity] : rows) {
    text += fmt::format("| {} | {} | {} |\n", name.first.empty() ? "ai.onnx" : name.first,
                        name.second, arity);
  }
  return text;
}

TEST_CASE("the operator table is that of the registry", "[operators]") {
  const std::string page = read_file(source_folder() / "docs/operators.md");
  const bool is_current = page == current_page(page);
  INFO("to write it again, run: build/bin/troupe-tests [write-operator-table]");
  CHECK(is_current);
}

TEST_CASE("the operator table is written again", "[.write-operator-table]") {
  const auto path = source_folder() / "docs/operators.md";
  const std::string page = current_page(read_file(path));
  replace_file(path, {page});
  CHECK(read_file(path) == page);
}

}  // namespace
}  // namespace troupe::test
