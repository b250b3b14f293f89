#include "apps/troupe-serve/wire.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "apps/troupe-serve/limits.hpp"
#include "memory/check.hpp"

namespace troupe::serve {

namespace http = boost::beast::http;
using boost::beast::error_code;
using boost::beast::iequals;
using Text = boost::beast::string_view;

/// Keeps only the fields that the server reads.
class RequestReader::Parser final : public http::basic_parser<true> {
 public:
  explicit Parser(Request& request) : request_(request) {
    header_limit(limits::header_bytes);
    body_limit(limits::body_bytes);
  }

  bool expects_continue = false;

 private:
  void on_request_impl(http::verb /*verb*/, Text method, Text target, int /*version*/,
                       error_code& /*error*/) override {
    request_.method = method;
    request_.path = target.substr(0, target.find('?'));
  }

  void on_field_impl(http::field field, Text name, Text value, error_code& /*error*/) override {
    if (field == http::field::authorization) request_.authorization = value;
    if (field == http::field::content_encoding) request_.content_encoding = value;
    if (field == http::field::accept_encoding) request_.accept_encoding = value;
    if (field == http::field::origin) request_.has_origin = true;
    if (field == http::field::expect) expects_continue = iequals(value, "100-continue");
    if (iequals(name, "Inference-Header-Content-Length")) request_.json_bytes = value;
  }

  void on_body_init_impl(const boost::optional<uint64_t>& length, error_code& /*error*/) override {
    request_.body.reserve(length.value_or(0));
  }

  size_t on_body_impl(Text bytes, error_code& /*error*/) override {
    request_.body += bytes;
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int /*code*/, Text /*reason*/, int /*version*/,
                        error_code& /*error*/) override {}
  void on_header_impl(error_code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/,
                            error_code& /*error*/) override {}
  void on_finish_impl(error_code& /*error*/) override {}

  Request& request_;
};

RequestReader::RequestReader(Request& request) : parser_(std::make_unique<Parser>(request)) {}

RequestReader::~RequestReader() = default;

size_t RequestReader::put(std::string_view bytes) {
  if (bytes.empty()) return 0;  // Beast would do arithmetic on a null pointer.
  error_code error;
  const size_t used = parser_->put(boost::asio::buffer(bytes), error);
  // Beast sets no limit on the lines between chunks.
  const bool stuck = error == http::error::need_more && bytes.size() - used > limits::header_bytes;
  if (stuck || error == http::error::header_limit) {
    throw Refusal(Status::header_too_large, "the header is past the limit of {}",
                  format_bytes(limits::header_bytes));
  }
  if (error == http::error::body_limit) {
    throw Refusal(Status::too_large, "the body is past the limit of {}",
                  format_bytes(limits::body_bytes));
  }
  if (error && error != http::error::need_more)
    throw Refusal(Status::bad_request, "the request is not valid HTTP/1.1: {}", error.message());
  return used;
}

bool RequestReader::has_header() const { return parser_->is_header_done(); }

bool RequestReader::is_done() const { return parser_->is_done(); }

bool RequestReader::keep_alive() const { return has_header() && parser_->keep_alive(); }

bool RequestReader::expects_continue() const { return parser_->expects_continue; }

size_t RequestReader::declared_bytes() const { return parser_->content_length().value_or(0); }

std::string response_head(const Response& response, bool keep_alive) {
  const std::string_view reason = http::obsolete_reason(static_cast<http::status>(response.status));
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n{}\r\n",
      static_cast<int>(response.status), reason, response.content_type, response.body.size(),
      keep_alive ? "keep-alive" : "close", response.headers);
}

}  // namespace troupe::serve
