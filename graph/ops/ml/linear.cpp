// Linear models and support vector machines, written out as products.
#include <cmath>
#include <numeric>

#include "graph/kernels/distance.hpp"
#include "graph/ops/ml/ml.hpp"

namespace troupe::ml {
namespace {

using Row = std::span<const float>;
using Result = std::span<float>;

/// `elements` as a matrix of `rows` rows.
Tensor matrix_of(const Floats& elements, int64_t rows, std::string_view name) {
  if (rows < 1 || elements.empty() || std::ssize(elements) % rows != 0) {
    fail("{} has {} items, which do not make {} rows", name, elements.size(), rows);
  }
  return Tensor::of({rows, std::ssize(elements) / rows}, elements);
}

ValueId add_columns(Expansion& e, const Tensor& rows) {
  return add_transpose(e, e.constant(rows), {1, 0});
}

/// Scores with a row of coefficients and an intercept for each.
struct LinearScores {
  Tensor coefficients;
  Floats intercepts;

  LinearScores(const Floats& given, Floats offsets, int64_t scores)
      : coefficients(matrix_of(given, scores, "coefficients")), intercepts(std::move(offsets)) {
    if (intercepts.size() > 1 && std::ssize(intercepts) != scores) {
      fail("it has {} intercepts for {} scores", intercepts.size(), scores);
    }
  }

  ValueId add(Expansion& e, ValueId x) const {
    const ValueId rows = add_features(e, x, coefficients.shape()[1]);
    const ValueId sums = e.add("MatMul", {rows, add_columns(e, coefficients)});
    return intercepts.empty() ? sums : e.add("Add", {sums, add_vector(e, intercepts)});
  }
};

/// One margin as the scores of two classes.
ValueId add_mirrored(Expansion& e, ValueId margin) {
  return e.add("Mul", {margin, add_vector(e, Floats{-1, 1})});
}

Definition linear_regressor(AttributeReader& attributes) {
  const int64_t targets = attributes.integer("targets", 1);
  return [model = LinearScores(floats(attributes, "coefficients"), floats(attributes, "intercepts"),
                               targets),
          post = PostTransform(attributes)](Expansion& e) -> ValueIds {
    return {post.add(e, model.add(e, e.source().input(0)))};
  };
}

Definition classify_with(const LinearScores& model, const Tensor& labels, PostTransform post) {
  return [=](Expansion& e) -> ValueIds {
    ValueId scores = model.add(e, e.source().input(0));
    if (model.coefficients.shape()[0] != labels.count()) scores = add_mirrored(e, scores);
    return {add_labels(e, scores, labels), post.add(e, scores)};
  };
}

Definition linear_classifier(AttributeReader& attributes) {
  attributes.flag("multi_class");  // It says how the model was trained.
  const Tensor labels = one_list_of(attributes, "classlabels_strings", "classlabels_ints");
  const Floats intercepts = floats(attributes, "intercepts");
  const int64_t scores = labels.count() == 2 && intercepts.size() == 1 ? 1 : labels.count();
  return classify_with({floats(attributes, "coefficients"), intercepts, scores}, labels,
                       PostTransform(attributes));
}

struct SquaredDistances final : Operator {
  void infer(Inference& in) const override {
    for (const size_t i : {0U, 1U}) {
      in.require_float32(i);
      in.require_rank(i, 2, 2);
    }
    if (differ(in.dims(0)[1], in.dims(1)[0])) {
      fail("the input {} has not {} features", to_string(in.dims(0)), to_string(in.dims(1)[0]));
    }
    in.output().dims = Dims{in.dims(0)[0], in.dims(1)[1]};
    in.multiply_adds = product(in.dims(0)) * in.dims(1)[1] * 2;
    in.keep_rows_unless([](size_t input, size_t rows) { return input != 0 || rows != 0; });
  }

  void run(const Invocation& call) const override {
    const Shape& out = call.out().shape();
    squared_distances(call.in(0).data<float>(), call.in(1).data<float>(), call.out().data<float>(),
                      out[0], out[1], call.in(0).shape()[1], call.workers);
  }
};

/// The kernel function of each row and each support vector.
class SupportVectors {
 public:
  SupportVectors(AttributeReader& attributes, int64_t count)
      : kernel_(attributes.choice<Kernel>("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"})),
        parameters_(floats(attributes, "kernel_params")) {
    parameters_.resize(3);
    const Floats vectors = floats(attributes, "support_vectors");
    if (count != 0) vectors_ = matrix_of(vectors, count, "support_vectors");
  }

  ValueId add(Expansion& e, ValueId x) const {
    const float gamma = parameters_[0];
    const auto parameter = [&](size_t i) { return e.constant(Tensor::scalar(parameters_[i])); };
    const ValueId rows = add_features(e, x, vectors_.shape()[1]);
    const ValueId points = add_columns(e, vectors_);
    if (kernel_ == Kernel::rbf) {
      return e.add("Exp", {add_scaled(e, add_squared_distances(e, rows, points), -gamma)});
    }
    const ValueId dots = e.add("MatMul", {rows, points});
    if (kernel_ == Kernel::linear) return dots;
    const ValueId shifted = e.add("Add", {add_scaled(e, dots, gamma), parameter(1)});
    return kernel_ == Kernel::poly ? e.add("Pow", {shifted, parameter(2)})
                                   : e.add("Tanh", {shifted});
  }

 private:
  enum class Kernel : uint8_t { linear, poly, rbf, sigmoid };

  Kernel kernel_;
  Floats parameters_;
  Tensor vectors_;
};

Definition svm_regressor(AttributeReader& attributes) {
  const int64_t count = attributes.integer("n_supports", 0);
  const LinearScores model(floats(attributes, "coefficients"), floats(attributes, "rho"), 1);
  return [=, vectors = SupportVectors(attributes, count), one_class = attributes.flag("one_class"),
          post = PostTransform(attributes)](Expansion& e) -> ValueIds {
    const ValueId x = e.source().input(0);
    const ValueId score = model.add(e, count == 0 ? x : vectors.add(e, x));
    if (!one_class) return {post.add(e, score)};
    const auto number = [&](float value) { return e.constant(Tensor::scalar(value)); };
    return {e.add("Where", {e.add("Greater", {score, number(0)}), number(1), number(-1)})};
  };
}

/// Calls `visit(pair, i, j)` for each pair of classes, in the order that their decisions are in.
template <class Visit>
void for_pairs(size_t classes, const Visit& visit) {
  for (size_t i = 0, pair = 0; i < classes; ++i) {
    for (size_t j = i + 1; j < classes; ++j) visit(pair++, i, j);
  }
}

/// From kernel values to a decision for each pair of classes, which is positive for the first.
/// Class `i` has the support vectors from `starts[i]`, with a row of coefficients for each rival.
RowFunction pairwise_decisions(std::vector<size_t> starts, Floats coefficients, Floats rho) {
  const auto pairs = std::ssize(rho);
  const auto ns = static_cast<double>(starts.size()) * 0.3;
  const auto apply = [starts = std::move(starts), coefficients = std::move(coefficients),
                      rho = std::move(rho)](Row kernel, Result decisions) {
    const auto dot = [&](size_t own, size_t row) {
      const Row part = kernel.subspan(starts[own], starts[own + 1] - starts[own]);
      const float* factors = coefficients.data() + row * kernel.size() + starts[own];
      return std::transform_reduce(part.begin(), part.end(), factors, 0.0, std::plus<>(),
                                   [](double a, double b) { return a * b; });
    };
    for_pairs(starts.size() - 1, [&](size_t pair, size_t i, size_t j) {
      decisions[pair] = static_cast<float>(dot(i, j - 1) + dot(j, i) + rho[pair]);
    });
  };
  return {apply, pairs, ns};
}

void count_votes(Row decisions, Result votes) {
  std::ranges::fill(votes, 0.0F);
  for_pairs(votes.size(),
            [&](size_t pair, size_t i, size_t j) { ++votes[decisions[pair] > 0 ? i : j]; });
}

/// The class probabilities that agree best with those of each pair: the second method of Wu, Lin
/// and Weng (2004), stopped where LIBSVM stops it so that the results are scikit-learn's.
void couple(Row first_wins, Result result) {
  const size_t k = result.size();
  std::vector<double> q(k * k);
  for_pairs(k, [&](size_t pair, size_t i, size_t j) {
    const double r = std::clamp<double>(first_wins[pair], 1e-7, 1 - 1e-7);
    q[i * k + i] += (1 - r) * (1 - r);
    q[j * k + j] += r * r;
    q[i * k + j] = q[j * k + i] = -r * (1 - r);
  });
  std::vector<double> p(k, 1 / static_cast<double>(k));
  std::vector<double> qp(k);
  const auto multiply = [&] {
    for (size_t i = 0; i < k; ++i) qp[i] = std::inner_product(p.begin(), p.end(), &q[i * k], 0.0);
  };
  const auto objective = [&] { return std::inner_product(p.begin(), p.end(), qp.begin(), 0.0); };
  for (size_t sweep = 0; sweep < std::max<size_t>(100, k); ++sweep) {
    multiply();
    const auto settled = [&, goal = objective()](double x) {
      return std::abs(x - goal) < 0.005 / static_cast<double>(k);
    };
    if (std::ranges::all_of(qp, settled)) break;
    for (size_t i = 0; i < k; ++i) {
      const double step = (objective() - qp[i]) / q[i * k + i];
      p[i] += step;
      for (size_t j = 0; j < k; ++j) {
        qp[j] = (qp[j] + step * q[i * k + j]) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
  std::ranges::transform(p, result.begin(), [](double x) { return static_cast<float>(x); });
}

Definition svm_classifier(AttributeReader& attributes) {
  const Tensor labels = one_list_of(attributes, "classlabels_strings", "classlabels_ints");
  const Floats coefficients = floats(attributes, "coefficients");
  const Floats rho = floats(attributes, "rho");
  const Floats slopes = floats(attributes, "prob_a");
  const Floats offsets = floats(attributes, "prob_b");
  const PostTransform post(attributes);
  std::vector<size_t> starts{0};
  for (const int64_t count : attributes.integers("vectors_per_class")) {
    if (count < 0 || count > INT32_MAX) fail("vectors_per_class holds {}", count);
    starts.push_back(starts.back() + static_cast<size_t>(count));
  }
  const SupportVectors vectors(attributes, static_cast<int64_t>(starts.back()));
  if (starts.back() == 0) return classify_with({coefficients, rho, labels.count()}, labels, post);

  const auto classes = static_cast<size_t>(labels.count());
  const size_t pairs = classes * (classes - 1) / 2;
  if (classes < 2 || starts.size() != classes + 1 || rho.size() != pairs ||
      coefficients.size() != (classes - 1) * starts.back() || slopes.size() != offsets.size() ||
      (!slopes.empty() && slopes.size() != pairs)) {
    fail("vectors_per_class, coefficients, rho, prob_a and prob_b do not fit {} classes", classes);
  }
  return [=](Expansion& e) -> ValueIds {
    const ValueId decisions = add_rows(e, "Decisions", vectors.add(e, e.source().input(0)),
                                       pairwise_decisions(starts, coefficients, rho));
    const ValueId votes = add_rows(e, "Votes", decisions, {count_votes, labels.count()});
    ValueId scores = pairs == 1 ? add_mirrored(e, decisions) : decisions;
    if (!slopes.empty()) {
      const ValueId odds =
          e.add("Add", {e.add("Mul", {decisions, add_vector(e, slopes)}), add_vector(e, offsets)});
      scores = add_rows(e, "Couple", e.add("Sigmoid", {e.add("Neg", {odds})}),
                        {couple, labels.count(), 100});
    }
    return {add_labels(e, votes, labels), post.add(e, scores)};
  };
}

}  // namespace

ValueId add_squared_distances(Expansion& e, ValueId x, ValueId points) {
  return e.add("SquaredDistances", {x, points}, {}, std::make_shared<const SquaredDistances>());
}

std::vector<OpSpec> linear_ops() {
  return {
      composite("ai.onnx.ml.LinearClassifier", 1, 1, linear_classifier, 2),
      composite("ai.onnx.ml.LinearRegressor", 1, 1, linear_regressor),
      composite("ai.onnx.ml.SVMClassifier", 1, 1, svm_classifier, 2),
      composite("ai.onnx.ml.SVMRegressor", 1, 1, svm_regressor),
  };
}

}  // namespace troupe::ml
