#include <catch2/catch.hpp>
#include <cmath>

#include "memory/lease.hpp"
#include "memory/weights.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

constexpr size_t mebibyte = size_t{1} << 20;

TEST_CASE("a larger slab replaces idle ones, and idle ones go after two trims", "[arena]") {
  Arena arena(SIZE_MAX);
  for (const size_t size : {1U, 4U, 2U, 3U}) REQUIRE(Lease(arena).open(size * mebibyte, 0, false));
  CHECK(arena.stats().peak_bytes == 4 * mebibyte);
  CHECK(arena.stats().leased_bytes == 0);
  CHECK(arena.trim());
  CHECK_FALSE(arena.trim());
  CHECK(arena.stats().idle_bytes == 0);
}

TEST_CASE("a dropped output is reused, and a held one outlives its arena", "[arena]") {
  std::shared_ptr<std::byte> held;
  {
    const Arena arena(SIZE_MAX);
    held = arena.outputs().allocate(mebibyte);
    *held = std::byte{1};
    const std::byte* dropped = arena.outputs().allocate(mebibyte).get();
    CHECK(dropped != held.get());
    CHECK(arena.outputs().allocate(mebibyte - 64).get() == dropped);
  }
  CHECK(*held == std::byte{1});
}

TEST_CASE("a lease reuses its freed blocks, and tells starving from never fitting", "[arena]") {
  Arena arena(4 * mebibyte);
  Lease neighbour(arena);
  Lease lease(arena);
  REQUIRE(neighbour.open(2 * mebibyte, 0, false));
  CHECK_FALSE(lease.open(3 * mebibyte, 0, false));
  REQUIRE(lease.open(mebibyte, 0, false));
  const std::byte* first = lease.allocate(1000).get();
  CHECK(lease.allocate(mebibyte).get() == first);

  CHECK(error_of([&] { lease.allocate(5 * mebibyte); }).kind() == Error::Kind::out_of_memory);
  CHECK_FALSE(lease.starved());
  CHECK_THROWS(lease.allocate(3 * mebibyte));
  CHECK(lease.starved());
  neighbour.close();
  CHECK(lease.allocate(4 * mebibyte) != nullptr);
}

TEST_CASE("only the longest tensor in a block grows in place", "[arena]") {
  Allocator heap;
  const Tensor eight = heap.extend(heap.extend(ints({1, 2}), {4}), {8});
  const Tensor nine = heap.extend(eight, {9});
  const Tensor rival = heap.extend(eight, {9});
  CHECK(nine.data() == eight.data());
  CHECK(rival.data() != eight.data());
  CHECK(rival.data<int64_t>()[1] == 2);
}

TEST_CASE("equal weights are stored and counted once", "[arena]") {
  Arena arena(mebibyte);
  const int64_t count = GENERATE(10, 100000);
  {
    Weights first(arena);
    Weights second(arena);
    const Tensor shared = first.add(random_tensor({count}));
    CHECK(second.add(random_tensor({count})).data() == shared.data());
    CHECK(second.add(random_tensor({count}, 2)).data() != shared.data());
    CHECK(identical(shared, random_tensor({count})));
    CHECK(arena.stats().weight_bytes == 2 * shared.bytes());
    CHECK(error_of([&] { first.add(random_tensor({300000})); }).kind() ==
          Error::Kind::out_of_memory);
  }
  CHECK(arena.stats().weight_bytes == 0);
}

TEST_CASE("tensors check their sizes and convert without undefined behaviour", "[tensor]") {
  CHECK(message_of([] { Tensor::of<float>({2, 2}, {1}); }) ==
        "the shape [2,2] has 4 elements, not 1");
  CHECK_THROWS_WITH(Tensor(DType::float32, {-1}), Catch::Contains("negative"));
  CHECK_THROWS_WITH(Tensor(DType::float32, {INT64_MAX, 0, INT64_MAX}), Catch::Contains("limit"));
  CHECK(floats({NAN, 1e30F, -1e30F, -2.9F}).to_vector<int64_t>() ==
        std::vector<int64_t>{0, INT64_MAX, INT64_MIN, -2});
  CHECK(floats({1.00390625F, 1.01171875F}).as(DType::bfloat16).to_vector<float>() ==
        std::vector<float>{1, 1.015625F});
  const Tensor text = Tensor::strings({3}, {"a", "", "é"}).clone();
  CHECK(text.string_at(1).empty());
  CHECK(text.string_at(2) == "é");
}

}  // namespace
}  // namespace troupe::test
