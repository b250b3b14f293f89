// Requests and responses, with nothing of the network in them.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace troupe::serve {

enum class Status : short {
  ok = 200,
  bad_request = 400,
  unauthorized = 401,
  forbidden = 403,
  not_found = 404,
  method_not_allowed = 405,
  request_timeout = 408,
  too_large = 413,
  unsupported_media_type = 415,
  header_too_large = 431,
  /// The client has gone, so it is only ever counted.
  abandoned = 499,
  internal_error = 500,
  not_implemented = 501,
  unavailable = 503,
  deadline_missed = 504,
};

struct Request {
  std::string method;
  /// Without the query, and still percent-encoded.
  std::string path;
  std::string authorization;
  std::string content_encoding;
  std::string accept_encoding;
  /// Inference-Header-Content-Length.
  std::string json_bytes;
  /// Whether a web page made it.
  bool has_origin = false;
  std::string body;
};

struct Response {
  std::string body;
  Status status = Status::ok;
  std::string_view content_type = "application/json";
  /// Any more header lines, each ending in CR LF.
  std::string headers;
};

/// A reason to answer with a particular status. An `Error` gets the status that suits its kind.
class Refusal : public std::runtime_error {
 public:
  template <class... Args>
  Refusal(Status status, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), status_(status) {}
  [[nodiscard]] Status status() const { return status_; }

 private:
  Status status_;
};

/// Whether it is for an endpoint in OpenAI's style, and not KServe's.
inline bool is_openai(const Request& request) { return request.path.starts_with("/v1/"); }

/// The exception being handled, as a refusal. Call it only from a catch block.
Refusal current_refusal();
/// In the form that the clients of the request's path expect.
Response error_response(const Request& request, const Refusal& refusal);

/// Undoes gzip or deflate, if the request has either.
void decompress(Request& request);
/// Applies gzip or deflate, if the request accepts either.
void compress(const Request& request, Response& response);

/// Line breaks, missing padding, the URL alphabet and a "data:" prefix are all accepted.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace troupe::serve
