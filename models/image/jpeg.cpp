// clang-format off: each of these needs the one before it.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "models/image/codecs.hpp"
#include "models/image/error_trap.hpp"
#include "models/image/orientation.hpp"

namespace troupe {
namespace {

/// JPEG files hold each ink inverted, so a colour is its ink's value times that of black.
void inks_to_rgb(std::span<Pixel> pixels) {
  for (Pixel& pixel : pixels) {
    for (size_t c = 0; c < 3; ++c) {
      pixel[c] = static_cast<uint8_t>((pixel[c] * pixel[3] + 127) / 255);
    }
  }
}

class JpegReader {
 public:
  explicit JpegReader(std::string_view file) : file_(file) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  ImageHeader read_header() {
    trap_.run([&] {
      jpeg_create_decompress(&info_);
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(file_.data()), file_.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
    });
    return {{info_.image_height, info_.image_width}, orientation()};
  }

  /// Follows `read_header`.
  void read_pixels(const Bitmap& out) {
    const bool inks = info_.num_components == 4;
    info_.out_color_space = inks ? JCS_CMYK : JCS_EXT_RGBX;
    info_.progress = &progress_;
    trap_.run([&] {
      jpeg_start_decompress(&info_);
      for (int64_t y = 0; y < out.height(); ++y) {
        auto* row = reinterpret_cast<uint8_t*>(out.row(y).data());
        jpeg_read_scanlines(&info_, &row, 1);
        if (inks) inks_to_rgb(out.row(y));
      }
    });
  }

 private:
  static JpegReader& reader(j_common_ptr info) {
    return *static_cast<JpegReader*>(info->client_data);
  }

  static void on_error(j_common_ptr info) {
    std::array<char, JMSG_LENGTH_MAX> text{};
    info->err->format_message(info, text.data());
    const bool ended = info->err->msg_code == JWRN_JPEG_EOF;
    reader(info).trap_.spring(ended ? ErrorTrap::truncated : text.data());
  }

  /// libjpeg only warns when it makes up pixels. Its other warnings are common in good files.
  static void on_message(j_common_ptr info, int /*level*/) {
    switch (info->err->msg_code) {
      case JWRN_ARITH_BAD_CODE:
      case JWRN_BOGUS_PROGRESSION:
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_JPEG_EOF:
      case JWRN_MUST_RESYNC: on_error(info); break;
      default: break;
    }
  }

  static void on_progress(j_common_ptr info) {
    JpegReader& self = reader(info);
    if (self.info_.input_scan_number > limits::jpeg_scans) {
      self.trap_.spring("it has too many scans");
    }
  }

  [[nodiscard]] int orientation() const {
    for (const auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(exif_prefix)) return exif_orientation(data);
    }
    return 1;
  }

  std::string_view file_;
  ErrorTrap trap_{"JPEG"};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct info_{};
};

}  // namespace

ImageHeader read_jpeg_header(std::string_view file) { return JpegReader(file).read_header(); }

void decode_jpeg(std::string_view file, const Bitmap& out) {
  JpegReader reader(file);
  reader.read_header();
  reader.read_pixels(out);
}

}  // namespace troupe
