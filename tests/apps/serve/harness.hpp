// A troupe-serve process on a free loopback port, and a client that can misbehave.
#pragma once

#include <sys/types.h>

#include <boost/json/value.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/support.hpp"

namespace troupe::test {

struct Reply {
  /// 0 if the connection ended before a whole response.
  int status = 0;
  std::string head;
  std::string body;

  /// Empty if there is no such field.
  [[nodiscard]] std::string field(const std::string& name) const;
  /// The JSON at a pointer such as "/outputs/0/data", written without spaces.
  [[nodiscard]] std::string at(std::string_view pointer) const;
  [[nodiscard]] boost::json::value json() const;
};

std::string http_post(const std::string& path, const std::string& body,
                      const std::string& fields = {});

/// One connection. Nothing in it throws or asserts, so any thread may use one.
class Client {
 public:
  explicit Client(uint16_t port);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  Client& send(std::string_view bytes);
  /// It gives up after a minute.
  Reply receive();

 private:
  bool read_more();

  int socket_;
  std::string received_;
};

class ServerProcess {
 public:
  /// Serves a folder or a file, and returns once the models are loaded.
  ServerProcess(const std::filesystem::path& models, std::vector<std::string> flags,
                uint16_t wanted_port = 0);
  explicit ServerProcess(const Folder& models, std::vector<std::string> flags = {})
      : ServerProcess(models.path(), std::move(flags)) {}
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  /// Stops it if need be, and checks that it exits cleanly.
  ~ServerProcess();

  [[nodiscard]] Reply get(const std::string& path, const std::string& fields = {}) const;
  Reply post(const std::string& path, const std::string& body = {},
             const std::string& fields = {}) const;
  [[nodiscard]] Reply infer(const std::string& model, const std::string& body) const;
  /// The sample of /metrics that starts with `series`, or -1.
  [[nodiscard]] double metric(const std::string& series) const;
  /// Asks until the sample has this value. The test fails if it never does.
  void await(const std::string& series, double value) const;
  [[nodiscard]] size_t resident_bytes() const;
  [[nodiscard]] std::string log() const;

  void signal(int number) const;
  void terminate();
  /// Its exit status.
  int wait();

  uint16_t port = 0;

 private:
  Folder scratch_;
  pid_t pid_ = 0;
  bool terminated_ = false;
};

/// y = x * factor, for float[n] x.
std::string scaling_model(float factor);
/// y = x + n, the slow way, for float[1] x and int64[1] n.
std::string counting_model();
/// A request for the first or, with `n`, for the second. `extra` starts with a comma.
std::string x_request(const std::vector<float>& x, const std::string& extra = {});
std::string count_request(int64_t n, const std::string& extra = {});
inline constexpr int64_t for_ever = int64_t{1} << 60;

/// Sanitizers keep freed memory aside, so resident memory says nothing under them.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool can_measure_memory = false;
#else
inline constexpr bool can_measure_memory = true;
#endif

}  // namespace troupe::test
