#include <filesystem>

#include "apps/common/files.hpp"
#include "apps/common/inputs.hpp"
#include "apps/common/json_values.hpp"
#include "apps/common/npy.hpp"
#include "apps/troupe/commands.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

std::string file_name(const std::string& output) {
  std::string name;
  for (const char c : output) {
    name += c == '/' || c == '%' || c == '\0' ? fmt::format("%{:02X}", int{c}) : std::string(1, c);
  }
  return name + ".npy";
}

bool is_numeric(const Value& value) {
  return value.kind() == Value::Kind::tensor && value.tensor().dtype() != DType::string;
}

/// All of a small value, and the start of a large one.
std::string preview(const Value& value) {
  constexpr int64_t whole = 64;
  constexpr int64_t shown = 8;
  if (!is_numeric(value) || value.tensor().count() <= whole) return to_json(value);
  std::string text = to_json(value.tensor().reshaped({shown}));
  return text.insert(text.size() - 1, ", ...");
}

}  // namespace

Model load_model(const Arguments& arguments) {
  const Model model = arguments.ranks.load(arguments.file);
  return arguments.fetch.empty() ? model : model.select(arguments.fetch);
}

void run_command(const Arguments& arguments) {
  const Model model = load_model(arguments);
  const Engine engine(arguments.engine);
  if (!arguments.rows.empty()) return run_rows(arguments, model, engine);
  const Predictor predictor = engine.compile(model);
  const Outputs outputs = predictor.run(read_inputs(predictor.inputs(), arguments.inputs));
  engine.flush_trace();

  const std::filesystem::path folder = arguments.output;
  if (!folder.empty()) make_folder(folder);
  std::string members;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value& value = outputs.value(i);
    const bool saved = !folder.empty() && is_numeric(value);
    const auto path = folder / file_name(outputs.name(i));
    if (saved) write_npy(path, value.tensor());
    const bool files = predictor.outputs()[i].type.holds_files;
    if (arguments.json) {
      members += fmt::format("{}{}: {}", i == 0 ? "" : ", ", json_string(outputs.name(i)),
                             to_json(value, files));
    } else if (files) {
      fmt::print("{}: bytes{}, which --json prints in base64\n", outputs.name(i),
                 to_string(value.tensor().shape()));
    } else {
      fmt::print("{}: {} {}\n", outputs.name(i), describe(value),
                 saved ? "in " + path.string() : "= " + preview(value));
    }
  }
  if (arguments.json) fmt::print("{{{}}}\n", members);
}

}  // namespace troupe
