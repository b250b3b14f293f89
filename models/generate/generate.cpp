#include "models/generate/generate.hpp"

#include <cmath>
#include <numeric>

#include "memory/limits.hpp"
#include "models/generate/builder.hpp"
#include "models/generate/search.hpp"
#include "models/generate/subgraphs.hpp"

namespace troupe {
namespace {

using generate::Ensemble;
using generate::Member;
using generate::Rules;
using generate::Subgraphs;
using generate::TokenNames;

std::vector<float> normalized_weights(const GenerateOptions& options) {
  const size_t members = options.members.size();
  if (members == 0 || members > limits::generating_members) {
    fail("it has {} members, but must have from 1 to {}", members, limits::generating_members);
  }
  std::vector<double> given = options.weights;
  if (given.empty()) given.assign(members, 1);
  if (given.size() != members) fail("there are {} weights for {} members", given.size(), members);
  const double sum = std::accumulate(given.begin(), given.end(), 0.0);
  if (!std::isnormal(sum) || std::ranges::min(given) < 0) {
    fail("weights must not be negative, and at least one must be above 0");
  }
  std::vector<float> weights;
  weights.reserve(members);
  for (const double weight : given) weights.push_back(static_cast<float>(weight / sum));
  return weights;
}

/// Reads the members in turn, and holds each to the first.
class Loader {
 public:
  explicit Loader(const GenerateOptions& options)
      : options_(options), weights_(normalized_weights(options)) {
    if (!options.attention.empty() && options.attention.size() != weights_.size()) {
      fail("attention names {} tensors for {} members", options.attention.size(), weights_.size());
    }
    for (size_t i = 0; i < weights_.size(); ++i) {
      const auto& folder = options.members[i];
      try {
        add(folder, options.attention.empty() ? "" : options.attention[i]);
      } catch (const Error& error) {
        throw error.within(folder.string());
      }
    }
  }

  Graph finish() && {
    Rules& rules = ensemble_->rules;
    if (options_.unk_reward != 0) {
      rules.unknown = names().unknown;
      if (!rules.unknown) fail("unk_reward needs a tokenizer that has an unknown token");
    }
    if (options_.shortlist) {
      if (features_) unsupported("a shortlist needs a model that takes tokens");
      ensemble_->shortlist.emplace(*options_.shortlist, names(), rules, vocabulary_);
    }

    Graph graph{.name = options_.members[0].string()};
    generate::Builder build(graph);
    if (features_) {
      build.input("input_features", *features_);
    } else {
      const Type type = Type::tensor(DType::int64, Dims{Dim::size("batch"), Dim::size("source")});
      for (const auto* name : {"input_ids", "attention_mask"}) build.input(name, type);
    }
    const auto op = std::make_shared<const generate::Generate>(*std::move(ensemble_));
    Node node{.type = "Generate",
              .label = "Generate",
              .inputs = graph.inputs,
              .op = op,
              .subgraphs = std::move(subgraphs_)};
    for (const std::string& name : op->output_names()) {
      build.output(name, node.outputs.emplace_back(graph.add_value(name)));
    }
    graph.nodes.push_back(std::move(node));
    return graph;
  }

 private:
  const TokenNames& names() {
    if (!names_) names_.emplace(options_.members[0]);
    return *names_;
  }

  void add(const std::filesystem::path& folder, const std::string& attention) {
    const Member member(folder, attention);
    Rules rules(options_, folder, member.decoder_only);
    Subgraphs own(member, rules, options_.shortlist.has_value());
    if (!ensemble_) {
      ensemble_ = {.options = options_,
                   .rules = std::move(rules),
                   .weights = weights_,
                   .decoder_only = member.decoder_only,
                   .takes_features = member.features.has_value()};
      features_ = member.features;
      vocabulary_ = own.vocabulary;
    } else {
      require_like_first(member, rules, own.vocabulary);
      require_same_tokens(names(), TokenNames(folder));
      Rules& shared = ensemble_->rules;
      if (rules.positions_are_fixed &&
          (!shared.positions_are_fixed || rules.positions < shared.positions)) {
        shared.positions = rules.positions;
        shared.positions_are_fixed = true;
      }
    }
    if (member.decoder_only && !own.takes_positions) ensemble_->mixes_lengths = false;
    ensemble_->caches.push_back(member.caches);
    subgraphs_.push_back(std::move(own.start));
    subgraphs_.push_back(std::move(own.step));
    if (options_.shortlist) subgraphs_.push_back(std::move(own.shortlist));
  }

  void require_like_first(const Member& member, const Rules& rules, int64_t vocabulary) const {
    if (vocabulary != vocabulary_) {
      fail("its vocabulary has {} tokens, but the first member's has {}", vocabulary, vocabulary_);
    }
    if (member.decoder_only != ensemble_->decoder_only ||
        member.features.has_value() != ensemble_->takes_features) {
      fail("it takes another kind of input than the first member");
    }
    if (rules.start != ensemble_->rules.start || rules.ends != ensemble_->rules.ends) {
      fail("its start and end tokens differ from the first member's");
    }
  }

  const GenerateOptions& options_;
  std::vector<float> weights_;
  std::optional<Ensemble> ensemble_;
  std::vector<Graph> subgraphs_;
  std::optional<TokenNames> names_;
  std::optional<Type> features_;
  int64_t vocabulary_ = 0;
};

}  // namespace

Graph generation_graph(const GenerateOptions& options) { return Loader(options).finish(); }

}  // namespace troupe
