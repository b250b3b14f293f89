#include <algorithm>
#include <array>
#include <cmath>

#include "models/image/decode.hpp"
#include "models/image/image_ops.hpp"

namespace troupe {
namespace {

using Format = DetectOptions::Format;
/// Left, top, right and bottom.
using Box = std::array<float, 4>;

struct Detection {
  Box box;
  float score;
  int64_t category;
};

Box from_centre(float x, float y, float width, float height) {
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

float area(const Box& box) {
  return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F);
}

float intersection_over_union(const Box& a, const Box& b) {
  const float shared = area(
      {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared / (area(a) + area(b) - shared);
}

/// Keeps the best of each group of overlapping boxes of one class, in order of falling score.
std::vector<Detection> suppress(std::vector<Detection> candidates, float iou) {
  std::ranges::stable_sort(candidates, std::greater{}, &Detection::score);
  std::vector<Detection> kept;
  for (const Detection& candidate : candidates) {
    if (kept.size() == limits::yolo_boxes) break;
    const auto hides = [&](const Detection& better) {
      return better.category == candidate.category &&
             intersection_over_union(better.box, candidate.box) > iou;
    };
    if (std::ranges::none_of(kept, hides)) kept.push_back(candidate);
  }
  return kept;
}

/// DETR's last class is "no object", and its boxes are fractions of the canvas.
std::vector<Detection> read_detr(const Tensor& logits, const Tensor& boxes, int64_t row,
                                 Extent canvas, float threshold) {
  const int64_t queries = logits.shape()[1];
  const int64_t columns = logits.shape()[2];
  const auto width = static_cast<float>(canvas.width);
  const auto height = static_cast<float>(canvas.height);
  std::vector<Detection> found;
  for (int64_t query = row * queries; query < (row + 1) * queries; ++query) {
    const float* first = logits.data<float>() + query * columns;
    const float* best = std::max_element(first, first + columns - 1);
    float sum = 0;
    for (int64_t i = 0; i < columns; ++i) sum += std::exp(first[i] - *best);
    if (const float score = 1 / sum; score > threshold) {
      const float* box = boxes.data<float>() + query * 4;
      found.push_back(
          {from_centre(box[0] * width, box[1] * height, box[2] * width, box[3] * height), score,
           best - first});
    }
  }
  return found;
}

/// YOLOv5 gives [batch, boxes, 5 + classes], where the fifth field scales every class's score.
/// YOLOv8 gives [batch, 4 + classes, boxes].
struct YoloLayout {
  /// The number of labels tells the two apart. Failing that, there are more boxes than fields.
  YoloLayout(int64_t rows, int64_t columns, int64_t labels) {
    const bool fits_v5 = labels > 0 && columns == labels + 5;
    const bool fits_v8 = labels > 0 && rows == labels + 4;
    v5 = fits_v5 != fits_v8 ? fits_v5 : rows > columns;
    boxes = v5 ? rows : columns;
    first_class = v5 ? 5 : 4;
    classes = (v5 ? columns : rows) - first_class;
    box_stride = v5 ? columns : 1;
    field_stride = v5 ? 1 : columns;
  }

  bool v5;
  int64_t boxes;
  int64_t first_class;
  int64_t classes;
  int64_t box_stride;
  int64_t field_stride;
};

std::vector<Detection> read_yolo(const Tensor& raw, int64_t row, const DetectOptions& options) {
  const YoloLayout layout(raw.shape()[1], raw.shape()[2], std::ssize(options.labels));
  std::vector<Detection> found;
  for (int64_t i = 0; i < layout.boxes; ++i) {
    const float* first = raw.data<float>() + row * raw.shape().count(1) + i * layout.box_stride;
    const auto field = [&](int64_t index) { return first[index * layout.field_stride]; };
    int64_t best = layout.first_class;
    for (int64_t other = best + 1; other < layout.first_class + layout.classes; ++other) {
      if (field(other) > field(best)) best = other;
    }
    if (const float score = field(best) * (layout.v5 ? field(4) : 1); score > options.threshold) {
      found.push_back(
          {from_centre(field(0), field(1), field(2), field(3)), score, best - layout.first_class});
    }
  }
  return suppress(std::move(found), options.iou);
}

/// Maps a box from the canvas to the image that was placed on it.
Box to_original(Box box, const Cutout& resized, Extent image, bool clamp) {
  const auto map = [&](float& at, int64_t offset, int64_t length, int64_t original) {
    const auto end = static_cast<float>(original);
    at = (at - static_cast<float>(offset)) * (end / static_cast<float>(length));
    if (clamp) at = std::clamp(at, 0.0F, end);
  };
  for (const size_t corner : {0U, 2U}) {
    map(box[corner], resized.left, resized.extent.width, image.width);
    map(box[corner + 1], resized.top, resized.extent.height, image.height);
  }
  return box;
}

std::vector<Detection> detect_in(const Invocation& call, int64_t row, Extent image,
                                 const DetectOptions& options) {
  const Placement placement = options.preprocessing.place(image);
  const bool yolo = options.format == Format::yolo;
  std::vector<Detection> found =
      yolo ? read_yolo(call.in(1), row, options)
           : read_detr(call.in(1), call.in(2), row, placement.canvas, options.threshold);
  // YOLO's own code clamps boxes to the image, and transformers does not.
  for (Detection& each : found) each.box = to_original(each.box, placement.resized, image, yolo);
  return found;
}

/// Checks an output of the model, and returns its sizes.
const Dims& model_output(const Inference& in, size_t i, const Dim& batch) {
  in.require_float32(i);
  in.require_rank(i, 3, 3);
  if (differ(in.dims(i)[0], batch)) {
    fail("input {} is {}, but there are {} images", i + 1, describe(in.input(i)), to_string(batch));
  }
  return in.dims(i);
}

/// Checks the model's outputs, and returns how many classes they score.
Dim class_count(const Inference& in, const DetectOptions& options) {
  const Dim batch = image_count(in);
  const Dims& raw = model_output(in, 1, batch);
  if (options.format == Format::yolo) {
    if (!raw[1].is_number() || !raw[2].is_number()) return Dim::size();
    return YoloLayout(raw[1].number(), raw[2].number(), std::ssize(options.labels)).classes;
  }
  const Dims& boxes = model_output(in, 2, batch);
  if (differ(boxes[1], raw[1]) || differ(boxes[2], 4)) {
    fail("the boxes are {}, but must have 4 numbers for each query of the logits, {}",
         to_string(boxes), to_string(raw));
  }
  return raw[2] - 1;
}

}  // namespace

Detect::Detect(DetectOptions options) : Operator({.dynamic = true}), options_(std::move(options)) {
  const auto check_share = [](std::string_view name, float value) {
    if (std::isnan(value) || value < 0 || value > 1) {
      fail("\"{}\" must be between 0 and 1, not {}", name, value);
    }
  };
  check_share("threshold", options_.threshold);
  check_share("iou", options_.iou);
  options_.preprocessing.check();
}

void Detect::infer(Inference& in) const {
  const Dim count = Dim::size("boxes");
  in.outputs = {Type::tensor(DType::float32, Dims{count, 4}),
                Type::tensor(DType::string, Dims{count}), Type::tensor(DType::float32, Dims{count}),
                Type::tensor(DType::int64, Dims{count}), Type::tensor(DType::int64, Dims{count})};
  const Dim classes = class_count(in, options_);
  if (classes.is_number() && classes.number() < 1) {
    fail("input 2 is {}, which leaves no room for class scores", describe(in.input(1)));
  }
  if (!options_.labels.empty() && differ(classes, std::ssize(options_.labels))) {
    fail("there are {} labels, but {} scores {} classes", options_.labels.size(),
         describe(in.input(1)), classes.number());
  }
}

void Detect::run(const Invocation& call) const {
  std::vector<float> boxes;
  std::vector<std::string> labels;
  std::vector<float> scores;
  Ints rows;
  Ints classes;
  for (int64_t row = 0; row < call.in(0).count(); ++row) {
    const auto found = with_image(call.in(0), row, [&](const EncodedImage& image) {
      return detect_in(call, row, image.extent(), options_);
    });
    for (const auto& [box, score, category] : found) {
      boxes.insert(boxes.end(), box.begin(), box.end());
      labels.push_back(options_.labels.empty() ? std::to_string(category)
                                               : options_.labels.at(static_cast<size_t>(category)));
      scores.push_back(score);
      rows.push_back(row);
      classes.push_back(category);
    }
  }
  const int64_t count = std::ssize(rows);
  call.outputs[0] = Tensor::of({count, 4}, boxes);
  call.outputs[1] = Tensor::strings({count}, labels);
  call.outputs[2] = Tensor::of({count}, scores);
  call.outputs[3] = Tensor::of({count}, rows);
  call.outputs[4] = Tensor::of({count}, classes);
}

}  // namespace troupe
