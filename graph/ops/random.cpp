// Random operators. They are dynamic, so that no pass folds or merges them. With a seed, the first
// run after loading always gives the same numbers, and so does the second, and so on.
#include <atomic>
#include <bit>
#include <random>

#include "graph/kernels/wide.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

class Random : public Operator {
 public:
  Random(AttributeReader& attributes, DType usual)
      : Operator({.dynamic = true, .tiled = false}), dtype_(usual) {
    const auto seed = attributes.find<float>("seed");
    seed_ = seed ? std::bit_cast<uint32_t>(*seed) : std::random_device()();
    if (const auto dtype = attributes.find<int64_t>("dtype")) dtype_ = dtype_from_onnx(*dtype);
  }

 protected:
  void set_dtype(Inference& in) const {
    if (dtype_ != DType::undefined) in.output().dtype = dtype_;
    if (in.output().dtype == DType::string) fail("it cannot give strings");
  }

  /// Sets the output to `draw(engine, i)` for each element `i` in turn.
  template <class Draw>
  void generate(const Invocation& call, const Shape& shape, Draw draw) const {
    std::seed_seq seeds{seed_, runs_++};
    std::mt19937_64 engine(seeds);
    const Tensor numbers = call.memory.tensor(DType::float64, shape);
    for (int64_t i = 0; i < numbers.count(); ++i) numbers.data<double>()[i] = draw(engine, i);
    const DType dtype = dtype_ == DType::undefined ? call.in(0).dtype() : dtype_;
    call.outputs[0] = converted(numbers, dtype, call.memory);
  }

  static double uniform(std::mt19937_64& engine) {
    // With more bits, rounding to float32 could reach 1.
    return static_cast<double>(engine() >> 40U) * 0x1p-24;
  }

 private:
  DType dtype_;
  uint32_t seed_;
  mutable std::atomic<uint32_t> runs_ = 0;
};

struct Noise final : Random {
  bool normal;
  std::optional<Shape> shape;
  double offset;
  double scale;

  Noise(AttributeReader& attributes, bool is_normal, bool like_input)
      : Random(attributes, like_input ? DType::undefined : DType::float32),
        normal(is_normal),
        offset(attributes.real(normal ? "mean" : "low", 0)),
        scale(normal ? attributes.real("scale", 1) : attributes.real("high", 1) - offset) {
    if (!like_input) shape.emplace(attributes.require<Ints>("shape"));
  }

  void infer(Inference& in) const override {
    set_dtype(in);
    in.output().dims = shape ? to_dims(*shape) : in.dims(0);
  }

  void run(const Invocation& call) const override {
    std::normal_distribution<double> gaussian;
    generate(call, shape ? *shape : call.in(0).shape(), [&](auto& engine, int64_t) {
      return offset + scale * (normal ? gaussian(engine) : uniform(engine));
    });
  }
};

struct Bernoulli final : Random {
  explicit Bernoulli(AttributeReader& attributes) : Random(attributes, DType::undefined) {}

  void infer(Inference& in) const override {
    set_dtype(in);
    in.require_numeric(0);
    in.output().dims = in.dims(0);
  }

  void run(const Invocation& call) const override {
    const Tensor chances = converted(call.in(0), DType::float64, call.memory);
    generate(call, chances.shape(), [&](auto& engine, int64_t i) {
      return uniform(engine) < chances.data<double>()[i] ? 1.0 : 0.0;
    });
  }
};

struct Multinomial final : Random {
  int64_t samples;

  explicit Multinomial(AttributeReader& attributes)
      : Random(attributes, DType::int32), samples(attributes.integer("sample_size", 1)) {}

  void infer(Inference& in) const override {
    set_dtype(in);
    in.require_numeric(0);
    in.require_rank(0, 2, 2);
    if (in.dims(0)[1] == 0) fail("there are no classes to draw from");
    in.output().dims = Dims{in.dims(0)[0], samples};
  }

  void run(const Invocation& call) const override {
    const Tensor logits = converted(call.in(0), DType::float64, call.memory);
    const int64_t classes = logits.shape()[1];
    std::vector<double> totals;
    generate(call, {logits.shape()[0], samples}, [&](auto& engine, int64_t i) {
      if (i % samples == 0) {
        const std::span row(logits.data<double>() + i / samples * classes,
                            static_cast<size_t>(classes));
        const double top = std::ranges::max(row);
        totals.clear();
        double total = 0;
        for (const double logit : row) totals.push_back(total += std::exp(logit - top));
        if (std::isnan(total)) fail("row {} is not a list of log-probabilities", i / samples);
      }
      const double drawn = uniform(engine) * totals.back();
      return static_cast<double>(std::ranges::upper_bound(totals, drawn) - totals.begin());
    });
  }
};

}  // namespace

std::vector<OpSpec> random_ops() {
  return {
      spec<Noise>("RandomUniform", 0, 0, 1, false, false),
      spec<Noise>("RandomUniformLike", 1, 1, 1, false, true),
      spec<Noise>("RandomNormal", 0, 0, 1, true, false),
      spec<Noise>("RandomNormalLike", 1, 1, 1, true, true),
      spec<Bernoulli>("Bernoulli", 1, 1),
      spec<Multinomial>("Multinomial", 1, 1),
  };
}

}  // namespace troupe
