#include "models/text/text_ops.hpp"

#include <algorithm>

#include "graph/log.hpp"
#include "models/text/detokenizer.hpp"
#include "models/text/tokenizer.hpp"
#include "models/text/unicode.hpp"

namespace troupe {
namespace {

constexpr double encode_ns_per_byte = 40;
constexpr double decode_ns_per_id = 100;

/// Calls `body(row)` for each row, in parallel, and locates what it throws.
template <class Body>
void for_rows(Workers& workers, int64_t rows, double ns, const Body& body) {
  if (rows == 0) return;
  workers.for_ranges(rows, ns / static_cast<double>(rows), [&](int64_t row, int64_t end, Scratch&) {
    try {
      for (; row < end; ++row) body(static_cast<size_t>(row));
    } catch (const Error& error) {
      throw error.in_row(row);
    }
  });
}

void check_named_text(std::string_view name, std::string_view value) {
  try {
    text::check_text(value);
  } catch (const Error& error) {
    throw error.within(name);
  }
}

std::string_view text_of(std::string_view name, const Value& input, int64_t row) {
  const std::string_view text = input.tensor().string_at(input.tensor().rank() == 0 ? 0 : row);
  check_named_text(name, text);
  return text;
}

/// The number of rows, given the dimensions of the texts and of their pairs.
Dim batch_of(const Dims& texts, const Dims& pairs) {
  if (texts.empty()) return pairs.empty() ? 1 : pairs[0];
  if (!pairs.empty() && differ(texts[0], pairs[0])) {
    fail("text has {} rows, but pair has {}", to_string(texts[0]), to_string(pairs[0]));
  }
  return texts[0];
}

void write_outputs(const Invocation& call, const std::vector<text::Row>& rows, int64_t padding) {
  int64_t length = 0;
  for (const text::Row& row : rows) length = std::max(length, std::ssize(row.ids));
  for (size_t i = 0; i < 3; ++i) {
    call.outputs[i] = call.memory.tensor(DType::int64, {std::ssize(rows), length});
  }
  call.outputs[3] = call.memory.tensor(DType::boolean, {std::ssize(rows)});

  for (int64_t at = 0; const text::Row& row : rows) {
    const auto start = [&](size_t output) {
      return call.out(output).data<int64_t>() + at * length;
    };
    const int64_t used = std::ssize(row.ids);
    std::fill_n(std::ranges::copy(row.ids, start(0)).out, length - used, padding);
    std::fill_n(std::fill_n(start(1), used, 1), length - used, 0);
    std::fill_n(std::ranges::copy(row.types, start(2)).out, length - used, 0);
    call.out(3).data<bool>()[at++] = row.dropped > 0;
  }
}

}  // namespace

Tokenize::Tokenize(const std::filesystem::path& folder, TokenizeOptions options)
    : Operator({.dynamic = true}),
      tokenizer_(std::make_shared<text::Tokenizer>(text::Folder(folder))),
      options_(std::move(options)) {
  if (options_.max_length && *options_.max_length < 1) {
    fail("max_length is {}, but must be at least 1", *options_.max_length);
  }
  check_named_text("prefix", options_.prefix);
  // A length with no room for the special tokens fails now, and not on the first request.
  std::ignore = tokenizer_->encode(options_.prefix, std::nullopt, options_.max_length);
}

void Tokenize::infer(Inference& in) const {
  for (size_t i = 0; i < 4; ++i) in.output(i).dtype = i < 3 ? DType::int64 : DType::boolean;
  for (size_t i = 0; i < (in.has(1) ? 2U : 1U); ++i) {
    if (in.dtype(i) != DType::string) {
      fail("{} is {}, but must be strings", i == 0 ? "text" : "pair", describe(in.input(i)));
    }
    in.require_rank(i, 0, 1);
  }
  const Dims dims{batch_of(in.dims(0), in.has(1) ? in.dims(1) : Dims{}), Dim::size("tokens")};
  for (size_t i = 0; i < 3; ++i) in.output(i).dims = dims;
  in.output(3).dims = Dims{dims[0]};
  in.keep_rows();
}

void Tokenize::run(const Invocation& call) const {
  const Tensor& texts = call.in(0);
  const Tensor* pairs = call.has(1) ? &call.in(1) : nullptr;
  const int64_t batch =
      batch_of(to_dims(texts.shape()), pairs != nullptr ? to_dims(pairs->shape()) : Dims{})
          .number();
  const auto bytes = static_cast<double>(texts.bytes() + (pairs != nullptr ? pairs->bytes() : 0));

  std::vector<text::Row> rows(static_cast<size_t>(batch));
  for_rows(call.workers, batch, bytes * encode_ns_per_byte, [&](size_t i) {
    const text::Row& row = rows[i] = encode(call.inputs, static_cast<int64_t>(i));
    if (row.dropped > 0 && options_.refuse_overflow) {
      fail("it has {} tokens, but the limit is {}", row.ids.size() + row.dropped, row.ids.size());
    }
  });
  write_outputs(call, rows, tokenizer_->padding());

  const auto cut = std::ranges::count_if(rows, [](const auto& row) { return row.dropped > 0; });
  if (cut > 0) {
    log_warning(
        fmt::format("truncated {} of {} rows to {} tokens", cut, batch, call.out().shape()[1]));
  }
}

int64_t Tokenize::length(std::span<const Value* const> inputs, int64_t row) const {
  return std::ssize(encode(inputs, row).ids);
}

text::Row Tokenize::encode(std::span<const Value* const> inputs, int64_t row) const {
  const std::string text = options_.prefix + std::string(text_of("text", *inputs[0], row));
  std::optional<std::string_view> pair;
  if (inputs.size() > 1 && inputs[1] != nullptr) pair = text_of("pair", *inputs[1], row);
  return tokenizer_->encode(text, pair, options_.max_length);
}

Detokenize::Detokenize(const std::filesystem::path& folder)
    : Operator({.dynamic = true}),
      detokenizer_(std::make_shared<text::Detokenizer>(text::Folder(folder))) {}

void Detokenize::infer(Inference& in) const {
  in.output().dtype = DType::string;
  in.require_index(0);
  in.require_rank(0, 1);
  const Dims& dims = in.dims(0);
  in.output().dims = Dims(dims.begin(), dims.end() - 1);
  in.keep_rows_unless([&](size_t /*input*/, size_t axis) { return axis + 1 == dims.size(); });
}

void Detokenize::run(const Invocation& call) const {
  const Tensor ids = call.in(0).as(DType::int64);
  Dims dims = to_dims(ids.shape());
  const auto length = static_cast<size_t>(dims.back().number());
  dims.pop_back();
  const Shape shape = to_shape(dims);

  std::vector<std::string> texts(static_cast<size_t>(shape.count()));
  const double ns = static_cast<double>(ids.count()) * decode_ns_per_id;
  for_rows(call.workers, shape.count(), ns, [&](size_t row) {
    texts[row] = detokenizer_->decode(ids.elements<const int64_t>().subspan(row * length, length));
  });
  call.outputs[0] = Tensor::strings(shape, texts);
}

}  // namespace troupe
