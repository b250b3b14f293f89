#include "apps/troupe-serve/kserve.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "apps/common/json_values.hpp"
#include "apps/troupe-serve/json.hpp"
#include "apps/troupe-serve/tensors.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe::serve {
namespace {

/// How a request wants one output.
struct Wanted {
  size_t position;
  bool binary;
  int64_t classes = 0;
};

/// The protocol has only tensors. A port of unknown kind may turn out to be one.
bool is_tensor(const Port& port) {
  return port.type.kind == Value::Kind::tensor || port.type.kind == Value::Kind::none;
}

const json::object& as_object(const json::value& item, std::string_view list) {
  if (!item.is_object()) fail("each item of \"{}\" must be an object", list);
  return item.get_object();
}

const json::object& parameters_of(const json::object& object) {
  const json::object& parameters = object_in(object, "parameters");
  if (parameters.contains("shared_memory_region")) unsupported("shared memory is not supported");
  return parameters;
}

/// The JSON of a body, and the binary tensors after it.
std::pair<std::string_view, std::string_view> split_body(const Request& request) {
  const std::string_view body = request.body;
  if (request.json_bytes.empty()) return {body, {}};
  const size_t size = parse_number<size_t>(request.json_bytes).value_or(SIZE_MAX);
  if (size > body.size()) {
    fail("Inference-Header-Content-Length is \"{}\", but the body has {} bytes", request.json_bytes,
         body.size());
  }
  if (size == 0) unsupported("a body with no JSON before its binary data is not supported");
  return {body.substr(0, size), body.substr(size)};
}

Shape read_shape(const json::array& sizes) {
  Shape shape;
  for (const json::value& size : sizes) {
    json::error_code error;
    shape.push_back(size.to_number<int64_t>(error));
    if (error) fail("\"shape\" must be a list of whole numbers");
  }
  return shape;
}

Tensor read_input(const json::object& input, const Type& type,
                  std::span<const std::string_view> lists, std::string_view& binary) {
  const DType dtype = datatype_named(required(input, "datatype", text_in));
  if (type.dtype != DType::undefined && dtype != type.dtype)
    fail("its datatype is {}, but must be {}", datatype_name(dtype), datatype_name(type.dtype));
  const Shape shape = read_shape(required(input, "shape", list_in));
  if (const auto given = count_in(parameters_of(input), "binary_data_size")) {
    const auto size = static_cast<size_t>(*given);
    if (find(input, "data") != nullptr) fail(R"(it has both "data" and "binary_data_size")");
    if (size > binary.size())
      fail("\"binary_data_size\" is {}, but only {} bytes of binary data are left", size,
           binary.size());
    return from_binary(std::exchange(binary, binary.substr(size)).substr(0, size), dtype, shape);
  }
  return from_json(cut_list(required(input, "data", list_in), lists), dtype, shape,
                   type.holds_files);
}

std::vector<Input> read_inputs(const json::array& list, const std::vector<Port>& ports,
                               std::span<const std::string_view> lists, std::string_view binary) {
  std::vector<Input> inputs;
  for (const json::value& item : list) {
    const json::object& input = as_object(item, "inputs");
    const auto& [name, type, optional] =
        ports[find_port(ports, required(input, "name", text_in), "input")];
    try {
      Tensor tensor = read_input(input, type, lists, binary);
      // Triton has no scalars, so its clients send [1] for [], and [batch,1] for [batch].
      const size_t rank = type.dims ? type.dims->size() : limits::rank;
      if (rank < 2 && tensor.rank() == rank + 1 && tensor.shape().back() == 1)
        tensor = tensor.reshaped(Shape(std::span(tensor.shape().begin(), rank)));
      if (std::ranges::count(inputs, name, &Input::name) != 0) fail("it is given twice");
      inputs.emplace_back(name, std::move(tensor));
    } catch (const Error& error) {
      throw error.within("input \"" + name + '"');
    }
  }
  if (!binary.empty())
    fail("the body has {} bytes of binary data that no input takes", binary.size());
  return inputs;
}

std::vector<Wanted> read_outputs(const json::array* list, const std::vector<Port>& ports,
                                 bool binary) {
  std::vector<Wanted> wanted;
  if (list == nullptr || list->empty()) {
    for (size_t i = 0; i < ports.size(); ++i) wanted.push_back({i, binary});
    return wanted;
  }
  for (const json::value& item : *list) {
    const json::object& output = as_object(item, "outputs");
    const size_t position = find_port(ports, required(output, "name", text_in), "output");
    if (std::ranges::count(wanted, position, &Wanted::position) != 0)
      fail("output \"{}\" is asked for twice", ports[position].name);
    const json::object& parameters = parameters_of(output);
    wanted.push_back({position, flag_in(parameters, "binary_data").value_or(binary),
                      count_in(parameters, "classification").value_or(0)});
  }
  return wanted;
}

void append_output(const ServedModel& model, const Wanted& wanted, const Value& value,
                   std::string& text, std::string& binary) {
  const Port& port = model.predictor().outputs()[wanted.position];
  const std::string& name = port.name;
  try {
    if (value.kind() != Value::Kind::tensor)
      unsupported("it is {}, but the protocol has only tensors; ask for the other outputs",
                  describe(value));
    Tensor tensor = value.tensor();
    if (wanted.classes != 0) {
      const bool has_rows =
          tensor.rank() > 1 || (tensor.rank() == 1 && !model.predictor().row_mixer());
      tensor = classify(tensor, has_rows, wanted.classes, model.labels(wanted.position));
    }
    fmt::format_to(std::back_inserter(text), R"({{"name":{},"datatype":"{}","shape":{},)",
                   json_string(name), datatype_name(tensor.dtype()), to_string(tensor.shape()));
    if (wanted.binary) {
      const size_t before = binary.size();
      append_binary(tensor, binary);
      text += fmt::format(R"("parameters":{{"binary_data_size":{}}}}})", binary.size() - before);
    } else {
      text.append(R"("data":)").append(to_flat_json(tensor, port.type.holds_files)) += '}';
    }
  } catch (const Error& error) {
    throw error.within("output \"" + name + '"');
  }
}

Response encode_inference(const ServedModel& model, const std::string& id,
                          const std::vector<Wanted>& wanted, std::span<const Value> outputs) {
  std::string text = fmt::format(R"({{"model_name":{},"model_version":"{}",{}"outputs":[)",
                                 json_string(model.statistics.name), model.statistics.version, id);
  std::string binary;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (outputs[i].kind() == Value::Kind::none) continue;  // An empty optional.
    if (!text.ends_with('[')) text += ',';
    append_output(model, wanted[i], outputs[i], text, binary);
  }
  text += "]}";
  if (std::ranges::none_of(wanted, &Wanted::binary)) return {std::move(text)};
  binary.insert(0, text);
  return {.body = std::move(binary),
          .content_type = "application/octet-stream",
          .headers = fmt::format("Inference-Header-Content-Length: {}\r\n", text.size())};
}

/// With -1 for a size that varies. An unknown rank is shown as one such axis.
std::string sizes_of(const Type& type, size_t skipped) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : type.dims.value_or(Dims{-1}))
    sizes.push_back(dim.is_number() ? dim.number() : -1);
  return format_list(std::span(sizes).subspan(std::min(skipped, sizes.size())));
}

template <class Describe>
std::string list_ports(const std::vector<Port>& ports, const Describe& fields_of) {
  std::vector<std::string> items;
  for (const Port& port : ports) {
    if (is_tensor(port))
      items.push_back(
          fmt::format(R"({{"name":{},{}}})", json_string(port.name), fields_of(port.type)));
  }
  return fmt::format("[{}]", fmt::join(items, ","));
}

}  // namespace

Call decode_inference(const Request& request, const ServedModel& model) {
  const auto [text, binary] = split_body(request);
  std::vector<std::string_view> lists;
  const json::object body = parse_object(text, &lists);
  const json::object& parameters = object_in(body, "parameters");
  const Predictor& predictor = model.predictor();

  Call call{read_inputs(required(body, "inputs", list_in), predictor.inputs(), lists, binary)};
  std::vector<Wanted> wanted =
      read_outputs(list_in(body, "outputs"), predictor.outputs(),
                   flag_in(parameters, "binary_data_output").value_or(false));
  for (const Wanted& output : wanted) call.outputs.push_back(output.position);
  // Zero means no limit, and a longer time than this would overflow the clock.
  const std::chrono::microseconds timeout(count_in(parameters, "timeout").value_or(0));
  if (timeout.count() != 0 && timeout < std::chrono::years(1)) call.timeout = timeout;
  const auto id = text_in(body, "id");
  call.encode = std::bind_front(encode_inference, std::cref(model),
                                id ? R"("id":)" + json_string(*id) + ',' : "", std::move(wanted));
  return call;
}

std::string server_metadata() {
  return R"({"name":"troupe","version":")" TROUPE_VERSION R"(","extensions":["binary_tensor_data",)"
         R"("classification","model_configuration","model_repository","schedule_policy",)"
         R"("statistics","trace"]})";
}

std::string model_metadata(const ServedModel& model, std::span<const Repository::Entry> index) {
  std::vector<std::string> versions;
  for (const auto& entry : index) {
    if (entry.model && entry.name == model.statistics.name)
      versions.push_back(fmt::format("\"{}\"", entry.version));
  }
  const auto fields_of = [](const Type& type) {
    std::string fields =
        fmt::format(R"("datatype":"{}","shape":{})", datatype_name(type.dtype), sizes_of(type, 0));
    if (!type.class_names) return fields;
    std::vector<std::string> names;
    std::ranges::transform(*type.class_names, std::back_inserter(names), json_string);
    return fmt::format(R"({},"parameters":{{"classes":[{}]}})", fields, fmt::join(names, ","));
  };
  return fmt::format(R"({{"name":{},"versions":[{}],"platform":"{}","inputs":{},"outputs":{}}})",
                     json_string(model.statistics.name), fmt::join(versions, ","), model.platform,
                     list_ports(model.predictor().inputs(), fields_of),
                     list_ports(model.predictor().outputs(), fields_of));
}

std::string model_config(const ServedModel& model) {
  const Predictor& predictor = model.predictor();
  // In Triton's terms a model is batched only if every input has a batch axis and at least one
  // more.
  const bool batched =
      !predictor.row_mixer() && std::ranges::all_of(predictor.inputs(), [](const Port& port) {
        return port.type.dims && port.type.dims->size() > 1;
      });
  const auto fields_of = [&](const Type& type) {
    return fmt::format(R"("data_type":"TYPE_{}","dims":{})",
                       type.dtype == DType::string ? "STRING" : datatype_name(type.dtype),
                       sizes_of(type, batched ? 1 : 0));
  };
  return fmt::format(R"({{"name":{},"platform":"{}","backend":"troupe","max_batch_size":{},)"
                     R"("version_policy":{{"all":{{}}}},"input":{},"output":{}{}}})",
                     json_string(model.statistics.name), model.platform, batched ? INT32_MAX : 0,
                     list_ports(predictor.inputs(), fields_of),
                     list_ports(predictor.outputs(), fields_of),
                     batched ? R"(,"dynamic_batching":{"max_queue_delay_microseconds":0})" : "");
}

std::string repository_index(std::span<const Repository::Entry> index, bool only_ready) {
  std::vector<std::string> items;
  for (const auto& entry : index) {
    if (!entry.model && only_ready) continue;
    items.push_back(fmt::format(R"({{"name":{},"version":"{}","state":"{}","reason":{}}})",
                                json_string(entry.name), entry.version,
                                entry.model ? "READY" : "UNAVAILABLE", json_string(entry.reason)));
  }
  return fmt::format("[{}]", fmt::join(items, ","));
}

std::string model_statistics(std::span<const Repository::Entry> index, std::string_view name,
                             std::string_view version) {
  std::vector<std::string> items;
  for (const auto& entry : index) {
    if (entry.model && (name.empty() || name == entry.name) &&
        (version.empty() || version == std::to_string(entry.version))) {
      items.push_back(entry.statistics->json());
    }
  }
  return fmt::format(R"({{"model_stats":[{}]}})", fmt::join(items, ","));
}

}  // namespace troupe::serve
