// Choosing a sharding for each table, and a rank for each shard.
//
// Proposals come from putting a price on memory and a cap on the cost of one shard, which moves
// many tables at once. The best is then refined by annealing, a few tables at a time. Effort is
// counted, not timed, so that the same input always gives the same plan.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "memory/check.hpp"
#include "memory/names.hpp"
#include "memory/shards.hpp"

namespace troupe {
namespace {

constexpr int64_t most_effort = 150'000'000;
constexpr int most_refinements = 40'000;
constexpr double first_slack = 0.005;

struct Load {
  double ms = 0;
  double bytes = 0;
};

/// One way to cut a table. Replicas and row shards have their ranks already, and others are placed.
struct Option {
  TablePlan plan;
  std::vector<Load> loads;
  Load total;
  Load largest;

  [[nodiscard]] bool is_placed() const {
    return plan.sharding == Sharding::table || plan.sharding == Sharding::column;
  }
};

std::vector<Shard> cut(const Table& table, Sharding sharding) {
  const Shard whole{0, 0, table.rows, 0, table.width};
  if (sharding == Sharding::table) return {whole};
  std::vector<Shard> shards;
  if (sharding == Sharding::column) {
    for (int64_t left = table.width; left > 0; left -= shards.back().columns) {
      const int64_t columns = left < 2 * table.min_columns ? left : table.min_columns;
      shards.push_back({0, 0, table.rows, table.width - left, columns});
    }
    return shards;
  }
  const int64_t block = ceil_div(table.rows, std::ssize(table.ranks));
  for (const int64_t rank : table.ranks) {
    const int64_t row = std::min(block * std::ssize(shards), table.rows);
    Shard& shard = shards.emplace_back(whole);
    shard.rank = rank;
    if (sharding == Sharding::row)
      shard = {rank, row, std::min(block, table.rows - row), 0, table.width};
  }
  return shards;
}

std::vector<Option> options_of(Table table, const Topology& topology) {
  std::ranges::sort(table.ranks);
  table.ranks.erase(std::ranges::unique(table.ranks).begin(), table.ranks.end());
  if (table.ranks.empty()) {
    table.ranks.resize(static_cast<size_t>(topology.world_size));
    std::iota(table.ranks.begin(), table.ranks.end(), 0);
  }
  for (const int64_t rank : {table.ranks.front(), table.ranks.back()}) {
    if (rank >= 0 && rank < topology.world_size) continue;
    fail("table \"{}\" is limited to rank {}, but the ranks are 0 to {}", table.name, rank,
         topology.world_size - 1);
  }
  const auto allows = [&](Sharding sharding) {
    return table.shardings.empty() || std::ranges::count(table.shardings, sharding) != 0;
  };
  std::vector<Option> options;
  for (const Sharding sharding :
       {Sharding::replicated, Sharding::table, Sharding::column, Sharding::row}) {
    if (!allows(sharding)) continue;
    if (sharding == Sharding::replicated && std::ssize(table.ranks) != topology.world_size)
      continue;
    if (sharding == Sharding::column && table.width < 2 * table.min_columns &&
        allows(Sharding::table))
      continue;
    Option& option = options.emplace_back(TablePlan{table, sharding, cut(table, sharding)});
    for (const Shard& shard : option.plan.shards) {
      const Load load{shard_ms(topology, option.plan, shard), shard_bytes(table, shard)};
      option.loads.push_back(load);
      option.total = {option.total.ms + load.ms, option.total.bytes + load.bytes};
      option.largest = {std::max(option.largest.ms, load.ms),
                        std::max(option.largest.bytes, load.bytes)};
    }
  }
  if (options.empty()) {
    fail("table \"{}\" must be replicated, which takes every rank, but is limited to some",
         table.name);
  }
  return options;
}

/// A choice of option for each table, with its shards on ranks.
struct Layout {
  struct Piece {
    Load load;
    const Option* option;
    size_t table;
    size_t shard;
    size_t rank = 0;
  };

  std::vector<size_t> choices;
  std::vector<Piece> pieces;
  /// The bytes that do not fit, the busiest rank's time, and then all ranks' time. Less is better.
  std::array<double, 3> score{INFINITY};
};

class Search {
 public:
  Search(const std::vector<Table>& tables, const Topology& topology)
      : room_(topology.usable_bytes()), world_(static_cast<size_t>(topology.world_size)) {
    options_.reserve(tables.size());
    for (const Table& table : tables) options_.push_back(options_of(table, topology));
  }

  void run() {
    propose();
    // NOLINTNEXTLINE(bugprone-random-generator-seed): plans must not differ from run to run.
    std::mt19937 random;
    Layout current = best_;
    for (int round = 0; round < most_refinements && effort_ < most_effort; ++round) {
      // A slightly worse plan is accepted, less and less as the effort runs out.
      const double spent =
          std::max(1.0 * round / most_refinements, static_cast<double>(effort_) / most_effort);
      const double slack =
          1 + first_slack * std::pow(1 - spent, 3) * static_cast<double>(random() % 1000) / 1000;
      Layout next = consider(neighbour(current.choices, random));
      if (std::pair(next.score[0], next.score[1]) <=
          std::pair(current.score[0], current.score[1] * slack)) {
        current = std::move(next);
      }
    }
  }

  [[nodiscard]] double excess_bytes() const { return best_.score[0]; }
  [[nodiscard]] const std::vector<Option>& options(size_t table) const { return options_[table]; }

  [[nodiscard]] std::vector<TablePlan> result() const {
    std::vector<TablePlan> plans;
    plans.reserve(options_.size());
    for (size_t i = 0; i < options_.size(); ++i)
      plans.push_back(options_[i][best_.choices[i]].plan);
    for (const Layout::Piece& piece : best_.pieces) {
      plans[piece.table].shards[piece.shard].rank = static_cast<int64_t>(piece.rank);
    }
    return plans;
  }

 private:
  void propose() {
    double typical_ms = 0;
    for (const auto& options : options_) {
      typical_ms +=
          std::ranges::min(options, {}, [](const Option& o) { return o.total.ms; }).total.ms;
    }
    typical_ms /= static_cast<double>(world_);
    // The highest price comes first, as what fits at all matters most.
    for (int price = 12; price >= -24 && effort_ < most_effort / 2; --price) {
      for (const double cap : {1e9, 8.0, 4.0, 2.0, 1.0, 0.5, 0.0}) {
        consider(cheapest(std::exp2(price) * typical_ms / room_, cap * typical_ms));
      }
    }
  }

  /// Each table's best option when a byte costs `price`, and a shard should cost at most `cap_ms`.
  [[nodiscard]] std::vector<size_t> cheapest(double price, double cap_ms) const {
    const auto rank_of = [&](const Option& option) {
      return std::array{std::max(option.largest.bytes, room_), std::max(option.largest.ms, cap_ms),
                        option.total.ms + price * option.total.bytes};
    };
    std::vector<size_t> choices;
    choices.reserve(options_.size());
    for (const auto& options : options_) {
      choices.push_back(
          static_cast<size_t>(std::ranges::min_element(options, {}, rank_of) - options.begin()));
    }
    return choices;
  }

  /// Gives a few tables other options. Most changes are to those that are not replicated, as they
  /// alone can unbalance the ranks.
  [[nodiscard]] std::vector<size_t> neighbour(std::vector<size_t> choices,
                                              std::mt19937& random) const {
    for (size_t changes = 1 + random() % 3; changes > 0; --changes) {
      size_t table = random() % choices.size();
      for (size_t tries = random() % 3 * 16; tries > 0; --tries) {
        if (options_[table][choices[table]].plan.sharding != Sharding::replicated) break;
        table = random() % choices.size();
      }
      choices[table] = random() % options_[table].size();
    }
    return choices;
  }

  Layout consider(std::vector<size_t> choices) {
    Layout layout{std::move(choices)};
    place(layout, false);
    if (layout.score[0] > 0) place(layout, true);
    if (layout.score < best_.score) best_ = layout;
    return layout;
  }

  /// Deals the costliest shards first to the idlest ranks or, to make them fit, the largest first
  /// to the emptiest.
  void place(Layout& layout, bool by_size) {
    ranks_.assign(world_, {});
    layout.pieces.clear();
    for (size_t table = 0; table < options_.size(); ++table) {
      const Option& option = options_[table][layout.choices[table]];
      effort_ += std::ssize(option.plan.table.ranks) *
                 (option.is_placed() ? 2 * std::ssize(option.loads) : 1);
      for (size_t i = 0; i < option.loads.size(); ++i) {
        if (option.is_placed()) {
          layout.pieces.push_back({option.loads[i], &option, table, i});
        } else {
          add(static_cast<size_t>(option.plan.shards[i].rank), option.loads[i], 1);
        }
      }
    }
    // A shard that is limited to some ranks chooses before those that could go elsewhere.
    std::ranges::stable_sort(layout.pieces, {}, [&](const Layout::Piece& piece) {
      return std::pair(piece.option->plan.table.ranks.size(),
                       by_size ? -piece.load.bytes : -piece.load.ms);
    });
    for (Layout::Piece& piece : layout.pieces) {
      piece.rank = static_cast<size_t>(
          std::ranges::min(piece.option->plan.table.ranks, {}, [&](int64_t rank) {
            const Load& load = ranks_[static_cast<size_t>(rank)];
            return std::pair(std::max(load.bytes + piece.load.bytes, by_size ? 0 : room_), load.ms);
          }));
      add(piece.rank, piece.load, 1);
    }
    while (effort_ < most_effort && relieve_busiest(layout)) {
    }
    layout.score = {};
    for (const Load& rank : ranks_) {
      layout.score = {layout.score[0] + std::max(rank.bytes - room_, 0.0),
                      std::max(layout.score[1], rank.ms), layout.score[2] + rank.ms};
    }
  }

  /// Moves a shard off the busiest rank, or swaps it for a cheaper one, if either helps.
  bool relieve_busiest(Layout& layout) {
    const auto from =
        static_cast<size_t>(std::ranges::max_element(ranks_, {}, &Load::ms) - ranks_.begin());
    const double least_gain = ranks_[from].ms * 1e-9;
    const auto helps = [&](const Layout::Piece& piece, size_t to, const Load& back) {
      const Load moved{piece.load.ms - back.ms, piece.load.bytes - back.bytes};
      return moved.ms > least_gain && ranks_[to].ms + moved.ms < ranks_[from].ms - least_gain &&
             ranks_[to].bytes + moved.bytes <= room_ && ranks_[from].bytes - moved.bytes <= room_ &&
             may_hold(to, piece);
    };
    effort_ += std::ssize(layout.pieces) + std::ssize(ranks_);
    for (Layout::Piece& piece : layout.pieces) {
      if (piece.rank != from) continue;
      effort_ += std::ssize(layout.pieces) + std::ssize(ranks_);
      for (size_t to = 0; to < world_; ++to) {
        if (!helps(piece, to, {})) continue;
        move(piece, to);
        return true;
      }
      for (Layout::Piece& other : layout.pieces) {
        if (!helps(piece, other.rank, other.load) || !may_hold(from, other)) continue;
        move(piece, other.rank);
        move(other, from);
        return true;
      }
    }
    return false;
  }

  static bool may_hold(size_t rank, const Layout::Piece& piece) {
    return std::ranges::binary_search(piece.option->plan.table.ranks, static_cast<int64_t>(rank));
  }

  void add(size_t rank, const Load& load, double sign) {
    ranks_[rank].ms += sign * load.ms;
    ranks_[rank].bytes += sign * load.bytes;
  }

  void move(Layout::Piece& piece, size_t to) {
    add(std::exchange(piece.rank, to), piece.load, -1);
    add(to, piece.load, 1);
  }

  double room_;
  size_t world_;
  std::vector<std::vector<Option>> options_;
  std::vector<Load> ranks_;
  Layout best_;
  int64_t effort_ = 0;
};

std::string in_bytes(double bytes) {
  return format_bytes(static_cast<size_t>(std::min(std::ceil(bytes), 0x1p63)));
}

void check(const std::vector<Table>& tables, const Topology& topology) {
  if (topology.world_size < 1 || topology.world_size > limits::ranks) {
    fail("there must be 1 to {} ranks, not {}", limits::ranks, topology.world_size);
  }
  if (tables.empty()) fail("there are no tables to place");
  double bytes = 0;
  int64_t shards = 0;
  for (const Table& table : tables) {
    if (table.rows < 1 || table.rows > limits::table_rows || table.width < 1 ||
        table.width > limits::table_width || table.min_columns < 1 || size_of(table.dtype) == 0) {
      fail("table \"{}\" must have 1 to {} rows of 1 to {} numbers", table.name, limits::table_rows,
           limits::table_width);
    }
    bytes += shard_bytes(table, {.rows = table.rows, .columns = table.width});
    shards += std::max(topology.world_size, table.width / table.min_columns);
  }
  if (shards > limits::shards) fail("a plan may have at most {} shards", limits::shards);
  const double room = topology.usable_bytes() * static_cast<double>(topology.world_size);
  if (bytes > room) {
    fail(
        "total memory is short by {}: the tables take {}, and the {} ranks have {} that is not "
        "reserved",
        in_bytes(bytes - room), in_bytes(bytes), topology.world_size, in_bytes(room));
  }
}

/// `"ranks" of table "a"`, for each limit that a table sets.
std::string describe_limits(const Table& table) {
  std::vector<std::string_view> names;
  if (!table.shardings.empty()) names.emplace_back("sharding");
  if (!table.ranks.empty()) names.emplace_back("ranks");
  if (table.min_columns != Table().min_columns) names.emplace_back("min_columns");
  return names.empty() ? "" : fmt::format("{} of table \"{}\"", quote_list(names), table.name);
}

[[noreturn]] void explain(const Search& search, const std::vector<Table>& tables,
                          const Topology& topology) {
  constexpr size_t shown = 4;
  const double room = topology.usable_bytes();
  std::string limited;
  for (size_t i = 0, count = 0; i < tables.size(); ++i) {
    const std::string limit = describe_limits(tables[i]);
    const auto largest = [](const Option& option) { return option.largest.bytes; };
    const double bytes = std::ranges::min(search.options(i) | std::views::transform(largest));
    if (bytes > room && !limit.empty()) {
      fail("the limit {} leaves a shard of {}, which is {} more than a rank has unreserved", limit,
           in_bytes(bytes), in_bytes(bytes - room));
    }
    if (!limit.empty() && ++count <= shown) limited += (count == 1 ? "" : ", ") + limit;
    if (!limit.empty() && count == shown + 1) limited += " and more";
  }
  fail("the tables fit in total, but the best plan found puts {} too much on some ranks, {}",
       in_bytes(search.excess_bytes()),
       limited.empty() ? "as rows cannot be cut" : "under the limits " + limited);
}

}  // namespace

ShardPlan plan_shards(const std::vector<Table>& tables, const Topology& topology) {
  check(tables, topology);
  Search search(tables, topology);
  search.run();
  if (search.excess_bytes() > 0) explain(search, tables, topology);
  return {topology, search.result()};
}

}  // namespace troupe
