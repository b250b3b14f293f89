#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/attributes.hpp"
#include "models/image/extent.hpp"
#include "models/image/resize.hpp"

namespace troupe {

/// Where an image lands in the tensor: it is resized, and laid on a canvas that crops or pads it.
struct Placement {
  /// In the canvas's coordinates, so a crop makes `top` or `left` negative.
  Cutout resized;
  Extent canvas;
};

/// How an image becomes a tensor. By default it is only decoded and scaled to [0, 1].
struct ImageSettings {
  /// torchvision's preset for ImageNet classifiers.
  static ImageSettings imagenet();
  /// Reads the folder's preprocessor_config.json as transformers does.
  static ImageSettings from_folder(const std::filesystem::path& folder);

  static std::span<const std::string_view> option_names();
  /// Applies the entries that `option_names` lists, and ignores the rest.
  void override_with(const Attributes& options);

  /// Throws if a setting is out of range or contradicts another.
  void check() const;
  [[nodiscard]] int64_t channels() const { return grey ? 1 : 3; }
  /// The canvas, if it is the same for every image.
  [[nodiscard]] std::optional<Extent> fixed_extent() const { return crop ? crop : size; }
  [[nodiscard]] Placement place(Extent image) const;
  void set_mask_size(int64_t height, int64_t width) { mask_size = {height, width}; }

  /// Resizes to exactly this. It excludes `shortest` and `longest`.
  std::optional<Extent> size;
  /// Resizes the shorter side to this, keeping the proportions.
  std::optional<int64_t> shortest;
  /// With `shortest`, a bound on the longer side. Alone, that side's length.
  std::optional<int64_t> longest;
  /// Keeps the proportions within `size`, and pads the rest.
  bool letterbox = false;
  Resample resample = Resample::bilinear;

  /// Takes this much from the centre after resizing.
  std::optional<Extent> crop;
  /// An odd margin is halved downward by transformers, and to the even number by torchvision.
  bool crop_rounds_down = false;

  bool grey = false;
  /// A byte becomes (byte * scale - mean) / deviation. Each list has one entry, or one a channel.
  double scale = 1.0 / 255;
  std::vector<float> mean{0};
  std::vector<float> deviation{1};

  /// Whether the model takes a `pixel_mask`.
  bool mask = false;
  /// For a model that fixes the mask's size. Otherwise it has the size of the pixels.
  std::optional<Extent> mask_size;
};

}  // namespace troupe
