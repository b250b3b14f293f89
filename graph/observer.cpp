#include "graph/observer.hpp"

#include <array>

#include "graph/program.hpp"
#include "memory/lease.hpp"

namespace troupe {

std::string_view NodeInfo::input_name(size_t i) const {
  return inputs[i] == no_value ? std::string_view() : program->names[inputs[i]];
}

std::string_view NodeInfo::output_name(size_t i) const { return program->names[outputs[i]]; }

const Value& Values::omitted() {
  static const Value none;
  return none;
}

std::string_view name_of(Envelope::Kind kind) {
  constexpr std::array names{"admit", "inputs", "fork", "join", "release", "reply"};
  return names.at(static_cast<size_t>(kind));
}

std::optional<size_t> Message::search_lease(const Tensor& tensor) const {
  return run->lease->offset_of(tensor.data());
}

}  // namespace troupe
