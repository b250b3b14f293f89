#include "graph/ops/nested.hpp"

#include "graph/graph.hpp"
#include "graph/ops/strings.hpp"

namespace troupe {

std::vector<Value> run_nested(const std::shared_ptr<const Op>& op, std::span<const Value> inputs,
                              size_t outputs, const Invocation& call) {
  std::vector<Type> types(inputs.size());
  std::vector<const Type*> given_types(inputs.size());
  std::vector<const Value*> given(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].kind() == Value::Kind::none) continue;
    given[i] = &inputs[i];
    given_types[i] = &(types[i] = Type::holding(inputs[i].tensor()));
  }
  Inference in(given_types, outputs);
  in.adaptable = std::ranges::count(types, DType::string, &Type::dtype) != 0;
  apply_rule(*op, in);
  const auto adapted = in.adaptation == Inference::Adaptation::none ? op : on_string_codes(op, in);
  std::vector<Value> results(outputs);
  for (size_t i = 0; i < outputs && !adapted->traits().dynamic; ++i) {
    results[i] = call.memory.tensor(in.output(i).dtype, in.output(i).shape());
  }
  invoke(dynamic_cast<const Operator&>(*adapted), {given, results, call.workers, call.memory});
  return results;
}

}  // namespace troupe
