#include "graph/remote.hpp"

#include <xxhash.h>

#include <unordered_map>

#include "memory/names.hpp"

namespace troupe {
namespace {

class Digest {
 public:
  void add(const Graph& graph) {
    // Values are known by the order in which they are met, as their ids depend on dead ones.
    std::unordered_map<ValueId, size_t> numbers;
    const auto add_value = [&](ValueId value) {
      const auto [entry, added] = numbers.try_emplace(value, numbers.size());
      add(std::to_string(entry->second));
      if (added && graph.constant(value) != nullptr) add(*graph.constant(value));
    };
    std::ranges::for_each(graph.inputs, add_value);
    for (const Node& node : graph.nodes) {
      add(node.type);
      std::ranges::for_each(node.inputs, add_value);
      std::ranges::for_each(node.outputs, add_value);
      for (const auto& [name, attribute] : node.attributes) {
        if (name != "identity") add(Constant(to_tensor(attribute)));
      }
      for (const Graph& subgraph : node.subgraphs) add(subgraph);
    }
    for (const auto& output : graph.outputs) add_value(output.value);
  }

  uint64_t hash = 0;

 private:
  void add(std::string_view bytes) {
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  }

  void add(const Constant& constant) {
    constexpr size_t sample = 4096;
    constexpr size_t samples = 16;
    add(to_string(constant.shape()));
    const Constant::FileRange* range = constant.file_range();
    const Tensor whole = range == nullptr ? constant.read() : Tensor();
    const size_t size =
        range == nullptr ? whole.bytes() : byte_size(constant.dtype(), constant.shape());
    const size_t stride = std::max(sample, size / samples);
    for (size_t offset = 0; offset < size; offset += stride) {
      std::string bytes(std::min(sample, size - offset), '\0');
      if (range == nullptr) {
        std::copy_n(whole.data<char>() + offset, bytes.size(), bytes.data());
      } else {
        range->file->read(range->offset + offset, std::as_writable_bytes(std::span(bytes)));
      }
      add(bytes);
    }
  }
};

}  // namespace

Address Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = trimmed(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto port = parse_number<uint16_t>(trimmed(text.substr(colon + 1)));
  if (colon == std::string_view::npos || host.empty() || port.value_or(0) == 0) {
    fail("\"{}\" is not an address such as 127.0.0.1:9000", text);
  }
  return {std::string(host), *port};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

uint64_t fingerprint(const Graph& graph) {
  Digest digest;
  digest.add(graph);
  return digest.hash;
}

uint64_t fingerprint(const Ints& numbers) {
  return XXH3_64bits(numbers.data(), std::span(numbers).size_bytes());
}

Node RemoteCall::node() const {
  return {.type = "Remote",
          .label = "call to " + address.text(),
          .op = std::make_shared<const RemoteCall>(*this)};
}

void RemoteCall::infer(Inference& in) const {
  std::unordered_map<uint64_t, Dim> sizes;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& given = in.input(i).dims;
    const Dims declared = inputs_[i].dims.value_or(Dims{});
    for (size_t axis = 0; given && axis < std::min(given->size(), declared.size()); ++axis) {
      sizes.emplace(declared[axis].hash(), (*given)[axis]);
    }
  }
  in.outputs = outputs_;
  for (Type& output : in.outputs) {
    for (size_t axis = 0; output.dims && axis < output.dims->size(); ++axis) {
      Dim& dim = (*output.dims)[axis];
      dim = dim.substitute([&](const Dim& symbol) {
        return sizes.try_emplace(symbol.hash(), Dim::size()).first->second;
      });
    }
  }
  in.keep_rows_unless([&](size_t /*input*/, size_t axis) { return !keeps_rows_ || axis != 0; });
}

std::unique_ptr<Control::Activation> RemoteCall::activate(std::span<const Type> /*outputs*/) const {
  fail("it is not connected to a network");
}

}  // namespace troupe
