#include "tests/models/pipeline/workspace.hpp"

namespace troupe::test {
namespace {

using Catch::Contains;

struct RowsFolder : PipelineFolder {
  RowsFolder() {
    write("table.yaml", R"(
inputs:
  x: {type: "float[batch,2]", columns: [f0..f1]}
  name: string[batch]
steps:
  y: {model: double.onnx, in: x}
outputs: {y: y, echo: name})");
    write("text.yaml",
          "inputs:\n  text: string[batch]\nsteps:\n  t: {tokenize: words, in: text}\noutputs: "
          "t.input_ids");
  }

  [[nodiscard]] Command rows(const std::string& model, const std::string& file,
                             const std::string& text, const std::string& flags = "") const {
    write(file, text);
    return troupe_command(*this, "run " + model + " --rows " + file + " " + flags);
  }
};

TEST_CASE_METHOD(RowsFolder, "a table gives the same rows however it was saved", "[rows]") {
  for (const auto& [file, text] : std::vector<std::pair<std::string, std::string>>{
           {"a.csv", "id,name,f0,f1\nA,007,1.5,\nB,\"x,\"\"y\"\"\nz\",3,4\n"},
           {"a.CSV",
            "\xEF\xBB\xBFID;Name;F1;F0\r\nA;007;;1,5\r\n;;;\r\n\r\nB;\"x,\"\"y\"\"\r\nz\";4;3"},
           {"a.txt",
            "Sales, "
            "2023\r\rid\tname\tf0\tf1\t\rA\t007\t1.5\tNA\t\rB\t\"x,\"\"y\"\"\rz\"\t3\t4e0\t\r"},
           {"b.csv", "id, name, f0, f1\nA, 007, +1.5, \nB, \"x,\"\"y\"\"\nz\", 3, 4,,\n\n"},
           {"a.jsonl", R"({"id": "A", "name": "007", "f0": 1.5, "f1": null})"
                       "\r\n\n"
                       R"( {"F1":4,"f0":3,"name":"x,\"y\"\nz","other":{"a":[1]},"id":"B"} )"}}) {
    CAPTURE(file);
    const Command result = rows("table.yaml", file, text, "--keep id");
    CHECK(result.out == R"({"id": "A", "y": [3, "NaN"], "echo": "007"}
{"id": "B", "y": [6, 8], "echo": "x,\"y\"\nz"}
)");
    CHECK(result.status == 0);
  }
}

TEST_CASE_METHOD(RowsFolder, "a bad row gets an error line, and the others their answers",
                 "[rows]") {
  const Command table =
      rows("table.yaml", "a.csv", "name,f0,f1\na,1,two\nb,1\nc,\"1,234\",2\n\"d,1,2\ne,1,2\n");
  CHECK(table.out == R"({"line": 2, "error": "column \"f1\": \"two\" is not a number"}
{"line": 3, "error": "it has 2 cells, but the header has 3"}
{"line": 4, "error": "column \"f0\": \"1,234\" may be thousands or a decimal; leave out any mark for thousands, and use decimal points"}
{"line": 5, "error": "the quote that opens cell 1 is never closed"}
{"y": [2, 4], "echo": "e"}
)");
  CHECK_THAT(
      rows("table.yaml", "b.csv", "name;f0;f1\na;1,250;\u22122\nb;1.250;2\nc;1.250;2,5\n").out,
      Contains("[2.5, -4]") && Contains("[2.5, 4]") && Contains(R"("line": 4)"));
  CHECK(table.status == 1);
  CHECK(table.err == "a.csv: 4 of 5 rows failed\n");

  const Command run = rows("picky.onnx", "a.jsonl",
                           "[0,1]\n{\"x\": [9,9]}\n{\"x\": [1,\n{\"x\": [1,1]}\n[1,2,3]\n");
  CHECK_THAT(run.out, Catch::Matches(R"(\{"y": \[10, 20\]\}
\{"line": 2, "error": "picky.onnx: Gather .*
\{"line": 3, "error": "it is not valid JSON.*
\{"y": \[20, 20\]\}
\{"line": 5, "error": "picky.onnx: input .* is float32\[1,3\].*
)"));
}

TEST_CASE_METHOD(RowsFolder, "a file that cannot be read as rows says why", "[rows]") {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "a.csv: it is empty"},
           {"nmae,f0,f1\n", R"(a.csv:1: there is no column "name"; did you mean "nmae"?)"},
           {"name,f0,f1,f0\n", R"(there are 2 columns called "f0")"},
           {"\xFF\xFEn", "it is UTF-16"}}) {
    const Command result = rows("table.yaml", "a.csv", text);
    CHECK(result.status == 1);
    CHECK_THAT(result.err, Contains(message));
  }
}

TEST_CASE_METHOD(RowsFolder, "rows keep their own sizes and their order", "[rows]") {
  CHECK(rows("text.yaml", "a.txt", "a, b\r\n\r\nb\r\n", "--keep text").out ==
        R"({"text": "a, b", "input_ids": [2, 4, 1, 5, 3]}
{"text": "b", "input_ids": [2, 5, 3]}
)");
  CHECK(rows("single.onnx", "a.jsonl", R"({"x": [1, 2], "n": 0.10})", "--keep n").out ==
        "{\"n\": 0.10, \"y\": [-1, -2]}\n");
  CHECK(rows("minus.onnx", "a.jsonl", "[5,5]\n[6,6]", "-i b=[[1,2]]").out ==
        "{\"y\": [4, 3]}\n{\"y\": [5, 4]}\n");

  std::string many;
  std::string expected;
  for (int i = 0; i < 5000; ++i) {
    many += "[" + std::to_string(i) + ",0]\n";
    expected += "{\"y\": [" + std::to_string(2 * i) + ", 0]}\n";
  }
  write("many", many);
  CHECK(troupe_command(*this, "run double.onnx --rows - --rows-format jsonl <many").out ==
        expected);
}

TEST_CASE_METHOD(Folder, "the digit ensemble reads pictures", "[rows]") {
  std::filesystem::copy(source_folder() / "models/examples/digits", path());
  write("lists/pictures.txt", "../2.png\nmissing.png\n../digit.json\n");
  const Command result =
      troupe_command(*this, "run ensemble.yaml --rows lists/pictures.txt --fetch joint");
  CHECK_THAT(result.out, Catch::Matches(R"(\{"joint": 2\}
\{"line": 2, "error": ".*cannot read lists/missing.png.*
\{"line": 3, "error": "ensemble.yaml:\d+:3: step ..pixels.., image: .*
)"));
  CHECK_THAT(
      troupe_command(*this, "run ensemble.yaml -i picture=@2.png -i picture=@2.png --json").out,
      Contains(
          R"({"convolutional": [2, 2], "perceptron": [2, 2], "linear": [2, 2], "joint": [2, 2])"));
}

}  // namespace
}  // namespace troupe::test
