#include "memory/shards.hpp"

#include <catch2/catch.hpp>
#include <random>

namespace troupe::test {
namespace {

using Catch::Contains;

// Rows, width and ids for each sample: of MLPerf's DLRM on the Criteo logs, and at random.
// clang-format off
constexpr auto dlrm = std::to_array<std::array<int64_t, 3>>({
    {40000000,128,3}, {39060,128,2}, {17295,128,1}, {7424,128,2}, {20265,128,6}, {3,128,1},
    {7122,128,1}, {1543,128,1}, {63,128,1}, {40000000,128,7}, {3067956,128,3}, {405282,128,8},
    {10,128,1}, {2209,128,6}, {11938,128,9}, {155,128,5}, {4,128,1}, {976,128,1}, {14,128,1},
    {40000000,128,12}, {40000000,128,100}, {40000000,128,27}, {590152,128,10}, {12973,128,3},
    {108,128,1}, {36,128,1},
});
constexpr auto skewed = std::to_array<std::array<int64_t, 3>>({
    {3901,16,2}, {3302,128,5}, {736222,32,1}, {140142,128,5}, {470681,16,80}, {91138,384,1},
    {399093,16,2}, {1363,16,80}, {241109,128,80}, {8975,128,80}, {1342,32,5}, {13562347,256,1},
    {33195,384,1}, {2229307,64,1}, {67794,256,80}, {2754,384,80}, {6078056,16,80}, {29097,384,80},
    {159778,128,20}, {4489076,384,1}, {21618,256,5}, {5287722,256,5}, {390490,16,5}, {11696,128,5},
    {841146,64,20}, {7656334,384,80}, {44534,128,80}, {172614,32,20}, {4963485,64,5},
    {1675596,128,1}, {22778,256,20}, {349924,384,1}, {5518,32,1}, {2456415,256,20}, {10509,256,2},
    {15518741,256,2}, {104756,64,80}, {257741,384,1}, {48779,384,20}, {3632583,256,20}, {8019,16,5},
    {6730458,256,20}, {7573,256,5}, {136041,64,5}, {33322,256,20}, {553800,256,2}, {103716,16,1},
    {624644,256,20}, {6243,16,20}, {3215357,64,1}, {5054489,384,1}, {2323,16,5}, {1158,64,1},
    {15206,256,1}, {32768,16,1}, {5039,256,1}, {774976,384,80}, {19759,384,2}, {152957,16,1},
    {23595,64,5}, {3186348,64,1}, {13038,384,20}, {19844877,256,5}, {3935270,16,1}, {1198,32,1},
    {1455043,32,5}, {1259693,384,5}, {249281,32,80}, {3238678,256,5}, {9595,384,1}, {54645,256,2},
    {800248,128,1}, {1757055,32,1}, {7117880,64,1}, {5990504,64,2}, {1874585,128,20}, {12893,16,20},
    {7351208,16,20}, {4031086,256,5}, {5684,384,20}, {173398,128,1}, {33612,32,20}, {925280,128,20},
    {7146,16,80}, {52031,256,5}, {1190,256,5}, {9090429,16,1}, {7651,64,20}, {2778955,64,5},
    {8656,384,1}, {4851596,256,2}, {10557386,384,20}, {135454,256,1}, {1938,16,1}, {3848,32,20},
    {8650,64,20}, {168232,64,2}, {30970,16,2}, {10835,256,80}, {8016161,32,20},
});
// clang-format on

std::vector<Table> tables_of(std::span<const std::array<int64_t, 3>> sizes) {
  std::vector<Table> tables;
  for (const auto& [rows, width, ids] : sizes) {
    tables.push_back({"t" + std::to_string(tables.size()), rows, width, DType::float32,
                      static_cast<double>(ids)});
  }
  return tables;
}

void check_valid(const ShardPlan& plan) {
  for (const RankLoad& load : rank_loads(plan)) CHECK(load.bytes <= plan.topology.usable_bytes());
  for (const auto& [table, sharding, shards] : plan.tables) {
    int64_t elements = 0;
    for (const Shard& shard : shards) {
      elements += shard.rows * shard.columns;
      if (std::ranges::count(table.ranks, shard.rank) != 1)
        FAIL_CHECK("a shard is on a barred rank");
    }
    const int64_t copies = sharding == Sharding::replicated ? plan.topology.world_size : 1;
    CHECK(elements == copies * table.rows * table.width);
  }
}

TEST_CASE("a shard costs what TorchRec's own test says", "[shards]") {
  const Table table{
      .name = "t", .rows = 100, .width = 16, .dtype = DType::uint8, .shardings = {Sharding::table}};
  CHECK(busiest_ms(plan_shards({table}, Topology::of(DeviceType::cuda, 2))) ==
        Approx(0.0001296231579222408).epsilon(1e-12));
}

TEST_CASE("the busiest rank is never costlier than in TorchRec 0.4.0's plan", "[shards]") {
  using enum DeviceType;
  for (const auto& [tables, device, world, local, theirs] :
       std::vector<std::tuple<std::vector<Table>, DeviceType, int64_t, int64_t, double>>{
           {tables_of(dlrm), cuda, 8, 8, 0.0918959},
           {tables_of(dlrm), cuda, 16, 8, 0.759139},
           {tables_of(dlrm), cpu, 4, 1, 1.1569},
           {tables_of(skewed), cuda, 8, 8, 0.848195},
           {tables_of(skewed), cuda, 32, 8, 4.05428},
           {tables_of(skewed), cpu, 4, 1, 12.4927}}) {
    Topology topology = Topology::of(device, world);
    topology.local_world_size = local;
    const ShardPlan plan = plan_shards(tables, topology);
    check_valid(plan);
    // The reference has six digits.
    CHECK(busiest_ms(plan) <= theirs * (1 + 5e-6));
  }
}

TEST_CASE("tables are cut into the blocks that the format states", "[shards]") {
  const auto cut = [](Sharding sharding, int64_t rows, int64_t width) {
    const Table table{.name = "t", .rows = rows, .width = width, .shardings = {sharding}};
    std::vector<int64_t> sizes;
    const ShardPlan plan = plan_shards({table}, Topology::of(DeviceType::cpu, 4));
    for (const Shard& shard : plan.tables[0].shards) {
      sizes.push_back(sharding == Sharding::row ? shard.rows : shard.columns);
    }
    return sizes;
  };
  CHECK(cut(Sharding::row, 10, 8) == std::vector<int64_t>{3, 3, 3, 1});
  CHECK(cut(Sharding::row, 2, 8) == std::vector<int64_t>{1, 1, 0, 0});
  CHECK(cut(Sharding::column, 10, 400) == std::vector<int64_t>{128, 128, 144});
  CHECK(cut(Sharding::column, 10, 100) == std::vector<int64_t>{100});
}

TEST_CASE("random tables keep to their limits, and get the same plan twice", "[shards]") {
  std::mt19937 random(GENERATE(1U, 2U, 3U));
  std::vector<Table> tables(12);
  double bytes = 0;
  for (Table& table : tables) {
    table = {"t", 1 + static_cast<int64_t>(random() % 100'000), 64 << random() % 4};
    if (random() % 3 == 0) table.ranks = {4, static_cast<int64_t>(random() % 4)};
    bytes += static_cast<double>(table.rows * table.width * 4);
  }
  Topology topology = Topology::of(DeviceType::cpu, 5);
  topology.memory_bytes = bytes / 2.5;
  const ShardPlan plan = plan_shards(tables, topology);
  check_valid(plan);
  const ShardPlan again = plan_shards(tables, topology);
  CHECK(std::ranges::equal(plan.tables, again.tables, {}, &TablePlan::shards, &TablePlan::shards));
}

TEST_CASE("when nothing fits, the cause and the shortfall are named", "[shards]") {
  Topology topology = Topology::of(DeviceType::cpu, 2);
  topology.memory_bytes = 1024;
  topology.reserved = 0;
  CHECK_THROWS_WITH(plan_shards({{"a", 10, 64}}, topology),
                    Contains("total memory is short by 512 B"));
  CHECK_THROWS_WITH(
      plan_shards({{.name = "a", .rows = 6, .width = 64, .shardings = {Sharding::table}}},
                  topology),
      Contains(R"("sharding" of table "a")") && Contains("512 B more"));
  const Table pinned{.name = "b", .rows = 3, .width = 64, .ranks = {1}};
  CHECK_THROWS_WITH(plan_shards({pinned, pinned}, topology),
                    Contains("512 B too much") && Contains(R"("ranks" of table "b")"));
  CHECK_THROWS_WITH(plan_shards({{.name = "c", .rows = 1, .width = 1, .ranks = {2}}}, topology),
                    Contains("the ranks are 0 to 1"));
}

}  // namespace
}  // namespace troupe::test
