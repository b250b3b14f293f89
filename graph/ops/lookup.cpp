#include "graph/ops/lookup.hpp"

#include "graph/kernels/wide.hpp"

namespace troupe {
namespace {

enum Operand : uint8_t { table, ids, starts, ends, weights };

}  // namespace

Node PooledLookup::node(std::vector<ValueId> inputs) const {
  const Part part = part_.value_or(Part{-1, -1});
  const Ints form{static_cast<int64_t>(mode), static_cast<int64_t>(bags), part.first_row,
                  part.index};
  return {.type = "PooledLookup",
          .inputs = std::move(inputs),
          .attributes = {{"form", form}},
          .op = std::make_shared<const PooledLookup>(*this)};
}

Dims PooledLookup::bag_dims(const Dims& id_dims, const Dims& end_dims) const {
  if (bags == Bags::ragged) return end_dims;
  return {id_dims.begin(), id_dims.end() - (bags == Bags::last_axis ? 1 : 0)};
}

bool PooledLookup::mixes(size_t input, size_t axis, size_t ids_rank) const {
  return input != ids || bags == Bags::ragged || (bags == Bags::last_axis && axis + 1 == ids_rank);
}

void PooledLookup::infer(Inference& in) const {
  in.require_rank(table, 2, 2);
  in.require_index(ids);
  in.require_rank(ids, bags == Bags::single ? 0 : 1, bags == Bags::ragged ? 1 : limits::rank);
  if (bags == Bags::ragged) {
    for (const size_t bound : {starts, ends}) {
      in.require_index(bound);
      in.require_rank(bound, 1, 1);
    }
    const Dim spare = in.dims(starts)[0] - in.dims(ends)[0];
    if (spare.is_number() && spare.number() < 0) fail("there are more ends of bags than starts");
    if (in.has(weights)) {
      in.require_same_dtype(table, weights);
      in.require_dims(weights, in.dims(ids));
    }
  }
  Dims dims = bag_dims(in.dims(ids), in.has(ends) ? in.dims(ends) : Dims{});
  if (part_) {
    const Dim count = product(dims);
    const auto start = [&](int64_t index) {
      return Workers::share(count.number(), part_->count, index);
    };
    dims = {count.is_number() ? start(part_->index + 1) - start(part_->index) : Dim::size()};
  }
  dims.push_back(in.dims(table)[1]);
  in.output().dims = std::move(dims);
  in.multiply_adds = product(in.dims(ids)) * in.dims(table)[1] * 10;
  in.keep_rows_unless(
      [&](size_t input, size_t axis) { return part_ || mixes(input, axis, in.rank(ids)); });
}

void PooledLookup::run(const Invocation& call) const {
  const auto wide = [&](size_t input) {
    return call.has(input) ? converted(call.in(input), DType::int64, call.memory) : Tensor();
  };
  const std::array lists{wide(ids), wide(starts), wide(ends)};
  const Shape& held = call.in(table).shape();
  const Part part = part_.value_or(Part{0, held[0]});
  for (int64_t i = 0; const int64_t id : lists[0].elements<const int64_t>()) {
    if (id < -part.table_rows || id >= part.table_rows) {
      fail("id {} (element {} of {}) is out of range for a table of {} rows", id, i,
           describe(call.in(ids)), part.table_rows);
    }
    ++i;
  }
  const int64_t length = bags == Bags::last_axis ? lists[0].shape().back() : 1;
  const int64_t count =
      bags == Bags::ragged
          ? lists[2].count()
          : lists[0].shape().count(0, lists[0].rank() - (bags == Bags::last_axis ? 1 : 0));
  look_up({.mode = mode,
           .table = call.in(table).data<float>(),
           .first_row = part.first_row,
           .rows = held[0],
           .table_rows = part.table_rows,
           .width = held[1],
           .ids = lists[0].data<int64_t>(),
           .id_count = lists[0].count(),
           .weights = call.has(weights) ? call.in(weights).data<float>() : nullptr,
           .starts = lists[1].data<int64_t>(),
           .ends = lists[2].data<int64_t>(),
           .length = length},
          Workers::share(count, part.count, part.index),
          Workers::share(count, part.count, part.index + 1), call.out().data<float>(),
          call.workers);
}

}  // namespace troupe
