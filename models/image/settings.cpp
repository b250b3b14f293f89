#include "models/image/settings.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace troupe {
namespace {

/// Reads options whose numbers may be written as integers or as floats.
class Options {
 public:
  explicit Options(const Attributes& options) : options_(options) {}

  [[nodiscard]] bool has(std::string_view name) const { return options_.contains(name); }

  /// One number, or a list of up to `most`.
  [[nodiscard]] std::vector<float> reals(std::string_view name, int64_t most) const {
    const Tensor value = get(name);
    if (value.dtype() == DType::string || value.count() < 1 || value.count() > most) {
      fail("\"{}\" must be a number{}", name,
           most > 1 ? fmt::format(" or a list of {}", most) : "");
    }
    return value.to_vector<float>();
  }

  /// A length in pixels, or a list of up to `most`.
  [[nodiscard]] Ints sides(std::string_view name, int64_t most) const {
    Ints result;
    for (const float side : reals(name, most)) {
      if (side != std::floor(side) || side < 0 || side > limits::image_side) {
        fail("\"{}\" must be a whole number of pixels up to {}, not {}", name, limits::image_side,
             side);
      }
      result.push_back(static_cast<int64_t>(side));
    }
    return result;
  }

  [[nodiscard]] bool flag(std::string_view name) const {
    const auto* value = std::get_if<int64_t>(&options_.find(name)->second);
    if (value == nullptr || (*value != 0 && *value != 1))
      fail("\"{}\" must be true or false", name);
    return *value == 1;
  }

  [[nodiscard]] Resample resample() const {
    constexpr std::array<std::string_view, 6> names{"nearest", "lanczos", "bilinear",
                                                    "bicubic", "box",     "hamming"};
    const auto* name = std::get_if<std::string>(&options_.find("resample")->second);
    const auto* found = name != nullptr ? std::ranges::find(names, *name) : names.end();
    if (found == names.end()) {
      fail("\"resample\" must be nearest, bilinear, bicubic, lanczos, box or hamming");
    }
    return static_cast<Resample>(found - names.begin());
  }

 private:
  [[nodiscard]] Tensor get(std::string_view name) const {
    return to_tensor(options_.find(name)->second);
  }

  const Attributes& options_;
};

void override_geometry(ImageSettings& settings, const Options& options) {
  if (options.has("letterbox")) settings.letterbox = options.flag("letterbox");
  if (options.has("size")) {
    const Ints sides = options.sides("size", 2);
    settings.size.reset();
    settings.shortest.reset();
    if (sides.size() == 2 || settings.letterbox) {
      settings.size = {sides.front(), sides.back()};
      settings.longest.reset();
    } else {
      settings.shortest = sides.front();
    }
  }
  if (options.has("longest")) {
    settings.longest = options.sides("longest", 1).front();
    if (settings.longest == 0) settings.longest.reset();
  }
  if (options.has("crop")) {
    const Ints sides = options.sides("crop", 2);
    settings.crop = {sides.front(), sides.back()};
    if (settings.crop == Extent{}) settings.crop.reset();
  }
}

void check_per_channel(std::string_view name, const std::vector<float>& values, int64_t channels) {
  if (values.size() != 1 && std::ssize(values) != channels) {
    fail("\"{}\" has {} values, but the image has {}", name, values.size(),
         channels == 1 ? "1 channel" : "3 channels");
  }
  for (const float value : values) {
    if (!std::isfinite(value)) fail("\"{}\" must be finite, not {}", name, value);
  }
}

}  // namespace

ImageSettings ImageSettings::imagenet() {
  return {.shortest = 256,
          .crop = Extent{224, 224},
          .mean = {0.485F, 0.456F, 0.406F},
          .deviation = {0.229F, 0.224F, 0.225F}};
}

std::span<const std::string_view> ImageSettings::option_names() {
  static constexpr std::array<std::string_view, 9> names{
      "size", "longest", "crop", "resample", "letterbox", "grey", "scale", "mean", "std"};
  return names;
}

void ImageSettings::override_with(const Attributes& options) {
  const Options given(options);
  override_geometry(*this, given);
  if (given.has("resample")) resample = given.resample();
  if (given.has("grey")) grey = given.flag("grey");
  if (given.has("scale")) scale = given.reals("scale", 1).front();
  if (given.has("mean")) mean = given.reals("mean", 3);
  if (given.has("std")) deviation = given.reals("std", 3);
  check();
}

void ImageSettings::check() const {
  if (size) check_extent(*size, "\"size\"");
  if (shortest) check_extent({*shortest, *shortest}, "\"size\"");
  if (longest) check_extent({1, *longest}, "\"longest\"");
  if (crop) check_extent(*crop, "\"crop\"");
  if (mask_size) check_extent(*mask_size, "the mask");
  if (size && (shortest || longest)) fail(R"("longest" cannot go with a fixed "size")");
  if (letterbox && !size) fail(R"("letterbox" needs a "size" to pad to)");
  if (letterbox && crop) fail(R"("letterbox" cannot go with a crop; "crop: 0" removes it)");
  if (!std::isfinite(scale)) fail("\"scale\" must be finite, not {}", scale);
  check_per_channel("mean", mean, channels());
  check_per_channel("std", deviation, channels());
  if (std::ranges::count(deviation, 0.0F) > 0) fail("\"std\" must not be 0");
}

}  // namespace troupe
