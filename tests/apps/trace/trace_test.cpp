// The recorder, through the commands that write and read its files.
#include <sys/stat.h>

#include <boost/json.hpp>
#include <catch2/catch.hpp>
#include <fstream>
#include <random>
#include <sstream>

#include "apps/common/files.hpp"
#include "memory/check.hpp"
#include "memory/limits.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

namespace json = boost::json;
using Catch::Contains;
using namespace std::chrono_literals;
using Ids = std::vector<int64_t>;

constexpr auto dense =
    "(float[n,2] x) => (float[n,2] y) { a = MatMul(x, w)  b = Relu(a)  "
    "c = Softmax(b)  y = MatMul(c, v) }";
constexpr auto looping = R"((int64 n, float[1] x) => (float[1] y) {
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] w) { w = Add(v, v) }> })";

struct Traces : Folder {
  Traces() {
    write("dense.onnx", dense_with(4));
    write("loop.onnx", onnx_bytes(looping, {{"yes", Tensor::scalar(true)}}));
    write("lookup.onnx", onnx_bytes("(int64[n] ids) => (float[n] y) { y = Gather(table, ids) }",
                                    {{"table", floats({1, 2})}}));
  }

  static std::string dense_with(float weight) {
    return onnx_bytes(dense, {{"w", Tensor::of<float>({2, 2}, {1, 0, 0, 1})},
                              {"v", Tensor::of<float>({2, 2}, {1, 2, 3, weight})}});
  }

  void record(const std::string& arguments) const {
    const Command result = troupe_command(*this, "run " + arguments);
    CAPTURE(result.err);
    REQUIRE(result.status == 0);
  }

  [[nodiscard]] Command tool(const std::string& arguments) const {
    return troupe_command(*this, arguments, "troupe-trace");
  }

  [[nodiscard]] json::array objects(const std::string& arguments) const {
    json::array lines;
    std::istringstream text(tool(arguments + " --json").out);
    for (std::string line; std::getline(text, line);) lines.push_back(json::parse(line));
    return lines;
  }

  [[nodiscard]] Ids runs_in(const std::string& trace) const {
    Ids ids;
    for (const auto& message : objects("show " + trace)) {
      if (message.at("kind") == "admit") ids.push_back(message.at("run").as_int64());
    }
    return ids;
  }
};

TEST_CASE_METHOD(Traces, "show lists each message with its tensors", "[trace]") {
  record("dense.onnx -i x=[[1,2]] --trace t");
  const auto messages = objects("show t");
  REQUIRE(messages.size() == 5);
  CHECK(messages[0].at("from") == "caller");
  CHECK(messages[1].at("fused") == json::array{R"(Relu "b")"});
  CHECK(messages[2].at("from") == R"(MatMul "a")");
  CHECK(messages[2].at("to") == R"(Softmax "c")");
  CHECK(messages[2].at("tensors").at(0) == json::parse(R"(
      {"name": "b", "role": "input", "type": "float32", "shape": [1,2], "bytes": 8, "offset": 0})"));
  CHECK(messages[4].at("kind") == "release");
  int64_t time = 0;
  for (const auto& message : messages) {
    for (const char* key : {"sent_ns", "start_ns", "end_ns"})
      CHECK(std::exchange(time, message.at(key).as_int64()) <= message.at(key).as_int64());
  }
  CHECK(objects("show t --actor Softmax").size() == 2);
  CHECK(objects("show t --actor Relu").size() == 1);
  CHECK_THAT(tool("show t").out, Contains(R"(MatMul "a" -> Softmax "c")"));
  CHECK_THAT(tool("show t --step none").err, Contains("no message"));
}

TEST_CASE_METHOD(Traces, "values are stored only on request", "[trace]") {
  const float secret = 1234.5678F;
  const std::string bytes(reinterpret_cast<const char*>(&secret), sizeof secret);
  const auto copies = [&](const std::string& flags) {
    record("dense.onnx -i x=[[1234.5678,0]] --trace t " + flags);
    const std::string file = read_file(*this / "t");
    int count = 0;
    for (size_t at = 0; (at = file.find(bytes, at + 1)) != std::string::npos;) ++count;
    return count;
  };
  CHECK(copies("") == 0);
  CHECK_THAT(tool("replay t").err, Contains("record it with --trace-values inputs"));
  CHECK_THAT(tool("diff t t").err, Contains("record it with --trace-values all"));
  CHECK(copies("--trace-values inputs") == 1);
  CHECK(copies("--trace-values all") == 2);
  CHECK(std::filesystem::status(*this / "t").permissions() == std::filesystem::perms{0600});
  CHECK(objects("show t --values")[2].at("tensors").at(1).at("value") == json::parse("[[1, 0]]"));
}

TEST_CASE_METHOD(Traces, "replay says whether the outputs agree", "[trace]") {
  write("other.onnx", dense_with(4.5));
  record("dense.onnx -i x=[[0,0]] --trace t --trace-values inputs");
  for (const auto& [arguments, status, text] :
       std::vector<std::tuple<std::string, int, std::string>>{
           {"", 0, "agree exactly"},
           {"--no-fuse --threads 1", 0, "agree"},
           {"other.onnx", 1, R"("y" differs by 0.25 (0.0769 of its largest magnitude) at [0,1])"},
           {"--model other.onnx --tolerance 0.1", 0, "agree to 0.0769"},
           {"lookup.onnx", 1, "it now fails"}}) {
    const Command result = tool("replay t " + arguments);
    CHECK(result.status == status);
    CHECK_THAT(result.out, Contains(text));
  }
  CHECK(objects("replay t other.onnx")[0].at("outputs").at(0).at("gap") == 0.25);

  CHECK(
      troupe_command(*this, "run lookup.onnx -i ids=[7] --trace t --trace-values inputs").status ==
      1);
  CHECK_THAT(tool("replay t").out, Contains("it fails as it did") && Contains("index 7"));
  CHECK_THAT(tool("show t").out, Contains(R"(Gather "y" (failed))") && Contains("index 7"));
}

TEST_CASE_METHOD(Traces, "diff matches tensors across fusion and within iterations", "[trace]") {
  record("dense.onnx -i x=[[1,2]] --trace a --trace-values all");
  record("dense.onnx -i x=[[1,2]] --trace b --trace-values all --no-fuse");
  CHECK(tool("diff a b").status == 0);
  CHECK(objects("diff b a")[0].at("compared") == 5);
  record("dense.onnx -i x=[[1,3]] --trace b --trace-values all");
  CHECK_THAT(tool("diff a b").out, Contains("an input of the run") && Contains("2 against 3"));

  record("loop.onnx -i n=5 -i x=[1] --trace a --trace-values all");
  record("loop.onnx -i n=5 -i x=[1] --trace b --trace-values all");
  CHECK(tool("diff a b --tolerance 0").out == "run 1: all 9 tensors in common agree exactly\n");
}

TEST_CASE_METHOD(Traces, "names and strings may be any bytes", "[trace]") {
  std::string model = onnx_bytes(
      "(string[n] x) => (string[] y) { PLACE_FOR_ONE_NAME = Concat<axis = 0>(x, x)  "
      "y = Concat<axis = 0>(PLACE_FOR_ONE_NAME, x) }");
  for (size_t at = 0; (at = model.find("PLACE_FOR_ONE_NAME")) != std::string::npos;)
    model.replace(at, 18, "</script>\xFF\x1B[2J\"\\\xC3\xA9");
  const std::string text("caf\xE9\0!", 6);
  Engine({.trace = {*this / "t", TraceOptions::Values::all}})
      .compile(load(write("odd.onnx", model)))
      .run({Tensor::strings({1}, {text})});
  CHECK(tool("replay t --tolerance 0").out == "run 1: the outputs agree exactly\n");
  const auto messages = objects("show t --values");
  CHECK(messages[0].at("tensors").at(0).at("value") == json::array{R"(caf\xE9\x00!)"});
  CHECK(messages[1].at("tensors").at(2).at("name") == R"(</script>\xFF\x1B[2J"\é)");
  CHECK(json::parse(tool("export t").out).is_object());
  CHECK_THAT(tool("stats t").out, !Contains("\x1B"));
  CHECK(tool("view t").status == 0);
  CHECK_THAT(read_file(*this / "t.html"),
             !Contains("</script>\\\\xFF") && Contains("\\u003c/script>"));
}

TEST_CASE_METHOD(Traces, "export joins slices with flow arrows", "[trace]") {
  record("loop.onnx -i n=2 -i x=[1] --trace t");
  REQUIRE(tool("export t -o t.json").status == 0);
  const auto file = json::parse(read_file(*this / "t.json"));
  std::map<char, int> phases;
  for (const auto& event : file.at("traceEvents").as_array())
    ++phases[event.at("ph").as_string()[0]];
  CHECK(phases['X'] == 7);
  CHECK(phases['s'] == 6);
  CHECK(phases['f'] == 6);
}

TEST_CASE_METHOD(Traces, "a trace opens up to a cut, and damage is an error", "[trace]") {
  record("loop.onnx -i n=3 -i x=[1] --threads 1 --trace t --trace-values all");
  const std::string whole = read_file(*this / "t");
  CHECK(tool("show t").err.empty());
  size_t shown = 0;
  for (size_t size = 15; size < whole.size(); size += whole.size() / 12) {
    write("cut", whole.substr(0, size));
    const Command result = tool("show cut --json");
    CHECK(result.status == 0);
    CHECK_THAT(result.err, Contains("cut short"));
    const auto lines = static_cast<size_t>(std::ranges::count(result.out, '\n'));
    CHECK(std::exchange(shown, lines) <= lines);
  }
  CHECK(shown >= 8);

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const std::array commands{"show --values", "stats", "view", "export", "diff t"};
  for (size_t round = 0; round < 40; ++round) {
    std::string damaged = whole;
    damaged[15 + random() % (whole.size() - 15)] = static_cast<char>(random());
    write("damaged", damaged);
    CAPTURE(round);
    const Command result = tool(std::string(commands[round % commands.size()]) + " damaged");
    CHECK(result.status <= 1);
    CHECK_THAT(result.err, !Contains("Sanitizer") && !Contains("runtime error"));
  }
}

TEST_CASE_METHOD(Traces, "bad files and flags are refused", "[trace]") {
  record("lookup.onnx -i ids=[0] --trace t");
  write("later", "troupe-trace 2\n");
  const std::string run = "run lookup.onnx -i ids=[0] ";
  const std::string bench = "bench lookup.onnx --seconds 0.01 ";
  for (const auto& [binary, arguments, status, message] :
       std::vector<std::tuple<std::string, std::string, int, std::string>>{
           {"troupe", run + "--trace /dev/full", 1, "cannot write /dev/full"},
           {"troupe", bench + "--trace no/t", 1, "cannot write no/t"},
           {"troupe", run + "--trace lookup.onnx", 1, "not a trace, so it was not overwritten"},
           {"troupe", run + "--trace . --trace-keep 2", 1, "Is a directory"},
           {"troupe", run + "--trace /dev/stdout --trace-keep 2", 1, "not a regular file"},
           {"troupe", run + "--trace-values all", 2, "requires --trace"},
           {"troupe", run + "--trace u --trace-values some", 2, "--trace-values"},
           {"troupe-trace", "", 2, "A command"},
           {"troupe-trace", "diff t", 2, "OTHER is required"},
           {"troupe-trace", "replay t --tolerance nan", 2, "--tolerance"},
           {"troupe-trace", "show missing", 1, "cannot read missing"},
           {"troupe-trace", "show .", 1, "cannot read ."},
           {"troupe-trace", "show lookup.onnx", 1, "not a Troupe trace"},
           {"troupe-trace", "show later", 1, "version 2, but this program reads version 1"},
           {"troupe-trace", "show t --run 9", 1, "no run 9"},
           {"troupe-trace", "view t -o t", 1, "t is an input"},
           {"troupe-trace", "stats t >/dev/full", 1, "cannot write"}}) {
    const Command result = troupe_command(*this, arguments, binary);
    CAPTURE(arguments);
    CHECK(result.status == status);
    CHECK_THAT(result.err, Contains(message));
  }
}

TEST_CASE_METHOD(Traces, "a write that fails part of the way reaches the caller", "[trace]") {
  // The shell limits files to 512 bytes or 1 KiB, and has larger writes fail without a signal.
  write("limited",
        fmt::format("trap '' XFSZ; ulimit -f 1; '{}' run loop.onnx -i n=99 -i x=[1] --trace t",
                    (binary_folder() / "troupe").string()));
  const Command result = troupe_command(*this, "limited", "/bin/sh");
  CHECK(result.status == 1);
  CHECK_THAT(result.err, Contains("cannot write t: File too large"));
}

TEST_CASE_METHOD(Traces, "one run in N is recorded", "[trace]") {
  const Engine engine({.trace = {.path = *this / "t", .every = 3}});
  const Predictor predictor = engine.compile(load(*this / "lookup.onnx"));
  for (int i = 0; i < 8; ++i) predictor.run({ints({0})});
  engine.recorder()->set_every(0);
  for (int i = 0; i < 8; ++i) predictor.run({ints({0})});
  engine.flush_trace();
  CHECK(runs_in("t") == Ids{1, 4, 7});
  CHECK(runs_in("t --run 4") == Ids{4});
}

TEST_CASE_METHOD(Traces, "a ring keeps the latest failures however many runs follow", "[trace]") {
  const Engine engine(
      {.trace = {*this / "t", TraceOptions::Values::inputs, /*every=*/5, /*keep=*/2, /*slow=*/1h}});
  {
    const Predictor predictor = engine.compile(load(*this / "lookup.onnx"));
    for (int run = 1; run <= 30; ++run) predictor.run_async({ints({run < 5 ? 9 : 0})}).wait();
  }
  engine.flush_trace();
  CHECK(runs_in("t") == Ids{3, 4, 21, 26});
  CHECK(read_file(*this / "t") == engine.recorder()->snapshot());
  CHECK(objects("stats t")[0].at("failures").as_array().size() == 2);
  CHECK(tool("replay t").status == 0);

  const Engine impatient({.trace = {.every = 0, .keep = 1, .slow = 1ns}});
  const Predictor predictor = impatient.compile(load(*this / "lookup.onnx"));
  for (int run = 0; run < 3; ++run) predictor.run({ints({0})});
  write("t", impatient.recorder()->snapshot());
  CHECK(runs_in("t") == Ids{3});
}

TEST_CASE_METHOD(Traces, "a stalled file holds up no run, and what is dropped is counted",
                 "[trace]") {
  REQUIRE(mkfifo((*this / "pipe").c_str(), 0600) == 0);
  std::promise<void> finished;
  const auto copy = std::async(std::launch::async, [&, ready = finished.get_future()] {
    const std::ifstream pipe(*this / "pipe", std::ios::binary);
    ready.wait();
    std::ofstream(*this / "t", std::ios::binary) << pipe.rdbuf();
  });
  constexpr int64_t runs = 100;
  {
    const Engine engine({.threads = 1, .trace = {*this / "pipe", TraceOptions::Values::inputs}});
    const Predictor predictor =
        engine.compile(model_of("(float[n] x) => (float y) { y = ReduceMax<keepdims = 0>(x) }"));
    const Tensor x = random_tensor({limits::trace_buffer_bytes / sizeof(float) / 16});
    for (int64_t run = 0; run < runs; ++run) predictor.run({x});
    finished.set_value();
  }
  copy.wait();
  const auto stats = objects("stats t").at(0);
  CHECK(stats.at("runs").as_int64() < runs);
  CHECK(stats.at("runs").as_int64() + stats.at("dropped").as_int64() >= runs);
  CHECK_THAT(tool("stats t").err, Contains("dropped events"));
}

TEST_CASE_METHOD(Traces, "the log shows each message as it is sent", "[trace]") {
  CHECK_THAT(troupe_command(*this, "run loop.onnx -i n=1 -i x=[1] --log-level trace").err,
             Contains(R"(run 1: fork Loop "y" -> body/Add "w": v float32[1])") &&
                 Contains(R"(run 1: join Add "w" -> Loop "y")"));
}

}  // namespace
}  // namespace troupe::test
