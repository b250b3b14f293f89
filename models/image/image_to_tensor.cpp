#include <algorithm>
#include <array>
#include <utility>

#include "models/image/decode.hpp"
#include "models/image/image_ops.hpp"

namespace troupe {
namespace {

constexpr uint8_t letterbox_grey = 114;

/// Puts ITU-R 601 luma in the first channel, in Pillow's fixed point.
void make_grey(const Bitmap& image) {
  for (int64_t y = 0; y < image.height(); ++y) {
    for (Pixel& p : image.row(y)) {
      p[0] = static_cast<uint8_t>((p[0] * 19595 + p[1] * 38470 + p[2] * 7471 + 0x8000) >> 16);
    }
  }
}

/// What each byte of a channel becomes.
using Levels = std::array<float, 256>;

Levels levels_of(const ImageSettings& settings, size_t channel) {
  const float mean = settings.mean[channel % settings.mean.size()];
  const float deviation = settings.deviation[channel % settings.deviation.size()];
  Levels levels;
  for (size_t byte = 0; byte < levels.size(); ++byte) {
    const auto scaled = static_cast<float>(static_cast<double>(byte) * settings.scale);
    levels[byte] = (scaled - mean) / deviation;
  }
  return levels;
}

/// The part of the canvas that the image covers.
Cutout covered(const Placement& placement) {
  const auto& [resized, canvas] = placement;
  return {std::max<int64_t>(resized.top, 0),
          std::max<int64_t>(resized.left, 0),
          {std::min(resized.extent.height, canvas.height),
           std::min(resized.extent.width, canvas.width)}};
}

/// Fills `out` with planes of `padded`. The canvas's margin is a colour, so it is normalised, while
/// the padding beyond the canvas is 0.
void write_pixels(const ImageSettings& settings, const EncodedImage& file,
                  const Placement& placement, Extent padded, float* out, Allocator& memory) {
  const auto& [resized, canvas] = placement;
  const Cutout target = covered(placement);
  const Cutout source{target.top - resized.top, target.left - resized.left, target.extent};
  Bitmap image = file.decode(memory);
  if (settings.grey) make_grey(image);
  image = resize(image, resized.extent, source, settings.resample, memory);

  for (size_t channel = 0; std::cmp_less(channel, settings.channels()); ++channel) {
    const Levels levels = levels_of(settings, channel);
    const float margin = levels[settings.letterbox ? letterbox_grey : 0];
    for (int64_t y = 0; y < padded.height; ++y, out += padded.width) {
      float* next = out;
      if (y >= target.top && y < target.top + image.height()) {
        next = std::fill_n(next, target.left, margin);
        for (const Pixel& pixel : image.row(y - target.top)) *next++ = levels[pixel[channel]];
      }
      float* canvas_end = y < canvas.height ? out + canvas.width : out;
      std::fill(next, canvas_end, margin);
      std::fill(canvas_end, out + padded.width, 0.0F);
    }
  }
}

/// Marks the canvas within `padded`, scaled to `mask` as PyTorch's nearest interpolation does.
void write_mask(Extent canvas, Extent padded, Extent mask, int64_t* out) {
  const int64_t rows = ceil_div(canvas.height * mask.height, padded.height);
  const int64_t columns = ceil_div(canvas.width * mask.width, padded.width);
  for (int64_t y = 0; y < mask.height; ++y, out += mask.width) {
    std::fill(std::fill_n(out, y < rows ? columns : 0, 1), out + mask.width, 0);
  }
}

/// The smallest extent that holds every image's canvas.
Extent padded_extent(const ImageSettings& settings, const Tensor& images) {
  Extent padded;
  for (int64_t row = 0; row < images.count(); ++row) {
    with_image(images, row, [&](const EncodedImage& image) {
      const Extent canvas = settings.place(image.extent()).canvas;
      padded = {std::max(padded.height, canvas.height), std::max(padded.width, canvas.width)};
      check_extent(padded, "the padded image");
    });
  }
  return padded;
}

}  // namespace

ImageToTensor::ImageToTensor(ImageSettings settings)
    : Operator({.dynamic = !settings.fixed_extent()}), settings_(std::move(settings)) {
  settings_.check();
}

void ImageToTensor::infer(Inference& in) const {
  in.output().dtype = DType::float32;
  if (has_mask()) in.output(1).dtype = DType::int64;
  const Dim batch = image_count(in);
  const auto fixed = settings_.fixed_extent();
  const Dim height = fixed ? fixed->height : Dim::size("height");
  const Dim width = fixed ? fixed->width : Dim::size("width");
  in.output().dims = {batch, settings_.channels(), height, width};
  if (has_mask()) {
    const auto& mask = settings_.mask_size;
    in.output(1).dims = {batch, mask ? mask->height : height, mask ? mask->width : width};
  }
  if (fixed) in.keep_rows();
}

void ImageToTensor::run(const Invocation& call) const {
  const Tensor& images = call.in(0);
  const int64_t batch = images.count();
  const int64_t channels = settings_.channels();
  const auto fixed = settings_.fixed_extent();
  const Extent padded = fixed ? *fixed : padded_extent(settings_, images);
  const Extent mask = settings_.mask_size.value_or(padded);
  if (!fixed) {
    call.outputs[0] =
        call.memory.tensor(DType::float32, {batch, channels, padded.height, padded.width});
    if (has_mask()) {
      call.outputs[1] = call.memory.tensor(DType::int64, {batch, mask.height, mask.width});
    }
  }
  const double ns = static_cast<double>(batch) * image_ns;
  call.workers.parallel_for(batch, ns, [&](int64_t row, Scratch& /*scratch*/) {
    with_image(images, row, [&](const EncodedImage& image) {
      const Placement placement = settings_.place(image.extent());
      float* pixels = call.out().data<float>() + row * channels * padded.pixels();
      write_pixels(settings_, image, placement, padded, pixels, call.memory);
      if (!has_mask()) return;
      write_mask(placement.canvas, padded, mask, call.out(1).data<int64_t>() + row * mask.pixels());
    });
  });
}

}  // namespace troupe
