#include "apps/troupe-serve/http.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <boost/beast/core/detail/base64.hpp>
#include <memory>
#include <ranges>

#include "apps/common/json_values.hpp"
#include "apps/troupe-serve/limits.hpp"
#include "graph/log.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe::serve {
namespace {

namespace base64 = boost::beast::detail::base64;

constexpr int gzip_window = MAX_WBITS + 16;
constexpr int any_window = MAX_WBITS + 32;

Status status_of(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::invalid: return Status::bad_request;
    case Error::Kind::unsupported: return Status::not_implemented;
    // A run waits for memory that others hold, so this one is too large to try again.
    case Error::Kind::out_of_memory: return Status::too_large;
    case Error::Kind::deadline: return Status::deadline_missed;
    case Error::Kind::cancelled: return Status::abandoned;
    case Error::Kind::unavailable: return Status::unavailable;
  }
  return Status::internal_error;
}

/// Feeds all of `input` to `step`, and collects what it gives, up to a little over `limit`.
template <class Step>
std::string pump(z_stream& stream, std::string_view input, size_t limit, const Step& step) {
  std::string output;
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  for (bool more = true; more && output.size() <= limit;) {
    char block[1 << 15];
    stream.next_out = reinterpret_cast<Bytef*>(block);
    stream.avail_out = sizeof block;
    more = step();
    output.append(block, sizeof block - stream.avail_out);
  }
  return output;
}

bool has_header(std::string_view packed) {
  if (packed.size() < 2) return true;
  const auto first = static_cast<uint8_t>(packed[0]);
  return first == 0x1f ||
         (first % 16 == Z_DEFLATED && (first * 256 + static_cast<uint8_t>(packed[1])) % 31 == 0);
}

/// The first of gzip and deflate that an Accept-Encoding header lists with a weight above zero.
std::string accepted_encoding(std::string_view header) {
  for (const auto item : std::views::split(header, ',')) {
    std::string choice = lower_case({item.begin(), item.end()});
    std::erase(choice, ' ');
    double weight = 1;
    if (const size_t at = choice.find(";q="); at != std::string::npos) {
      weight = parse_number<double>(choice.substr(at + 3)).value_or(0);
      choice.resize(at);
    }
    if (weight > 0 && (choice == "gzip" || choice == "deflate")) return choice;
  }
  return {};
}

}  // namespace

Refusal current_refusal() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const Error& error) {
    return {status_of(error.kind()), "{}", error.what()};
  } catch (...) {
    return {Status::internal_error, "{}", current_error().what()};
  }
}

Response error_response(const Request& request, const Refusal& refusal) {
  const Status status = refusal.status();
  Response response{.body = json_string(refusal.what()), .status = status};
  const auto log = status == Status::internal_error ? log_error : log_debug;
  log(fmt::format("answered {} to {}: {}", static_cast<int>(status), json_string(request.path),
                  response.body));
  if (is_openai(request)) {
    response.body =
        fmt::format(R"({{"message":{},"type":"{}","param":null,"code":null}})", response.body,
                    status < Status::internal_error ? "invalid_request_error" : "server_error");
  }
  response.body = R"({"error":)" + response.body + '}';
  if (status == Status::unavailable) response.headers = "Retry-After: 1\r\n";
  if (status == Status::unauthorized) response.headers = "WWW-Authenticate: Bearer\r\n";
  return response;
}

void decompress(Request& request) {
  const std::string encoding = lower_case(request.content_encoding);
  if (encoding.empty() || encoding == "identity") return;
  if (encoding != "gzip" && encoding != "x-gzip" && encoding != "deflate") {
    throw Refusal(Status::unsupported_media_type,
                  "the Content-Encoding is \"{}\", but must be gzip or deflate", encoding);
  }
  // Some clients leave out the zlib header that "deflate" calls for.
  const bool bare = encoding == "deflate" && !has_header(request.body);
  z_stream stream{};
  if (inflateInit2(&stream, bare ? -MAX_WBITS : any_window) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> end(&stream, inflateEnd);
  request.body = pump(stream, request.body, limits::body_bytes, [&] {
    const int result = inflate(&stream, Z_NO_FLUSH);
    // A gzip file may be several members, end to end.
    if (result == Z_STREAM_END) return stream.avail_in != 0 && inflateReset(&stream) == Z_OK;
    if (result == Z_OK) return true;
    fail("the body is not valid {}: {}", encoding,
         stream.msg != nullptr ? stream.msg : "it ends too soon");
  });
  if (request.body.size() > limits::body_bytes) {
    throw Refusal(Status::too_large, "the body is past the limit of {} once decompressed",
                  format_bytes(limits::body_bytes));
  }
}

void compress(const Request& request, Response& response) {
  if (response.body.size() < limits::compressed_bytes || response.body.size() > UINT32_MAX) return;
  const std::string encoding = accepted_encoding(request.accept_encoding);
  if (encoding.empty()) return;
  // Numbers seldom repeat, so looking only for runs packs them as well, several times as fast.
  constexpr int memory_level = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, encoding == "gzip" ? gzip_window : MAX_WBITS,
                   memory_level, Z_RLE) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> end(&stream, deflateEnd);
  response.body =
      pump(stream, response.body, SIZE_MAX, [&] { return deflate(&stream, Z_FINISH) == Z_OK; });
  response.headers += "Content-Encoding: " + encoding + "\r\n";
}

std::optional<std::string> from_base64(std::string_view text) {
  if (text.starts_with("data:")) text.remove_prefix(text.find(',') + 1);
  std::string digits(text.substr(0, text.find_last_not_of("=\r\n") + 1));
  std::erase_if(digits, [](char c) { return c == '\r' || c == '\n'; });
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  std::string bytes(base64::decoded_size(digits.size() + 3), '\0');
  const auto [written, read] = base64::decode(bytes.data(), digits.data(), digits.size());
  if (read != digits.size() || read % 4 == 1) return std::nullopt;
  bytes.resize(written);
  return bytes;
}

}  // namespace troupe::serve
