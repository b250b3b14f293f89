#include "models/export.hpp"

#include "apps/common/files.hpp"
#include "apps/troupe/commands.hpp"
#include "memory/check.hpp"
#include "memory/output_file.hpp"

namespace troupe {

void export_command(const Arguments& arguments) {
  for (const auto& [name, bytes] : export_onnx(load_model(arguments))) {
    std::filesystem::path path = arguments.output;
    if (!name.empty() || is_directory(path) || !path.has_filename()) {
      make_folder(path);
      path /= name.empty() ? "model.onnx" : name;
    }
    replace_file(path, {bytes});
    fmt::print(stderr, "wrote {}, {}\n", path.string(), format_bytes(bytes.size()));
  }
}

}  // namespace troupe
