// Binary PPM: "P6", the width, the height and the largest value as text, and then RGB bytes.
#include <algorithm>
#include <cstring>

#include "memory/names.hpp"
#include "models/image/codecs.hpp"

namespace troupe {
namespace {

constexpr std::string_view spaces = " \t\n\v\f\r";

/// Takes a number off the front of `text`, with the comments before it and one space after it.
int64_t take_number(std::string_view& text) {
  const auto skip = [&](size_t bytes) { text.remove_prefix(std::min(bytes, text.size())); };
  skip(text.find_first_not_of(spaces));
  while (text.starts_with('#')) {
    skip(text.find_first_of("\r\n"));
    skip(text.find_first_not_of(spaces));
  }
  const size_t length = text.find_first_of(spaces);
  if (length == std::string_view::npos) fail("cannot decode the PPM: the file is truncated");
  const auto number = parse_number<int64_t>(text.substr(0, length));
  if (!number) fail("cannot decode the PPM: its header is corrupt");
  skip(length + 1);
  return *number;
}

Extent take_header(std::string_view& file) {
  file.remove_prefix(2);
  const int64_t width = take_number(file);
  const int64_t height = take_number(file);
  if (const int64_t largest = take_number(file); largest != 255) {
    unsupported("the PPM's largest value is {}; only 255 is supported", largest);
  }
  return {height, width};
}

std::string header_for(Extent extent) {
  return fmt::format("P6\n{} {}\n255\n", extent.width, extent.height);
}

}  // namespace

ImageHeader read_ppm_header(std::string_view file) { return {take_header(file)}; }

void decode_ppm(std::string_view file, const Bitmap& out) {
  if (take_header(file).pixels() * 3 > std::ssize(file)) {
    fail("cannot decode the PPM: the file is truncated");
  }
  const auto* in = reinterpret_cast<const uint8_t*>(file.data());
  for (int64_t y = 0; y < out.height(); ++y) {
    for (Pixel& pixel : out.row(y)) {
      pixel = {in[0], in[1], in[2], 0};
      in += 3;
    }
  }
}

size_t ppm_bytes(Extent extent) {
  return header_for(extent).size() + static_cast<size_t>(extent.pixels()) * 3;
}

void encode_ppm(const Bitmap& image, char* out) {
  out = std::ranges::copy(header_for(image.extent()), out).out;
  for (int64_t y = 0; y < image.height(); ++y) {
    for (const Pixel& pixel : image.row(y)) {
      std::memcpy(out, pixel.data(), 3);
      out += 3;
    }
  }
}

}  // namespace troupe
