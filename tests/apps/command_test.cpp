#include <boost/json.hpp>
#include <catch2/catch.hpp>

#include "apps/common/files.hpp"
#include "apps/common/json_values.hpp"
#include "apps/common/npy.hpp"
#include "tests/support.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;

struct Workspace : Folder {
  Workspace() {
    std::filesystem::copy(source_folder() / "models/examples/digits", path());
    write("divide.onnx", onnx_bytes("(float[n] a, float[n] b) => (float[n] y) { y = Div(a, b) }"));
  }
  [[nodiscard]] Command troupe(const std::string& arguments) const {
    return troupe_command(*this, arguments);
  }
};

TEST_CASE_METHOD(Workspace, "run prints and saves outputs", "[command]") {
  CHECK_THAT(troupe("run model.onnx -i image=@digit.json").out, Contains("digit: int64[1] = [2]"));
  CHECK(troupe("run divide.onnx -i a=[1,0,-1,1] -i b=[0,0,0,10] --json -o out").out ==
        R"({"y": ["Infinity", "NaN", "-Infinity", 0.1]})"
        "\n");
  std::filesystem::rename(*this / "out/y.npy", *this / "Y.NPY");
  CHECK(troupe("run --json -i a=@Y.NPY -i b=[-1] divide.onnx").out ==
        R"({"y": ["-Infinity", "NaN", "Infinity", -0.1]})"
        "\n");
}

TEST_CASE_METHOD(Workspace, "check, plan and bench report on a model", "[command]") {
  CHECK_THAT(troupe("check model.onnx").out,
             Contains("image: float32[batch,8,8]") && Contains("probabilities: float32[batch,10]"));
  const auto plan = boost::json::parse(troupe("plan model.onnx --shape image=4x8x8 --json").out);
  CHECK(plan.at("arena_bytes") == 4 * 64 * (16 + 32) * 4);
  CHECK(plan.at("arena_bytes") == plan.at("lower_bound_bytes"));
  CHECK(boost::json::parse(troupe("plan model.onnx --shape image=4x8x8 --json --no-reuse").out)
            .at("arena_bytes") == plan.at("unshared_bytes"));
  CHECK_THAT(troupe("plan model.onnx").out, Contains("reuse a buffer") && Contains("bbbb"));

  const auto bench = boost::json::parse(
      troupe("bench model.onnx --seconds 0.05 --clients 2 --per-node --json").out);
  for (const char* key : {"p50_ms", "p99_ms", "runs_per_second", "load_ms", "peak_rss_bytes"})
    CHECK(bench.at(key).to_number<double>() > 0);
  CHECK(bench.at("nodes").as_array().size() == plan.at("steps").to_number<size_t>());
}

TEST_CASE_METHOD(Workspace, "failures exit with 1, and bad usage with 2", "[command]") {
  for (const auto& [arguments, status, message] :
       std::vector<std::tuple<std::string, int, std::string>>{
           {"", 2, "A command"},
           {"run", 2, "FILE is required"},
           {"run divide.onnx --threads 0", 2, "--threads"},
           {"run divide.onnx --memory-budget lots", 2, "--memory-budget"},
           {"run divide.onnx -i a", 2, R"(no "=")"},
           {"plan divide.onnx --shape a=2xx", 2, "is not a shape"},
           {"check missing.onnx", 1, "cannot read missing.onnx"},
           {"check digit.json", 1, "not an ONNX model"},
           {"run divide.onnx -i a=[1]", 1, R"(input "b", float32[n], is missing)"},
           {"run divide.onnx -i a=[1,2] -i b=[1,2,3]", 1, R"(Div "y": the shapes [2] and [3])"},
           {"run model.onnx -i image=@digit.json --memory-budget 1.5KiB", 1, "budget of 1.5 KiB"},
           {"run divide.onnx -i a=[1] -i b=[1] -o digit.json/x", 1, "cannot make the folder"},
           {"check model.onnx >/dev/full", 1, "cannot write"}}) {
    const Command result = troupe(arguments);
    CAPTURE(arguments);
    CHECK(result.status == status);
    CHECK(result.out.empty());
    CHECK_THAT(result.err, Contains(message));
  }
}

TEST_CASE("JSON tensors are checked, and faults located", "[command]") {
  CHECK(to_json(parse_json_tensor("\xEF\xBB\xBF[[1, 2.0],\r\n [3, 4],]\r\n", DType::uint8)) ==
        "[[1, 2], [3, 4]]");
  CHECK(describe(parse_json_tensor("[[], []]", DType::float32)) == "float32[2,0]");
  CHECK(to_json(parse_json_tensor("9007199254740993", DType::int64)) == "9007199254740993");
  CHECK_THROWS_WITH(parse_json_tensor("[[1, 2], [3]]", DType::int64),
                    "at [1]: expected a list of 2, like the first");
  CHECK_THROWS_WITH(parse_json_tensor("[1, 256]", DType::uint8),
                    "at [1]: 256 is not a valid uint8");
  CHECK_THROWS_WITH(parse_json_tensor("[0.5]", DType::int64), Contains("is not a valid int64"));
  CHECK_THROWS_WITH(parse_json_tensor("[1,\n2;3]", DType::int64), Contains("line 2, column 2"));
}

TEST_CASE(".npy files are read in any order and byte order", "[command]") {
  const auto npy = [](const std::string& header, const std::string& data) {
    return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header +
           data;
  };
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
  const std::string data("\0\1\0\2\0\3\0\4\0\5\1\0", 12);
  CHECK(to_json(parse_npy(npy(header, data))) == "[[1, 3, 5], [2, 4, 256]]");
  CHECK_THROWS_WITH(parse_npy(npy(header, "short")), "int16[2,3] takes 12 bytes, but it has 5");
  CHECK_THROWS_WITH(parse_npy(npy("{'descr': '|O'}", "")), Contains("\"|O\" is not supported"));
}

TEST_CASE_METHOD(Folder, "any byte but zero is a true bool", "[command]") {
  const std::array<uint8_t, 3> bytes{0, 2, 255};
  const Tensor flags(DType::boolean, {3}, bytes.data(), nullptr);
  CHECK(to_json(flags) == "[false, true, true]");
  write_npy(*this / "flags.npy", flags);
  CHECK(identical(parse_npy(read_file(*this / "flags.npy")), ints({0, 1, 1}).as(DType::boolean)));
}

}  // namespace
}  // namespace troupe::test
