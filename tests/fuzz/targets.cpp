#include "tests/fuzz/targets.hpp"

#include <fstream>

#include "apps/common/inputs.hpp"
#include "apps/common/json_values.hpp"
#include "apps/common/npy.hpp"
#include "apps/troupe-serve/kserve.hpp"
#include "apps/troupe-serve/openai.hpp"
#include "apps/troupe-serve/wire.hpp"
#include "apps/troupe-trace/commands.hpp"
#include "graph/graph.hpp"
#include "graph/remote.hpp"
#include "memory/check.hpp"
#include "models/shards/sharding.hpp"
#include "models/text/detokenizer.hpp"
#include "models/text/tokenizer.hpp"

namespace troupe::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const Engine& engine() {
  static const Engine shared({.threads = 1, .memory_budget = 8 << 20});
  return shared;
}

fs::path saved(const std::string& name, std::string_view bytes) {
  std::ofstream(workspace() / name, std::ios::binary) << bytes;
  return workspace() / name;
}

bool calls_out(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.as<RemoteCall>() != nullptr || std::ranges::any_of(node.subgraphs, calls_out);
  });
}

void compile_and_run(const Model& model) {
  // A mutated address could be anyone's.
  if (calls_out(model.graph())) return;
  const Predictor predictor = engine().compile(model);
  std::vector<Input> inputs;
  invent_inputs(predictor.inputs(), {}, false, inputs);
  for (const Input& input : inputs) {
    if (input.value.tensor().count() > 1 << 14) return;
  }
  inputs.clear();
  invent_inputs(predictor.inputs(), {}, true, inputs);
  const Outputs outputs = predictor.run(inputs, {.deadline = Deadline::clock::now() + 1s});
  // Reading the outputs lets the sanitizers see one that is shorter than it says.
  for (size_t i = 0; i < outputs.size(); ++i)
    static_cast<void>(outputs.value(i).transformed(&Tensor::clone));
}

void use_onnx(std::string_view bytes) { compile_and_run(load(saved("fuzzed.onnx", bytes))); }

void use_pipeline(std::string_view bytes) { compile_and_run(load(saved("fuzzed.yaml", bytes))); }

void use_npy(std::string_view bytes) {
  const Tensor tensor = parse_npy(bytes);
  if (tensor.count() != 0) static_cast<void>(to_json(tensor));
}

/// The bytes are the files of a folder, in this order, with a form feed after each.
void use_tokenizer(std::string_view bytes) {
  fs::create_directory(workspace() / "fuzzed");
  for (const std::string name : {"tokenizer.json", "tokenizer_config.json", "vocab.txt",
                                 "vocab.json", "merges.txt", "special_tokens_map.json"}) {
    const std::string_view file = bytes.substr(0, bytes.find('\f'));
    bytes.remove_prefix(std::min(file.size() + 1, bytes.size()));
    fs::remove(workspace() / ("fuzzed/" + name));
    if (!file.empty()) saved("fuzzed/" + name, file);
  }
  const text::Folder folder(workspace() / "fuzzed");
  const text::Tokenizer tokenizer(folder);
  const std::string_view sample = " ab  Café's 12中\t👍 a\u0001</s>[MASK]b! ";
  static_cast<void>(tokenizer.encode("", std::nullopt, std::nullopt));
  static_cast<void>(tokenizer.encode(sample, std::nullopt, std::nullopt));
  static_cast<void>(text::Detokenizer(folder).decode(std::array<int64_t, 6>{3, 4, 0, 1, 2, 5}));
  static_cast<void>(tokenizer.encode(sample, "b a b", 7));
}

/// A header with no length is followed by its body, so that a mutation need not change both.
serve::Request read_request(std::string_view bytes) {
  serve::Request request;
  serve::RequestReader reader(request);
  while (!reader.is_done()) {
    const size_t used = reader.put(bytes);
    if (used == 0 && !reader.is_done()) fail("it is incomplete");
    bytes.remove_prefix(used);
  }
  request.body += bytes;
  return request;
}

void use_request(std::string_view bytes) {
  using namespace serve;
  static const auto serve_file = [](const char* name) {
    static Statistics books("m", 1, 1, 1);
    static Background loader(1);
    const fs::path path = workspace() / name;
    return std::make_shared<ServedModel>(engine(), load(path), ModelFile{path}, books, loader);
  };
  static const std::array models{serve_file("echo.onnx"), serve_file("embed.yaml"),
                                 serve_file("rerank.yaml")};
  Request request = read_request(bytes);
  decompress(request);
  const size_t chosen = !is_openai(request) ? 0 : request.path.ends_with("embeddings") ? 1 : 2;
  const ServedModel& model = *models.at(chosen);
  const Task& task = chosen == 1 ? embedding_task : reranking_task;
  const Call call = chosen == 0 ? decode_inference(request, model)
                                : task.decode(parse_object(request.body), model);
  const Outputs outputs = model.predictor().run(call.inputs);
  std::vector<Value> wanted;
  wanted.reserve(call.outputs.size());
  for (const size_t output : call.outputs) wanted.push_back(outputs.value(output));
  Response response = call.encode(wanted);
  compress(request, response);
}

void use_trace(std::string_view bytes) {
  using namespace trace;
  const Arguments arguments{.other = saved("fuzzed.trace", bytes), .values = true};
  const Trace recorded(arguments.other);
  // Not `replay`, which would open whatever file the trace names.
  for (const auto command : {show_command, stats_command, export_command, view_command}) {
    Report unwritten("unwritten");
    command(recorded, arguments, unwritten);
  }
  Report unwritten("unwritten");
  if (!recorded.runs.empty() && !recorded.runs.begin()->second.values.empty())
    diff_command(recorded, arguments, unwritten);
}

/// A plan is a JSON object, and anything else is taken for a list of tables.
void use_plan(std::string_view bytes) {
  static const Model model = load(workspace() / "tables.onnx");
  const ShardPlan plan =
      bytes.starts_with('{')
          ? load_shard_plan(saved("fuzzed.json", bytes))
          : plan_shards(load_tables(saved("tables.yaml", bytes)), Topology::of(DeviceType::cpu, 3));
  static_cast<void>(to_json(plan));
  static_cast<void>(with_ranks(model, plan, std::vector<std::string>(3, "127.0.0.1:1")));
  compile_and_run(rank_part(model, plan, 1));
}

constexpr std::array<Target, 7> targets{{{"onnx", onnx_seeds, use_onnx},
                                         {"pipeline", pipeline_seeds, use_pipeline},
                                         {"npy", npy_seeds, use_npy},
                                         {"tokenizer", tokenizer_seeds, use_tokenizer},
                                         {"request", request_seeds, use_request},
                                         {"trace", trace_seeds, use_trace},
                                         {"plan", plan_seeds, use_plan}}};

}  // namespace

bool Target::accepts(std::string_view bytes) const {
  set_log_level("off");
  try {
    use(bytes);
    return true;
  } catch (const Error&) {
    return false;
  } catch (const serve::Refusal&) {
    return false;
  }
}

const Target& find_target(std::string_view name) {
  std::string names;
  for (const Target& target : targets) {
    if (target.name == name) return target;
    names += fmt::format(" {}", target.name);
  }
  fail("there is no target \"{}\"; there are{}", name, names);
}

}  // namespace troupe::fuzz
