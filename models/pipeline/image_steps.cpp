// The `image`, `detect` and `crop` steps.
#include "memory/names.hpp"
#include "models/image/image_ops.hpp"
#include "models/pipeline/kinds.hpp"

namespace troupe::pipeline {
namespace {

Socket image_socket() { return {"image", Type::tensor(DType::string, std::nullopt)}; }

/// Whether the subject is `word`, and no folder of that name stands beside the file.
bool is_preset(const Item& subject, std::string_view word) {
  return lower_case(subject.word()) == word && !is_directory(subject.path());
}

/// An export of DETR fixes the size of its mask, whatever the size of the image.
void fit_mask(const StepBuilder& step, ImageSettings& settings) {
  const std::filesystem::path model = step.subject().path() / "model.onnx";
  if (!settings.mask || !exists(model)) return;
  const Graph& graph = step.context().load(model);
  for (const ValueId input : graph.inputs) {
    const Dims dims = graph.type(input).dims.value_or(Dims{});
    if (graph.values[input].name != "pixel_mask" || dims.size() != 3) continue;
    if (dims[1].is_number() && dims[2].is_number()) {
      settings.set_mask_size(dims[1].number(), dims[2].number());
    }
  }
}

void lower_image(StepBuilder& step) {
  const Item& subject = step.subject();
  ImageSettings settings;
  if (is_preset(subject, "imagenet")) {
    settings = ImageSettings::imagenet();
  } else if (!is_preset(subject, "plain")) {
    settings = ImageSettings::from_folder(subject.path());
    fit_mask(step, settings);
  }
  Attributes options;
  for (const std::string_view name : ImageSettings::option_names()) {
    const Item* option = step.option(name);
    if (option == nullptr) continue;
    const bool is_flag = name == "grey" || name == "letterbox";
    Attribute value = is_flag ? int64_t{option->flag() ? 1 : 0} : option->attribute();
    if (auto* word = std::get_if<std::string>(&value)) *word = lower_case(*word);
    options.emplace(name, std::move(value));
  }
  settings.override_with(options);
  const auto op = std::make_shared<const ImageToTensor>(std::move(settings));
  const auto results = step.add(
      {.type = "ImageToTensor", .label = "image", .inputs = step.wire({image_socket()}), .op = op},
      op->has_mask() ? 2 : 1);
  step.output("pixel_values", results[0]);
  if (op->has_mask()) step.output("pixel_mask", results[1]);
}

void lower_detect(StepBuilder& step) {
  const Item& subject = step.subject();
  DetectOptions options;
  const auto read_share = [&](std::string_view name, float& share) {
    if (const Item* given = step.option(name)) share = static_cast<float>(given->number());
  };
  read_share("threshold", options.threshold);
  read_share("iou", options.iou);
  const bool preset = is_preset(subject, "yolo") || is_preset(subject, "detr");
  if (const Item* labels = step.option("labels"); labels != nullptr || !preset) {
    options.labels = read_labels(labels != nullptr ? *labels : subject);
  }

  Node node{.type = "Detect", .label = "detect"};
  node.inputs =
      step.wire({image_socket(), {"logits", {}, false, "raw"}, {"pred_boxes", {}, true, "raw"}});
  if (std::erase(node.inputs, no_value) != 0) options.format = DetectOptions::Format::yolo;
  // Boxes are mapped back through the resizing that was really done.
  if (const auto* image = step.upstream<ImageToTensor>(node.inputs[1])) {
    options.preprocessing = image->settings();
  } else if (!preset && is_directory(subject.path())) {
    options.preprocessing = ImageSettings::from_folder(subject.path());
  }
  node.op = std::make_shared<const Detect>(std::move(options));
  const auto results = step.add(std::move(node), 5);
  for (size_t i = 0; const char* name : {"boxes", "label", "score", "row", "class"}) {
    step.output(name, results[i++]);
  }
}

void lower_crop(StepBuilder& step) {
  Node node{.type = "Crop", .label = "crop", .op = std::make_shared<const Crop>()};
  node.inputs = step.wire({image_socket()});
  for (const char* output : {".boxes", ".row"}) {
    Item reference = step.subject();
    reference.text = reference.word() + output;
    node.inputs.push_back(step.read(step.context().steps.find_one(reference)));
  }
  step.output("image", step.add(std::move(node), 1)[0]);
}

}  // namespace

StepKind image_step() {
  const auto options = ImageSettings::option_names();
  return {"image", {options.begin(), options.end()}, lower_image};
}

StepKind detect_step() { return {"detect", {"threshold", "iou", "labels"}, lower_detect}; }

StepKind crop_step() { return {"crop", {}, lower_crop}; }

}  // namespace troupe::pipeline
