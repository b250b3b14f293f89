#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>
#include <random>

#include "graph/ops/registry.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

/// A model of one node, which takes any value.
Model model_with(const std::string& type, Attributes attributes, size_t outputs = 1,
                 Type input = {}) {
  auto graph = std::make_shared<Graph>();
  graph->inputs = {graph->add_value("x", std::move(input))};
  Node& node = graph->nodes.emplace_back(
      make_node("ai.onnx.ml." + type, graph->inputs, std::move(attributes)));
  for (size_t i = 0; i < outputs; ++i) {
    node.outputs.push_back(graph->add_value(std::to_string(i)));
    graph->outputs.push_back({std::to_string(i), node.outputs.back()});
  }
  return Model(graph);
}

Outputs run_one(const std::string& type, Attributes attributes, const Value& x,
                size_t outputs = 1) {
  return Engine()
      .compile(model_with(type, std::move(attributes), outputs, Type::of(x)))
      .run({Input("x", x)});
}

Tensor matrix(int64_t rows, const Floats& elements) {
  return Tensor::of({rows, std::ssize(elements) / rows}, elements);
}

Tensor words(const Strings& elements) { return Tensor::strings({std::ssize(elements)}, elements); }

/// Random trees with every kind of branch, and the plainest way to walk them.
struct RandomForest {
  static constexpr int64_t features = 4;
  static constexpr int64_t targets = 3;
  static constexpr std::array<float, 8> numbers{-INFINITY, -1, -0.0F, 0, 0.5F, 1, INFINITY, NAN};

  std::mt19937 random;
  Ints trees, ids, columns, if_true, if_false, if_missing, roots;
  Ints leaf_trees, leaf_ids, leaf_targets;
  Floats thresholds, weights;
  Strings modes;

  explicit RandomForest(unsigned seed) : random(seed) {
    for (int64_t tree = 0, count = 1 + pick(20); tree < count; ++tree) {
      roots.push_back(grow(tree, pick(14), seed % 2 == 0));
    }
  }

  int64_t pick(int64_t count) { return static_cast<int64_t>(random()) % count; }
  float number() { return numbers[random() % numbers.size()]; }

  int64_t grow(int64_t tree, int64_t depth, bool one_target) {
    static const Strings branches{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                  "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    const auto id = std::ssize(ids);
    trees.push_back(tree);
    ids.push_back(id);
    columns.push_back(pick(features));
    thresholds.push_back(number());
    if_missing.push_back(pick(2));
    modes.push_back(depth <= 0 ? "LEAF" : branches[random() % branches.size()]);
    if_true.push_back(0);
    if_false.push_back(0);
    for (int64_t left = depth > 0 ? 0 : (one_target ? 1 : pick(3)); left > 0; --left) {
      leaf_trees.push_back(tree);
      leaf_ids.push_back(id);
      leaf_targets.push_back(one_target ? tree % targets : pick(targets));
      weights.push_back(static_cast<float>(pick(64) - 32));
    }
    if (depth <= 0) return id;
    const int64_t yes = grow(tree, depth - 1, one_target);
    const int64_t no = grow(tree, depth - 1 - pick(8), one_target);
    if_true[static_cast<size_t>(id)] = yes;
    if_false[static_cast<size_t>(id)] = no;
    return id;
  }

  [[nodiscard]] Attributes attributes(const std::string& aggregate) const {
    return {{"nodes_treeids", trees},         {"nodes_nodeids", ids},
            {"nodes_featureids", columns},    {"nodes_values", thresholds},
            {"nodes_modes", modes},           {"nodes_truenodeids", if_true},
            {"nodes_falsenodeids", if_false}, {"nodes_missing_value_tracks_true", if_missing},
            {"target_treeids", leaf_trees},   {"target_nodeids", leaf_ids},
            {"target_ids", leaf_targets},     {"target_weights", weights},
            {"n_targets", targets},           {"aggregate_function", aggregate},
            {"base_values", Floats{0, 1, 2}}};
  }

  [[nodiscard]] int64_t leaf_for(int64_t root, const float* row) const {
    auto at = static_cast<size_t>(root);
    while (modes[at] != "LEAF") {
      const float x = row[columns[at]];
      const float t = thresholds[at];
      const std::map<std::string, bool> holds{{"BRANCH_LEQ", x <= t}, {"BRANCH_LT", x < t},
                                              {"BRANCH_GTE", x >= t}, {"BRANCH_GT", x > t},
                                              {"BRANCH_EQ", x == t},  {"BRANCH_NEQ", x != t}};
      const bool yes = holds.at(modes[at]) || (std::isnan(x) && if_missing[at] != 0);
      at = static_cast<size_t>(yes ? if_true[at] : if_false[at]);
    }
    return static_cast<int64_t>(at);
  }

  void score(const float* row, const std::string& aggregate, Floats& scores) const {
    std::array<std::vector<double>, targets> reached;
    for (const int64_t root : roots) {
      const auto leaf = std::ranges::equal_range(leaf_ids, leaf_for(root, row));
      for (auto entry = leaf.begin(); entry != leaf.end(); ++entry) {
        const auto i = static_cast<size_t>(entry - leaf_ids.begin());
        reached[static_cast<size_t>(leaf_targets[i])].push_back(weights[i]);
      }
    }
    for (double base = 0; const auto& list : reached) {
      double total = std::accumulate(list.begin(), list.end(), 0.0);
      if (aggregate == "AVERAGE") total /= static_cast<double>(roots.size());
      if (aggregate == "MIN" && !list.empty()) total = std::ranges::min(list);
      if (aggregate == "MAX" && !list.empty()) total = std::ranges::max(list);
      scores.push_back(static_cast<float>(total + base++));
    }
  }
};

TEST_CASE("random trees give what a plain walk gives", "[classical]") {
  const Engine engine({.threads = 3});
  for (unsigned seed = 0; seed < 24; ++seed) {
    RandomForest forest(seed);
    const std::string aggregate = Strings{"SUM", "AVERAGE", "MIN", "MAX"}[seed / 2 % 4];
    const Predictor predictor =
        engine.compile(model_with("TreeEnsembleRegressor", forest.attributes(aggregate)));
    for (const int64_t rows : {0, 1, 4, 5, 11, 150}) {
      CAPTURE(seed, rows);
      const Tensor x(DType::float32, {rows, RandomForest::features});
      for (float& element : x.elements<float>()) element = forest.number();
      Floats expected;
      for (int64_t row = 0; row < rows; ++row)
        forest.score(x.data<float>() + row * RandomForest::features, aggregate, expected);
      CHECK(predictor.run({x.as(seed % 3 == 0 ? DType::float64 : DType::float32)})[0]
                .to_vector<float>() == expected);
    }
  }
}

/// One tree that gives the second class 0.25 where feature 1 is at most 0.5, and otherwise 0.75.
Attributes stump(const Attributes& changes = {}) {
  Attributes attributes = changes;
  attributes.insert({{"nodes_treeids", Ints{0, 0, 0}},
                     {"nodes_nodeids", Ints{0, 1, 2}},
                     {"nodes_featureids", Ints{1, 0, 0}},
                     {"nodes_values", Floats{0.5F, 0, 0}},
                     {"nodes_modes", Strings{"BRANCH_LEQ", "LEAF", "LEAF"}},
                     {"nodes_truenodeids", Ints{1, 0, 0}},
                     {"nodes_falsenodeids", Ints{2, 0, 0}},
                     {"class_treeids", Ints{0, 0}},
                     {"class_nodeids", Ints{1, 2}},
                     {"class_ids", Ints{0, 0}},
                     {"class_weights", Floats{0.25F, 0.75F}},
                     {"classlabels_strings", Strings{"no", "yes"}}});
  return attributes;
}

TEST_CASE("one score for two classes is a probability or a margin", "[classical]") {
  const Tensor x = matrix(2, {9, 0, 9, 1});
  const Outputs shares = run_one("TreeEnsembleClassifier", stump(), x, 2);
  CHECK(identical(shares[0], words({"no", "yes"})));
  CHECK(identical(shares[1], matrix(2, {0.75F, 0.25F, 0.25F, 0.75F})));
  const Outputs margins =
      run_one("TreeEnsembleClassifier",
              stump({{"post_transform", "LOGISTIC"}, {"base_values", Floats{-0.5F}}}), x, 2);
  CHECK(identical(margins[0], words({"no", "yes"})));
  CHECK(difference(margins[1], matrix(2, {0.5621765F, 0.4378235F, 0.4378235F, 0.5621765F})) < 1e-6);
}

TEST_CASE("a double threshold tells apart what a float cannot", "[classical]") {
  const auto precise =
      stump({{"nodes_values_as_tensor", Tensor::of<double>({3}, {1 + 1e-12, 0, 0})}});
  const Tensor x = Tensor::of<double>({2, 2}, {0, 1 + 1e-12, 0, 1 + 2e-12});
  CHECK(identical(run_one("TreeEnsembleClassifier", precise, x)[0], words({"no", "yes"})));
}

TEST_CASE("faulty trees are refused", "[classical]") {
  for (const auto& [change, message] : std::vector<std::pair<Attributes, std::string>>{
           {{{"nodes_truenodeids", Ints{0, 0, 0}}}, "cycle"},
           {{{"nodes_truenodeids", Ints{7, 0, 0}}}, "tree 0 has no node 7"},
           {{{"nodes_nodeids", Ints{0, 1, 1}}}, "two nodes numbered 1"},
           {{{"nodes_values", Floats{1}}}, "nodes_values has 1 items, but must have 3"},
           {{{"nodes_featureids", Ints{-1, 0, 0}}}, "reads the feature -1"},
           {{{"nodes_featureids", Ints{2, 0, 0}}}, "the trees read 3 features"},
           {{{"class_ids", Ints{0, 2}}}, "class_ids holds 2"},
           {{{"base_values", Floats{1, 2, 3}}}, "base_values has 3 items"},
           {{{"nodes_modes", Strings{"BRANCH", "LEAF", "LEAF"}}}, "\"BRANCH\" is not supported"},
           {{{"classlabels_int64s", Ints{0, 1}}}, "exactly one of"},
       }) {
    CHECK_THAT(
        message_of([&] { run_one("TreeEnsembleClassifier", stump(change), matrix(1, {0, 0})); }),
        Catch::Contains(message));
  }
}

TEST_CASE("features are rescaled, encoded and scored", "[classical]") {
  struct Case {
    std::string type;
    Attributes attributes;
    Value input;
    Tensor expected;
  };
  const Attributes categories{{"cats_strings", Strings{"a", "b"}}, {"cats_int64s", Ints{5, 7}}};
  const Value map = Value::map(ints({3, 1}), floats({30, 10}));
  for (const Case& given : std::vector<Case>{
           {"Scaler",
            {{"offset", Floats{1, 2}}, {"scale", Floats{2}}},
            ints({3, 3}),
            floats({4, 2})},
           {"Binarizer", {{"threshold", -0.5F}}, ints({-1, 0}), ints({0, 1})},
           {"Imputer",
            {{"imputed_value_floats", Floats{1, 2}}, {"replaced_value_float", NAN}},
            matrix(2, {NAN, 0, 5, NAN}),
            matrix(2, {1, 0, 5, 2})},
           {"Imputer", {{"imputed_value_int64s", Ints{9}}}, ints({0, 4}), ints({9, 4})},
           {"Normalizer",
            {{"norm", "L2"}},
            matrix(2, {3, -4, 0, 0}),
            matrix(2, {0.6F, -0.8F, 0, 0})},
           {"Normalizer", {{"norm", "L1"}}, floats({1, -3}), floats({0.25F, -0.75F})},
           {"FeatureVectorizer",
            {{"inputdimensions", Ints{3}}},
            ints({1, 2}),
            matrix(1, {1, 2, 0})},
           {"CategoryMapper", categories, words({"b", "", "a"}), ints({7, -1, 5})},
           {"CategoryMapper", categories, ints({5, 6}), words({"a", "_Unused"})},
           {"LabelEncoder", {{"classes_strings", Strings{"a", "b"}}}, words({"b"}), ints({1})},
           {"LabelEncoder",
            {{"keys_floats", Floats{NAN, 0}}, {"values_int64s", Ints{1, 2}}},
            floats({-0.0F, NAN, 3}),
            ints({2, 1, -1})},
           {"OneHotEncoder",
            {{"cats_int64s", Ints{0, 4}}},
            floats({4, NAN, 0}),
            matrix(3, {0, 1, 0, 0, 1, 0})},
           {"DictVectorizer", {{"int64_vocabulary", Ints{1, 2, 3}}}, map, matrix(1, {10, 0, 30})},
           {"CastMap", {}, map, matrix(1, {10, 30})},
           {"CastMap",
            {{"map_form", "SPARSE"}, {"max_map", int64_t{3}}},
            map,
            matrix(1, {0, 10, 0})},
           {"LinearRegressor",
            {{"coefficients", Floats{1, 2}}, {"intercepts", Floats{3}}},
            floats({10, 100}),
            matrix(1, {213})},
           {"LinearRegressor",
            {{"coefficients", Floats{1}}, {"post_transform", "PROBIT"}},
            matrix(3, {0.5F, 0.975F, 1e-6F}),
            matrix(3, {0, 1.959964F, -4.753424F})},
           {"LinearRegressor",
            {{"coefficients", Floats{2, 0, 2}},
             {"targets", int64_t{3}},
             {"post_transform", "SOFTMAX_ZERO"}},
            floats({1}),
            matrix(1, {0.5F, 0, 0.5F})},
           {"LinearClassifier",
            {{"coefficients", Floats{1}},
             {"intercepts", Floats{-1}},
             {"classlabels_ints", Ints{8, 9}}},
            matrix(2, {0, 2}),
            ints({8, 9})},
           {"SVMRegressor",
            {{"kernel_type", "RBF"},
             {"kernel_params", Floats{1, 0, 0}},
             {"n_supports", int64_t{1}},
             {"support_vectors", Floats{1e6F}},
             {"coefficients", Floats{2}},
             {"rho", Floats{1}}},
            floats({1e6F + 1}),
            matrix(1, {1.7357589F})},
           {"SVMClassifier",
            {{"vectors_per_class", Ints{1, 1}},
             {"support_vectors", Floats{1, -1}},
             {"coefficients", Floats{1, -1}},
             {"rho", Floats{0}},
             {"classlabels_ints", Ints{8, 9}}},
            matrix(2, {3, -3}),
            ints({8, 9})},
       }) {
    CAPTURE(given.type, describe(given.input));
    const Tensor result = run_one(given.type, given.attributes, given.input)[0];
    CHECK((result.dtype() == DType::string ? identical(result, given.expected)
                                           : difference(result, given.expected) < 1e-6));
  }
}

TEST_CASE("inputs that a model cannot take are named", "[classical]") {
  CHECK_THAT(message_of([] {
               run_one("OneHotEncoder", {{"cats_strings", Strings{"a"}}, {"zeros", int64_t{0}}},
                       words({"a", "z"}));
             }),
             Catch::Contains("\"z\" is not a category"));
  CHECK_THAT(message_of([] {
               run_one("LinearRegressor", {{"coefficients", Floats{1, 2}}}, matrix(2, {1, 2}));
             }),
             Catch::Contains("the model takes 2 features"));
}

TEST_CASE("ZipMap gives a tensor, and names its columns", "[classical]") {
  const Type scores = Type::tensor(DType::float32, Dims{Dim::size(), 2});
  const Predictor predictor =
      Engine().compile(model_with("ZipMap", {{"classlabels_int64s", Ints{3, 10}}}, 1, scores));
  REQUIRE(predictor.outputs()[0].type.class_names);
  CHECK(*predictor.outputs()[0].type.class_names == Strings{"3", "10"});
  CHECK(identical(predictor.run({matrix(2, {1, 2, 3, 4})})[0], matrix(2, {1, 2, 3, 4})));
}

}  // namespace
}  // namespace troupe::test
