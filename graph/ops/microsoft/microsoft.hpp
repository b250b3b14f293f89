// com.microsoft: what ONNX Runtime's optimisers and quantisers write into users' files. They are
// written out with standard operators, which the passes then fuse in Troupe's own way.
#pragma once

#include "graph/ops/definition.hpp"

namespace troupe::microsoft {

std::vector<OpSpec> fused_ops();
std::vector<OpSpec> quantized_ops();
std::vector<OpSpec> tokenizer_ops();
std::vector<OpSpec> transformer_ops();

/// A transpose that is given for any rank, which a pass replaces once the rank is known.
class MoveAxis final : public Operator {
 public:
  MoveAxis(int64_t from, int64_t to) : from_(from), to_(to) {}

  [[nodiscard]] Ints order(size_t rank) const;
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  int64_t from_;
  int64_t to_;
};

ValueId add_moved_axis(Expansion& e, ValueId x, int64_t from, int64_t to);

/// The source node's attributes but for these, for the standard operator that it is a form of.
Attributes attributes_without(const Expansion& e, std::initializer_list<const char*> names);
/// Checks the attributes that an operator shares with a standard one.
void read_as(std::string_view type, AttributeReader& attributes);

}  // namespace troupe::microsoft
