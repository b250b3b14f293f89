#include <fmt/format.h>
#include <zlib.h>

#include <catch2/catch.hpp>

#include "tests/apps/serve/harness.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;
using namespace std::string_literals;

struct Models : Folder {
  Models() {
    write("double.onnx", scaling_model(2));
    write("scale/1/model.onnx", scaling_model(10));
    write("scale/12/model.onnx", scaling_model(12));
    write("with space.ONNX", scaling_model(3));
    write("broken.onnx", scaling_model(1).substr(0, 30));
    write("twin.onnx", scaling_model(1));
    write("twin/1/model.onnx", scaling_model(1));
    write(".draft.onnx", "");
    write("part/model.onnx", "");
    write("pair/1/model.onnx", onnx_bytes("(float[n,3] x) => (float[n,3] same, float[n,3] less) "
                                          "{ same = Identity(x)  less = Neg(x) }"));
    write("pair/config.pbtxt",
          "name: \"pair\" # label_filename: \"no\"\r\noutput [{label_filename: 'l.txt' "
          "reshape: {shape: [3]} name: \"same\"}, {name: \"less\"}]");
    write("pair/l.txt",
          "\xEF\xBB\xBF"
          "ant\r\nbee\r\ncat");
    for (const char* type :
         {"bool", "uint8", "int64", "uint64", "float16", "float", "double", "string"})
      write(fmt::format("{}_echo.onnx", type),
            onnx_bytes(fmt::format("({0}[n,m] x) => ({0}[n,m] y) {{ y = Identity(x) }}", type)));
  }
};

struct Served {
  Models models;
  ServerProcess server{models};
};

std::string tensor_request(std::string_view datatype, std::string_view shape, std::string_view rest,
                           std::string_view extra = {}) {
  return fmt::format(R"({{"inputs":[{{{},"shape":{},"datatype":"{}","name":"x"}}]{}}})", rest,
                     shape, datatype, extra);
}

/// The "data" of the first output, as it was written but for spaces after commas.
std::string data_of(const Reply& reply) {
  const size_t at = reply.body.find("\"data\":");
  if (at == std::string::npos) return reply.body;
  std::string data = reply.body.substr(at + 7, reply.body.find("]}", at) - at - 6);
  for (size_t space = 0; (space = data.find(", ")) != std::string::npos;) data.erase(space + 1, 1);
  return data;
}

std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
            reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), 1);
  return packed.substr(0, size);
}

TEST_CASE_METHOD(Served, "the server describes itself and its models", "[serve]") {
  CHECK(server.get("/v2/health/live").status == 200);
  CHECK(server.get("/v2/health/ready?probe=1").status == 200);
  CHECK_THAT(server.get("/v2").at("/extensions"), Contains("binary_tensor_data"));
  CHECK(
      server.get("/v2/models/scale").body ==
      R"({"name":"scale","versions":["1","12"],"platform":"onnx_onnxv1","inputs":[{"name":"x",)"
      R"("datatype":"FP32","shape":[-1]}],"outputs":[{"name":"y","datatype":"FP32","shape":[-1]}]})");
  CHECK(server.get("/v2/models/pair/config").at("/input/0") ==
        R"({"name":"x","data_type":"TYPE_FP32","dims":[3]})");
  CHECK(server.get("/v2/models/with%20space/versions/1/ready").status == 200);

  const std::string index = server.post("/v2/repository/index").body;
  CHECK_THAT(index, Contains(R"({"name":"broken","version":"1","state":"UNAVAILABLE")") &&
                        !Contains("draft") && !Contains("part"));
  CHECK_THAT(server.post("/v2/repository/index", R"({"ready":true})").body,
             Contains("double") && !Contains("broken"));

  for (const auto& [path, status, message] : std::vector<std::tuple<std::string, int, std::string>>{
           {"/v2/models/broken/ready", 404, "broken.onnx"},
           {"/v2/models/twin", 404, "rename one"},
           {"/v2/models/scale/versions/2", 404, "has no version \"2\""},
           {"/v2/models/..%2Fdouble", 404, "there is no model \"../double\""},
           {"/v2/models/%FF%22", 404, "there is no model \"\uFFFD\"\""},
           {"/v2/models/double/infer", 405, "takes POST"},
           {"/v2/trace", 403, "--allow-control"},
           {"/v3", 404, "no endpoint"}}) {
    const Reply reply = server.get(path);
    CHECK(reply.status == status);
    CHECK_THAT(reply.at("/error"), Contains(message));
  }
  CHECK(server.post("/v2/repository/models/double/unload").status == 403);
  CHECK(server.post("/v2/trace/setting", R"({"trace_rate":1})").status == 403);
}

TEST_CASE_METHOD(Served, "inference takes versions, ids, chosen outputs and classes", "[serve]") {
  CHECK(
      server.infer("scale", x_request({1}, R"(,"id":"a\"b")")).body ==
      R"({"model_name":"scale","model_version":"12","id":"a\"b","outputs":[{"name":"y","datatype":"FP32","shape":[1],"data":[12]}]})");
  CHECK(data_of(server.infer("scale/versions/1", "\xEF\xBB\xBF" + x_request({1, 2}))) == "[10,20]");
  CHECK(server.infer("double", tensor_request("FP32", "[2,1]", R"("data":[[1],[2]])"))
            .at("/outputs/0/shape") == "[2]");
  const auto ask = [&](const std::string& outputs) {
    return server.infer("pair", tensor_request("FP32", "[2,3]", R"("data":[1,5,2,0.5,NaN,7])",
                                               R"(,"outputs":)" + outputs));
  };
  CHECK(ask("[]").at("/outputs/1/name") == "less");
  CHECK(ask(R"([{"name":"less"}])").at("/outputs/0/data/0") == "-1");
  const Reply classes = ask(R"([{"name":"same","parameters":{"classification":2}}])");
  CHECK(classes.at("/outputs/0/shape") == "[2,2]");
  CHECK(data_of(classes) == R"(["5:1:bee","2:2:cat","7:2:cat","0.5:0:ant"])");
  CHECK(ask(R"([{"name":"less","parameters":{"classification":9}}])").at("/outputs/0/data/0") ==
        "-1:0");
  CHECK_THAT(ask(R"([{"name":"more"}])").at("/error"), Contains(R"(there is no output "more")"));

  const Reply statistics = server.get("/v2/models/pair/stats");
  CHECK(statistics.at("/model_stats/0/inference_count") == "8");
  CHECK(statistics.at("/model_stats/0/execution_count") == "4");
  CHECK(statistics.at("/model_stats/0/inference_stats/success/count") == "4");
  CHECK(statistics.at("/model_stats/0/inference_stats/fail/count") == "1");
  CHECK(server.metric(R"(troupe_requests_total{model="pair",version="1",code="400"})") == 1);
  CHECK(server.metric(R"(troupe_batch_rows_bucket{model="pair",version="1",le="2"})") == 4);
}

TEST_CASE_METHOD(Served, "JSON tensors come back exactly, or are refused with the reason",
                 "[serve]") {
  struct Case {
    std::string model, datatype, shape, data, expected;
  };
  for (const auto& [model, datatype, shape, data, expected] : std::vector<Case>{
           {"float", "FP32", "[2,2]", "[[1, 2.5],\r\n [-3e2, 0.1] ]", "[1,2.5,-300,0.1]"},
           {"float", "fp32", "[1,5]", R"([NaN,null,"NaN",-Infinity,1e39])",
            R"(["NaN","NaN","NaN","-Infinity","Infinity"])"},
           {"float", "FP32", "[0,3]", "[]", "[]"},
           {"float", "FP32", "[2,0]", "[[],[]]", "[]"},
           {"double", "FP64", "[1,2]", "[0.12345678901234568,5e-324]",
            "[0.12345678901234568,5e-324]"},
           {"float16", "FP16", "[1,1]", "[1.5]", "[1.5]"},
           {"int64", "INT64", "[1,2]", "[-9223372036854775808,3.0]", "[-9223372036854775808,3]"},
           {"uint64", "UINT64", "[1,1]", "[18446744073709551615]", "[18446744073709551615]"},
           {"bool", "BOOL", "[1,3]", "[true,false,1]", "[true,false,true]"},
           {"string", "BYTES", "[2,1]", R"([["[\"data\":\u0000"],["é"]])",
            R"(["[\"data\":\u0000","é"])"},
           {"string", "BYTES", "[0,1]", "[]", "[]"},
           {"uint8", "UINT8", "[1,2]", "[1,256]", "element 1 is 256, which is not a valid UINT8"},
           {"int64", "INT64", "[1,1]", "[1.5]", "element 0 is 1.5"},
           {"bool", "BOOL", "[1,1]", "[2]", "element 0 is 2"},
           {"float", "FP32", "[1,2]", "[1,,2]", "element 1 is missing"},
           {"float", "FP32", "[1,2]", "[1 2]", "lacks a comma"},
           {"float", "FP32", "[1,2]", "[1,2,3]", "has 2 elements, but \"data\" has more"},
           {"float", "FP32", "[99999,99999]", "[1]", "has fewer"},
           {"float", "FP32", "[2,3]", "[[1,2],[3,4],[5,6]]", "nested as the shape [2,3] is"},
           {"float", "FP32", "[1,1]", std::string(9999, '[') + std::string(9999, ']'), "nested as"},
           {"float", "FP32", "[-1,1]", "[1]", "negative size"},
           {"float", "FP32", "[1]", "[1]", "must be float32[n,m]"},
           {"float", "FP64", "[1,1]", "[1]", "its datatype is FP64, but must be FP32"},
           {"float", "REAL", "[1,1]", "[1]", "is not a datatype"},
           {"float", "FP32", "[1,1]", "1", "\"data\" must be a list"},
           {"string", "BYTES", "[1,2]", R"(["a",1])", "element 1 is not a string"},
           {"string", "BYTES", "[1,2]", R"(["a"])", "has 2 elements, but \"data\" has 1"}}) {
    CAPTURE(datatype, shape, data.substr(0, 50));
    const Reply reply =
        server.infer(model + "_echo", tensor_request(datatype, shape, R"("d\u0061ta":)" + data));
    if (expected.starts_with('[')) {
      CHECK(data_of(reply) == expected);
      CHECK(reply.at("/outputs/0/shape") == shape);
    } else {
      CHECK(reply.status == 400);
      CHECK_THAT(reply.at("/error"), Contains("input \"x\"") && Contains(expected));
    }
  }
  for (const auto& [body, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "\"inputs\" is missing"},
           {"[]", "must be a JSON object"},
           {R"({"inputs":[]})", "input \"x\", float32[n], is missing"},
           {R"({"inputs":[7]})", "must be an object"},
           {R"({"inputs":[{"data":[1)", "never ends"},
           {"{'inputs': []}", "not valid JSON"},
           {R"({"a":)" + std::string(40, '['), "32 levels"},
           {R"({"a":[)" + std::string(1 << 21, ','), "values"},
           {x_request({1}, R"(,"parameters":{"timeout":-1})"),
            "\"timeout\" must be a whole number"}}) {
    CHECK_THAT(server.infer("double", body).at("/error"), Contains(message));
  }
}

TEST_CASE_METHOD(Served, "binary tensors follow the JSON, in both directions", "[serve]") {
  const auto echo = [&](const std::string& model, const char* datatype, const std::string& bytes,
                        size_t size,
                        const std::string& extra = R"(,"parameters":{"binary_data_output":true})") {
    const std::string text = tensor_request(
        datatype, "[1,2]", fmt::format(R"("parameters":{{"binary_data_size":{}}})", size), extra);
    const Reply reply =
        server.post("/v2/models/" + model + "_echo/infer", text + bytes,
                    fmt::format("inference-header-content-length: {}\r\n", text.size()));
    const std::string length = reply.field("Inference-Header-Content-Length");
    return length.empty() ? data_of(reply) : reply.body.substr(std::stoul(length));
  };
  const std::string strings = "\2\0\0\0\xff\0\0\0\0\0"s;
  CHECK(echo("string", "BYTES", strings, 10) == strings);
  CHECK(echo("bool", "BOOL", "\7\0"s, 2) == "\1\0"s);
  CHECK(echo("float16", "FP16", "\0\x3c\0\xc0"s, 4, "") == "[1,-2]");
  CHECK(echo("uint8", "UINT8", "ab", 2,
             R"(,"outputs":[{"name":"y","parameters":{"binary_data":true}}])") == "ab");
  CHECK_THAT(echo("string", "BYTES", strings, 10, ""), Contains("is not UTF-8"));
  CHECK_THAT(echo("string", "BYTES", "\xff\xff\xff\xff", 4), Contains("ends within element 0"));
  CHECK_THAT(echo("uint8", "UINT8", "abc", 3), Contains("takes 2 bytes"));
  CHECK_THAT(echo("uint8", "UINT8", "abc", 2), Contains("that no input takes"));
  CHECK_THAT(echo("uint8", "UINT8", "a", 2), Contains("only 1 bytes"));
  CHECK_THAT(
      server.post("/v2/models/double/infer", "{}", "Inference-Header-Content-Length: 3\r\n").body,
      Contains("the body has 2 bytes"));
}

TEST_CASE_METHOD(Served, "bodies may be compressed, within the limit", "[serve]") {
  const auto post = [&](const std::string& body, const std::string& encoding) {
    return server.post("/v2/models/double/infer", body, "Content-Encoding: " + encoding + "\r\n");
  };
  const std::string packed = deflated(x_request({4}));
  CHECK(data_of(post(packed, "Deflate")) == "[8]");
  CHECK(data_of(post(packed.substr(2, packed.size() - 6), "deflate")) == "[8]");
  CHECK_THAT(post(packed.substr(0, 20), "deflate").body, Contains("ends too soon"));
  CHECK(post("not packed", "gzip").status == 400);
  CHECK(post(packed, "br").status == 415);
  CHECK(post(deflated(std::string((64 << 20) + 1, ' ')), "deflate").status == 413);

  const std::string large = x_request(std::vector<float>(9000, 1));
  const std::string plain = server.infer("double", large).body;
  const Reply reply =
      server.post("/v2/models/double/infer", large, "Accept-Encoding: gzip;q=0, deflate\r\n");
  CHECK(reply.field("Content-Encoding") == "deflate");
  std::string unpacked(plain.size(), '\0');
  uLongf size = unpacked.size();
  uncompress(reinterpret_cast<Bytef*>(unpacked.data()), &size,
             reinterpret_cast<const Bytef*>(reply.body.data()), reply.body.size());
  CHECK(unpacked == plain);
}

TEST_CASE_METHOD(Served, "HTTP may be pipelined, chunked or sent a byte at a time", "[serve]") {
  const std::string start = "POST /v2/models/double/infer HTTP/1.1\r\n";
  const std::string body = x_request({3});
  Client client(server.port);
  std::string many;
  for (int i = 0; i < 500; ++i)
    many += http_post("/v2/models/double/infer", x_request({static_cast<float>(i)}));
  client.send(many);
  for (int i = 0; i < 500; ++i) REQUIRE(data_of(client.receive()) == fmt::format("[{}]", 2 * i));

  for (const char c :
       fmt::format("{}Transfer-Encoding: chunked\r\n\r\n5\r\n{}\r\n{:x}\r\n{}\r\n0\r\n\r\n", start,
                   body.substr(0, 5), body.size() - 5, body.substr(5))) {
    client.send({&c, 1});
  }
  CHECK(data_of(client.receive()) == "[6]");
  CHECK(client
            .send(fmt::format("{}Expect: 100-continue\r\nContent-Length: {}\r\n\r\n", start,
                              body.size()))
            .receive()
            .status == 100);
  CHECK(data_of(client.send(body + "\r\n").receive()) == "[6]");
  CHECK(client.send("GET /v2 HTTP/1.0\r\n\r\n").receive().status == 200);
  CHECK(client.receive().status == 0);

  for (const auto& [bytes, status] : std::vector<std::pair<std::string, int>>{
           {"hello\r\n\r\n", 400},
           {start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
           {start + "Content-Length: 67108865\r\n\r\n", 413},
           {start + "Transfer-Encoding: chunked\r\n\r\n4000001\r\n", 413},
           {start + "Transfer-Encoding: chunked\r\n\r\n1;" + std::string(40000, 'x'), 431},
           {start + "X: " + std::string(40000, 'x'), 431}}) {
    CHECK(Client(server.port).send(bytes).receive().status == status);
  }
}

TEST_CASE("a token guards all but the health checks", "[serve]") {
  const Folder models;
  models.write("double.onnx", scaling_model(2));
  const ServerProcess server(models, {"--allow-control", "--token-file",
                                      models.write("token", "\xEF\xBB\xBFsecret\r\n\n")});
  CHECK(server.get("/v2/health/ready").status == 200);
  for (const char* wrong : {"", "Bearer ", "Bearer secre", "Bearer secretsecret", "Basic secret"})
    CHECK(server.get("/metrics", fmt::format("Authorization: {}\r\n", wrong)).status == 401);
  CHECK(server.infer("double", x_request(std::vector<float>(1 << 20))).status == 401);
  const std::string token = "Authorization: bearer secret\r\n";
  CHECK(server.post("/v2/models/double/infer", x_request({1}), token).status == 200);
  CHECK(server.post("/v2/repository/models/double/unload", "", token + "Origin: null\r\n").status ==
        403);
}

TEST_CASE("the server says why it cannot start", "[serve]") {
  const Folder folder;
  folder.write("bad/broken.onnx", "x");
  folder.write("blank", " \n");
  const ServerProcess other(folder, {"--allow-control"});
  for (const auto& [arguments, status, message] :
       std::vector<std::tuple<std::string, int, std::string>>{
           {"--port 0", 2, "PATH is required"},
           {". --port 65536", 2, "--port"},
           {". --port 0 --trace-every 5", 2, "--trace FILE or --allow-control"},
           {"missing --port 0", 1, "there is no file or folder missing"},
           {". --port 0", 1, "the paths hold no NAME.onnx"},
           {"bad --port 0", 1, "no model could be loaded"},
           {"bad --port 0 --token-file blank", 1, "must hold one line"},
           {fmt::format("bad --port {}", other.port), 1, "cannot listen on 127.0.0.1"}}) {
    const Command result = troupe_command(folder, arguments, "troupe-serve");
    CHECK(result.status == status);
    CHECK_THAT(result.err, Contains(message));
  }
}

}  // namespace
}  // namespace troupe::test
