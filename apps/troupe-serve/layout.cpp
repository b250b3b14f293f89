#include "apps/troupe-serve/layout.hpp"

#include <algorithm>
#include <optional>
#include <sstream>

#include "apps/common/files.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"
#include "models/pipeline/pipeline.hpp"

namespace troupe::serve {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_model(const fs::path& path) {
  return !is_folder(path) &&
         (lower_case(path.extension().string()) == ".onnx" || is_pipeline(path));
}

/// Sorted, and without hidden ones, such as the drafts that editors and rsync make.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
    if (!at->path().filename().string().starts_with('.')) entries.push_back(at->path());
  }
  std::ranges::sort(entries);
  return entries;
}

void add(Layout& layout, const std::string& name, int64_t version, const ModelFile& file) {
  ModelFile& known = layout[name].try_emplace(version, file).first->second;
  std::error_code ignored;
  if (known.path == file.path || fs::equivalent(known.path, file.path, ignored)) return;
  known.problem = fmt::format("both {} and {} would be served as \"{}\"; rename one",
                              known.path.string(), file.path.string(), name);
}

/// A pipeline goes before the ONNX file beside it, which is likely to be one of its steps.
std::optional<fs::path> model_in(const fs::path& folder) {
  std::optional<fs::path> found;
  for (const fs::path& entry : entries_of(folder)) {
    if (entry.stem() == "model" && is_model(entry) && (!found || is_pipeline(entry))) found = entry;
  }
  return found;
}

/// Says whether `folder` is a model in Triton's layout.
bool add_versions(Layout& layout, const fs::path& folder) {
  const fs::path whole = (fs::absolute(folder) / "").lexically_normal().parent_path();
  bool any = false;
  for (const fs::path& entry : entries_of(folder)) {
    const int64_t version = parse_number<int64_t>(entry.filename().string()).value_or(-1);
    if (version < 0) continue;
    if (const auto file = model_in(entry)) {
      add(layout, whole.filename().string(), version, {*file, folder / "config.pbtxt"});
      any = true;
    }
  }
  return any;
}

/// The words, the quoted strings (with their opening quote) and the braces of protobuf text.
std::vector<std::string_view> words_of(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n:,;[]";
  std::vector<std::string_view> words;
  for (size_t at = 0; (at = text.find_first_not_of(spaces, at)) < text.size();) {
    const char c = text[at];
    size_t end = std::max(text.find_first_of(" \t\r\n:,;[]{}#\"'", at), at + 1);
    const bool quoted = c == '"' || c == '\'';
    if (quoted || c == '#') end = text.find(quoted ? c : '\n', at + 1);
    end = std::min(end, text.size());
    if (c != '#') words.push_back(text.substr(at, end - at));
    at = quoted ? end + 1 : end;
  }
  return words;
}

}  // namespace

Layout find_models(std::span<const fs::path> paths) {
  Layout layout;
  for (const fs::path& path : paths) {
    if (!is_folder(path)) {
      std::error_code ignored;
      if (fs::exists(path, ignored)) add(layout, path.stem().string(), 1, {path});
    } else if (!add_versions(layout, path)) {
      for (const fs::path& entry : entries_of(path)) {
        if (is_model(entry)) add(layout, entry.stem().string(), 1, {entry});
        if (is_folder(entry)) add_versions(layout, entry);
      }
    }
  }
  return layout;
}

std::map<std::string, std::vector<std::string>> read_labels(const fs::path& config) {
  if (config.empty() || !fs::exists(config)) return {};
  const std::string text = read_file(config);
  std::map<std::string, std::vector<std::string>> labels;
  std::vector<std::map<std::string_view, std::string>> open_blocks(1);
  std::string_view key;
  for (const std::string_view word : words_of(text)) {
    auto& fields = open_blocks.back();
    if (word == "{") {
      open_blocks.emplace_back();
    } else if (word == "}" && open_blocks.size() > 1) {
      if (const std::string& file = fields["label_filename"]; !file.empty())
        labels[fields["name"]] = read_lines(config.parent_path() / file);
      open_blocks.pop_back();
    } else if (word[0] == '"' || word[0] == '\'') {
      fields[key] = word.substr(1);
    } else {
      key = word;
    }
  }
  return labels;
}

std::vector<std::string> read_lines(const fs::path& file) {
  std::string text = read_file(file);
  text = std::string(without_mark(text));
  std::istringstream stream(std::move(text));
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.emplace_back(trimmed(line));
  return lines;
}

}  // namespace troupe::serve
