// ai.onnx.ml: what scikit-learn, XGBoost and LightGBM are exported with. A model's input is a
// matrix with a row for each sample and a column for each feature.
#pragma once

#include <span>

#include "graph/ops/definition.hpp"

namespace troupe::ml {

std::vector<OpSpec> encoder_ops();
std::vector<OpSpec> feature_ops();
std::vector<OpSpec> linear_ops();
std::vector<OpSpec> tree_ops();

using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

inline Floats floats(AttributeReader& attributes, std::string_view name) {
  return attributes.find<Floats>(name).value_or(Floats{});
}

/// The one of these list attributes that is given and is not empty, as a vector.
Tensor one_list_of(AttributeReader& attributes, std::string_view strings, std::string_view integers,
                   std::string_view reals = {});

/// `x`, or a matrix of one row if it is a vector.
ValueId add_matrix(Expansion& e, ValueId x);
/// The same as float32, after checking that it has `width` columns.
ValueId add_features(Expansion& e, ValueId x, int64_t width);

/// A function of each row of a float32 tensor.
struct RowFunction {
  std::function<void(std::span<const float> row, std::span<float> result)> apply;
  /// The length of a result, if it is not that of the row.
  std::optional<int64_t> width;
  /// An estimate of the time for each element of a row.
  double ns = 4;
};

ValueId add_rows(Expansion& e, std::string type, ValueId x, RowFunction function);
/// The squared distance from each row of `x` to each column of `points`.
ValueId add_squared_distances(Expansion& e, ValueId x, ValueId points);

/// What a model's raw scores go through.
class PostTransform {
 public:
  explicit PostTransform(AttributeReader& attributes);
  [[nodiscard]] bool is_none() const { return kind_ == Kind::none; }
  ValueId add(Expansion& e, ValueId scores) const;

 private:
  enum class Kind : uint8_t { none, softmax, logistic, softmax_zero, probit };
  Kind kind_;
};

/// For each row of `scores`, the one of `labels` whose score is the first of the greatest.
ValueId add_labels(Expansion& e, ValueId scores, const Tensor& labels);

/// Passes on a classifier's scores, with the names of the classes in their type.
class ZipMap final : public Operator {
 public:
  explicit ZipMap(AttributeReader& attributes);
  void infer(Inference& in) const override;
  void run(const Invocation& call) const override;

 private:
  std::shared_ptr<const Strings> names_;
};

}  // namespace troupe::ml
