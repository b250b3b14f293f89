// RNN, GRU and LSTM. The inputs' part of every step is one ordinary MatMul, made ahead of the loop.
// A step is then one product with packed weights and one or two fused formulas.
#include <boost/algorithm/string/predicate.hpp>

#include "graph/kernels/gemm.hpp"
#include "graph/ops/composite.hpp"
#include "graph/ops/elementwise.hpp"

namespace troupe {
namespace {

enum class Cell : uint8_t { plain, gru, lstm };

/// Takes a formula for each activation, and hands out the alphas and betas to those that have one.
class Activations {
 public:
  explicit Activations(AttributeReader& attributes)
      : alphas_(attributes.find<std::vector<float>>("activation_alpha").value_or(Numbers())),
        betas_(attributes.find<std::vector<float>>("activation_beta").value_or(Numbers())) {}

  Formula next(const std::string& name) {
    const auto is = [&](const char* type) { return boost::iequals(name, type); };
    if (is("Affine") || is("ScaledTanh")) {
      const double alpha = take(alphas_).value_or(1);
      const double beta = take(betas_).value_or(is("Affine") ? 0 : 1);
      return formula_of([&](Expr x) {
        return is("Affine") ? x * alpha + beta : (x * beta).apply(Primitive::tanh) * alpha;
      });
    }
    for (const auto& [type, parameters] : {std::pair{"Sigmoid", 0},
                                           {"Tanh", 0},
                                           {"Relu", 0},
                                           {"Softsign", 0},
                                           {"Softplus", 0},
                                           {"LeakyRelu", 1},
                                           {"ThresholdedRelu", 1},
                                           {"Elu", 1},
                                           {"HardSigmoid", 2}}) {
      if (!is(type)) continue;
      Attributes given;
      if (const auto alpha = parameters > 0 ? take(alphas_) : std::nullopt) given["alpha"] = *alpha;
      if (const auto beta = parameters > 1 ? take(betas_) : std::nullopt) given["beta"] = *beta;
      return make_node(type, {0}, given).as<Elementwise>()->formula();
    }
    unsupported("the activation \"{}\" is not supported", name);
  }

 private:
  using Numbers = std::vector<float>;

  static std::optional<float> take(Numbers& numbers) {
    if (numbers.empty()) return std::nullopt;
    const float first = numbers.front();
    numbers.erase(numbers.begin());
    return first;
  }

  Numbers alphas_;
  Numbers betas_;
};

/// Writes a formula over the vectors of one row at one step.
class StepFormula {
 public:
  /// `given` and `recurrent` are each followed by one more vector for each further gate.
  enum Operand : uint8_t { given = 0, recurrent = 4, peephole = 8, state = 11, count };
  using Term = uint8_t;

  explicit StepFormula(std::optional<float> clip) : clip_(clip) {}

  Term input(int operand) { return formula_.add({Primitive::input, {static_cast<Term>(operand)}}); }
  Term number(double constant) { return formula_.add({Primitive::constant, {}, constant}); }
  Term apply(Primitive primitive, Term a, Term b) { return formula_.add({primitive, {a, b, a}}); }
  Term plus(Term a, Term b) { return apply(Primitive::add, a, b); }
  Term minus(Term a, Term b) { return apply(Primitive::subtract, a, b); }
  Term times(Term a, Term b) { return apply(Primitive::multiply, a, b); }
  Term sum(int gate) { return plus(input(given + gate), input(recurrent + gate)); }
  Term activate(const Formula& activation, Term x) { return formula_.add(activation, {x}); }

  Term gate(const Formula& activation, Term x) {
    if (clip_) x = apply(Primitive::min, apply(Primitive::max, x, number(-*clip_)), number(*clip_));
    return activate(activation, x);
  }

  /// Its result is the last term written.
  [[nodiscard]] VectorCode code() const {
    if (formula_.terms.size() > Formula::max_terms)
      unsupported("its activations are too intricate");
    return VectorCode(formula_);
  }

 private:
  Formula formula_;
  std::optional<float> clip_;
};

/// How the recurrent weights of one direction are packed: as one matrix, or as two where a GRU
/// needs its reset gate before it can multiply by the rest.
struct Packing {
  int64_t gates;
  int64_t early_gates;

  [[nodiscard]] int64_t early_floats(int64_t width) const {
    return packed_size(width, early_gates * width);
  }
  [[nodiscard]] int64_t floats(int64_t width) const {
    const int64_t late = gates - early_gates;
    return early_floats(width) + (late == 0 ? 0 : packed_size(width, late * width));
  }
};

/// With constant weights, it is folded away.
struct PackRecurrent final : Operator {
  Packing packing;

  explicit PackRecurrent(Packing how) : Operator({.tiled = false}), packing(how) {}

  void infer(Inference& in) const override {
    in.require_float32(0);
    in.require_rank(0, 3, 3);
    const Dims& dims = in.dims(0);
    if (differ(dims[1], dims[2] * packing.gates) || dims[2] == 0) {
      fail("the recurrent weights {} do not have {} gates", to_string(dims), packing.gates);
    }
    in.output().dims =
        Dims{dims[0], dims[2].is_number() ? packing.floats(dims[2].number()) : Dim::size()};
  }

  void run(const Invocation& call) const override {
    const int64_t width = call.in(0).shape()[2];
    const int64_t early = packing.early_gates * width;
    const int64_t all = packing.gates * width;
    std::memset(call.out().data(), 0, call.out().bytes());
    for (int64_t direction = 0; direction < call.out().shape()[0]; ++direction) {
      const float* weights = call.in(0).data<float>() + direction * all * width;
      float* packed = call.out().data<float>() + direction * packing.floats(width);
      pack_matrix({weights, 1, width}, width, early, packed);
      if (early == all) continue;
      pack_matrix({weights + early * width, 1, width}, width, all - early,
                  packed + packing.early_floats(width));
    }
  }
};

/// Its inputs are as in ONNX, but that the first is already multiplied by the second, which is
/// omitted, and that the third is packed.
class Recurrence final : public Operator {
 public:
  enum Input : uint8_t { given, weights = 2, bias, lengths, first_hidden, first_cell, peepholes };

  Recurrence(AttributeReader& attributes, Cell cell, bool has_peepholes)
      : cell_(cell),
        direction_(
            attributes.choice<Direction>("direction", {"forward", "reverse", "bidirectional"})),
        batch_first_(attributes.flag("layout")),
        width_(attributes.find<int64_t>("hidden_size")),
        clip_(attributes.find<float>("clip")) {
    packing_.gates = packing_.early_gates = cell == Cell::lstm ? 4 : (cell == Cell::gru ? 3 : 1);
    if (cell == Cell::gru && !attributes.flag("linear_before_reset")) packing_.early_gates = 2;
    const bool coupled = cell == Cell::lstm && attributes.flag("input_forget");
    const auto names = attributes.find<std::vector<std::string>>("activations");
    const size_t each = static_cast<size_t>(cell) + 1;
    if (names && names->size() < each * static_cast<size_t>(directions()))
      fail("it has too few activations");
    Activations activations(attributes);
    for (size_t d = 0; std::cmp_less(d, directions()); ++d) {
      std::vector<Formula> f;
      for (size_t i = 0; i < each; ++i) {
        const char* usual = i == 0 && cell != Cell::plain ? "Sigmoid" : "Tanh";
        f.push_back(activations.next(names ? (*names)[d * each + i] : usual));
      }
      codes_.push_back(cell == Cell::lstm ? lstm_codes(f, has_peepholes, coupled)
                                          : hidden_codes(f));
    }
  }

  [[nodiscard]] const Packing& packing() const { return packing_; }

  void infer(Inference& in) const override {
    for (const size_t i : {given, weights, bias, first_hidden, first_cell, peepholes}) {
      if (!in.has(i)) continue;
      in.require_float32(i);
      in.require_same_dtype(given, i);
    }
    in.require_rank(given, 3, 3);
    const size_t batch_axis = batch_first_ ? 0 : 1;
    const Dim batch = in.dims(given)[batch_axis];
    const Dim steps = in.dims(given)[1 - batch_axis];
    const Dim width = width_ ? *width_ : in.dims(given)[2] / (directions() * packing_.gates);
    const Dim gates = width * packing_.gates;
    if (differ(in.dims(given)[2], gates * directions()) ||
        (width.is_number() &&
         (width == 0 ||
          differ(product(in.dims(weights)), packing_.floats(width.number()) * directions())))) {
      fail("the weights do not fit a hidden size of {} in {} direction(s)", to_string(width),
           directions());
    }
    const Dims state =
        batch_first_ ? Dims{batch, directions(), width} : Dims{directions(), batch, width};
    if (in.has(bias)) in.require_dims(bias, {directions(), gates * 2});
    if (in.has(lengths)) in.require_index(lengths);
    if (in.has(lengths)) in.require_dims(lengths, {batch});
    if (in.has(first_hidden)) in.require_dims(first_hidden, state);
    if (in.has(first_cell)) in.require_dims(first_cell, state);
    if (in.has(peepholes)) in.require_dims(peepholes, {directions(), width * 3});
    for (Type& output : in.outputs) output.dims = state;
    in.output().dims->insert(in.output().dims->begin() + (batch_first_ ? 1 : 0), steps);
    in.multiply_adds = steps * product(state) * gates;
    in.keep_rows_unless([&](size_t input, size_t rows) {
      if (input == weights || input == bias || input == peepholes) return true;
      return in.row_axes[given] != batch_axis || (input != lengths && rows != batch_axis);
    });
    for (const size_t i : {lengths, first_hidden, first_cell}) {
      if (in.has(i) && !in.dims(i)[i == lengths ? 0 : batch_axis].mentions(in.batch))
        in.keeps_rows = false;
    }
  }

  void run(const Invocation& call) const override { Sweep(*this, call).run(); }

 private:
  enum class Direction : uint8_t { forward, reverse, both };
  using F = StepFormula;

  /// `hidden` gives the next hidden state. `early` comes before it, and gives an LSTM's next cell
  /// state, or a GRU's hidden state after its reset gate.
  struct Codes {
    VectorCode hidden;
    std::optional<VectorCode> early;
  };

  [[nodiscard]] int64_t directions() const { return direction_ == Direction::both ? 2 : 1; }

  [[nodiscard]] Codes lstm_codes(const std::vector<Formula>& f, bool peeps, bool coupled) const {
    enum Gate : uint8_t { input, output, forget, candidate };
    const auto gate = [&](F& s, Gate which) {
      const auto sum = s.sum(which);
      return s.gate(
          f[0],
          peeps ? s.plus(sum, s.times(s.input(F::peephole + int{which}), s.input(F::state))) : sum);
    };
    F c(clip_);
    const auto let_in = gate(c, input);
    const auto added = c.times(let_in, c.gate(f[1], c.sum(candidate)));
    c.plus(added,
           c.times(coupled ? c.minus(c.number(1), let_in) : gate(c, forget), c.input(F::state)));
    F h(clip_);
    const auto let_out = gate(h, output);
    h.times(let_out, h.activate(f[2], h.input(F::state)));
    return {h.code(), c.code()};
  }

  [[nodiscard]] Codes hidden_codes(const std::vector<Formula>& f) const {
    enum Gate : uint8_t { update, reset, candidate };
    F h(clip_);
    if (cell_ == Cell::plain) {
      h.gate(f[0], h.sum(0));
      return {h.code()};
    }
    const bool resets_early = packing_.early_gates == 2;
    auto recurrent = h.input(F::recurrent + int{candidate});
    if (!resets_early) recurrent = h.times(h.gate(f[0], h.sum(reset)), recurrent);
    const auto next = h.gate(f[1], h.plus(h.input(F::given + int{candidate}), recurrent));
    const auto change = h.minus(h.input(F::state), next);
    h.plus(next, h.times(h.gate(f[0], h.sum(update)), change));
    if (!resets_early) return {h.code()};
    F r(clip_);
    r.times(r.gate(f[0], r.sum(reset)), r.input(F::state));
    return {h.code(), r.code()};
  }

  /// One execution. States are [direction, row, width].
  class Sweep {
   public:
    Sweep(const Recurrence& op, const Invocation& call)
        : op_(op),
          call_(call),
          batch_(call.in(given).shape()[op.batch_first_ ? 0 : 1]),
          steps_(call.in(given).shape()[op.batch_first_ ? 1 : 0]),
          width_(call.out().shape().back()),
          gates_(width_ * op.packing_.gates),
          lengths_(call.has(lengths) ? call.in(lengths).to_vector<int64_t>()
                                     : Ints(static_cast<size_t>(batch_), steps_)),
          hidden_(first_state(first_hidden)),
          second_(first_state(first_cell)),
          sums_(call.memory.tensor(DType::float32, {op.directions(), batch_, gates_})) {
      for (const int64_t length : lengths_) {
        if (length < 0 || length > steps_)
          fail("a length is {}, but there are {} steps", length, steps_);
      }
    }

    void run() {
      if (std::ranges::min(lengths_) < steps_)
        std::memset(call_.out().data(), 0, call_.out().bytes());
      Workers& workers = call_.workers;
      const int64_t directions = op_.directions();
      const int64_t longest = std::ranges::max(lengths_);
      const int64_t parts = std::min(batch_, ceil_div(workers.count(), directions));
      const double step_ns = gemm_ns(batch_, gates_, width_) * static_cast<double>(directions);
      // Workers take directions and rows, or with too few of those share each product. They meet
      // now and then, so that a cancelled run stops.
      const auto stretch = static_cast<int64_t>(4e6 / (step_ns + 100)) + 1;
      Workers* const sharing = parts * directions == 1 ? &workers : nullptr;
      for (int64_t start = 0; start < longest; start += stretch) {
        const int64_t end = std::min(start + stretch, longest);
        const auto part = [&](int64_t tile) {
          for (int64_t s = start; s < end; ++s) {
            step(s, tile / parts, Workers::share(batch_, parts, tile % parts),
                 Workers::share(batch_, parts, tile % parts + 1), sharing);
          }
        };
        if (sharing != nullptr) {
          part(0);
        } else {
          workers.parallel_for(parts * directions, step_ns * static_cast<double>(end - start),
                               [&](int64_t tile, Scratch&) { part(tile); });
        }
      }
      for (size_t i = 1; i < call_.outputs.size(); ++i) {
        for_states([&](int64_t own, int64_t theirs) {
          std::copy_n((i == 1 ? hidden_ : second_).data<float>() + own, width_,
                      call_.out(i).data<float>() + theirs);
        });
      }
    }

   private:
    /// Calls `visit` with where each state lies here, and where in the node's inputs and outputs.
    template <class Visit>
    void for_states(const Visit& visit) const {
      for (int64_t i = 0; i < op_.directions() * batch_; ++i) {
        visit(i * width_,
              (op_.batch_first_ ? i % batch_ * op_.directions() + i / batch_ : i) * width_);
      }
    }

    [[nodiscard]] Tensor first_state(size_t input) const {
      Tensor state = call_.memory.tensor(DType::float32, {op_.directions(), batch_, width_});
      std::memset(state.data(), 0, state.bytes());
      if (!call_.has(input)) return state;
      for_states([&](int64_t own, int64_t theirs) {
        std::copy_n(call_.in(input).data<float>() + theirs, width_, state.data<float>() + own);
      });
      return state;
    }

    /// The time that step `index` of a row is at, and where its gates lie among all that are given.
    [[nodiscard]] std::pair<int64_t, int64_t> place(int64_t index, int64_t d, int64_t row) const {
      const bool reverse = d == 1 || op_.direction_ == Direction::reverse;
      const int64_t t = reverse ? lengths_[static_cast<size_t>(row)] - 1 - index : index;
      return {t, (op_.batch_first_ ? row * steps_ + t : t * batch_ + row) * op_.directions() + d};
    }

    void step(int64_t index, int64_t d, int64_t first, int64_t last, Workers* workers) const {
      const Packing& packing = op_.packing_;
      const Codes& codes = op_.codes_[static_cast<size_t>(d)];
      const auto state = [&](const Tensor& states, int64_t row) {
        return states.data<float>() + (d * batch_ + row) * states.shape().back();
      };
      const auto multiply = [&](const Tensor& states, int64_t offset, int64_t column,
                                int64_t columns) {
        const float* packed = call_.in(weights).data<float>() + d * packing.floats(width_) + offset;
        Gemm product{last - first,
                     columns,
                     width_,
                     state(states, first),
                     width_,
                     packed,
                     state(sums_, first) + column,
                     gates_};
        if (call_.has(bias))
          product.finish.bias = call_.in(bias).data<float>() + (2 * d + 1) * gates_ + column;
        workers != nullptr ? gemm(product, *workers) : gemm(product);
      };
      // Runs `code` on each row that has not ended, from one state into another.
      const auto apply = [&](const VectorCode& code, const Tensor& from, const Tensor& to) {
        std::array<VectorCode::Input, F::count> operands{};
        for (int64_t row = first; row < last; ++row) {
          const int64_t length = lengths_[static_cast<size_t>(row)];
          if (index >= length) continue;
          const auto [t, at] = place(index, d, row);
          // The next row's gates are far from this one's, and have left the cache.
          if (row + 1 < last && index < lengths_[static_cast<size_t>(row + 1)]) {
            const float* next =
                call_.in(given).data<float>() + place(index, d, row + 1).second * gates_;
            for (int64_t i = 0; i < gates_; i += 16) __builtin_prefetch(next + i);
          }
          operands[F::state].data = state(from, row);
          for (int64_t gate = 0; gate < packing.gates; ++gate) {
            VectorCode::Input* own = operands.data() + gate;
            own[F::given].data = call_.in(given).data<float>() + at * gates_ + gate * width_;
            own[F::recurrent].data = state(sums_, row) + gate * width_;
            if (gate < 3 && call_.has(peepholes)) {
              own[F::peephole].data = call_.in(peepholes).data<float>() + (3 * d + gate) * width_;
            }
          }
          code.run(operands.data(), state(to, row), width_);
          if (&to != &hidden_) continue;
          const int64_t out = op_.batch_first_ ? at : (t * op_.directions() + d) * batch_ + row;
          std::copy_n(state(to, row), width_, call_.out().data<float>() + out * width_);
        }
      };
      const int64_t early = packing.early_gates * width_;
      const Tensor& carried = op_.cell_ == Cell::lstm ? second_ : hidden_;
      multiply(hidden_, 0, 0, early);
      if (codes.early) apply(*codes.early, carried, second_);
      if (early < gates_) multiply(second_, packing.early_floats(width_), early, gates_ - early);
      apply(codes.hidden, carried, hidden_);
    }

    const Recurrence& op_;
    const Invocation& call_;
    int64_t batch_;
    int64_t steps_;
    int64_t width_;
    int64_t gates_;
    Ints lengths_;
    Tensor hidden_;
    /// What `Codes::early` gives.
    Tensor second_;
    Tensor sums_;
  };

  Cell cell_;
  Direction direction_;
  bool batch_first_;
  std::optional<int64_t> width_;
  std::optional<float> clip_;
  Packing packing_;
  std::vector<Codes> codes_;
};

template <Cell Kind>
Composite::Definition recurrent(AttributeReader& attributes) {
  const Packing packing = Recurrence(attributes, Kind, true).packing();
  return [packing](Expansion& e) {
    const Node& node = e.source();
    const auto axis = [](int64_t number) { return Attributes{{"axis", number}}; };
    std::vector<ValueId> inputs = node.inputs;
    const ValueId weights = e.add("Transpose", {e.add("Flatten", {inputs[1]}, axis(2))});
    inputs[0] = e.add("MatMul", {inputs[0], weights});
    if (node.input(Recurrence::bias) != no_value) {
      const ValueId half = e.add_many(2, "Split", {inputs[Recurrence::bias]}, axis(1))[0];
      inputs[0] = e.add("Add", {inputs[0], e.add("Reshape", {half, e.integers({-1})})});
    }
    inputs[1] = no_value;
    inputs[2] = e.add("PackRecurrent", {inputs[2]},
                      Attributes{{"gates", Ints{packing.gates, packing.early_gates}}},
                      std::make_shared<const PackRecurrent>(packing));
    AttributeReader reader(node.attributes);
    const bool has_peepholes = node.input(Recurrence::peepholes) != no_value;
    return e.add_many(node.outputs.size(), node.type + "Steps", inputs, node.attributes,
                      std::make_shared<const Recurrence>(reader, Kind, has_peepholes));
  };
}

}  // namespace

std::vector<OpSpec> recurrent_ops() {
  return {composite("RNN", 3, 6, recurrent<Cell::plain>, 2),
          composite("GRU", 3, 6, recurrent<Cell::gru>, 2),
          composite("LSTM", 3, 8, recurrent<Cell::lstm>, 3)};
}

}  // namespace troupe
