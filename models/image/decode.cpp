#include "models/image/decode.hpp"

#include <array>

#include "models/image/codecs.hpp"
#include "models/image/orientation.hpp"

namespace troupe {
namespace {

struct Codec {
  std::string_view signature;
  ImageHeader (*read_header)(std::string_view);
  void (*decode)(std::string_view, const Bitmap&);
};

constexpr std::array codecs{
    Codec{"\xFF\xD8", read_jpeg_header, decode_jpeg},
    Codec{"\x89PNG", read_png_header, decode_png},
    Codec{"P6", read_ppm_header, decode_ppm},
};

const Codec& codec_for(std::string_view file) {
  if (file.empty()) fail("the image file is empty");
  for (const Codec& codec : codecs) {
    if (file.starts_with(codec.signature)) return codec;
  }
  fail("the {} bytes are not a JPEG, PNG or binary PPM file", file.size());
}

}  // namespace

Dim image_count(const Inference& in) {
  if (in.dtype(0) != DType::string) {
    fail("input 1 is {}, but must hold the bytes of image files", describe(in.input(0)));
  }
  in.require_rank(0, 0, 1);
  return in.rank(0) == 0 ? 1 : in.dims(0)[0];
}

EncodedImage::EncodedImage(std::string_view file) : file_(file) {
  const Codec& codec = codec_for(file);
  const ImageHeader header = codec.read_header(file);
  check_extent(header.extent, "the image");
  decoder_ = codec.decode;
  stored_ = header.extent;
  orientation_ = header.orientation;
}

Extent EncodedImage::extent() const { return upright(stored_, orientation_); }

Bitmap EncodedImage::decode(Allocator& memory) const {
  const Bitmap stored(stored_, memory);
  decoder_(file_, stored);
  return upright(stored, orientation_, memory);
}

}  // namespace troupe
