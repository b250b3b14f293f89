// HTTP/1.1 as bytes, read with Beast's parser.
#pragma once

#include <memory>

#include "apps/troupe-serve/http.hpp"

namespace troupe::serve {

/// Fills in one request, which must outlive it, from bytes as they arrive.
class RequestReader {
 public:
  explicit RequestReader(Request& request);
  ~RequestReader();

  /// Returns how many of the bytes it used, stopping at the end of the header and of the request.
  /// Throws a `Refusal` if they are not HTTP or are past a limit.
  size_t put(std::string_view bytes);

  [[nodiscard]] bool has_header() const;
  [[nodiscard]] bool is_done() const;
  [[nodiscard]] bool keep_alive() const;
  [[nodiscard]] bool expects_continue() const;
  /// The Content-Length, or 0.
  [[nodiscard]] size_t declared_bytes() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

/// The status line and the header fields, up to the empty line.
std::string response_head(const Response& response, bool keep_alive);

}  // namespace troupe::serve
