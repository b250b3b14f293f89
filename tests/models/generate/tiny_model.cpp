#include "tests/models/generate/tiny_model.hpp"

#include <fmt/format.h>

namespace troupe::test {
namespace {

constexpr auto encoder_nodes = "e = Gather(embedding, source)  encoder_hidden_states = Tanh(e)\n";

Initializers weights(const TinyModel::Design& design) {
  unsigned seed = design.seed * 100;
  Initializers all{{"embedding", random_tensor({design.vocabulary, 8}, ++seed)},
                   {"places", random_tensor({16, 8}, ++seed)},
                   {"head", random_tensor({8, design.vocabulary}, ++seed)},
                   {"head_bias", random_tensor({design.vocabulary}, ++seed)},
                   {"by_head", ints({0, 0, 2, 4})},
                   {"flat", ints({0, 0, 8})},
                   {"middle", ints({1, 2})},
                   {"i0", Tensor::scalar(int64_t{0})},
                   {"i1", Tensor::scalar(int64_t{1})},
                   {"i2", Tensor::scalar(int64_t{2})},
                   {"one", Tensor::scalar(1.0F)},
                   {"lowest", Tensor::scalar(-1e30F)}};
  for (const auto* name : {"w_q", "w_k", "w_v", "w_cq", "w_ck", "w_cv"}) {
    all[name] = random_tensor({8, 8}, ++seed);
  }
  return all;
}

std::string project(const std::string& name, const std::string& from, const std::string& to) {
  return fmt::format(
      "{0}0 = MatMul({1}, w_{0})  {0}1 = Reshape({0}0, by_head)"
      "  {2} = Transpose<perm = [0, 2, 1, 3]>({0}1)\n",
      name, from, to);
}

/// `name` = `from` + attention, whose weights are "NAME_weights".
std::string attend(const std::string& name, const std::string& from, const std::string& q,
                   const std::string& cache, const std::string& mask) {
  std::string text =
      fmt::format("{0}_kt = Transpose<perm = [0, 1, 3, 2]>({2}_key)  {0}_s = MatMul({1}, {0}_kt)\n",
                  name, q, cache);
  if (mask.empty()) {
    text += fmt::format("{0}_weights = Softmax({0}_s)\n", name);
  } else {
    text += fmt::format(
        "{0}_m = Cast<to = 1>({1})  {0}_u = Unsqueeze({0}_m, middle)  {0}_off = Sub(one, {0}_u)"
        "  {0}_b = Mul({0}_off, lowest)  {0}_sb = Add({0}_s, {0}_b)  {0}_weights = "
        "Softmax({0}_sb)\n",
        name, mask);
  }
  return text + fmt::format(
                    "{0}_o = MatMul({0}_weights, {2}_value)"
                    "  {0}_t = Transpose<perm = [0, 2, 1, 3]>({0}_o)  {0}_f = Reshape({0}_t, flat)"
                    "  {0} = Add({1}, {0}_f)\n",
                    name, from, cache);
}

/// With one layer, the last position needs no causal mask, and no other position's logits are used.
std::string decoder_nodes(const TinyModel::Design& design, bool past) {
  std::string text = "size = Shape(input_ids)  count = Gather(size, i1)\n";
  text += past ? "before = Shape(past_key_values_key)  first = Gather(before, i2)\n"
               : "first = Identity(i0)\n";
  if (!design.position_ids)
    text += "last = Add(first, count)  position_ids = Range(first, last, i1)\n";
  text += "t = Gather(embedding, input_ids)  p = Gather(places, position_ids)  x = Add(t, p)\n";
  text += project("q", "x", "q") + project("k", "x", "k") + project("v", "x", "v");
  text += past ? "present_key = Concat<axis = 2>(past_key_values_key, k)"
                 "  present_value = Concat<axis = 2>(past_key_values_value, v)\n"
               : "present_key = Identity(k)  present_value = Identity(v)\n";
  text += attend("own", "x", "q", "present", design.encoder ? "" : "attention_mask");
  if (design.encoder) {
    text += project("cq", "own", "cq");
    text += past ? "presentXencoderX_key = Identity(past_key_valuesXencoderX_key)"
                   "  presentXencoderX_value = Identity(past_key_valuesXencoderX_value)\n"
                 : project("ck", "encoder_hidden_states", "presentXencoderX_key") +
                       project("cv", "encoder_hidden_states", "presentXencoderX_value");
    text += attend("cross", "own", "cq", "presentXencoderX", "encoder_attention_mask");
  }
  return text + fmt::format("raw = MatMul({}, head)  logits = Add(raw, head_bias)\n",
                            design.encoder ? "cross" : "own");
}

/// ONNX's text syntax has no dots in names, so X stands for them. Both take one byte in the file.
void save(const Folder& folder, const std::string& name, const std::string& graph,
          const Initializers& initializers) {
  std::string bytes = onnx_bytes(graph, initializers);
  for (size_t at = 0; (at = bytes.find("XencoderX", at)) != std::string::npos;) {
    bytes.replace(at, 9, ".encoder.");
  }
  folder.write(name, bytes);
}

}  // namespace

TinyModel::TinyModel(Design design) : design_(std::move(design)) {
  const Initializers all = weights(design_);
  std::string inputs = "int64[b,t] input_ids, ";
  inputs += design_.encoder
                ? "int64[b,s] encoder_attention_mask, float[b,s,8] encoder_hidden_states"
                : "int64[b,n] attention_mask";
  if (design_.position_ids) inputs += ", int64[b,t] position_ids";
  std::string pasts;
  std::string names = "logits";
  std::string outputs = "float[] logits";
  for (const std::string cache : {"_key", "_value", "XencoderX_key", "XencoderX_value"}) {
    if (cache[0] == 'X' && !design_.encoder) continue;
    pasts += ", float[b,2,past,4] past_key_values" + cache;
    names += ", present" + cache;
    outputs += ", float[] present" + cache;
  }
  const auto body = [&](bool past) {
    return fmt::format(" => ({}) {{ {} }}", outputs, decoder_nodes(design_, past));
  };
  if (design_.merged) {
    save(folder_, "decoder_model_merged.onnx",
         fmt::format("({}{}, bool[1] use_cache_branch) => ({}) {{ {} = If(use_cache_branch) "
                     "<then_branch = later () {}, else_branch = first () {}> }}",
                     inputs, pasts, outputs, names, body(true), body(false)),
         all);
  } else {
    save(folder_, "decoder_model.onnx", "(" + inputs + ")" + body(false), all);
    save(folder_, "decoder_with_past_model.onnx", "(" + inputs + pasts + ")" + body(true), all);
  }
  if (design_.encoder) {
    save(folder_, "encoder_model.onnx",
         fmt::format("(int64[b,s] input_ids) => (float[] encoder_hidden_states) "
                     "{{ source = Identity(input_ids)  {} }}",
                     encoder_nodes),
         all);
  }
  folder_.write("config.json", fmt::format(R"({{ {} "decoder_start_token_id": 0, "bos_token_id": 0,
                  "eos_token_id": 1, "pad_token_id": 0, "max_position_embeddings": 16 }})",
                                           design_.config));
  std::string vocabulary = R"({"<pad>": 0, "</s>": 1, "<unk>": 2)";
  for (int64_t id = 3; id < design_.vocabulary; ++id)
    vocabulary += fmt::format(R"(, "w{0}": {0})", id);
  folder_.write("vocab.json", vocabulary + "}");

  Design plain = design_;
  plain.position_ids = false;
  uncached_ =
      Engine({.threads = 1, .fuse = false})
          .compile(model_of(
              fmt::format("(int64[1,s] source, int64[1,t] input_ids, int64[1,s] {}attention_mask)"
                          " => (float[] log_probs, float[] attention) {{ {} {} "
                          "log_probs = LogSoftmax(logits)"
                          "  attention = ReduceMean<axes = [1]>({}_weights) }}",
                          plain.encoder ? "encoder_" : "", encoder_nodes,
                          decoder_nodes(plain, false), plain.encoder ? "cross" : "own"),
              all));
}

TinyModel::Next TinyModel::next(const Tokens& source, const Tokens& generated) const {
  Tokens sequence = design_.encoder ? Tokens{0} : source;
  sequence.insert(sequence.end(), generated.begin(), generated.end());
  const auto row = [](const Tokens& tokens) { return Tensor::of({1, std::ssize(tokens)}, tokens); };
  const Tokens mask(design_.encoder ? source.size() : sequence.size(), 1);
  const Outputs outputs = uncached_->run({row(source), row(sequence), row(mask)});
  const auto last_row = [](const Tensor& tensor) {
    const auto all = tensor.to_vector<float>();
    return std::vector(all.end() - tensor.shape().back(), all.end());
  };
  return {last_row(outputs[0]), last_row(outputs[1])};
}

Outputs search(const GenerateOptions& options, const std::vector<Tokens>& sentences,
               const EngineOptions& engine, bool pad_left) {
  size_t width = 0;
  for (const Tokens& sentence : sentences) width = std::max(width, sentence.size());
  Tokens ids;
  Tokens mask;
  for (const Tokens& sentence : sentences) {
    const size_t first = pad_left ? width - sentence.size() : 0;
    for (size_t i = 0; i < width; ++i) {
      mask.push_back(i >= first && i < first + sentence.size() ? 1 : 0);
      ids.push_back(mask.back() != 0 ? sentence[i - first] : 0);
    }
  }
  const Shape shape{std::ssize(sentences), static_cast<int64_t>(width)};
  return Engine(engine)
      .compile(Model(std::make_shared<const Graph>(generation_graph(options))))
      .run({Tensor::of(shape, ids), Tensor::of(shape, mask)});
}

}  // namespace troupe::test
