#include "apps/troupe-serve/openai.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "apps/common/json_values.hpp"
#include "apps/troupe-serve/limits.hpp"
#include "apps/troupe-serve/tensors.hpp"
#include "memory/allocator.hpp"
#include "memory/check.hpp"
#include "memory/rows.hpp"

namespace troupe::serve {
namespace {

bool has_rank(const Type& type, size_t rank) { return type.dims && type.dims->size() == rank; }

bool takes_text(const Port& port, size_t rank) {
  return port.type.dtype == DType::string && !port.type.holds_files && has_rank(port.type, rank);
}

/// The only output of floats that is shaped right or, among several, the one called `name`.
std::optional<size_t> find_output(const Predictor& predictor, std::string_view name,
                                  bool (*is_shaped_right)(const Type&)) {
  std::vector<size_t> fitting;
  for (size_t i = 0; i < predictor.outputs().size(); ++i) {
    const Port& port = predictor.outputs()[i];
    if (!is_floating(port.type.dtype) || !is_shaped_right(port.type)) continue;
    if (port.name == name) return i;
    fitting.push_back(i);
  }
  return fitting.size() == 1 ? std::optional(fitting[0]) : std::nullopt;
}

/// An item may also be an object with a "text".
Tensor texts_of(const json::array& items, std::string_view key) {
  std::vector<std::string_view> texts;
  for (const json::value& item : items) {
    const json::value* text = item.is_object() ? find(item.get_object(), "text") : &item;
    if (text == nullptr || !text->is_string()) {
      fail("item {} of \"{}\" is not text{}", texts.size(), key,
           item.is_number() || item.is_array()
               ? "; the model has its own tokenizer, so it takes no token ids"
               : "");
    }
    texts.emplace_back(text->get_string());
  }
  return Allocator().strings({std::ssize(texts)}, texts);
}

/// The output as float32, once it is known to have a row for each text.
Tensor rows_of(const Value& output, int64_t rows) {
  if (output.tensor().shape()[0] != rows) {
    throw Refusal(Status::internal_error, "the model gave {} for {} texts", describe(output), rows);
  }
  return output.tensor().as(DType::float32);
}

std::optional<size_t> embedding_output(const Predictor& predictor) {
  if (predictor.inputs().size() != 1 || !takes_text(predictor.inputs()[0], 1)) return std::nullopt;
  return find_output(predictor, "embedding", [](const Type& type) { return has_rank(type, 2); });
}

Response encode_embeddings(const std::string& model, bool base64, const Tensor& vectors) {
  std::string text = R"({"object":"list","data":[)";
  for (int64_t row = 0; row < vectors.shape()[0]; ++row) {
    const Tensor vector = slice_rows(vectors, row, 1);
    text += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":{}}})",
                        row == 0 ? "" : ",", row,
                        base64 ? '"' + to_base64({vector.data<char>(), vector.bytes()}) + '"'
                               : to_flat_json(vector));
  }
  text += fmt::format(R"(],"model":{},"usage":{{"prompt_tokens":0,"total_tokens":0}}}})",
                      json_string(model));
  return {std::move(text)};
}

Call decode_embeddings(const json::object& body, const ServedModel& model) {
  const json::value& input = required(body, "input", find);
  const Tensor texts = texts_of(input.is_array() ? input.get_array() : json::array{input}, "input");
  const std::string_view format = text_in(body, "encoding_format").value_or("float");
  if (format != "float" && format != "base64")
    fail(R"("encoding_format" is "{}", but must be "float" or "base64")", format);
  const auto encode = [&model, base64 = format == "base64", rows = texts.count(),
                       width = count_in(body, "dimensions")](std::span<const Value> outputs) {
    const Tensor vectors = rows_of(outputs[0], rows);
    if (width && *width != vectors.shape()[1])
      fail("\"dimensions\" is {}, but the model's embeddings have {}", *width, vectors.shape()[1]);
    return encode_embeddings(model.statistics.name, base64, vectors);
  };
  return {.inputs = {texts}, .outputs = {*embedding_output(model.predictor())}, .encode = encode};
}

/// The input called "query", or else the scalar one, or else the first.
size_t query_input(const std::vector<Port>& ports) {
  return ports[0].name != "query" && (ports[1].name == "query" || has_rank(ports[1].type, 0)) ? 1
                                                                                              : 0;
}

std::optional<size_t> score_output(const Predictor& predictor) {
  const std::vector<Port>& ports = predictor.inputs();
  if (ports.size() != 2) return std::nullopt;
  const size_t query = query_input(ports);
  if (!(takes_text(ports[query], 0) || takes_text(ports[query], 1)) ||
      !takes_text(ports[1 - query], 1))
    return std::nullopt;
  return find_output(predictor, "score", [](const Type& type) {
    return has_rank(type, 1) || (has_rank(type, 2) && type.dims->back() == 1);
  });
}

Response encode_ranking(const std::string& model, const Tensor& documents, bool with_documents,
                        int64_t count, std::span<const Value> outputs) {
  const Tensor scores = rows_of(outputs[0], documents.count());
  std::string text = fmt::format(R"({{"model":{},"results":[)", json_string(model));
  for (const size_t index : best_of(scores.to_vector<double>(), static_cast<size_t>(count))) {
    const auto row = static_cast<int64_t>(index);
    text += fmt::format(R"({}{{"index":{},"relevance_score":{})", text.ends_with('[') ? "" : ",",
                        row, to_json(slice_rows(scores, row, 1).reshaped({})));
    if (with_documents)
      text += R"(,"document":{"text":)" + json_string(documents.string_at(row)) + '}';
    text += '}';
  }
  return {std::move(text) + "]}"};
}

Call decode_reranking(const json::object& body, const ServedModel& model) {
  const std::vector<Port>& ports = model.predictor().inputs();
  const size_t at = query_input(ports);
  const std::string_view query = required(body, "query", text_in);
  const Tensor documents = texts_of(required(body, "documents", list_in), "documents");
  const Shape shape = has_rank(ports[at].type, 0) ? Shape{} : documents.shape();
  const auto copies = static_cast<size_t>(shape.count());
  if (copies * query.size() > limits::body_bytes) {
    throw Refusal(Status::too_large,
                  "the query, repeated for each document, is past the limit of {}",
                  format_bytes(limits::body_bytes));
  }
  return {.inputs = {{ports[at].name, Allocator().strings(shape, std::vector(copies, query))},
                     {ports[1 - at].name, documents}},
          .outputs = {*score_output(model.predictor())},
          .encode = std::bind_front(encode_ranking, std::cref(model.statistics.name), documents,
                                    flag_in(body, "return_documents").value_or(false),
                                    count_in(body, "top_n").value_or(documents.count()))};
}

}  // namespace

constexpr Task embedding_task{
    [](const Predictor& predictor) { return embedding_output(predictor).has_value(); },
    R"(one input of type string[batch], and one output of type float[batch,width], or one such called "embedding")",
    decode_embeddings};

constexpr Task reranking_task{
    [](const Predictor& predictor) { return score_output(predictor).has_value(); },
    R"(two string inputs, the query and the documents, and one output of type float[batch] or float[batch,1], or one such called "score")",
    decode_reranking};

std::shared_ptr<ServedModel> choose_model(const Task& task, const json::object& body,
                                          const Repository& repository) {
  if (const auto name = text_in(body, "model")) {
    auto model = repository.find(*name);
    if (!task.fits(model->predictor())) fail("model \"{}\" does not have {}", *name, task.needs);
    return model;
  }
  auto models = repository.served();
  std::erase_if(models, [&](const auto& model) { return !task.fits(model->predictor()); });
  if (models.empty()) throw Refusal(Status::not_found, "no model has {}", task.needs);
  if (models.size() > 1) fail("\"model\" is missing, and {} models fit", models.size());
  return models[0];
}

std::string model_list(const Repository& repository) {
  std::vector<std::string> items;
  for (const auto& model : repository.served()) {
    items.push_back(fmt::format(R"({{"id":{},"object":"model","created":0,"owned_by":"troupe"}})",
                                json_string(model->statistics.name)));
  }
  return fmt::format(R"({{"object":"list","data":[{}]}})", fmt::join(items, ","));
}

}  // namespace troupe::serve
