// Reads preprocessor_config.json. What a key means, and its default, depend on the processor class.

// Under the sanitizers, GCC 13 sees an overflow in Boost.JSON's tagged storage pointer.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "models/image/settings.hpp"
#include "models/text/json.hpp"

namespace troupe {
namespace {

namespace json = boost::json;

enum class Family : uint8_t { vit, deit, convnext, clip, detr, yolos };

struct Named {
  std::string_view name;
  Family family;
};

constexpr auto processors = std::to_array<Named>({
    {"ViT", Family::vit},
    {"DeiT", Family::deit},
    {"ConvNext", Family::convnext},
    {"CLIP", Family::clip},
    {"Bit", Family::clip},
    {"Detr", Family::detr},
    {"Yolos", Family::yolos},
});

/// For old files, which name no processor.
constexpr auto model_types = std::to_array<Named>({
    {"vit", Family::vit},
    {"swin", Family::vit},
    {"deit", Family::deit},
    {"convnext", Family::convnext},
    {"resnet", Family::convnext},
    {"regnet", Family::convnext},
    {"clip", Family::clip},
    {"bit", Family::clip},
    {"dinov2", Family::clip},
    {"detr", Family::detr},
    {"yolos", Family::yolos},
});

/// A processor ignores those that belong to another, as it does in transformers.
constexpr auto known_keys = std::to_array<std::string_view>({
    "crop_pct",
    "crop_size",
    "do_center_crop",
    "do_convert_rgb",
    "do_normalize",
    "do_pad",
    "do_rescale",
    "do_resize",
    "feature_extractor_type",
    "format",
    "image_mean",
    "image_processor_type",
    "image_std",
    "max_size",
    "pad_and_return_pixel_mask",
    "processor_class",
    "resample",
    "rescale_factor",
    "size",
});

json::value read_json(const std::filesystem::path& path) {
  json::error_code error;
  json::value root = json::parse(text::read_text_file(path), error);
  if (error) fail("{} is not valid JSON: {}", path.filename().string(), error.message());
  return root;
}

/// A JSON object in which null is the same as absent.
class Config {
 public:
  explicit Config(const std::filesystem::path& path) : root_(read_json(path)) {
    if (!root_.is_object()) fail("{} is not a JSON object", path.filename().string());
  }

  [[nodiscard]] const json::value* find(std::string_view key) const {
    const json::value* value = root_.get_object().if_contains(key);
    return value != nullptr && !value->is_null() ? value : nullptr;
  }

  [[noreturn]] void reject(std::string_view key, std::string_view expected) const {
    fail("\"{}\" is {}, but must be {}", key, json::serialize(root_.at(key)), expected);
  }

  /// Every switch that Troupe reads is on by default.
  [[nodiscard]] bool flag(std::string_view key) const {
    const json::value* value = find(key);
    if (value != nullptr && !value->is_bool()) reject(key, "true or false");
    return value == nullptr || value->get_bool();
  }

  [[nodiscard]] std::string_view text(std::string_view key) const {
    const json::value* value = find(key);
    if (value == nullptr) return {};
    if (!value->is_string()) reject(key, "a string");
    return value->get_string();
  }

  [[nodiscard]] double real(std::string_view key, double otherwise) const {
    const json::value* value = find(key);
    return value != nullptr ? real_in(key, *value) : otherwise;
  }

  [[nodiscard]] std::vector<float> reals(std::string_view key, std::vector<float> otherwise) const {
    const json::value* value = find(key);
    if (value == nullptr) return otherwise;
    if (!value->is_array()) return {static_cast<float>(real_in(key, *value))};
    std::vector<float> result;
    for (const json::value& item : value->get_array()) {
      result.push_back(static_cast<float>(real_in(key, item)));
    }
    return result;
  }

  /// `value` is the entry for `key`, or a part of it.
  [[nodiscard]] int64_t side_in(std::string_view key, const json::value& value) const {
    if (!value.is_int64() || value.get_int64() < 1) reject(key, "a size in pixels");
    return value.get_int64();
  }

  /// A switch that is off asks for nothing, so it need not be known.
  void refuse_unknown_keys() const {
    for (const auto& entry : root_.get_object()) {
      const std::string_view key = entry.key();
      const json::value& value = entry.value();
      const bool off = value.is_null() || (value.is_bool() && !value.get_bool());
      if (!off && std::ranges::find(known_keys, key) == known_keys.end()) {
        unsupported("the setting \"{}\" is not supported", key);
      }
    }
  }

 private:
  [[nodiscard]] double real_in(std::string_view key, const json::value& value) const {
    if (!value.is_number()) reject(key, "numeric");
    return value.to_number<double>();
  }

  json::value root_;
};

Family family_of(const Config& config, const std::filesystem::path& folder) {
  for (const char* key : {"image_processor_type", "feature_extractor_type"}) {
    const std::string_view type = config.text(key);
    if (type.empty()) continue;
    const auto stem = type.substr(0, std::min(type.find("ImageProcessor"), type.find("Feature")));
    const auto* found = std::ranges::find(processors, stem, &Named::name);
    if (found == processors.end()) unsupported("{} \"{}\" is not supported", key, type);
    return found->family;
  }
  if (!std::filesystem::exists(folder / "config.json")) {
    fail("there is no \"image_processor_type\", and no config.json to name the model");
  }
  const Config model(folder / "config.json");
  const std::string_view type = model.text("model_type");
  const auto* found = std::ranges::find(model_types, type, &Named::name);
  if (found == model_types.end()) unsupported("model_type \"{}\" is not supported", type);
  return found->family;
}

/// The entry of that name in a size that is written as an object.
const json::value* field(const json::value& size, std::string_view name) {
  return size.is_object() ? size.get_object().if_contains(name) : nullptr;
}

/// Reads {height, width}, [height, width], or the side of a square.
Extent read_extent(const Config& config, std::string_view key, int64_t otherwise) {
  const json::value* size = config.find(key);
  if (size == nullptr) return {otherwise, otherwise};
  const json::value* height = size;
  const json::value* width = size;
  if (const json::array* pair = size->if_array(); pair != nullptr && pair->size() == 2) {
    height = &pair->front();
    width = &pair->back();
  } else if (size->is_object()) {
    height = field(*size, "height");
    width = field(*size, "width");
    if (height == nullptr || width == nullptr || size->get_object().size() != 2) {
      config.reject(key, "a height and a width");
    }
  }
  return {config.side_in(key, *height), config.side_in(key, *width)};
}

/// Reads "size" as {shortest_edge}, or as that number alone.
int64_t read_shortest(const Config& config, int64_t otherwise) {
  const json::value* size = config.find("size");
  if (size == nullptr) return otherwise;
  if (!size->is_object()) return config.side_in("size", *size);
  const json::value* shortest = field(*size, "shortest_edge");
  if (shortest == nullptr || size->get_object().size() != 1) {
    config.reject("size", "a shortest_edge alone");
  }
  return config.side_in("size", *shortest);
}

void read_convnext_size(const Config& config, ImageSettings& settings) {
  // From this size up, the image is warped to a square and not cropped.
  constexpr int64_t warped = 384;
  const int64_t side = read_shortest(config, warped);
  if (side >= warped) {
    settings.size = {side, side};
    return;
  }
  const double share = config.real("crop_pct", 0.875);
  if (share < 0.01 || share > 100) config.reject("crop_pct", "between 0.01 and 100");
  settings.shortest = static_cast<int64_t>(static_cast<double>(side) / share);
  settings.crop = {side, side};
}

void read_detr_size(const Config& config, ImageSettings& settings) {
  const json::value* size = config.find("size");
  if (size == nullptr || size->is_number()) {
    const json::value* longest = size != nullptr ? config.find("max_size") : nullptr;
    settings.shortest = read_shortest(config, 800);
    settings.longest = longest != nullptr ? config.side_in("max_size", *longest) : 1333;
    return;
  }
  const json::value* shortest = field(*size, "shortest_edge");
  const json::value* longest = field(*size, "longest_edge");
  if (shortest != nullptr && longest != nullptr && size->get_object().size() == 2) {
    settings.shortest = config.side_in("size", *shortest);
    settings.longest = config.side_in("size", *longest);
  } else {
    settings.size = read_extent(config, "size", 0);
  }
}

void read_size(const Config& config, Family family, ImageSettings& settings) {
  switch (family) {
    case Family::vit: settings.size = read_extent(config, "size", 224); break;
    case Family::deit: settings.size = read_extent(config, "size", 256); break;
    case Family::convnext: read_convnext_size(config, settings); break;
    case Family::clip: settings.shortest = read_shortest(config, 224); break;
    case Family::detr:
    case Family::yolos: read_detr_size(config, settings); break;
  }
}

Resample read_resample(const Config& config, Resample otherwise) {
  const json::value* code = config.find("resample");
  if (code == nullptr) return otherwise;
  if (!code->is_int64() || code->get_int64() < 0 ||
      code->get_int64() > static_cast<int64_t>(Resample::hamming)) {
    config.reject("resample", "one of Pillow's filters, from 0 to 5");
  }
  return static_cast<Resample>(code->get_int64());
}

ImageSettings default_statistics(Family family) {
  if (family == Family::detr || family == Family::yolos) return ImageSettings::imagenet();
  if (family != Family::clip) return {.mean = {0.5F}, .deviation = {0.5F}};
  return {.mean = {0.48145466F, 0.4578275F, 0.40821073F},
          .deviation = {0.26862954F, 0.26130258F, 0.27577711F}};
}

ImageSettings read_settings(const Config& config, Family family) {
  ImageSettings settings{.crop_rounds_down = true};
  const bool crops = family == Family::deit || family == Family::clip;
  if (config.flag("do_resize")) read_size(config, family, settings);
  settings.resample = read_resample(config, crops ? Resample::bicubic : Resample::bilinear);
  if (crops && config.flag("do_center_crop")) settings.crop = read_extent(config, "crop_size", 224);
  settings.scale = config.flag("do_rescale") ? config.real("rescale_factor", settings.scale) : 1;
  if (config.flag("do_normalize")) {
    const ImageSettings defaults = default_statistics(family);
    settings.mean = config.reals("image_mean", defaults.mean);
    settings.deviation = config.reals("image_std", defaults.deviation);
  }
  const bool old_name = config.find("pad_and_return_pixel_mask") != nullptr;
  settings.mask =
      family == Family::detr && config.flag(old_name ? "pad_and_return_pixel_mask" : "do_pad");
  return settings;
}

}  // namespace

ImageSettings ImageSettings::from_folder(const std::filesystem::path& folder) {
  try {
    const Config config(folder / "preprocessor_config.json");
    const Family family = family_of(config, folder);
    config.refuse_unknown_keys();
    ImageSettings settings = read_settings(config, family);
    settings.check();
    return settings;
  } catch (const Error& error) {
    throw error.within((folder / "preprocessor_config.json").string());
  }
}

}  // namespace troupe
