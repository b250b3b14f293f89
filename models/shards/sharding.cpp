// Cuts a model into the part that users call and a part for each rank. Both sides work that out
// from the same model and plan, so nothing but tensors passes between them.
#include "models/shards/sharding.hpp"

#include <cmath>
#include <set>

#include "graph/dispatch.hpp"
#include "graph/passes/editor.hpp"
#include "graph/remote.hpp"
#include "models/shards/lookups.hpp"

namespace troupe {
namespace {

/// One lookup of the model.
struct Job {
  Node node;
  Constant table;
  TablePlan plan;
  /// Where its inputs but the table stand among those of all the jobs.
  std::vector<size_t> inputs;

  [[nodiscard]] const PooledLookup& op() const { return *node.as<PooledLookup>(); }
};

/// What one shard does of one job.
struct Piece {
  size_t job;
  size_t shard;
};

struct Division {
  Division(const Model& model, const ShardPlan& plan);

  /// The positions in `inputs` that a rank reads, in order.
  [[nodiscard]] std::vector<size_t> inputs_of(size_t rank) const {
    std::set<size_t> read;
    for (const Piece& piece : pieces[rank])
      read.insert(jobs[piece.job].inputs.begin(), jobs[piece.job].inputs.end());
    return {read.begin(), read.end()};
  }

  Lookups lookups;
  std::vector<Job> jobs;
  std::vector<ValueId> inputs;
  /// By rank.
  std::vector<std::vector<Piece>> pieces;
};

Division::Division(const Model& model, const ShardPlan& plan)
    : lookups(model.graph()), pieces(static_cast<size_t>(plan.topology.world_size)) {
  const Graph& graph = lookups.graph;
  if (plan.topology.device_type != DeviceType::cpu) {
    unsupported(
        "the plan is for cuda, and Troupe has no GPU back end yet; plan with --device-type cpu to "
        "run it");
  }
  std::map<std::string_view, const Lookups::Found*> unplanned;
  for (const auto& found : lookups.tables) unplanned.emplace(found.table.name, &found);
  std::map<ValueId, size_t> positions;
  for (const TablePlan& table : plan.tables) {
    const auto entry = unplanned.extract(table.table.name);
    if (!entry)
      fail("{}: the plan has a table \"{}\" that the model lacks, or has it twice", graph.name,
           table.table.name);
    const Lookups::Found& found = *entry.mapped();
    if (found.table.rows != table.table.rows || found.table.width != table.table.width) {
      fail("{}: table \"{}\" is {} by {}, but the plan is for {} by {}", graph.name,
           found.table.name, found.table.rows, found.table.width, table.table.rows,
           table.table.width);
    }
    for (const size_t index : found.nodes) {
      Job& job = jobs.emplace_back(graph.nodes[index], *graph.constant(found.value), table);
      for (const ValueId input : job.node.inputs | std::views::drop(1)) {
        const auto [position, added] = positions.try_emplace(input, inputs.size());
        if (added) inputs.push_back(input);
        job.inputs.push_back(position->second);
      }
      for (size_t i = 0; i < table.shards.size(); ++i) {
        pieces[static_cast<size_t>(table.shards[i].rank)].push_back({jobs.size() - 1, i});
      }
    }
  }
}

/// Reads only the shard's rows, a few at a time.
Constant shard_of(const Constant& table, const Shard& shard) {
  const auto read = [table, shard] {
    constexpr int64_t step_floats = 1 << 20;
    const int64_t width = table.shape()[1];
    const int64_t step = std::max<int64_t>(step_floats / width, 1);
    const Constant::FileRange* range = table.file_range();
    const Tensor rows = range != nullptr ? Tensor(DType::float32, {step, width}) : table.read();
    const Tensor result(DType::float32, {shard.rows, shard.columns});
    for (int64_t i = 0; i < shard.rows; ++i) {
      const int64_t row = shard.row + i;
      if (range != nullptr && i % step == 0) {
        range->file->read(
            range->offset + byte_size(DType::float32, {row, width}),
            {rows.data(), byte_size(DType::float32, {std::min(step, shard.rows - i), width})});
      }
      std::copy_n(rows.data<float>() + (range != nullptr ? i % step : row) * width + shard.column,
                  shard.columns, result.data<float>() + i * shard.columns);
    }
    return result;
  };
  return {DType::float32, {shard.rows, shard.columns}, read};
}

/// Forks to each rank that has a shard, and puts their partial results together.
class ShardedLookups final : public Dispatch {
 public:
  /// `pieces` and `ranks` are by subgraph.
  ShardedLookups(Wiring wiring, std::vector<Job> jobs, std::vector<std::vector<Piece>> pieces,
                 std::vector<std::string> ranks)
      : Dispatch(std::move(wiring)),
        jobs_(std::move(jobs)),
        pieces_(std::move(pieces)),
        ranks_(std::move(ranks)) {}

  /// The rule below speaks for the ranks.
  [[nodiscard]] bool isolates_rows() const override { return true; }
  [[nodiscard]] std::vector<std::string> subgraph_names() const override { return ranks_; }

  void infer(Inference& in) const override {
    for (size_t i = 0; i < ranks_.size(); ++i) std::ignore = infer_subgraph(in, i);
    in.keep_rows();
    for (size_t i = 0; i < jobs_.size(); ++i) {
      const Job& job = jobs_[i];
      in.output(i) =
          Type::tensor(DType::float32, result_dims(job, [&](size_t at) { return in.dims(at); }));
      for (size_t at = 0; at < job.inputs.size() && !in.row_axes.empty(); ++at) {
        const auto axis = in.row_axes[job.inputs[at]];
        if (axis && job.op().mixes(at + 1, *axis, in.rank(job.inputs[0]))) in.keeps_rows = false;
      }
    }
  }

  [[nodiscard]] std::unique_ptr<Activation> activate(
      std::span<const Type> /*outputs*/) const override {
    return std::make_unique<Round>(*this);
  }

 private:
  struct Round final : Activation {
    explicit Round(const ShardedLookups& control) : lookups(control) {}

    std::vector<Fork> advance(const Invocation& call, Results results) override {
      std::vector<Fork> forks;
      for (size_t i = 0; results.empty() && i < lookups.ranks_.size(); ++i)
        forks.push_back(lookups.fork(call, i));
      if (!results.empty()) lookups.join(call, results);
      return forks;
    }

    const ShardedLookups& lookups;
  };

  template <class DimsOf>
  static Dims result_dims(const Job& job, const DimsOf& dims_of) {
    Dims dims = job.op().bag_dims(dims_of(job.inputs[0]),
                                  job.inputs.size() > 2 ? dims_of(job.inputs[2]) : Dims{});
    dims.emplace_back(job.plan.table.width);
    return dims;
  }

  void join(const Invocation& call, const Results& results) const {
    for (size_t i = 0; i < jobs_.size(); ++i) {
      const Dims dims =
          result_dims(jobs_[i], [&](size_t at) { return to_dims(call.in(at).shape()); });
      call.outputs[i] = call.memory.tensor(DType::float32, to_shape(dims));
    }
    std::vector<bool> started(jobs_.size());
    for (size_t rank = 0; rank < results.size(); ++rank) {
      for (size_t i = 0; const auto& [job, shard] : pieces_[rank]) {
        merge(jobs_[job], shard, results[rank][i++].tensor(), call.out(job), started[job]);
        started[job] = true;
      }
    }
  }

  static void merge(const Job& job, size_t index, const Tensor& part, const Tensor& whole,
                    bool started) {
    const Shard& shard = job.plan.shards[index];
    const int64_t width = job.plan.table.width;
    const bool replicated = job.plan.sharding == Sharding::replicated;
    const auto bound = [&](int64_t share) {
      return Workers::share(whole.count() / width, replicated ? std::ssize(job.plan.shards) : 1,
                            share);
    };
    const int64_t share = replicated ? static_cast<int64_t>(index) : 0;
    const int64_t bags = bound(share + 1) - bound(share);
    if (part.dtype() != DType::float32 || part.shape() != Shape{bags, shard.columns}) {
      fail("rank {} gave {} for table \"{}\"", shard.rank, describe(part), job.plan.table.name);
    }
    const float* from = part.data<float>();
    float* to = whole.data<float>() + bound(share) * width + shard.column;
    if (job.plan.sharding != Sharding::row || !started) {
      for (int64_t bag = 0; bag < bags; ++bag)
        std::copy_n(from + bag * shard.columns, shard.columns, to + bag * width);
    } else if (job.op().mode == BagMode::max) {
      std::transform(from, from + part.count(), to, to,
                     [](float a, float b) { return std::isnan(a) || a > b ? a : b; });
    } else {
      std::transform(from, from + part.count(), to, to, std::plus());
    }
  }

  std::vector<Job> jobs_;
  std::vector<std::vector<Piece>> pieces_;
  std::vector<std::string> ranks_;
};

uint64_t identity_of(uint64_t model, const ShardPlan& plan, int64_t rank) {
  Ints numbers{static_cast<int64_t>(model), rank};
  for (const TablePlan& table : plan.tables) {
    numbers.insert(numbers.end(), table.table.name.begin(), table.table.name.end());
    numbers.push_back(static_cast<int64_t>(table.sharding));
    for (const Shard& s : table.shards)
      numbers.insert(numbers.end(), {s.rank, s.row, s.rows, s.column, s.columns});
  }
  return fingerprint(numbers);
}

}  // namespace

Model with_ranks(const Model& model, const ShardPlan& plan, const std::vector<std::string>& ranks) {
  Division division(model, plan);
  if (std::ssize(ranks) != plan.topology.world_size) {
    fail("the plan is for {} ranks, but {} addresses are given", plan.topology.world_size,
         ranks.size());
  }
  Graph& graph = division.lookups.graph;
  const uint64_t model_identity = fingerprint(model.graph());
  Node node{.type = "ShardedLookups", .label = "sharded lookups", .inputs = division.inputs};
  Dispatch::Wiring wiring;
  std::vector<std::vector<Piece>> pieces;
  std::vector<std::string> titles;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Address address = Address::parse(ranks[rank]);
    if (division.pieces[rank].empty()) continue;
    const auto& own = pieces.emplace_back(division.pieces[rank]);
    titles.push_back(fmt::format("rank {}", rank));
    const std::vector results(own.size(), Type::tensor(DType::float32, std::nullopt));
    const uint64_t identity = identity_of(model_identity, plan, static_cast<int64_t>(rank));
    Node call = RemoteCall(address, identity, {}, results, false).node();
    Graph& body = node.subgraphs.emplace_back();
    for (const size_t input : wiring.emplace_back(division.inputs_of(rank))) {
      body.inputs.push_back(body.add_value(graph.values[division.inputs[input]].name));
    }
    call.inputs = body.inputs;
    for (const Piece& piece : own) {
      call.outputs.push_back(body.add_value(division.jobs[piece.job].plan.table.name));
      body.outputs.push_back({"", call.outputs.back()});
    }
    body.nodes.push_back(std::move(call));
  }
  for (const Job& job : division.jobs) node.outputs.push_back(job.node.outputs[0]);
  const std::set<ValueId> replaced(node.outputs.begin(), node.outputs.end());
  std::erase_if(graph.nodes, [&](const Node& old) { return replaced.contains(old.outputs[0]); });
  node.op = std::make_shared<const ShardedLookups>(std::move(wiring), std::move(division.jobs),
                                                   std::move(pieces), std::move(titles));
  graph.nodes.push_back(std::move(node));
  try {
    tidy(graph);
  } catch (const Error&) {
    unsupported(
        "{}: the ids for one table of the plan come from another; leave one of them out of it",
        graph.name);
  }
  return Model(std::make_shared<const Graph>(std::move(graph)), model.columns());
}

Model rank_part(const Model& model, const ShardPlan& plan, int64_t rank) {
  const Division division(model, plan);
  if (rank < 0 || rank >= plan.topology.world_size) {
    fail("there is no rank {}; the plan has 0 to {}", rank, plan.topology.world_size - 1);
  }
  Graph graph{.name = model.graph().name};
  std::map<size_t, ValueId> inputs;
  for (const size_t input : division.inputs_of(static_cast<size_t>(rank))) {
    const ValueInfo& source = division.lookups.graph.values[division.inputs[input]];
    graph.inputs.push_back(inputs[input] =
                               graph.add_value(source.name, either(source.type, source.type)));
  }
  std::map<std::pair<std::string, size_t>, ValueId> shards;
  for (const auto& [position, index] : division.pieces[static_cast<size_t>(rank)]) {
    const Job& job = division.jobs[position];
    const Shard& shard = job.plan.shards[index];
    const auto [held, added] = shards.try_emplace({job.plan.table.name, index});
    if (added) held->second = graph.add_constant(job.plan.table.name, shard_of(job.table, shard));
    PooledLookup::Part part{shard.row, job.plan.table.rows};
    if (job.plan.sharding == Sharding::replicated) {
      part.index = static_cast<int64_t>(index);
      part.count = std::ssize(job.plan.shards);
    }
    Node& node = graph.nodes.emplace_back(
        PooledLookup(job.op().mode, job.op().bags, part).node({held->second}));
    for (const size_t input : job.inputs) node.inputs.push_back(inputs[input]);
    node.label = job.node.label;
    node.outputs = {graph.add_value(job.plan.table.name + " rows")};
    graph.outputs.push_back({job.plan.table.name, node.outputs[0]});
  }
  return Model(std::make_shared<const Graph>(std::move(graph)));
}

uint64_t rank_identity(const Model& model, const ShardPlan& plan, int64_t rank) {
  return identity_of(fingerprint(model.graph()), plan, rank);
}

}  // namespace troupe
