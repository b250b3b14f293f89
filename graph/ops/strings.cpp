// Strings as numbers: written out and parsed, or standing behind codes.
#include "graph/ops/strings.hpp"

#include <numeric>

#include "graph/graph.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/nested.hpp"
#include "memory/names.hpp"

namespace troupe {
namespace {

template <class T>
std::string to_text(T number) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number > 0 ? "INF" : "-INF";
  }
  return fmt::format("{}", number);
}

Tensor from_text(const Tensor& from, DType to, Allocator& memory) {
  Tensor result = memory.tensor(to, from.shape());
  for (int64_t i = 0; i < from.count(); ++i) {
    const std::string_view text = trimmed(from.string_at(i));
    const auto store = [&]<class T>(std::optional<T> number) {
      if (!number) return false;
      convert(dtype_of<T>, &*number, to, result.data() + static_cast<size_t>(i) * size_of(to), 1);
      return true;
    };
    // A double cannot hold every integer.
    if (is_integer(to) &&
        (store(parse_number<int64_t>(text)) || store(parse_number<uint64_t>(text))))
      continue;
    if (!store(parse_number<double>(text)))
      fail("element {}, \"{:.40}\", is not a number", i, text);
  }
  return result;
}

struct TextCast final : Operator {
  DType to;

  explicit TextCast(DType dtype) : Operator({.dynamic = true, .tiled = false}), to(dtype) {}

  void infer(Inference& in) const override {
    in.output().dtype = to;
    in.output().dims = in.dims(0);
    in.keep_rows();
  }

  void run(const Invocation& call) const override {
    call.outputs[0] = cast_with_text(call.in(0), to, call.memory);
  }
};

class OnStringCodes final : public Operator {
 public:
  OnStringCodes(std::shared_ptr<const Op> op, bool ranked, std::vector<bool> textual)
      : Operator({.shape_inputs = op->traits().shape_inputs,
                  .dynamic = true,
                  .tiled = false,
                  .sized_by_batch = op->traits().sized_by_batch}),
        op_(std::move(op)),
        ranked_(ranked),
        textual_(std::move(textual)) {}

  void infer(Inference& in) const override {
    in.adaptable = true;
    const bool finished = apply_rule(*op_, in);
    in.adaptation = Inference::Adaptation::none;
    in.adapted = DType::undefined;
    if (!finished) throw Inference::NotKnownYet{};
  }

  void run(const Invocation& call) const override {
    std::vector<Value> values(call.inputs.size());
    const std::vector<std::string_view> table = encode(call, values);
    std::ranges::move(run_nested(op_, values, call.outputs.size(), call), call.outputs.begin());
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (!textual_[i]) continue;
      std::vector<std::string_view> strings;
      for (const int64_t code : call.out(i).elements<int64_t>()) {
        strings.push_back(table.at(static_cast<size_t>(code)));
      }
      call.outputs[i] = call.memory.strings(call.out(i).shape(), strings);
    }
  }

 private:
  /// Fills `values` with the inputs, as codes where they are strings, and returns the strings by
  /// code.
  std::vector<std::string_view> encode(const Invocation& call, std::vector<Value>& values) const {
    std::vector<std::string_view> table{""};
    std::vector<std::span<int64_t>> coded;
    for (size_t i = 0; i < values.size(); ++i) {
      if (call.has(i)) values[i] = call.value(i);
      if (!call.has(i) || call.in(i).dtype() != DType::string) continue;
      values[i] = call.memory.tensor(DType::int64, call.in(i).shape());
      const auto codes = coded.emplace_back(values[i].tensor().elements<int64_t>());
      std::iota(codes.begin(), codes.end(), std::ssize(table));
      for (int64_t j = 0; j < std::ssize(codes); ++j) table.push_back(call.in(i).string_at(j));
    }
    if (!ranked_) return table;
    std::vector<std::string_view> sorted = table;
    std::ranges::sort(sorted);
    for (int64_t& code : std::views::join(coded)) {
      code = std::ranges::lower_bound(sorted, table[static_cast<size_t>(code)]) - sorted.begin();
    }
    return sorted;
  }

  std::shared_ptr<const Op> op_;
  bool ranked_;
  std::vector<bool> textual_;
};

}  // namespace

Tensor cast_with_text(const Tensor& from, DType to, Allocator& memory) {
  if (from.dtype() == to) return from;
  if (from.dtype() == DType::string) return from_text(from, to, memory);
  if (to != DType::string) return converted(from, to, memory);
  std::vector<std::string> strings;
  with_elements(from, memory, [&](const auto* numbers) {
    for (int64_t i = 0; i < from.count(); ++i) strings.push_back(to_text(numbers[i]));
  });
  return memory.strings(from.shape(),
                        std::vector<std::string_view>(strings.begin(), strings.end()));
}

std::shared_ptr<const Op> make_text_cast(DType to) { return std::make_shared<const TextCast>(to); }

std::shared_ptr<const Op> on_string_codes(std::shared_ptr<const Op> op, const Inference& inferred) {
  std::vector<bool> textual;
  textual.reserve(inferred.outputs.size());
  for (const Type& type : inferred.outputs) textual.push_back(type.dtype == DType::string);
  return std::make_shared<const OnStringCodes>(
      std::move(op), inferred.adaptation == Inference::Adaptation::to_ranks, std::move(textual));
}

}  // namespace troupe
