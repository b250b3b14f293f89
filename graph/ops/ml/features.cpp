// The operators that rescale and arrange features and scores.
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "graph/ops/ml/ml.hpp"

namespace troupe::ml {
namespace {

using Row = std::span<const float>;
using Result = std::span<float>;

void keep_rows_before_last_axis(Inference& in) {
  in.keep_rows_unless([&](size_t input, size_t rows) { return rows + 1 == in.rank(input); });
}

struct AsMatrix final : Operator {
  std::optional<int64_t> width;

  explicit AsMatrix(std::optional<int64_t> columns) : Operator({.view = true}), width(columns) {}

  void infer(Inference& in) const override {
    in.require_rank(0, 1, width ? 2 : limits::rank);
    Dims dims = in.dims(0);
    if (width && differ(dims.back(), *width)) {
      fail("the input is {}, but the model takes {} features", describe(in.input(0)), *width);
    }
    if (dims.size() == 1) dims.insert(dims.begin(), 1);
    in.output().dims = std::move(dims);
    in.keep_rows();
  }

  void run(const Invocation& /*call*/) const override {}
};

struct Rows final : Operator {
  RowFunction function;

  explicit Rows(RowFunction given) : function(std::move(given)) {}

  void infer(Inference& in) const override {
    in.require_float32(0);
    in.require_rank(0, 1);
    Dims dims = in.dims(0);
    if (function.width) dims.back() = *function.width;
    in.output().dims = std::move(dims);
    keep_rows_before_last_axis(in);
  }

  void run(const Invocation& call) const override {
    const auto from = call.in(0).elements<const float>();
    const auto to = call.out().elements<float>();
    const auto n = static_cast<size_t>(call.in(0).shape().back());
    const auto m = static_cast<size_t>(call.out().shape().back());
    call.workers.for_ranges(
        static_cast<int64_t>(to.size() / m), 10 + function.ns * static_cast<double>(n),
        [&](int64_t first, int64_t last, Scratch&) {
          for (auto row = static_cast<size_t>(first); std::cmp_less(row, last); ++row) {
            function.apply(from.subspan(row * n, n), to.subspan(row * m, m));
          }
        });
  }
};

/// An operator that changes each element by itself and keeps its type. `Rule` checks the input
/// and changes a row.
template <class Rule>
struct EachFeature final : Operator {
  Rule rule;

  explicit EachFeature(AttributeReader& attributes)
      : Operator({.in_place = {0}}), rule(attributes) {}

  void infer(Inference& in) const override {
    const DType dtype = in.dtype(0);
    if (dtype != DType::float32 && dtype != DType::float64 && dtype != DType::int64 &&
        dtype != DType::int32) {
      fail("the input is {}, but must be float32, float64, int32 or int64", describe(in.input(0)));
    }
    in.require_rank(0, 1);
    in.output().dims = in.dims(0);
    rule.check(in);
  }

  template <class T>
  void apply(const Invocation& call) const {
    const int64_t width = call.out().shape().back();
    const T* from = call.in(0).data<T>();
    T* to = call.out().data<T>();
    call.workers.for_ranges(call.out().count() / width, static_cast<double>(width),
                            [&](int64_t first, int64_t last, Scratch&) {
                              for (int64_t at = first * width; at < last * width; at += width) {
                                rule.apply(from + at, to + at, width);
                              }
                            });
  }

  void run(const Invocation& call) const override {
    switch (call.out().dtype()) {
      case DType::float32: return apply<float>(call);
      case DType::float64: return apply<double>(call);
      case DType::int32: return apply<int32_t>(call);
      default: return apply<int64_t>(call);
    }
  }
};

struct Binarize {
  double threshold;

  explicit Binarize(AttributeReader& attributes) : threshold(attributes.real("threshold", 0)) {}
  static void check(Inference& in) { in.keep_rows(); }

  template <class T>
  void apply(const T* x, T* y, int64_t width) const {
    for (int64_t i = 0; i < width; ++i) y[i] = static_cast<double>(x[i]) > threshold ? 1 : 0;
  }
};

struct Impute {
  Floats reals;
  Ints integers;
  float missing_real;
  int64_t missing_integer;

  explicit Impute(AttributeReader& attributes)
      : reals(floats(attributes, "imputed_value_floats")),
        integers(attributes.integers("imputed_value_int64s")),
        missing_real(attributes.real("replaced_value_float", 0)),
        missing_integer(attributes.integer("replaced_value_int64", 0)) {}

  void check(Inference& in) const {
    const int64_t count = is_floating(in.dtype(0)) ? std::ssize(reals) : std::ssize(integers);
    if (count == 0 || (count != 1 && differ(in.dims(0).back(), count))) {
      fail("it has {} values to put into {}", count, describe(in.input(0)));
    }
    count == 1 ? in.keep_rows() : keep_rows_before_last_axis(in);
  }

  template <class T>
  void apply(const T* x, T* y, int64_t width) const {
    const auto fill = [&](const auto& values, const auto& is_missing) {
      const int64_t step = values.size() == 1 ? 0 : 1;
      for (int64_t i = 0; i < width; ++i) {
        y[i] = is_missing(x[i]) ? static_cast<T>(values[static_cast<size_t>(i * step)]) : x[i];
      }
    };
    if constexpr (std::is_integral_v<T>) {
      fill(integers, [&](T value) { return value == missing_integer; });
    } else if (std::isnan(missing_real)) {
      fill(reals, [](T value) { return std::isnan(value); });
    } else {
      fill(reals, [&](T value) { return value == missing_real; });
    }
  }
};

void divide(Row row, float divisor, Result result) {
  if (divisor == 0) divisor = 1;
  std::ranges::transform(row, result.begin(), [=](float x) { return x / divisor; });
}

Definition normalizer(AttributeReader& attributes) {
  enum class Norm : uint8_t { max, l1, l2 };
  const auto norm = attributes.choice<Norm>("norm", {"MAX", "L1", "L2"});
  const auto apply = [norm](Row row, Result result) {
    if (norm == Norm::max) return divide(row, std::ranges::max(row), result);
    double sum = 0;
    for (const double x : row) sum += norm == Norm::l1 ? std::abs(x) : x * x;
    divide(row, static_cast<float>(norm == Norm::l1 ? sum : std::sqrt(sum)), result);
  };
  return [=](Expansion& e) -> ValueIds {
    return {add_rows(e, "Normalizer", add_cast(e, e.source().input(0)), {apply})};
  };
}

Definition scaler(AttributeReader& attributes) {
  return [offset = floats(attributes, "offset"),
          scale = floats(attributes, "scale")](Expansion& e) -> ValueIds {
    ValueId x = add_cast(e, e.source().input(0));
    if (!offset.empty()) x = e.add("Sub", {x, add_vector(e, offset)});
    return {scale.empty() ? x : e.add("Mul", {x, add_vector(e, scale)})};
  };
}

ValueIds array_feature_extractor(Expansion& e) {
  return {e.add("Gather",
                {add_matrix(e, e.source().input(0)), add_reshape(e, e.source().input(1), {-1})},
                {{"axis", int64_t{-1}}})};
}

Definition feature_vectorizer(AttributeReader& attributes) {
  return [widths = attributes.integers("inputdimensions")](Expansion& e) -> ValueIds {
    const ValueIds& inputs = e.source().inputs;
    if (widths.size() != inputs.size() || std::ranges::min(widths) < 0) {
      fail("inputdimensions {} does not fit its {} inputs", format_list(widths), inputs.size());
    }
    ValueIds parts;
    for (size_t i = 0; i < inputs.size(); ++i) {
      // An input of another width is cut short, or is padded with zeros.
      const ValueId rows = e.add("Flatten", {add_matrix(e, add_cast(e, inputs[i]))});
      const ValueId padded = e.add("Pad", {rows, e.integers({0, 0, 0, widths[i]})});
      parts.push_back(add_slice(e, padded, 1, 0, widths[i]));
    }
    return {e.add("Concat", parts, {{"axis", int64_t{1}}})};
  };
}

/// Softmax in which a score of zero stays zero.
void softmax_zero(Row row, Result result) {
  const float top = std::ranges::max(row);
  std::ranges::transform(row, result.begin(),
                         [=](float x) { return std::abs(x) > 1e-7F ? std::exp(x - top) : 0.0F; });
  divide(result, std::accumulate(result.begin(), result.end(), 0.0F), result);
}

/// The quantile of the normal distribution, by Newton's method on the logarithm of its tail.
float probit(float p) {
  const double tail = std::min<double>(p, 1.0 - p);
  double z = std::sqrt(-2 * std::log(tail));
  for (int step = 0; step < 7 && std::isfinite(z); ++step) {
    const double mass = std::erfc(z / std::numbers::sqrt2) / 2;
    z += std::log(mass / tail) * mass * std::exp(z * z / 2) * std::sqrt(2 * std::numbers::pi);
  }
  return static_cast<float>(p < 0.5F ? -z : z);
}

void probit_row(Row row, Result result) { std::ranges::transform(row, result.begin(), probit); }

}  // namespace

Tensor one_list_of(AttributeReader& attributes, std::string_view strings, std::string_view integers,
                   std::string_view reals) {
  std::vector<Tensor> given{to_tensor(attributes.find<Strings>(strings).value_or(Strings{})),
                            to_tensor(attributes.integers(integers)),
                            to_tensor(floats(attributes, reals))};
  std::erase_if(given, [](const Tensor& list) { return list.count() == 0; });
  if (given.size() != 1) {
    fail(R"(it must have exactly one of "{}", "{}"{})", strings, integers,
         reals.empty() ? "" : fmt::format(", \"{}\"", reals));
  }
  return given[0];
}

ValueId add_matrix(Expansion& e, ValueId x) {
  return e.add("AsMatrix", {x}, {}, std::make_shared<const AsMatrix>(std::nullopt));
}

ValueId add_features(Expansion& e, ValueId x, int64_t width) {
  return e.add("AsMatrix", {add_cast(e, x)}, {{"width", width}},
               std::make_shared<const AsMatrix>(width));
}

ValueId add_rows(Expansion& e, std::string type, ValueId x, RowFunction function) {
  return add_unique(e, std::move(type), {x}, std::make_shared<const Rows>(std::move(function)));
}

PostTransform::PostTransform(AttributeReader& attributes)
    : kind_(attributes.choice<Kind>("post_transform",
                                    {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"})) {}

ValueId PostTransform::add(Expansion& e, ValueId scores) const {
  switch (kind_) {
    case Kind::softmax: return e.add("Softmax", {scores});
    case Kind::logistic: return e.add("Sigmoid", {scores});
    case Kind::softmax_zero: return add_rows(e, "SoftmaxZero", scores, {softmax_zero});
    case Kind::probit: return add_rows(e, "Probit", scores, {.apply = probit_row, .ns = 500});
    default: return scores;
  }
}

ValueId add_labels(Expansion& e, ValueId scores, const Tensor& labels) {
  const ValueId best = e.add("ArgMax", {scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  const bool are_positions =
      labels.dtype() == DType::int64 &&
      std::ranges::equal(labels.elements<int64_t>(), std::views::iota(int64_t{0}, labels.count()));
  return are_positions ? best : e.add("Gather", {e.constant(labels), best});
}

ZipMap::ZipMap(AttributeReader& attributes) : Operator({.in_place = {0}, .tiled = false}) {
  const Tensor labels = one_list_of(attributes, "classlabels_strings", "classlabels_int64s");
  Strings names;
  for (int64_t i = 0; i < labels.count(); ++i) {
    names.push_back(labels.dtype() == DType::string ? std::string(labels.string_at(i))
                                                    : std::to_string(labels.data<int64_t>()[i]));
  }
  names_ = std::make_shared<const Strings>(std::move(names));
}

void ZipMap::infer(Inference& in) const {
  in.output().dtype = DType::float32;
  in.output().class_names = names_;
  in.require_float32(0);
  in.require_rank(0, 1, 2);
  if (differ(in.dims(0).back(), std::ssize(*names_))) {
    fail("the scores are {}, but there are {} classes", describe(in.input(0)), names_->size());
  }
  in.output().dims = in.dims(0);
  keep_rows_before_last_axis(in);
}

void ZipMap::run(const Invocation& call) const {
  std::memmove(call.out().data(), call.in(0).data(), call.out().bytes());
}

std::vector<OpSpec> feature_ops() {
  return {
      composite("ai.onnx.ml.ArrayFeatureExtractor", 2, 2, array_feature_extractor),
      spec<EachFeature<Binarize>>("ai.onnx.ml.Binarizer", 1, 1),
      composite("ai.onnx.ml.FeatureVectorizer", 1, OpSpec::any, feature_vectorizer),
      spec<EachFeature<Impute>>("ai.onnx.ml.Imputer", 1, 1),
      composite("ai.onnx.ml.Normalizer", 1, 1, normalizer),
      composite("ai.onnx.ml.Scaler", 1, 1, scaler),
      spec<ZipMap>("ai.onnx.ml.ZipMap", 1, 1),
  };
}

}  // namespace troupe::ml
