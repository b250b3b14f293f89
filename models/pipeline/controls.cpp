#include "models/pipeline/controls.hpp"

#include <cmath>

namespace troupe::pipeline {
namespace {

class Expect final : public Operator {
 public:
  explicit Expect(Type wanted) : Operator({.view = true}), wanted_(std::move(wanted)) {}

  void infer(Inference& in) const override {
    if (!can_meet(in.input(0), wanted_)) {
      fail("it is {}, but must be {}", describe(in.input(0)), describe(wanted_));
    }
    in.output() = narrowed(in.input(0), wanted_);
    in.keep_rows();
  }

  void run(const Invocation& /*call*/) const override {}

 private:
  Type wanted_;
};

}  // namespace

bool can_meet(const Type& a, const Type& b) {
  if (a.kind == Value::Kind::none || b.kind == Value::Kind::none) return true;
  const bool typed = a.dtype != DType::undefined && b.dtype != DType::undefined;
  if (a.kind != b.kind || (typed && a.dtype != b.dtype)) return false;
  return !a.dims || !b.dims || std::ranges::equal(*a.dims, *b.dims, std::not_fn(differ));
}

bool is_certain(const Type& given, const Type& wanted) {
  if (wanted.kind != Value::Kind::tensor) return true;
  if (wanted.dtype != DType::undefined && given.dtype != wanted.dtype) return false;
  const auto holds = [](const Dim& size, const Dim& fixed) {
    return !fixed.is_number() || size == fixed;
  };
  return !wanted.dims || (given.dims && std::ranges::equal(*given.dims, *wanted.dims, holds));
}

Type narrowed(const Type& given, const Type& wanted) {
  Type type = given.outline();
  if (type.kind == Value::Kind::none) type.kind = wanted.kind;
  if (type.dtype == DType::undefined) type.dtype = wanted.dtype;
  if (wanted.class_names) type.class_names = wanted.class_names;
  if (!wanted.dims) return type;
  if (!type.dims)
    std::ranges::generate(type.dims.emplace(wanted.dims->size()), [] { return Dim::size(); });
  for (size_t axis = 0; axis < type.dims->size(); ++axis) {
    if ((*wanted.dims)[axis].is_number()) (*type.dims)[axis] = (*wanted.dims)[axis];
  }
  return type;
}

std::shared_ptr<const Op> make_expect(Type wanted) {
  return std::make_shared<const Expect>(std::move(wanted));
}

class Ensemble::Round final : public Activation {
 public:
  explicit Round(const Ensemble& ensemble) : ensemble_(ensemble) {}

  std::vector<Fork> advance(const Invocation& call, Results results) override {
    std::vector<Fork> forks;
    for (size_t i = 0; results.empty() && i < ensemble_.members_.size(); ++i) {
      forks.push_back(ensemble_.fork(call, i));
    }
    const size_t each = ensemble_.names_.size();
    for (size_t i = 0; i < results.size() * each; ++i) {
      const Tensor& result = results[i / each][i % each].tensor();
      const Tensor& first = results[0][i % each].tensor();
      if (result.shape() != first.shape()) {
        ensemble_.check_agreement(i, Type::of(result), Type::of(first));
      }
      call.outputs[i] = result;
    }
    return forks;
  }

 private:
  const Ensemble& ensemble_;
};

void Ensemble::check_agreement(size_t index, const Type& type, const Type& first) const {
  const std::string& member = members_[index / names_.size()];
  const std::string& name = names_[index % names_.size()];
  if (!can_meet(type, first)) {
    fail("\"{}\" is {} from {}, but {} from {}", name, describe(type), member, describe(first),
         members_[0]);
  }
  if (type.class_names && first.class_names && *type.class_names != *first.class_names) {
    fail("\"{}\" scores other classes in {} than in {}", name, member, members_[0]);
  }
}

void Ensemble::infer(Inference& in) const {
  // Agreement is checked in every run, so what is known of one member's output holds for all.
  std::vector<Type> agreed = infer_subgraph(in, 0);
  for (size_t member = 1; member < members_.size(); ++member) {
    const auto types = infer_subgraph(in, member);
    for (size_t i = 0; i < types.size(); ++i) {
      check_agreement(member * types.size() + i, types[i], agreed[i]);
      agreed[i] = narrowed(agreed[i], types[i]);
    }
  }
  for (size_t i = 0; i < in.outputs.size(); ++i) in.output(i) = agreed[i % agreed.size()];
  in.keep_rows_unless([](size_t /*input*/, size_t axis) { return axis != 0; });
}

std::unique_ptr<Control::Activation> Ensemble::activate(std::span<const Type> /*outputs*/) const {
  return std::make_unique<Round>(*this);
}

class When::Choice final : public Activation {
 public:
  explicit Choice(const When& when) : when_(when) {}

  std::vector<Fork> advance(const Invocation& call, Results results) override {
    if (results.empty()) return choose(call);
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      call.outputs[i] =
          when_.per_row() ? interleave(results, i, rows_, call.memory) : results[0][i];
    }
    return {};
  }

 private:
  void check(const Invocation& call, int64_t rows) const {
    if (!when_.per_row()) std::ignore = call.in(0).item<bool>();
    for (size_t i = 0; i < when_.split_.size(); ++i) {
      if (!when_.split_[i] || (call.in(i).rank() != 0 && call.in(i).shape()[0] == rows)) continue;
      fail("there are {} conditions, but they choose among the rows of {}", rows,
           describe(call.in(i)));
    }
    for (size_t i = 1; i <= when_.watched_; ++i) {
      const auto numbers = call.in(i).to_vector<double>();
      const auto nan = std::ranges::find_if(numbers, [](double x) { return std::isnan(x); });
      if (nan == numbers.end()) continue;
      const bool in_one_row = when_.per_row() && std::ssize(numbers) == rows;
      throw Error("the condition compares a NaN")
          .in_row(in_one_row ? std::optional(nan - numbers.begin()) : std::nullopt);
    }
  }

  std::vector<Fork> choose(const Invocation& call) {
    const auto condition = call.in(0).to_vector<uint8_t>();
    check(call, std::ssize(condition));
    rows_.resize(2);
    for (int64_t row = 0; const bool chosen : condition) rows_[chosen ? 0 : 1].push_back(row++);
    if (!rows_[0].empty() && !rows_[1].empty()) {
      return {when_.fork(call, 0, when_.split_, rows_[0]),
              when_.fork(call, 1, when_.split_, rows_[1])};
    }
    const size_t branch = rows_[0].empty() ? 1 : 0;
    rows_.erase(branch == 0 ? rows_.end() - 1 : rows_.begin());
    return {when_.fork(call, branch)};
  }

  const When& when_;
  std::vector<Ints> rows_;
};

Type When::merge(const Type& chosen, const Type& otherwise, const std::optional<Dim>& rows) {
  std::array<Type, 2> parts{chosen, otherwise};
  for (Type& part : parts) {
    if (rows && (part.kind != Value::Kind::tensor || (part.dims && part.dims->empty()))) {
      fail("it is {}, but must have a row for each condition", describe(part));
    }
    if (rows && part.dims) part.dims->front() = *rows;
  }
  // A single condition may choose between shapes.
  if (!can_meet(rows ? parts[0] : Type{chosen.kind, chosen.dtype}, parts[1])) {
    fail("it is {}, but its \"else\" is {}", describe(chosen), describe(otherwise));
  }
  Type type = either(parts[0], parts[1]);
  for (size_t axis = 0; type.dims && axis < type.dims->size(); ++axis) {
    const Dim& size = (*parts[0].dims)[axis];
    if (size == (*parts[1].dims)[axis]) (*type.dims)[axis] = size;
  }
  type.holds_files = chosen.holds_files;
  type.class_names = chosen.class_names;
  return type;
}

void When::infer(Inference& in) const {
  std::optional<Dim> rows;
  if (per_row()) rows = in.input(0).dims.value_or(Dims{Dim::size()}).at(0);
  const auto chosen = infer_subgraph(in, 0, split_, Dim::size());
  const auto otherwise = infer_subgraph(in, 1, split_, Dim::size());
  for (size_t i = 0; i < in.outputs.size(); ++i)
    in.output(i) = merge(chosen[i], otherwise[i], rows);
  in.keep_rows_unless([&](size_t input, size_t axis) {
    return axis != 0 || (per_row() && !split_[input] && input > watched_);
  });
}

std::unique_ptr<Control::Activation> When::activate(std::span<const Type> /*outputs*/) const {
  return std::make_unique<Choice>(*this);
}

}  // namespace troupe::pipeline
