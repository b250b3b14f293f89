#include <png.h>

#include <new>

#include "models/image/codecs.hpp"
#include "models/image/error_trap.hpp"
#include "models/image/orientation.hpp"

namespace troupe {
namespace {

/// The eXIf chunk may follow the pixels, where libpng would reach it only by decoding them.
int png_orientation(std::string_view file) {
  constexpr size_t signature_bytes = 8;
  constexpr size_t framing_bytes = 12;
  for (size_t at = signature_bytes; at + framing_bytes <= file.size();) {
    const size_t length = read_unsigned(file.substr(at), 4);
    const std::string_view type = file.substr(at + 4, 4);
    if (type == "eXIf") return exif_orientation(file.substr(at + 8, length));
    if (type == "IEND") break;
    at += framing_bytes + length;
  }
  return 1;
}

class PngReader {
 public:
  explicit PngReader(std::string_view file) : unread_(file) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Extent read_header() {
    trap_.run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_read_fn(png_, this, on_read);
      // The caller checks the size, with a clearer message.
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // Text and colour profiles are skipped, so they are never inflated.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    });
    return {png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
  }

  /// Follows `read_header`.
  void read_pixels(const Bitmap& out) {
    trap_.run([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      png_set_filler(png_, 0, PNG_FILLER_AFTER);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      for (int pass = 0; pass < passes; ++pass) {
        for (int64_t y = 0; y < out.height(); ++y) {
          png_read_row(png_, reinterpret_cast<uint8_t*>(out.row(y).data()), nullptr);
        }
      }
    });
  }

 private:
  static void on_error(png_structp png, const char* cause) {
    static_cast<PngReader*>(png_get_error_ptr(png))->trap_.spring(cause);
  }

  static void on_warning(png_structp /*png*/, const char* /*text*/) {}

  static void on_read(png_structp png, uint8_t* out, size_t bytes) {
    auto& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (bytes > self.unread_.size()) self.trap_.spring(ErrorTrap::truncated);
    self.unread_.remove_prefix(self.unread_.copy(reinterpret_cast<char*>(out), bytes));
  }

  std::string_view unread_;
  ErrorTrap trap_{"PNG"};
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace

ImageHeader read_png_header(std::string_view file) {
  return {PngReader(file).read_header(), png_orientation(file)};
}

void decode_png(std::string_view file, const Bitmap& out) {
  PngReader reader(file);
  reader.read_header();
  reader.read_pixels(out);
}

}  // namespace troupe
