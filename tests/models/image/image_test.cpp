// clang-format off: libjpeg's header needs <cstdio> first.
#include <cstdio>
#include <jpeglib.h>
// clang-format on
#include <png.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <fstream>

#include "models/image/image_ops.hpp"

namespace troupe {
namespace {

using Catch::Contains;
using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;
using namespace std::string_literals;

struct Png {
  Extent extent;
  Bytes rows;
  int colour = PNG_COLOR_TYPE_GRAY;
  int depth = 8;
  bool interlaced = false;
  /// Written after the pixels.
  std::string exif;
};

std::string png(Png image) {
  std::string file;
  png_structp writer = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(writer);
  const auto append = [](png_structp to, uint8_t* data, size_t size) {
    static_cast<std::string*>(png_get_io_ptr(to))->append(data, data + size);
  };
  png_set_write_fn(writer, &file, append, nullptr);
  const auto height = static_cast<uint32_t>(image.extent.height);
  png_set_IHDR(writer, info, static_cast<uint32_t>(image.extent.width), height, image.depth,
               image.colour, image.interlaced ? 1 : 0, 0, 0);
  const png_color palette[] = {{1, 2, 3}, {4, 5, 6}};
  if (image.colour == PNG_COLOR_TYPE_PALETTE) png_set_PLTE(writer, info, palette, 2);
  png_write_info(writer, info);
  std::vector<uint8_t*> rows(height);
  for (size_t y = 0; y < height; ++y) rows[y] = &image.rows[y * image.rows.size() / height];
  png_write_image(writer, rows.data());
  if (!image.exif.empty()) {
    png_write_chunk(writer, reinterpret_cast<const uint8_t*>("eXIf"),
                    reinterpret_cast<const uint8_t*>(image.exif.data()), image.exif.size());
  }
  png_write_end(writer, nullptr);
  png_destroy_write_struct(&writer, &info);
  return file;
}

/// A JPEG of one colour, 2 wide and 1 high.
std::string jpeg(J_COLOR_SPACE space, Bytes colour, const std::string& exif = {}) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  Bytes buffer(4096);
  uint8_t* data = buffer.data();
  unsigned long size = buffer.size();
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = 2;
  info.image_height = 1;
  info.input_components = static_cast<int>(colour.size());
  info.in_color_space = space;
  jpeg_set_defaults(&info);
  jpeg_set_colorspace(&info, space);
  jpeg_set_quality(&info, 100, TRUE);
  jpeg_start_compress(&info, TRUE);
  const std::string marker = "Exif\0\0"s + exif;
  jpeg_write_marker(&info, JPEG_APP0 + 1, reinterpret_cast<const uint8_t*>(marker.data()),
                    static_cast<unsigned>(marker.size()));
  Bytes row = colour;
  row.insert(row.end(), colour.begin(), colour.end());
  uint8_t* first = row.data();
  jpeg_write_scanlines(&info, &first, 1);
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  return {data, data + size};
}

std::string exif(char orientation) {
  return "II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s + orientation + "\0\0\0\0\0\0\0"s;
}

/// A header with no pixels.
std::string blank(int width, int height) { return fmt::format("P6 {} {} 255\n", width, height); }

Tensor batch(const Strings& files) { return Tensor::strings({std::ssize(files)}, files); }

std::vector<Tensor> run(const Operator& op, const std::vector<Value>& inputs, size_t count) {
  std::vector<Type> types(inputs.size());
  std::vector<const Type*> type_pointers;
  std::vector<const Value*> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    types[i] = Type::of(inputs[i]);
    type_pointers.push_back(&types[i]);
    values.push_back(&inputs[i]);
  }
  Inference in(type_pointers, count);
  op.infer(in);
  std::vector<Value> outputs(count);
  for (size_t i = 0; i < count && !op.traits().dynamic; ++i) {
    outputs[i] = Tensor(in.output(i).dtype, in.output(i).shape());
  }
  ThisThread workers;
  Allocator memory;
  op.run({values, outputs, workers, memory});
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < count; ++i) {
    CHECK(in.output(i).admits(outputs[i]));
    tensors.push_back(outputs[i].tensor());
  }
  return tensors;
}

ImageSettings with(const Attributes& options) {
  ImageSettings settings{.scale = 1};
  settings.override_with(options);
  return settings;
}

Tensor pixels(const std::string& file, const Attributes& options = {}) {
  return run(ImageToTensor(with(options)), {Tensor::strings({}, {file})}, 1)[0];
}

Floats colours(const std::string& file) { return pixels(file).to_vector<float>(); }

Floats greys(const std::string& file, Attributes options = {}) {
  options["grey"] = 1;
  return pixels(file, options).to_vector<float>();
}

ImageSettings from_config(const std::string& text) {
  struct Folder {
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / fmt::format("troupe-image-{}", getpid());
    ~Folder() { std::filesystem::remove_all(path); }
  } const folder;
  std::filesystem::create_directories(folder.path);
  std::ofstream(folder.path / "preprocessor_config.json") << text;
  std::ofstream(folder.path / "config.json") << R"({"model_type": "resnet"})";
  return ImageSettings::from_folder(folder.path);
}

TEST_CASE("Every kind of pixel decodes to RGB", "[image]") {
  CHECK(colours(png({{1, 2}, {7, 9}})) == Floats{7, 9, 7, 9, 7, 9});
  CHECK(greys(png({{1, 4}, {0b00011011}, PNG_COLOR_TYPE_GRAY, 2})) == Floats{0, 85, 170, 255});
  CHECK(greys(png({{1, 2}, {0x12, 0x34, 0xFF, 0xFF}, PNG_COLOR_TYPE_GRAY, 16})) == Floats{18, 255});
  CHECK(colours(png({{1, 1}, {7, 0}, PNG_COLOR_TYPE_GRAY_ALPHA})) == Floats{7, 7, 7});
  CHECK(colours(png({{1, 2}, {1, 0}, PNG_COLOR_TYPE_PALETTE})) == Floats{4, 1, 5, 2, 6, 3});
  CHECK(colours(png({{1, 1}, {1, 2, 3, 0}, PNG_COLOR_TYPE_RGBA})) == Floats{1, 2, 3});
  CHECK(colours(png({{1, 1}, {1, 200, 2, 200, 3, 200}, PNG_COLOR_TYPE_RGB, 16})) ==
        Floats{1, 2, 3});
  CHECK(greys(png({.extent = {2, 2}, .rows = {1, 2, 3, 4}, .interlaced = true})) ==
        Floats{1, 2, 3, 4});
  CHECK(colours(jpeg(JCS_GRAYSCALE, {50})) == Floats(6, 50));
  CHECK(colours(jpeg(JCS_RGB, {10, 20, 30})) == Floats{10, 10, 20, 20, 30, 30});
  CHECK(colours(jpeg(JCS_CMYK, {255, 100, 0, 51})) == Floats{51, 51, 20, 20, 0, 0});
  CHECK(colours("P6\n# a comment\n1 1\n255\n\n !") == Floats{10, 32, 33});
}

TEST_CASE("EXIF turns an image upright", "[image]") {
  const auto [code, height, expected] = GENERATE(table<char, int64_t, Floats>({
      {1, 2, {1, 2, 3, 4, 5, 6}},
      {2, 2, {3, 2, 1, 6, 5, 4}},
      {3, 2, {6, 5, 4, 3, 2, 1}},
      {4, 2, {4, 5, 6, 1, 2, 3}},
      {5, 3, {1, 4, 2, 5, 3, 6}},
      {6, 3, {4, 1, 5, 2, 6, 3}},
      {7, 3, {6, 3, 5, 2, 4, 1}},
      {8, 3, {3, 6, 2, 5, 1, 4}},
      {9, 2, {1, 2, 3, 4, 5, 6}},
  }));
  const std::string file = png({.extent = {2, 3}, .rows = {1, 2, 3, 4, 5, 6}, .exif = exif(code)});
  CHECK(greys(file) == expected);
  CHECK(pixels(file).shape()[2] == height);
  CHECK(pixels(jpeg(JCS_GRAYSCALE, {0}, exif(code))).shape()[2] == height - 1);
  CHECK(pixels(jpeg(JCS_GRAYSCALE, {0}, exif(code).substr(0, 15))).shape()[2] == 1);
}

TEST_CASE("Resizing gives Pillow's bytes on either axis", "[image]") {
  const auto [resample, expected] = GENERATE(table<std::string, Floats>({
      {"nearest", {0, 30, 90}},
      {"nearest", {0, 255, 255, 30, 200, 200, 90}},
      {"box", {128, 30, 145}},
      {"box", {0, 255, 255, 30, 200, 200, 90}},
      {"bilinear", {109, 118, 137}},
      {"bilinear", {0, 146, 191, 30, 151, 153, 90}},
      {"hamming", {96, 87, 131}},
      {"hamming", {0, 169, 230, 30, 181, 163, 90}},
      {"bicubic", {108, 126, 134}},
      {"bicubic", {0, 158, 214, 30, 160, 163, 84}},
      {"lanczos", {106, 137, 128}},
      {"lanczos", {0, 164, 221, 30, 154, 173, 77}},
  }));
  const Bytes line{0, 255, 30, 200, 90};
  const int64_t length = std::ssize(expected);
  CHECK(greys(png({{1, 5}, line}), {{"size", Ints{1, length}}, {"resample", resample}}) ==
        expected);
  CHECK(greys(png({{5, 1}, line}), {{"size", Ints{length, 1}}, {"resample", resample}}) ==
        expected);
}

TEST_CASE("Options crop, pad and normalise", "[image]") {
  const std::string file = png({{1, 4}, {10, 20, 30, 40}});
  CHECK(greys(file, {{"crop", 1}}) == Floats{30});
  CHECK(greys(file, {{"crop", Ints{2, 2}}}) == Floats{20, 30, 0, 0});
  CHECK(greys(file, {{"size", Ints{2, 4}}, {"letterbox", 1}}) ==
        Floats{10, 20, 30, 40, 114, 114, 114, 114});
  CHECK(greys(file, {{"scale", 0.5F}, {"mean", 5}, {"std", Floats{2.5}}}) == Floats{0, 2, 4, 6});
  CHECK(pixels(file, {{"size", 3}}).shape() == Shape{1, 3, 3, 12});
  CHECK(pixels(file, {{"size", 3}, {"longest", 8}}).shape() == Shape{1, 3, 2, 8});
  CHECK(pixels(file, {{"longest", 16}}).shape() == Shape{1, 3, 4, 16});

  CHECK_THROWS_WITH(with({{"size", 0}}), Contains("no pixels"));
  CHECK_THROWS_WITH(with({{"size", 1.5F}}), Contains("whole number"));
  CHECK_THROWS_WITH(with({{"crop", Ints{}}}), Contains("\"crop\" must be a number"));
  CHECK_THROWS_WITH(with({{"resample", "cubic"s}}), Contains("bicubic"));
  CHECK_THROWS_WITH(with({{"letterbox", 1}}), Contains("needs a \"size\""));
  CHECK_THROWS_WITH(with({{"mean", Ints{1, 2}}}), Contains("has 2 values"));
  CHECK_THROWS_WITH(with({{"std", 0}}), Contains("must not be 0"));
}

TEST_CASE("A batch is padded to its largest image, and masked", "[image]") {
  ImageSettings settings{.grey = true, .scale = 1, .mean = {1}, .mask = true};
  const Tensor images = batch({png({{1, 2}, {5, 6}}), png({{2, 1}, {7, 8}})});
  const auto out = run(ImageToTensor(settings), {images}, 2);
  CHECK(out[0].to_vector<float>() == Floats{4, 5, 0, 0, 6, 0, 7, 0});
  CHECK(out[1].to_vector<int64_t>() == Ints{1, 1, 0, 0, 1, 0, 1, 0});
  settings.set_mask_size(1, 3);
  CHECK(run(ImageToTensor(settings), {images}, 2)[1].to_vector<int64_t>() ==
        Ints{1, 1, 1, 1, 1, 0});
  CHECK(run(ImageToTensor(settings), {batch({})}, 2)[0].shape() == Shape{0, 1, 0, 0});

  const ImageToTensor fixed(ImageSettings::imagenet());
  CHECK_FALSE(fixed.traits().dynamic);
  CHECK(run(fixed, {batch({})}, 1)[0].shape() == Shape{0, 3, 224, 224});
}

TEST_CASE("A bad image is refused by row and cause", "[image]") {
  const std::string good = png({{1, 2}, {1, 2}});
  const std::string photo = jpeg(JCS_RGB, {1, 2, 3});
  std::string flipped = good;
  flipped[flipped.size() - 13] ^= 1;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {"GIF89a", "not a JPEG, PNG"},
      {good.substr(0, 45), "PNG: the file is truncated"},
      {flipped, "CRC error"},
      {photo.substr(0, photo.size() - 6), "JPEG: the file is truncated"},
      {photo.substr(0, photo.size() - 6) + "\xFF\xD9", "premature end"},
      {blank(2, 2), "PPM: the file is truncated"},
      {blank(0, 2), "no pixels"},
      {blank(20000, 20000), "the image is 20000 wide and 20000 high, past the limit"},
      {blank(3000, 1), "the resized image is 768000 wide and 256 high, past the limit"},
  };
  const ImageToTensor op(ImageSettings::imagenet());
  for (const auto& [file, cause] : cases) {
    CHECK_THROWS_WITH(run(op, {batch({good, file})}, 1), Contains("row 1: ") && Contains(cause));
  }
  CHECK_THROWS_WITH(run(op, {Tensor::scalar(1.0F)}, 1), Contains("bytes of image files"));
}

TEST_CASE("A preprocessor_config.json is read by its processor's rules", "[image]") {
  CHECK(from_config(R"({"feature_extractor_type": "ViTFeatureExtractor", "size": 96})").size ==
        Extent{96, 96});
  const ImageSettings resnet = from_config(R"({"size": 224, "resample": 3})");
  CHECK(from_config("\uFEFF{\"size\": 224, \"resample\": 3}\r\n").resample == resnet.resample);
  CHECK(resnet.resample == Resample::bicubic);
  CHECK(resnet.place({256, 259}).resized.left == -17);
  CHECK(ImageSettings::imagenet().place({256, 259}).resized.left == -18);
  const ImageSettings detr = from_config(R"({"image_processor_type": "DetrImageProcessor"})");
  CHECK(detr.mask);
  CHECK(detr.place({480, 640}).canvas == Extent{800, 1066});
  CHECK(detr.place({1000, 300}).canvas == Extent{1333, 400});

  CHECK_THROWS_WITH(from_config(R"({"do_flip_channel_order": true})"), Contains("do_flip_channel"));
  CHECK_THROWS_WITH(from_config(R"({"image_processor_type": "Sam"})"), Contains("\"Sam\""));
  CHECK_THROWS_WITH(from_config(R"({"size": "big"})"), Contains(R"("size" is "big")"));
  CHECK_THROWS_WITH(from_config("{"), Contains("not valid JSON"));
}

TEST_CASE("DETR's boxes are scaled to each image", "[image]") {
  const Detect op({.preprocessing = with({{"size", 8}}), .labels = {"cat", "dog"}});
  const Tensor images = batch({blank(8, 8), blank(200, 100)});
  const Tensor logits = Tensor::of<float>({2, 1, 3}, {1, 0, 9, 0, std::log(6.0F), 0});
  const Tensor boxes = Tensor::of<float>({2, 1, 4}, {0, 0, 0, 0, 0.5, 0.25, 0.5, 1});
  const auto out = run(op, {images, logits, boxes}, 5);
  CHECK(out[0].to_vector<float>() == Floats{50, -25, 150, 75});
  CHECK(out[1].string_at(0) == "dog");
  CHECK(out[2].item<float>() == Approx(0.75));
  CHECK(out[3].item<int64_t>() == 1);
  CHECK(out[4].item<int64_t>() == 1);
  CHECK(run(Detect({.threshold = 1}), {images, logits, boxes}, 5)[0].shape() == Shape{0, 4});
  CHECK_THROWS_WITH(run(op, {batch({}), logits, boxes}, 5), Contains("there are 0 images"));
  CHECK_THROWS_WITH(run(op, {images, boxes, boxes}, 5), Contains("there are 2 labels"));
  CHECK_THROWS_WITH(Detect({.threshold = 50}), Contains("between 0 and 1"));
}

TEST_CASE("YOLO's boxes are suppressed by class and taken out of the letterbox", "[image]") {
  const Detect op({.format = DetectOptions::Format::yolo,
                   .preprocessing = with({{"size", 100}, {"letterbox", 1}}),
                   .labels = {"cat", "dog"}});
  const Tensor v5 = Tensor::of<float>({1, 3, 7}, {51, 50, 20, 20, 0.75, 0.75, 0,  //
                                                  50, 50, 20, 20, 0.75, 1,    0,  //
                                                  50, 40, 20, 40, 1,    0,    1});
  const Tensor v8 = Tensor::of<float>(
      {1, 6, 3}, {51, 50, 50, 50, 50, 40, 20, 20, 20, 20, 20, 40, 0.625, 0.75, 0, 0, 0, 1});
  for (const Tensor& raw : {v5, v8}) {
    const auto out = run(op, {batch({blank(200, 100)}), raw}, 5);
    CHECK(out[0].to_vector<float>() == Floats{80, 0, 120, 70, 80, 30, 120, 70});
    CHECK(out[2].to_vector<float>() == Floats{1, 0.75});
    CHECK(out[4].to_vector<int64_t>() == Ints{1, 0});
  }
}

TEST_CASE("Crops are rounded, clamped and never empty", "[image]") {
  const Tensor images = batch({"never decoded", png({{2, 3}, {1, 2, 3, 4, 5, 6}})});
  const auto crop = [&](const Floats& boxes, const Ints& rows) {
    const int64_t count = std::ssize(rows);
    return run(Crop(), {images, Tensor::of({count, 4}, boxes), Tensor::of({count}, rows)}, 1)[0];
  };
  const Tensor files = crop({0.5, -7, 2.5, 1e30F, 9, 9, 0, 0}, {1, 1});
  CHECK(greys(std::string(files.string_at(0))) == Floats{1, 2, 4, 5});
  CHECK(files.string_at(1) == "P6\n1 1\n255\n\6\6\6");
  CHECK(crop({}, {}).shape() == Shape{0});
  CHECK_THROWS_WITH(crop({0, 0, 1, 1}, {2}), Contains("there are 2 images"));
  CHECK_THROWS_WITH(crop({0, NAN, 1, 1}, {1}), Contains("not a number"));
}

}  // namespace
}  // namespace troupe
