#include "models/onnx/upgrade.hpp"

#include <array>

namespace troupe {
namespace {

/// An attribute that became an input in opset `since`.
struct Moved {
  std::string_view op;
  int64_t since;
  std::string_view attribute;
  size_t input;
};

constexpr auto moved_attributes = std::to_array<Moved>({
    {"Clip", 11, "min", 1},
    {"Clip", 11, "max", 2},
    {"Dropout", 12, "ratio", 1},
    {"Pad", 11, "pads", 1},
    {"Pad", 11, "value", 2},
    {"ReduceL1", 18, "axes", 1},
    {"ReduceL2", 18, "axes", 1},
    {"ReduceLogSum", 18, "axes", 1},
    {"ReduceLogSumExp", 18, "axes", 1},
    {"ReduceMax", 18, "axes", 1},
    {"ReduceMean", 18, "axes", 1},
    {"ReduceMin", 18, "axes", 1},
    {"ReduceProd", 18, "axes", 1},
    {"ReduceSum", 13, "axes", 1},
    {"ReduceSumSquare", 18, "axes", 1},
    {"Reshape", 5, "shape", 1},
    {"Slice", 10, "starts", 1},
    {"Slice", 10, "ends", 2},
    {"Slice", 10, "axes", 3},
    {"Split", 13, "split", 1},
    {"Squeeze", 13, "axes", 1},
    {"TopK", 10, "k", 1},
    {"Unsqueeze", 13, "axes", 1},
    {"Upsample", 9, "scales", 1},
});

class Upgrader {
 public:
  Upgrader(Node node, int64_t opset, Graph& graph)
      : node_(std::move(node)), opset_(opset), graph_(graph) {}

  std::vector<Node> upgrade() && {
    if (opset_ < 7) drop_early_attributes();
    move_attributes();
    // The parameters' shapes say as much, and the rule checks those.
    if (is({"BatchNormalization"}, 9)) node_.attributes.erase("spatial");
    if (is({"RoiAlign"}, 16)) set("coordinate_transformation_mode", "output_half_pixel");

    if (is({"Upsample"}) || is({"Resize"}, 11)) widen_resize();
    if (is({"Softmax", "LogSoftmax", "Hardmax"}, 13)) flatten_rows();
    node_.type = current_name(node_.type);
    nodes_.push_back(std::move(node_));
    return std::move(nodes_);
  }

 private:
  [[nodiscard]] bool is(std::initializer_list<std::string_view> types,
                        int64_t before = INT64_MAX) const {
    return opset_ < before && std::ranges::count(types, node_.type) != 0;
  }

  [[nodiscard]] bool flag(std::string_view name, bool otherwise) const {
    return AttributeReader(node_.attributes).flag(name, otherwise);
  }

  void set(const char* name, const char* text) { node_.attributes.try_emplace(name, text); }

  ValueId temporary(const std::string& role) {
    return graph_.add_value(graph_.values[node_.outputs[0]].name + "/" + role);
  }

  ValueId add(const std::string& type, std::vector<ValueId> inputs, Attributes attributes = {}) {
    nodes_.push_back(
        {type, node_.label, std::move(inputs), {temporary(type)}, std::move(attributes)});
    return nodes_.back().outputs[0];
  }

  /// Most operators mean in opset 7 what they did before. The attributes that made any mean
  /// something else stay, and are refused.
  void drop_early_attributes() {
    if (is({"PRelu", "RNN", "GRU", "LSTM"}) ||
        (is({"BatchNormalization", "Dropout"}) && !flag("is_test", false))) {
      unsupported("its meaning in opset {} is not supported; convert the model to opset 7", opset_);
    }
    if (is({"Concat"}, 4)) node_.attributes.try_emplace("axis", int64_t{1});
    for (const char* name : {"consumed_inputs", "is_test", "broadcast"})
      node_.attributes.erase(name);
  }

  void move_attributes() {
    for (const Moved& moved : moved_attributes) {
      const auto attribute = node_.attributes.find(moved.attribute);
      if (!is({moved.op}, moved.since) || attribute == node_.attributes.end()) continue;
      Tensor tensor = to_tensor(attribute->second);
      if (moved.op == "TopK") tensor = tensor.reshaped({tensor.count()});
      ValueId value = graph_.add_constant(attribute->first, Constant(tensor));
      // These are float32 as attributes, whatever the data is.
      if (tensor.dtype() == DType::float32 && is({"Clip", "Pad"}) && node_.input(0) != no_value) {
        value = add("CastLike", {value, node_.input(0)});
      }
      node_.inputs.resize(std::max(node_.inputs.size(), moved.input + 1), no_value);
      node_.inputs[moved.input] = value;
      node_.attributes.erase(attribute);
    }
  }

  void widen_resize() {
    set("coordinate_transformation_mode", "asymmetric");
    // Opset 10 rounds up where it shrinks, for which ONNX Runtime has a mode with no name.
    const Constant* scales = graph_.constant(node_.input(1));
    const auto shrinks = [](float scale) { return scale < 1; };
    const bool enlarges =
        node_.type == "Upsample" ||
        (scales != nullptr && std::ranges::none_of(scales->read().to_vector<float>(), shrinks));
    set("nearest_mode", enlarges ? "floor" : "");

    if (node_.inputs.size() > 1) node_.inputs.insert(node_.inputs.begin() + 1, no_value);
  }

  /// Until opset 13, Softmax and its relatives took everything from their axis on as one row.
  void flatten_rows() {
    const int64_t axis = AttributeReader(node_.attributes).integer("axis", 1);
    if (axis == -1) return;
    node_.attributes.erase("axis");
    const ValueId rows = add("Flatten", node_.inputs, {{"axis", axis}});
    node_.inputs = {add(node_.type, {rows}, node_.attributes), add("Shape", node_.inputs)};
    node_.type = "Reshape";
    node_.attributes = {{"allowzero", int64_t{1}}};
  }

  Node node_;
  int64_t opset_;
  Graph& graph_;
  std::vector<Node> nodes_;
};

}  // namespace

std::string current_name(const std::string& type) {
  if (type == "Scatter") return "ScatterElements";
  return type == "Upsample" ? "Resize" : type;
}

std::vector<Node> upgrade(Node node, int64_t opset, Graph& graph) {
  return Upgrader(std::move(node), opset, graph).upgrade();
}

}  // namespace troupe
