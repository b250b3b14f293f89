#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <deque>

#include "tests/apps/serve/harness.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;

/// The word "a" has the vector [1,0], "b" has [0,1], and special tokens have [0,0].
struct Pipelines : Folder {
  Pipelines() {
    write("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n");
    write("words/tokenizer_config.json", R"({"tokenizer_class": "BertTokenizer"})");
    write("words/count.onnx",
          onnx_bytes(
              "(int64[n,t] input_ids) => (float[n,2] counts) "
              "{ rows = Gather(table, input_ids)  counts = ReduceSum<keepdims = 0>(rows, axis) }",
              {{"table", Tensor::of<float>({7, 2}, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1})},
               {"axis", ints({1})}}));
    write("embed.yaml", R"(
inputs: {text: "string[batch]"}
steps:
  tokens: {tokenize: words, in: text}
  net: {model: words/count.onnx, in: tokens}
outputs: {ids: tokens.input_ids, embedding: net}
)");
    write("rank.yml", R"(
inputs: {documents: "string[batch]", query: "string[]"}
steps:
  tokens: {tokenize: words, in: {text: query, pair: documents}}
  net: {model: words/count.onnx, in: tokens}
  most: {op: ReduceMax, with: {keepdims: 0}, in: [net, one]}
  one: {op: Constant, with: {value_ints: [1]}}
outputs: {score: most}
)");
    write("photo.yaml", R"(
inputs: {photo: "bytes[batch]"}
steps:
  pixels: {image: imagenet, in: photo}
  size: {op: Shape, in: pixels}
outputs: {size: size}
)");
  }
};

struct Served {
  Pipelines pipelines;
  ServerProcess server{pipelines};
};

std::string strings_request(std::string_view name, size_t count, std::string_view data,
                            std::string_view extra = {}) {
  return fmt::format(
      R"({{"inputs":[{{"name":"{}","datatype":"BYTES","shape":[{}],"data":[{}]}}]{}}})", name,
      count, data, extra);
}

TEST_CASE_METHOD(Served, "embeddings come as OpenAI's do", "[serve]") {
  const auto embed = [&](const std::string& body) { return server.post("/v1/embeddings", body); };
  CHECK(
      embed(R"({"model":"embed","input":["a a b",""]})").at("/data") ==
      R"([{"object":"embedding","index":0,"embedding":[2,1]},{"object":"embedding","index":1,"embedding":[0,0]}])");
  CHECK(embed(R"({"input":"b","encoding_format":"base64"})").at("/data/0/embedding") ==
        "AAAAAAAAgD8=");
  CHECK(embed(R"({"input":[]})").at("/data") == "[]");
  for (const auto& [body, message] : std::vector<std::pair<std::string, std::string>>{
           {"{}", "\"input\" is missing"},
           {R"({"input":[[5]]})", "no token ids"},
           {R"({"input":"a","model":"rank"})", "does not have one input"},
           {R"({"input":"a","model":"ada"})", "there is no model \"ada\""},
           {R"({"input":"a","dimensions":1})", "embeddings have 2"},
           {R"({"input":"a","encoding_format":"hex"})", R"(must be "float" or "base64")"}}) {
    CHECK_THAT(embed(body).at("/error/message"), Contains(message));
  }
  CHECK(server.get("/v1/models").at("/data/0/id") == "embed");
}

TEST_CASE_METHOD(Served, "documents are ranked, however many there are", "[serve]") {
  const auto rank = [&](const std::string& rest) {
    return server.post("/v1/rerank", R"({"query":"b",)" + rest + '}');
  };
  CHECK(
      rank(R"("documents":["a",{"text":"b b"},"b"],"top_n":2,"return_documents":true)")
          .at("/results") ==
      R"([{"index":1,"relevance_score":3,"document":{"text":"b b"}},{"index":2,"relevance_score":2,"document":{"text":"b"}}])");
  CHECK(rank(R"("documents":[])").at("/results") == "[]");
  std::vector<std::string> documents(10000, R"("a b")");
  documents[7777] = R"("b b b")";
  const double runs_before = server.metric(R"(troupe_batch_rows_count{model="rank")");
  CHECK(rank(fmt::format(R"("top_n":1,"documents":[{}])", fmt::join(documents, ",")))
            .at("/results") == R"([{"index":7777,"relevance_score":4}])");
  CHECK(server.metric(R"(troupe_batch_rows_count{model="rank")") > runs_before + 1);
}

TEST_CASE_METHOD(Served, "no request sees another's padding, whichever outputs it wants",
                 "[serve]") {
  std::deque<Client> clients;
  for (int i = 0; i < 24; ++i) clients.emplace_back(server.port);
  for (int round = 0; round < 20; ++round) {
    std::string words;
    for (size_t i = 0; Client& client : clients) {
      const char* outputs[] = {"", R"(,"outputs":[{"name":"ids"}])",
                               R"(,"outputs":[{"name":"embedding"}])"};
      client.send(http_post("/v2/models/embed/infer",
                            strings_request("text", 1, '"' + words + '"', outputs[i++ % 3])));
      words += " a";
    }
    for (size_t i = 0; i < clients.size(); ++i) {
      const Reply reply = clients[i].receive();
      if (i % 3 == 2) {
        REQUIRE(reply.at("/outputs/0/data") == fmt::format("[{},0]", i));
      } else {
        REQUIRE(reply.at("/outputs/0/shape") == fmt::format("[1,{}]", i + 2));
      }
    }
  }
  CHECK_THAT(server.log(), !Contains("will compute them all"));
}

TEST_CASE_METHOD(Served, "a file in JSON is base64", "[serve]") {
  const auto send = [&](const std::string& text) {
    return server.infer("photo", strings_request("photo", 1, '"' + text + '"'));
  };
  // "P6 1 1 255 " and one pixel, in the standard alphabet and the URL one.
  for (const char* file : {"UDYgMSAxIDI1NSD//v8=", "UDYgMSAxIDI1NSD__v8",
                           R"(data:image/x-ppm;base64,UDYgMSAx\nIDI1NSD//v8=\n)"})
    CHECK(send(file).at("/outputs/0/data") == "[1,3,224,224]");
  CHECK_THAT(send("photo.jpg").at("/error"), Contains("is not base64"));
}

}  // namespace
}  // namespace troupe::test
