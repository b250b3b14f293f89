#include "tests/support.hpp"

#include <onnx/defs/parser.h>
#include <sys/wait.h>

#include <cmath>
#include <cstring>
#include <random>

#include "apps/common/files.hpp"
#include "memory/check.hpp"
#include "memory/output_file.hpp"

namespace troupe::test {

namespace fs = std::filesystem;

Folder::Folder() {
  std::string name = fs::temp_directory_path() / "troupe-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  path_ = name;
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Folder::write(const std::string& name, std::string_view bytes) const {
  fs::create_directories((path_ / name).parent_path());
  replace_file(path_ / name, {bytes});
  return path_ / name;
}

std::string onnx_bytes(const std::string& graph, const Initializers& initializers, int opset) {
  onnx::ModelProto model;
  const auto text =
      fmt::format(R"(<ir_version: 8, opset_import: ["" : {}]> test {})", opset, graph);
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  if (!status.IsOK()) throw std::runtime_error(status.ErrorMessage());
  for (const auto& [name, tensor] : initializers) {
    onnx::TensorProto& proto = *model.mutable_graph()->add_initializer();
    proto.set_name(name);
    proto.set_data_type(static_cast<int>(tensor.dtype()));
    for (const int64_t size : tensor.shape()) proto.add_dims(size);
    proto.set_raw_data(tensor.data(), tensor.bytes());
  }
  return model.SerializeAsString();
}

Model model_of(const std::string& graph, const Initializers& initializers, int opset) {
  static const Folder folder;
  static int count = 0;
  return load(
      folder.write(fmt::format("{}/model.onnx", ++count), onnx_bytes(graph, initializers, opset)));
}

Tensor random_tensor(const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Tensor tensor(DType::float32, shape);
  for (float& element : tensor.elements<float>()) element = uniform(random);
  return tensor;
}

Tensor ints(const std::vector<int64_t>& elements) {
  return Tensor::of({std::ssize(elements)}, elements);
}

Tensor floats(const std::vector<float>& elements) {
  return Tensor::of({std::ssize(elements)}, elements);
}

double difference(const Tensor& actual, const Tensor& expected) {
  if (describe(actual) != describe(expected)) return INFINITY;
  const auto got = actual.to_vector<double>();
  const auto wanted = expected.to_vector<double>();
  double gap = 0;
  double scale = 1e-30;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      gap = std::max(gap, std::abs(got[i] - wanted[i]));
      scale = std::max(scale, std::abs(wanted[i]));
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return INFINITY;
    }
  }
  return gap / scale;
}

bool identical(const Tensor& a, const Tensor& b) {
  return describe(a) == describe(b) && a.bytes() == b.bytes() &&
         (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("no error was thrown");
}

fs::path source_folder() { return TROUPE_SOURCE; }

fs::path binary_folder() { return TROUPE_BINARIES; }

Command troupe_command(const Folder& folder, const std::string& arguments,
                       const std::string& binary) {
  const Folder streams;
  const auto line = fmt::format("cd '{}' && '{}' >'{}' 2>'{}' {}", folder.path().string(),
                                (binary_folder() / binary).string(), (streams / "out").string(),
                                (streams / "err").string(), arguments);
  // NOLINTNEXTLINE(bugprone-command-processor,concurrency-mt-unsafe): the shell is what is tested.
  const int status = std::system(line.c_str());
  return {WEXITSTATUS(status), read_file(streams / "out"), read_file(streams / "err")};
}

}  // namespace troupe::test
