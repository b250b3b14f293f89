#include <onnx/onnx_pb.h>

#include "apps/common/files.hpp"
#include "apps/common/npy.hpp"
#include "apps/troupe-serve/http.hpp"
#include "memory/check.hpp"
#include "models/shards/sharding.hpp"
#include "tests/fuzz/targets.hpp"

namespace troupe::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::onnx_bytes;
using test::random_tensor;

constexpr auto vocabulary = "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\n##b\n";
constexpr auto counting = R"(
  t: {tokenize: words, max_length: 8, in: @}
  f: {op: Cast, with: {to: float}, in: t.input_ids}
  s: {op: ReduceMax, in: [f, [1]]}
outputs: {s: s})";
constexpr auto voting = R"(inputs: {x: "float[batch,2]"}
steps:
  v: {ensemble: [a.onnx, {model: b.onnx, in: x, out: y}], weights: [2, 1], combine: vote, in: x}
  best: {labels: [no, yes], activation: softmax, in: v}
  again: {model: a.onnx, in: x, when: best.score < 0.9, else: v}
outputs: {label: best.label, y: again}
)";

std::string text_pipeline(const std::string& inputs, const std::string& wiring) {
  std::string steps = counting;
  return "inputs: {" + inputs + "}\nsteps:" + steps.replace(steps.find('@'), 1, wiring);
}

struct Workspace : test::Folder {
  Workspace() {
    write("a.onnx", onnx_bytes("(float[n,2] x) => (float[n,2] y) { y = Add(x, x) }"));
    write("b.onnx", onnx_bytes("(float[n,2] x) => (float[n,2] y) { y = Softmax(x) }"));
    write("echo.onnx", onnx_bytes(R"((float[n,2] x, string[n] s, int8[n] i)
      => (float[n,2] y, string[n] t, float16[n] h) { y = Neg(x)  t = Identity(s)  h = Cast<to=10>(i) })"));
    write("tables.onnx", onnx_bytes(R"((int64[n,3] ids) => (float[n,3,8] a, float[n,4] b) {
            a = Gather(users, ids)  rows = Gather(items, ids)  b = ReduceSum<keepdims=0>(rows, one) })",
                                    {{"users", random_tensor({30, 8})},
                                     {"items", random_tensor({20, 4}, 2)},
                                     {"one", test::ints({1})}}));
    write("words/vocab.txt", vocabulary);
    write("embed.yaml", text_pipeline(R"(text: "string[batch]")", "text"));
    write("rerank.yaml", text_pipeline(R"(query: string, documents: "string[batch]")",
                                       "{text: query, pair: documents}"));
  }
};

}  // namespace

const test::Folder& workspace() {
  static const Workspace folder;
  return folder;
}

/// The standard's small cases. Inputs after the first become weights, so that they are mutated too.
Seeds onnx_seeds() {
  const fs::directory_iterator listing("/usr/share/libonnx-testdata/data/node");
  Seeds seeds;
  for (const fs::path& folder : std::set<fs::path>(begin(listing), end(listing))) {
    onnx::ModelProto model;
    model.ParseFromString(read_file(folder / "model.onnx"));
    auto& inputs = *model.mutable_graph()->mutable_input();
    while (inputs.size() > 1 && inputs.rbegin()->type().has_tensor_type()) {
      onnx::TensorProto& weight = *model.mutable_graph()->add_initializer();
      weight.ParseFromString(
          read_file(folder / fmt::format("test_data_set_0/input_{}.pb", inputs.size() - 1)));
      weight.set_name(inputs.rbegin()->name());
      inputs.RemoveLast();
    }
    if (model.ByteSizeLong() < 3000) seeds.push_back(model.SerializeAsString());
  }
  return seeds;
}

Seeds pipeline_seeds() {
  return {voting, read_file(workspace() / "rerank.yaml"), R"(inputs:
  x: {type: "float[batch,2]", columns: [f0..f1]}
  z: float[batch,3,2]
steps:
  e: &each {model: a.onnx, each: x}
  k: {op: TopK, with: {axis: -1}, in: [e, [1]]}
  m: {ensemble: [a.onnx, b.onnx], combine: stack, in: x}
  p: {pool: mean, normalize: true, in: z}
  l: {labels: [a, b], top: 2, in: p}
outputs: [k, l]
)",
          R"(inputs: {text: "string[batch]"}
steps:
  n: {model: embed.yaml, in: text}
  t: {tokenize: words, prefix: "a ", overflow: error, in: {text: text, pair: "'b'"}}
  w: {detokenize: words, in: t.input_ids, when: not t.truncated, else: "'long'"}
outputs: {w: w, n: n}
)",
          R"(inputs: {x: "float[batch,2]", photo: "bytes[batch]"}
steps:
  p: {image: imagenet, size: [8, 8], crop: 4, resample: box, mean: 1, std: 2, in: photo}
  y: {op: Mul, in: [x, 0.5]}
outputs: {y: y}
)"};
}

Seeds npy_seeds() {
  Seeds seeds;
  for (const DType dtype : {DType::float32, DType::float16, DType::int64, DType::boolean}) {
    write_npy(workspace() / "seed.npy", random_tensor({2, 3, 1}).as(dtype));
    seeds.push_back(read_file(workspace() / "seed.npy"));
  }
  std::string fortran = seeds[0];
  seeds.push_back(
      fortran.replace(fortran.find("False"), 5, "True ").replace(fortran.find('<'), 1, ">"));
  return seeds;
}

Seeds tokenizer_seeds() {
  return {"\f{\"do_lower_case\": true, \"model_max_length\": 9}\f"s + vocabulary,
          "\f\f\f"s + R"({"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "<|endoftext|>": 5})"
                      "\f#version: 0.2\na b\nĠ ab\n\f"
                      R"({"pad_token": {"content": "a"}})",
          R"({"added_tokens": [{"id": 1, "content": "</s>", "special": true, "lstrip": true}],
"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Strip"},
  {"type": "Precompiled", "precompiled_charsmap": "DAAAAAAAAAABDQAAAAAAgGIA"},
  {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}]},
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"},
  {"type": "Split", "pattern": {"String": "b"}, "behavior": "Isolated", "invert": false},
  {"type": "Metaspace", "replacement": "▁"}]},
"post_processor": {"type": "TemplateProcessing",
  "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}],
  "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
  "special_tokens": {"</s>": {"ids": [1]}}},
"decoder": {"type": "Metaspace", "replacement": "▁"},
"model": {"type": "Unigram", "unk_id": 2,
  "vocab": [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -2], ["a", -3], ["ab", -1]]}})",
          R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true},
"post_processor": {"type": "RobertaProcessing", "sep": ["b", 1], "cls": ["a", 0]},
"decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "unk_token": "u",
  "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "u": 5}, "merges": ["a b", "Ġ ab"]}})",
          R"({"normalizer": {"type": "BertNormalizer", "lowercase": true},
"pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": {"type": "WordPiece", "prefix": "##"},
"post_processor": {"type": "BertProcessing", "sep": ["s", 1], "cls": ["c", 0]},
"model": {"type": "WordPiece", "unk_token": "u", "max_input_chars_per_word": 9,
  "vocab": {"c": 0, "s": 1, "u": 2, "a": 3, "##b": 4, "!": 5}}})"};
}

Seeds request_seeds() {
  const auto post = [](const std::string& path, const std::string& fields,
                       const std::string& body) {
    return fmt::format("POST {} HTTP/1.1\r\n{}\r\n{}", path, fields, body);
  };
  const std::string infer = "/v2/models/m/infer";
  const std::string plain = R"({"id": "1", "parameters": {"timeout": 9}, "inputs": [
{"name": "x", "datatype": "FP32", "shape": [2,2], "data": [[1, NaN], [-2e3, "Infinity"]]},
{"name": "s", "datatype": "BYTES", "shape": [2], "data": ["a\u00e9", ""]},
{"name": "i", "datatype": "INT8", "shape": [2,1], "data": [1, -128]}],
"outputs": [{"name": "y", "parameters": {"classification": 2}}, {"name": "h"}]})";
  const std::string head = R"({"parameters": {"binary_data_output": true}, "inputs": [
{"name": "x", "datatype": "FP32", "shape": [1,2], "parameters": {"binary_data_size": 8}},
{"name": "s", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 6}},
{"name": "i", "datatype": "INT8", "shape": [1], "data": [7]}]})";
  serve::Response zipped{plain + std::string(2000, ' ')};
  serve::compress({.accept_encoding = "gzip"}, zipped);
  return {post(infer, "Accept-Encoding: deflate\r\n", plain),
          post(infer, zipped.headers, zipped.body),
          post(infer, fmt::format("Inference-Header-Content-Length: {}\r\n", head.size()),
               head + "12345678\2\0\0\0hi"s),
          post(infer, "Transfer-Encoding: chunked\r\n",
               fmt::format("{:x}\r\n{}\r\n0\r\n\r\n", plain.size(), plain)),
          post("/v1/embeddings", "", R"({"input": ["a b", ""], "encoding_format": "base64"})"),
          post("/v1/rerank", "",
               R"({"query": "a", "documents": ["b", {"text": "ab"}], "top_n": 1,
                   "return_documents": true})")};
}

Seeds trace_seeds() {
  const fs::path path = workspace() / "seed.trace";
  Seeds seeds;
  for (const auto values : {TraceOptions::Values::none, TraceOptions::Values::all}) {
    Engine({.threads = 1, .trace = {.path = path, .values = values}})
        .compile(load(workspace().write("vote.yaml", voting)))
        .run({random_tensor({2, 2})});
    seeds.push_back(read_file(path));
  }
  return seeds;
}

Seeds plan_seeds() {
  Seeds seeds;
  for (const char* sharding : {"row", "column", "replicated"}) {
    const std::string tables = fmt::format(R"(tables:
  - {{name: users, rows: 30, width: 8, type: float32, ids: 3, sharding: [{}], min_columns: 2}}
  - {{name: items, rows: 20, width: 4, ranks: [0, 1]}}
)",
                                           sharding);
    seeds.push_back(tables);
    seeds.push_back(to_json(plan_shards(load_tables(workspace().write("tables.yaml", tables)),
                                        Topology::of(DeviceType::cpu, 3))));
  }
  return seeds;
}

}  // namespace troupe::fuzz
