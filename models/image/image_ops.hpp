// The operators behind the `image`, `detect` and `crop` steps. Each takes image files as its first
// input: a string tensor of rank 1, or a scalar as a batch of one.
#pragma once

#include <string>
#include <vector>

#include "graph/operator.hpp"
#include "models/image/settings.hpp"

namespace troupe {

/// Gives pixel_values, float32 [batch, channels, height, width], and then, if `has_mask`,
/// pixel_mask, int64 [batch, height, width]. Unless the settings fix the size, it is dynamic and
/// pads each image to the largest, at the bottom and right.
class ImageToTensor final : public Operator {
 public:
  /// Throws if the settings fail their check.
  explicit ImageToTensor(ImageSettings settings);

  [[nodiscard]] const ImageSettings& settings() const { return settings_; }
  [[nodiscard]] bool has_mask() const { return settings_.mask; }
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  ImageSettings settings_;
};

struct DetectOptions {
  enum class Format : uint8_t { detr, yolo };

  Format format = Format::detr;
  /// A box is kept if its score is above this.
  float threshold = 0.5F;
  /// For YOLO: a box is dropped if it overlaps a better one of its class by more than this.
  float iou = 0.45F;
  /// What made the model's input.
  ImageSettings preprocessing;
  /// One for each class. If there are none, a label is the class's number.
  std::vector<std::string> labels;
};

/// Takes the images, and then DETR's logits and pred_boxes or YOLO's one output. Gives boxes,
/// float32 [n, 4], as left, top, right and bottom in the upright image's pixels, and then each
/// box's label, score, row and class. It decodes no pixels.
class Detect final : public Operator {
 public:
  /// Throws if an option is out of range.
  explicit Detect(DetectOptions options);

  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  DetectOptions options_;
};

/// Takes the images, and boxes and rows as `Detect` gives them. Gives a PPM file for each box.
class Crop final : public Operator {
 public:
  Crop() : Operator({.dynamic = true}) {}

  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;
};

}  // namespace troupe
