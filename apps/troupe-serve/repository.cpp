#include "apps/troupe-serve/repository.hpp"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <ranges>

#include "graph/log.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe::serve {
namespace {

constexpr std::string_view loading = "loading";

}  // namespace

Repository::Repository(Engine engine, RepositoryOptions options, Background& loader)
    : engine_(std::move(engine)), options_(std::move(options)), loader_(loader) {
  for (const auto& path : options_.paths) {
    if (!std::filesystem::exists(path)) fail("there is no file or folder {}", path.string());
  }
  for (const auto& [name, files] : find_models(options_.paths)) {
    for (const int64_t version : std::views::keys(files)) slot(name, version);
  }
}

Repository::Slot& Repository::slot(const std::string& name, int64_t version) {
  const std::scoped_lock lock(mutex_);
  Slot& found = slots_[name][version];
  if (!found.statistics) {
    found.statistics =
        std::make_unique<Statistics>(name, version, options_.max_queue, options_.max_queue_bytes);
    found.reason = loading;
  }
  return found;
}

size_t Repository::load_all(const std::atomic<bool>& stop) {
  for (const auto& [name, files] : find_models(options_.paths)) {
    if (!stop) load(name, files);
  }
  return served().size();
}

void Repository::load(const std::string& name) {
  const Layout layout = find_models(options_.paths);
  const auto files = layout.find(name);
  if (files == layout.end())
    throw Refusal(Status::not_found, "the server's paths hold no model \"{}\"", name);
  const std::vector<Error> problems = load(name, files->second);
  malloc_trim(0);
  throw_if_any(problems);
}

std::vector<Error> Repository::load(const std::string& name, const Files& files) {
  std::vector<Error> problems;
  std::map<int64_t, std::shared_ptr<ServedModel>> models;
  std::map<int64_t, std::string> failures;
  for (const auto& [version, file] : files) {
    Statistics& books = *slot(name, version).statistics;
    try {
      if (!file.problem.empty()) throw Error(file.problem);
      const auto& model = models[version] =
          std::make_shared<ServedModel>(engine_, options_.load(file.path), file, books, loader_);
      const auto& mixer = model->predictor().row_mixer();
      log_info(fmt::format("loaded \"{}\", version {}, from {}{}", name, version,
                           file.path.string(),
                           mixer ? "; its requests are not merged, because of " + *mixer : ""));
    } catch (...) {
      failures[version] = problems.emplace_back(current_error()).what();
      log_error(
          fmt::format("cannot load \"{}\", version {}: {}", name, version, failures[version]));
    }
  }
  // The old models are swapped into `models`, and so are freed after the lock.
  const std::scoped_lock lock(mutex_);
  for (auto& [version, known] : slots_[name]) {
    known.reason = failures.contains(version) ? failures[version] : "its file is gone";
    // A version whose file has gone is kept while its successor is broken.
    if (models[version] || problems.empty()) known.model.swap(models[version]);
  }
  return problems;
}

void Repository::unload(const std::string& name) {
  std::vector<std::shared_ptr<ServedModel>> old;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = slots_.find(name);
    if (found == slots_.end()) throw Refusal(Status::not_found, "there is no model \"{}\"", name);
    for (Slot& known : std::views::values(found->second)) {
      old.push_back(std::move(known.model));
      known.reason = "unloaded";
    }
  }
  old.clear();
  malloc_trim(0);
  log_info(fmt::format("unloaded \"{}\"", name));
}

std::shared_ptr<ServedModel> Repository::find(std::string_view name,
                                              std::string_view version) const {
  const std::scoped_lock lock(mutex_);
  const auto found = slots_.find(name);
  if (found == slots_.end()) {
    const auto names = std::views::keys(slots_);
    throw Refusal(Status::not_found, "there is no model \"{}\"{}", name,
                  suggest(name, {names.begin(), names.end()}));
  }
  const Slot* closest = nullptr;
  for (const auto& [number, known] : std::views::reverse(found->second)) {
    if (!version.empty() && version != std::to_string(number)) continue;
    if (known.model) return known.model;
    if (closest == nullptr) closest = &known;
  }
  if (closest == nullptr)
    throw Refusal(Status::not_found, R"(model "{}" has no version "{}")", name, version);
  throw Refusal(closest->reason == loading ? Status::unavailable : Status::not_found,
                "model \"{}\" is not being served: {}", name, closest->reason);
}

std::vector<std::shared_ptr<ServedModel>> Repository::served() const {
  std::vector<std::shared_ptr<ServedModel>> models;
  for (Entry& entry : index()) {
    if (!entry.model) continue;
    if (!models.empty() && models.back()->statistics.name == entry.name) models.pop_back();
    models.push_back(std::move(entry.model));
  }
  return models;
}

std::vector<Repository::Entry> Repository::index(bool rescan) const {
  std::map<std::pair<std::string, int64_t>, Entry> entries;
  for (const auto& [name, files] : rescan ? find_models(options_.paths) : Layout()) {
    for (const int64_t version : std::views::keys(files))
      entries[{name, version}] = {name, version, nullptr, nullptr, "not loaded"};
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, versions] : slots_) {
    for (const auto& [version, known] : versions) {
      entries[{name, version}] = {name, version, known.model, known.statistics.get(),
                                  known.model ? "" : known.reason};
    }
  }
  const auto sorted = std::views::values(entries);
  return {sorted.begin(), sorted.end()};
}

}  // namespace troupe::serve
