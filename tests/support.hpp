#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <troupe/troupe.hpp>
#include <vector>

namespace troupe::test {

/// A new folder, which is removed with all that it holds.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] std::filesystem::path operator/(const std::string& name) const {
    return path_ / name;
  }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

using Initializers = std::map<std::string, Tensor>;

/// An ONNX file's bytes, from a graph in ONNX's text syntax: "(inputs) => (outputs) { nodes }".
std::string onnx_bytes(const std::string& graph, const Initializers& initializers = {},
                       int opset = 17);
/// Saves that as "model.onnx" in a folder that lasts as long as the process, and loads it.
Model model_of(const std::string& graph, const Initializers& initializers = {}, int opset = 17);

/// Uniform in [-1, 1], and the same for the same seed.
Tensor random_tensor(const Shape& shape, unsigned seed = 1);
Tensor ints(const std::vector<int64_t>& elements);
Tensor floats(const std::vector<float>& elements);

/// The largest difference, as a share of the largest magnitude in `expected`. It is infinite if the
/// types, the shapes, or the places of NaNs and infinities differ.
double difference(const Tensor& actual, const Tensor& expected);
bool identical(const Tensor& a, const Tensor& b);

/// The error that `action` throws. The test fails if there is none.
Error error_of(const std::function<void()>& action);
inline std::string message_of(const std::function<void()>& action) {
  return error_of(action).what();
}

/// The types of the nodes that a run goes through, sorted and joined by spaces.
std::string nodes_run(const Predictor& predictor, const std::vector<Input>& inputs);

struct Command {
  int status;
  std::string out;
  std::string err;
};

/// The root of the source tree, and the folder of the binaries under test.
std::filesystem::path source_folder();
std::filesystem::path binary_folder();

/// Runs a binary in `folder`, with `arguments` as a shell would read them.
Command troupe_command(const Folder& folder, const std::string& arguments,
                       const std::string& binary = "troupe");

}  // namespace troupe::test
