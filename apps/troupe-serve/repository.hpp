#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "apps/troupe-serve/served_model.hpp"

namespace troupe::serve {

struct RepositoryOptions {
  std::vector<std::filesystem::path> paths;
  /// For each version of each model: the requests that it may hold, and their bytes.
  size_t max_queue = 1024;
  size_t max_queue_bytes = SIZE_MAX;
  std::function<Model(const std::filesystem::path&)> load;
};

/// The models in the paths, and which are being served. A client's name for one is only ever
/// compared with the names found there. Only `loader` may load and unload; any thread may look.
class Repository {
 public:
  struct Entry {
    std::string name;
    int64_t version;
    /// Null unless it is being served.
    std::shared_ptr<ServedModel> model;
    /// Null if it has never been tried.
    const Statistics* statistics;
    /// Why it is not being served.
    std::string reason;
  };

  /// Throws if a path does not exist.
  Repository(Engine engine, RepositoryOptions options, Background& loader);

  /// Loads all that it can, until `stop` is set, and logs the rest. Returns how many it serves.
  size_t load_all(const std::atomic<bool>& stop);
  /// Loads each version that the paths now hold, and only then serves them. A version that fails
  /// stays as it was, and its error is thrown.
  void load(const std::string& name);
  /// Requests that have been accepted still finish.
  void unload(const std::string& name);

  /// With no version, the highest that is being served. Throws a `Refusal` if there is none.
  [[nodiscard]] std::shared_ptr<ServedModel> find(std::string_view name,
                                                  std::string_view version = {}) const;
  /// The highest version of each model that is being served.
  [[nodiscard]] std::vector<std::shared_ptr<ServedModel>> served() const;
  /// Every version that has been found. With `rescan` it reads the folders for new ones too.
  [[nodiscard]] std::vector<Entry> index(bool rescan = false) const;

 private:
  struct Slot {
    std::unique_ptr<Statistics> statistics;
    std::shared_ptr<ServedModel> model;
    std::string reason;
  };
  using Files = Layout::mapped_type;

  Slot& slot(const std::string& name, int64_t version);
  std::vector<Error> load(const std::string& name, const Files& files);

  const Engine engine_;
  const RepositoryOptions options_;
  Background& loader_;
  mutable std::mutex mutex_;
  /// Slots are never removed, so their statistics last as long as the repository.
  std::map<std::string, std::map<int64_t, Slot>, std::less<>> slots_;
};

}  // namespace troupe::serve
