// Tree ensembles: checks the lists that a file describes them with, and lays them out as a Forest.
#include <cmath>
#include <map>

#include "graph/kernels/forest.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/ml/ml.hpp"

namespace troupe::ml {
namespace {

using Aggregate = Forest::Aggregate;

/// A list of floats, which since version 3 may be a tensor of doubles.
std::vector<double> reals(AttributeReader& attributes, const std::string& name) {
  const Floats narrow = floats(attributes, name);
  const auto wide = attributes.find<Tensor>(name + "_as_tensor");
  if (!wide) return {narrow.begin(), narrow.end()};
  if (!is_floating(wide->dtype())) fail("{}_as_tensor is {}", name, describe(*wide));
  return wide->to_vector<double>();
}

template <class List>
List sized(List list, size_t size, std::string_view name) {
  if (list.size() != size) fail("{} has {} items, but must have {}", name, list.size(), size);
  return list;
}

template <class T>
Tensor bytes_of(const std::vector<T>& items) {
  Tensor tensor(DType::uint8, {std::ssize(items) * int64_t{sizeof(T)}});
  std::ranges::copy(std::as_bytes(std::span(items)), tensor.data());
  return tensor;
}

template <class T>
std::span<const T> items_in(const Tensor& bytes) {
  return {bytes.data<const T>(), bytes.bytes() / sizeof(T)};
}

/// The first and the last key for which a comparison with `threshold` holds.
std::pair<uint64_t, uint64_t> arc_of(std::string_view mode, double threshold, bool with_nan) {
  const uint64_t key = Forest::key_of(threshold);
  const uint64_t lowest = with_nan ? 0 : Forest::unused_key;
  const uint64_t highest = with_nan ? 0 : UINT64_MAX;
  const bool comparable = !std::isnan(threshold);
  const uint64_t equal = comparable ? key : Forest::unused_key;
  if (mode == "BRANCH_NEQ") return {equal + 1, equal - 1};
  if (mode == "BRANCH_EQ") return {equal, equal};
  if (mode == "BRANCH_LEQ") return {lowest, comparable ? key : lowest};
  if (mode == "BRANCH_LT") return {lowest, comparable ? key - 1 : lowest};
  if (mode == "BRANCH_GTE") return comparable ? std::pair(key, highest) : std::pair(lowest, lowest);
  if (mode == "BRANCH_GT")
    return comparable ? std::pair(key + 1, highest) : std::pair(lowest, lowest);
  unsupported("the node mode \"{}\" is not supported", mode);
}

/// The trees as a file lists them, with their nodes linked.
class Trees {
 public:
  /// The attributes of the leaves' weights start with `prefix`.
  Trees(AttributeReader& attributes, const std::string& prefix, int64_t targets) {
    const Ints tree_ids = attributes.integers("nodes_treeids");
    const Ints node_ids =
        sized(attributes.integers("nodes_nodeids"), tree_ids.size(), "nodes_nodeids");
    if (tree_ids.size() > UINT32_MAX / 16) unsupported("it has too many nodes");
    std::map<int64_t, uint32_t> trees;
    for (uint32_t i = 0; i < tree_ids.size(); ++i) {
      const auto [tree, added] = trees.try_emplace(tree_ids[i], roots_.size());
      if (added) roots_.push_back(i);
      nodes_.push_back({.tree = tree->second});
      ids_.push_back({{tree_ids[i], node_ids[i]}, i});
    }
    std::ranges::sort(ids_);
    if (const auto twice = std::ranges::adjacent_find(ids_, {}, &Entry::first);
        twice != ids_.end()) {
      fail("tree {} has two nodes numbered {}", twice->first.first, twice->first.second);
    }
    read_branches(attributes, tree_ids);
    read_weights(attributes, prefix, targets);
    measure_heights();
  }

  /// The least number of columns that an input can have.
  [[nodiscard]] int64_t width() const {
    return columns_.empty() ? 0 : columns_.rbegin()->first + 1;
  }
  [[nodiscard]] bool scores_only_first_target() const { return only_first_target_; }
  [[nodiscard]] bool has_negative_weights() const { return negative_weights_; }

  /// The nodes, trees, weights and features of a `Forest`.
  [[nodiscard]] std::vector<Tensor> tables(Aggregate aggregate) const {
    std::vector<Forest::Tree> trees;
    const auto targets = sole_targets(aggregate);
    trees.reserve(roots_.size());
    for (uint32_t i = 0; i < roots_.size(); ++i) {
      trees.push_back({i, nodes_[roots_[i]].height, targets[i]});
    }
    // The roots come first, and then the two children of each branch.
    std::vector<uint32_t> sources = roots_;
    std::vector<uint32_t> children(nodes_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i].is_leaf()) continue;
      children[i] = static_cast<uint32_t>(sources.size());
      sources.insert(sources.end(), nodes_[i].children.begin(), nodes_[i].children.end());
    }
    std::vector<Forest::Node> laid_out;
    for (const uint32_t source : sources) {
      const Node& node = nodes_[source];
      Forest::Node entry{node.start, node.length, node.column * Forest::group, children[source]};
      if (node.is_leaf()) {
        const double weight = node.weights.count == 0 ? 0 : weights_[node.weights.first].weight;
        entry.start = targets[node.tree] >= 0 ? std::bit_cast<uint64_t>(weight)
                                              : std::bit_cast<uint64_t>(node.weights);
        entry.next = static_cast<uint32_t>(laid_out.size());
      }
      laid_out.push_back(entry);
    }
    Ints features(columns_.size());
    for (const auto& [feature, column] : columns_) features[column] = feature;
    const bool needs_weights = std::ranges::find(targets, -1) != targets.end();
    return {bytes_of(laid_out), bytes_of(trees),
            bytes_of(needs_weights ? weights_ : std::vector<Forest::Weight>()), bytes_of(features)};
  }

 private:
  using Entry = std::pair<std::pair<int64_t, int64_t>, uint32_t>;

  struct Node {
    uint32_t tree;
    uint64_t start = 0;
    uint64_t length = Forest::whole_circle;
    uint32_t column = 0;
    std::array<uint32_t, 2> children{};
    Forest::Range weights{};
    uint32_t height = 0;

    [[nodiscard]] bool is_leaf() const { return length == Forest::whole_circle; }
  };

  [[nodiscard]] uint32_t find(int64_t tree, int64_t node) const {
    const auto entry = std::ranges::lower_bound(ids_, std::pair(tree, node), {}, &Entry::first);
    if (entry == ids_.end() || entry->first != std::pair(tree, node)) {
      fail("tree {} has no node {}", tree, node);
    }
    return entry->second;
  }

  void read_branches(AttributeReader& attributes, const Ints& tree_ids) {
    const size_t count = tree_ids.size();
    const auto integers = [&](const char* name) {
      return sized(attributes.integers(name), count, name);
    };
    const auto modes =
        sized(attributes.find<Strings>("nodes_modes").value_or(Strings{}), count, "nodes_modes");
    const auto thresholds = sized(reals(attributes, "nodes_values"), count, "nodes_values");
    const Ints features = integers("nodes_featureids");
    const Ints if_true = integers("nodes_truenodeids");
    const Ints if_false = integers("nodes_falsenodeids");
    const Ints if_missing = attributes.integers("nodes_missing_value_tracks_true");
    reals(attributes, "nodes_hitrates");  // They are only a hint.
    for (size_t i = 0; i < count; ++i) {
      if (modes[i] == "LEAF") continue;
      if (features[i] < 0 || features[i] > INT32_MAX) {
        fail("tree {} reads the feature {}", tree_ids[i], features[i]);
      }
      const bool with_nan = i < if_missing.size() && if_missing[i] != 0;
      const auto [first, last] = arc_of(modes[i], thresholds[i], with_nan);
      Node branch{nodes_[i].tree,
                  first,
                  last - first,
                  columns_.try_emplace(features[i], columns_.size()).first->second,
                  {find(tree_ids[i], if_true[i]), find(tree_ids[i], if_false[i])}};
      if (modes[i] == "BRANCH_EQ" && with_nan) {
        // No arc holds just one number and NaN, so a second branch looks for NaN.
        nodes_.push_back({branch.tree, 0, 0, branch.column, branch.children});
        branch.children[1] = static_cast<uint32_t>(nodes_.size() - 1);
      }
      nodes_[i] = branch;
    }
  }

  void read_weights(AttributeReader& attributes, const std::string& prefix, int64_t targets) {
    const auto weights = reals(attributes, prefix + "_weights");
    const auto integers = [&](const char* name) {
      return sized(attributes.integers(prefix + name), weights.size(), prefix + name);
    };
    const Ints trees = integers("_treeids");
    const Ints leaves = integers("_nodeids");
    const Ints ids = integers("_ids");
    std::vector<std::pair<uint32_t, Forest::Weight>> by_leaf;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (ids[i] < 0 || ids[i] >= targets) {
        fail("{}_ids holds {}, but there are {} scores", prefix, ids[i], targets);
      }
      by_leaf.push_back({find(trees[i], leaves[i]), {weights[i], ids[i]}});
      only_first_target_ = only_first_target_ && ids[i] == 0;
      negative_weights_ = negative_weights_ || weights[i] < 0;
    }
    std::ranges::stable_sort(by_leaf, {}, [](const auto& entry) { return entry.first; });
    for (const auto& [leaf, weight] : by_leaf) {
      Forest::Range& range = nodes_[leaf].weights;
      if (range.count++ == 0) range.first = static_cast<uint32_t>(weights_.size());
      weights_.push_back(weight);
    }
  }

  /// Goes depth first without recursion, as a tree may be as deep as it is large.
  void measure_heights() {
    enum class State : uint8_t { unseen, entered, measured };
    std::vector<State> states(nodes_.size());
    for (std::vector<uint32_t> stack = roots_; !stack.empty();) {
      Node& node = nodes_[stack.back()];
      State& state = states[stack.back()];
      if (state == State::unseen && !node.is_leaf()) {
        state = State::entered;
        for (const uint32_t child : node.children) {
          if (states[child] == State::entered) fail("a tree's nodes form a cycle");
          stack.push_back(child);
        }
        continue;
      }
      if (!node.is_leaf()) {
        node.height =
            1 + std::max(nodes_[node.children[0]].height, nodes_[node.children[1]].height);
      }
      state = State::measured;
      stack.pop_back();
    }
  }

  /// For each tree, the one score that its leaves add to, or -1.
  [[nodiscard]] std::vector<int32_t> sole_targets(Aggregate aggregate) const {
    constexpr int32_t unseen = -2;
    std::vector<int32_t> targets(roots_.size(), aggregate <= Aggregate::average ? unseen : -1);
    for (const Node& node : nodes_) {
      if (node.weights.count == 0) continue;
      const auto own = static_cast<int32_t>(weights_[node.weights.first].target);
      int32_t& target = targets[node.tree];
      target = node.weights.count == 1 && (target == unseen || target == own) ? own : -1;
    }
    std::ranges::replace(targets, unseen, 0);
    return targets;
  }

  std::vector<Node> nodes_;
  std::vector<Entry> ids_;
  std::vector<uint32_t> roots_;
  std::vector<Forest::Weight> weights_;
  std::map<int64_t, uint32_t> columns_;
  bool only_first_target_ = true;
  bool negative_weights_ = false;
};

/// Takes a matrix and the tables of a forest, and gives raw scores.
struct TreeEnsemble final : Operator {
  int64_t width = 0;
  std::vector<double> base;
  Aggregate aggregate = Aggregate::sum;
  /// Where one score stands for two classes: what it and that of the first class add up to.
  std::optional<float> total;

  [[nodiscard]] int64_t columns() const { return std::ssize(base) + (total ? 1 : 0); }

  void infer(Inference& in) const override {
    in.output().dtype = DType::float32;
    in.require_numeric(0);
    in.require_rank(0, 2, 2);
    const Dims& dims = in.dims(0);
    if (dims[1].is_number() && dims[1].number() < width) {
      fail("the input is {}, but the trees read {} features", describe(in.input(0)), width);
    }
    in.output().dims = Dims{dims[0], columns()};
    in.multiply_adds = dims[0] * in.dims(2)[0] * 20;
    in.keep_rows_unless([](size_t, size_t rows) { return rows != 0; });
  }

  void run(const Invocation& call) const override {
    const Forest forest{items_in<Forest::Node>(call.in(1)),
                        items_in<Forest::Tree>(call.in(2)),
                        items_in<Forest::Weight>(call.in(3)),
                        items_in<int64_t>(call.in(4)),
                        base,
                        aggregate};
    const bool wide = call.in(0).dtype() == DType::float64;
    const Tensor x = wide ? call.in(0) : converted(call.in(0), DType::float32, call.memory);
    const auto scores = call.out().elements<float>();
    score_rows(forest, x, scores.data() + (total ? 1 : 0), columns(), call.workers);
    for (size_t i = 0; total && i < scores.size(); i += 2) scores[i] = *total - scores[i + 1];
  }
};

/// Returns what adds the node that gives the raw scores.
std::function<ValueId(Expansion&)> scorer(const Trees& trees, TreeEnsemble op) {
  op.width = trees.width();
  auto made = trees.tables(op.aggregate);
  return [tables = std::move(made),
          shared = std::make_shared<const TreeEnsemble>(std::move(op))](Expansion& e) {
    ValueIds inputs{add_matrix(e, e.source().input(0))};
    for (const Tensor& table : tables) inputs.push_back(e.constant(table));
    return add_unique(e, "TreeEnsemble", inputs, shared);
  };
}

std::vector<double> base_values(AttributeReader& attributes, int64_t targets) {
  auto base = reals(attributes, "base_values");
  const auto count = static_cast<size_t>(targets);
  if (base.size() <= 1) base.resize(count, base.empty() ? 0 : base[0]);
  return sized(base, count, "base_values");
}

Definition regressor(AttributeReader& attributes) {
  constexpr int64_t most_targets = 1 << 20;
  const int64_t targets = attributes.integer("n_targets", 1);
  if (targets < 1 || targets > most_targets) fail("n_targets is {}", targets);
  TreeEnsemble op;
  op.base = base_values(attributes, targets);
  op.aggregate =
      attributes.choice<Aggregate>("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  return [score = scorer(Trees(attributes, "target", targets), op),
          post = PostTransform(attributes)](Expansion& e) -> ValueIds {
    return {post.add(e, score(e))};
  };
}

Definition classifier(AttributeReader& attributes) {
  const Tensor labels = one_list_of(attributes, "classlabels_strings", "classlabels_int64s");
  const Trees trees(attributes, "class", labels.count());
  const PostTransform post(attributes);
  TreeEnsemble op;
  op.base = base_values(attributes, labels.count());
  if (labels.count() == 2 && trees.scores_only_first_target()) {
    // Exporters then give one score, for the second class: a probability, or else a margin.
    op.base.erase(op.base.begin());
    op.total = post.is_none() && !trees.has_negative_weights() ? 1 : 0;
  }
  return [score = scorer(trees, op), labels, post](Expansion& e) -> ValueIds {
    const ValueId scores = score(e);
    return {add_labels(e, scores, labels), post.add(e, scores)};
  };
}

}  // namespace

std::vector<OpSpec> tree_ops() {
  return {composite("ai.onnx.ml.TreeEnsembleClassifier", 1, 1, classifier, 2),
          composite("ai.onnx.ml.TreeEnsembleRegressor", 1, 1, regressor)};
}

}  // namespace troupe::ml
