#include <algorithm>
#include <cmath>

#include "models/image/codecs.hpp"
#include "models/image/decode.hpp"
#include "models/image/image_ops.hpp"

namespace troupe {
namespace {

/// Rounds a box as Pillow does, with halves to even, and keeps at least one pixel of the image.
Cutout window_of(std::span<const float> box, Extent image) {
  const auto edge = [](float at, int64_t least, int64_t most) {
    if (std::isnan(at)) fail("a box has a coordinate that is not a number");
    return static_cast<int64_t>(
        std::clamp(std::nearbyint(at), static_cast<float>(least), static_cast<float>(most)));
  };
  const int64_t left = edge(box[0], 0, image.width - 1);
  const int64_t top = edge(box[1], 0, image.height - 1);
  const int64_t right = edge(box[2], left + 1, image.width);
  const int64_t bottom = edge(box[3], top + 1, image.height);
  return {top, left, {bottom - top, right - left}};
}

/// An image, and the positions of the boxes that are cut from it.
struct Source {
  int64_t row;
  std::vector<size_t> boxes;
};

std::vector<Source> group_by_image(const Ints& rows, int64_t images) {
  std::vector<Source> sources(static_cast<size_t>(images));
  for (int64_t row = 0; Source& source : sources) source.row = row++;
  for (size_t box = 0; box < rows.size(); ++box) {
    if (rows[box] < 0 || rows[box] >= images) {
      fail("box {} is in row {}, but there are {} images", box, rows[box], images);
    }
    sources[static_cast<size_t>(rows[box])].boxes.push_back(box);
  }
  std::erase_if(sources, [](const Source& source) { return source.boxes.empty(); });
  return sources;
}

/// A string tensor with room for a PPM file of each window. Crops can far outweigh their sources,
/// so they are encoded in place, in memory that counts against the run.
Tensor allocate_files(const std::vector<Cutout>& windows, Allocator& memory) {
  Ints offsets{0};
  for (const Cutout& window : windows) {
    offsets.push_back(checked_add(offsets.back(), static_cast<int64_t>(ppm_bytes(window.extent))));
  }
  const auto block =
      memory.allocate(std::span(offsets).size_bytes() + static_cast<size_t>(offsets.back()));
  Tensor files(DType::string, {std::ssize(windows)}, block.get(), block);
  std::ranges::copy(offsets, files.data<int64_t>());
  return files;
}

}  // namespace

void Crop::infer(Inference& in) const {
  in.output().dtype = DType::string;
  in.output().holds_files = true;
  image_count(in);
  in.require_float32(1);
  in.require_rank(1, 2, 2);
  in.require_index(2);
  in.require_rank(2, 1, 1);
  const Dims& boxes = in.dims(1);
  if (differ(boxes[1], 4) || differ(boxes[0], in.dims(2)[0])) {
    fail("the boxes are {} and the rows {}, but they must be [n,4] and [n]", to_string(boxes),
         to_string(in.dims(2)));
  }
  in.output().dims = Dims{boxes[0]};
}

void Crop::run(const Invocation& call) const {
  const Tensor& images = call.in(0);
  const auto boxes = call.in(1).elements<const float>();
  const Ints rows = call.in(2).to_vector<int64_t>();
  const std::vector<Source> sources = group_by_image(rows, images.count());

  std::vector<Cutout> windows(rows.size());
  for (const Source& source : sources) {
    with_image(images, source.row, [&](const EncodedImage& image) {
      for (const size_t box : source.boxes) {
        windows[box] = window_of(boxes.subspan(box * 4, 4), image.extent());
      }
    });
  }

  const Tensor files = allocate_files(windows, call.memory);
  const double ns = static_cast<double>(sources.size()) * image_ns;
  call.workers.parallel_for(std::ssize(sources), ns, [&](int64_t tile, Scratch& /*scratch*/) {
    const Source& source = sources[static_cast<size_t>(tile)];
    const Bitmap image = with_image(
        images, source.row, [&](const EncodedImage& file) { return file.decode(call.memory); });
    for (const size_t box : source.boxes) {
      const std::string_view file = files.string_at(static_cast<int64_t>(box));
      encode_ppm(image.part(windows[box]), const_cast<char*>(file.data()));
    }
  });
  call.outputs[0] = files;
}

}  // namespace troupe
