#include "models/onnx/model_file.hpp"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <climits>
#include <system_error>

#include "memory/check.hpp"
#include "models/onnx/other_formats.hpp"

namespace troupe {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

// Smaller tensors cost less to keep than to come back for.
constexpr int lazy_bytes = 1024;

bool can_hold_tensors(const pb::Descriptor* type) {
  return type == onnx::GraphProto::descriptor() || type == onnx::NodeProto::descriptor() ||
         type == onnx::AttributeProto::descriptor() || type == onnx::TensorProto::descriptor();
}

/// The fields that say where a tensor's bytes are in this file.
std::string reference_to(int offset, int length) {
  onnx::TensorProto tensor;
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, number] : {std::pair{"offset", offset}, {"length", length}}) {
    auto* entry = tensor.add_external_data();
    entry->set_key(key);
    entry->set_value(std::to_string(number));
  }
  return tensor.SerializeAsString();
}

/// Copies the message that ends at the stream's limit, with references in place of large raw data.
bool copy_without_weights(pb::io::CodedInputStream& in, const pb::Descriptor& type,
                          std::string& copy) {
  pb::io::StringOutputStream sink(&copy);
  pb::io::CodedOutputStream out(&sink);
  while (const uint32_t tag = in.ReadTag()) {
    const auto* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    const bool raw_data = &type == onnx::TensorProto::descriptor() && field != nullptr &&
                          field->number() == onnx::TensorProto::kRawDataFieldNumber;
    if (field == nullptr || Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED ||
        !(raw_data || can_hold_tensors(field->message_type()))) {
      if (!Wire::SkipField(&in, tag, &out)) return false;
      continue;
    }
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length) || length > in.BytesUntilLimit()) return false;
    if (raw_data && length >= lazy_bytes) {
      out.WriteString(reference_to(in.CurrentPosition(), length));
      if (!in.Skip(length)) return false;
      continue;
    }
    std::string part;
    if (raw_data) {
      if (!in.ReadString(&part, length)) return false;
    } else {
      const auto [limit, depth_left] = in.IncrementRecursionDepthAndPushLimit(length);
      if (depth_left < 0 || !copy_without_weights(in, *field->message_type(), part)) return false;
      in.DecrementRecursionDepthAndPopLimit(limit);
    }
    Wire::WriteBytes(field->number(), part, &out);
  }
  return in.BytesUntilLimit() == 0;
}

}  // namespace

onnx::ModelProto read_model_file(const std::filesystem::path& path) {
  const uintmax_t size = std::filesystem::file_size(path);
  if (size >= INT_MAX) {
    refuse_other_formats(path);
    fail("{}: an ONNX file cannot exceed 2 GiB; save its weights as external data", path.string());
  }
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    fail("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  pb::io::FileInputStream file(descriptor);
  file.SetCloseOnDelete(true);
  pb::io::CodedInputStream in(&file);
  in.PushLimit(static_cast<int>(size));
  std::string slim;
  onnx::ModelProto model;
  if (!copy_without_weights(in, *onnx::ModelProto::descriptor(), slim) ||
      !model.ParseFromString(slim) || !model.has_graph()) {
    refuse_other_formats(path);
    fail("{}: it is not an ONNX model, or it is cut short", path.string());
  }
  return model;
}

}  // namespace troupe
