// Fourier transforms, and the windows and filter banks that go with them. They compute in float64.
#include <bit>
#include <complex>
#include <numbers>

#include "graph/kernels/reduce.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

using Complex = std::complex<double>;
using std::numbers::pi;

/// The product, without `std::complex`'s slow care for infinities.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// The discrete Fourier transform of one length. Bluestein's method turns a length that is not a
/// power of two into a convolution of one that is.
class Fourier {
 public:
  Fourier(int64_t length, Allocator& memory)
      : length_(length),
        padded_(static_cast<int64_t>(std::has_single_bit(static_cast<uint64_t>(length))
                                         ? static_cast<uint64_t>(length)
                                         : std::bit_ceil(static_cast<uint64_t>(2 * length - 1)))),
        tables_(memory.tensor(DType::float64, {3, padded_, 2})),
        roots_(tables_.data<Complex>()),
        chirp_(roots_ + padded_),
        response_(chirp_ + padded_) {
    const auto turned = [](int64_t part, int64_t half_turn) {
      return std::polar(1.0, -pi * static_cast<double>(part) / static_cast<double>(half_turn));
    };
    for (int64_t i = 0; i < padded_ / 2; ++i) roots_[i] = turned(i, padded_ / 2);
    if (padded_ == length) return;
    std::fill_n(response_, padded_, 0);
    for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i + 1) % (2 * length), ++i) {
      chirp_[i] = turned(square, length);
      response_[i] = response_[(padded_ - i) % padded_] =
          std::conj(chirp_[i]) / static_cast<double>(padded_);
    }
    radix_two(response_);
  }

  /// How many numbers `transform` needs room for.
  [[nodiscard]] int64_t room() const { return padded_; }

  void transform(Complex* x) const {
    if (padded_ == length_) return radix_two(x);
    for (int64_t i = 0; i < padded_; ++i) x[i] = i < length_ ? times(x[i], chirp_[i]) : 0;
    radix_two(x);
    for (int64_t i = 0; i < padded_; ++i) x[i] = std::conj(times(x[i], response_[i]));
    radix_two(x);
    for (int64_t i = 0; i < length_; ++i) x[i] = times(std::conj(x[i]), chirp_[i]);
  }

 private:
  void radix_two(Complex* x) const {
    for (int64_t i = 1, reversed = 0; i < padded_; ++i) {
      int64_t bit = padded_ / 2;
      for (; reversed >= bit; bit /= 2) reversed -= bit;
      reversed += bit;
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (int64_t half = 1, step = padded_ / 2; half < padded_; half *= 2, step /= 2) {
      for (Complex* low = x; low < x + padded_; low += 2 * half) {
        for (int64_t i = 0; i < half; ++i) {
          const Complex odd = times(low[half + i], roots_[i * step]);
          low[half + i] = low[i] - odd;
          low[i] += odd;
        }
      }
    }
  }

  int64_t length_;
  int64_t padded_;
  Tensor tables_;
  Complex* roots_;
  Complex* chirp_;
  Complex* response_;
};

/// Fills the output, whose lines lie along `axis`, with the spectra of lines of `length` samples.
/// `read(sample, line, i)` gives sample `i` of a line, from the input's samples by position.
template <class Read>
void write_spectra(const Invocation& call, size_t axis, int64_t length, bool inverse,
                   const Read& read) {
  const Tensor signal = converted(call.in(0), DType::float64, call.memory);
  const auto sample = [&, real = signal.shape().back() == 1](int64_t at) {
    return real ? Complex(signal.data<double>()[at]) : signal.data<Complex>()[at];
  };
  const Tensor spectra = room_as(call.out(), DType::float64, call.memory);
  const auto around = AroundAxis::of(spectra.shape(), axis, axis + 1);
  const int64_t inner = around.inner / 2;
  const Fourier fourier(length, call.memory);
  const double ns = 20 * static_cast<double>(fourier.room());
  call.workers.for_ranges(
      around.outer * inner, ns, [&](int64_t first, int64_t last, Scratch& scratch) {
        auto* x = reinterpret_cast<Complex*>(scratch.floats(4 * fourier.room()));
        for (int64_t line = first; line < last; ++line) {
          for (int64_t i = 0; i < length; ++i) x[i] = read(sample, line, i);
          fourier.transform(x);
          Complex* out =
              spectra.data<Complex>() + line / inner * around.length * inner + line % inner;
          for (int64_t i = 0; i < around.length; ++i) {
            out[i * inner] =
                inverse ? x[(length - i) % length] / static_cast<double>(length) : x[i];
          }
        }
      });
  convert(spectra, call.out());
}

void check_signal(const Inference& in) {
  in.require_numeric(0);
  in.require_rank(0, 2);
  if (differ(in.dims(0).back(), 1) && differ(in.dims(0).back(), 2)) {
    fail("the last axis of {} must hold a real or a complex number", to_string(in.dims(0)));
  }
}

Dim length_in(const Inference& in, size_t i) {
  in.require_scalar(i);
  return in.sizes(i)[0];
}

Dim bins(const Dim& length, bool one_sided) {
  if (length == 0) fail("the transform's length is 0");
  return one_sided ? length / 2 + 1 : length;
}

struct Dft final : Operator {
  int64_t axis;
  bool inverse;
  bool one_sided;

  explicit Dft(AttributeReader& attributes)
      : Operator({.shape_inputs = {1}}),
        axis(attributes.integer("axis", 1)),
        inverse(attributes.flag("inverse")),
        one_sided(attributes.flag("onesided")) {}

  void infer(Inference& in) const override {
    check_signal(in);
    Dims dims = in.dims(0);
    const size_t along = normalize_axis(axis, dims.size());
    if (along + 1 == dims.size()) fail("axis {} holds the parts of each number", axis);
    dims[along] = bins(in.has(1) ? length_in(in, 1) : dims[along], one_sided);
    dims.back() = 2;
    in.output().dims = dims;
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return input != 0 || rows == along || rows + 1 == dims.size();
    });
  }

  void run(const Invocation& call) const override {
    const Shape& shape = call.in(0).shape();
    const size_t along = normalize_axis(axis, shape.size());
    const int64_t inner = shape.count(along + 1, shape.size() - 1);
    const int64_t given = shape[along];
    write_spectra(call, along, call.has(1) ? call.in(1).item<int64_t>() : given, inverse,
                  [&](const auto& sample, int64_t line, int64_t i) {
                    return i < given ? sample((line / inner * given + i) * inner + line % inner)
                                     : 0;
                  });
  }
};

struct Stft final : Operator {
  bool one_sided;

  explicit Stft(AttributeReader& attributes)
      : Operator({.shape_inputs = {1, 3}}), one_sided(attributes.flag("onesided", true)) {}

  void infer(Inference& in) const override {
    check_signal(in);
    in.require_rank(0, 3, 3);
    const Dims& dims = in.dims(0);
    Dim length = in.has(2) ? product(in.dims(2)) : dims[1];
    if (in.has(3)) length = length_in(in, 3);
    if (in.has(2)) in.require_dims(2, {length});
    if (differ(min(length, dims[1]), length)) {
      fail("the signal {} is shorter than a frame of {}", to_string(dims), length.number());
    }
    in.output().dims =
        Dims{dims[0], (dims[1] - length) / length_in(in, 1) + 1, bins(length, one_sided), 2};
    in.keep_leading_rows();
  }

  void run(const Invocation& call) const override {
    const int64_t samples = call.in(0).shape()[1];
    const int64_t frames = call.out().shape()[1];
    const auto step = call.in(1).item<int64_t>();
    const auto window = call.has(2) ? call.in(2).to_vector<double>() : std::vector<double>();
    int64_t length = call.has(2) ? std::ssize(window) : samples;
    if (call.has(3)) length = call.in(3).item<int64_t>();
    write_spectra(call, 2, length, false, [&](const auto& sample, int64_t line, int64_t i) {
      return sample(line / frames * samples + line % frames * step + i) *
             (window.empty() ? 1 : window[static_cast<size_t>(i)]);
    });
  }
};

DType output_dtype(AttributeReader& attributes) {
  const DType dtype = dtype_from_onnx(attributes.integer("output_datatype", 1));
  if (dtype == DType::string) fail("it cannot give strings");
  return dtype;
}

/// A sum of three cosines, of 0, 1 and 2 periods.
struct CosineWindow final : Operator {
  std::array<double, 3> weights;
  DType dtype;
  bool periodic;

  CosineWindow(AttributeReader& attributes, double level, double once, double twice)
      : Operator({.shape_inputs = {0}, .tiled = false}),
        weights{level, once, twice},
        dtype(output_dtype(attributes)),
        periodic(attributes.flag("periodic", true)) {}

  void infer(Inference& in) const override {
    in.output().dtype = dtype;
    in.output().dims = Dims{length_in(in, 0)};
  }

  void run(const Invocation& call) const override {
    const Tensor window = room_as(call.out(), DType::float64, call.memory);
    const auto period =
        static_cast<double>(std::max<int64_t>(window.count() - (periodic ? 0 : 1), 1));
    for (int64_t i = 0; i < window.count(); ++i) {
      const double angle = 2 * pi * static_cast<double>(i) / period;
      window.data<double>()[i] =
          weights[0] - weights[1] * std::cos(angle) + weights[2] * std::cos(2 * angle);
    }
    convert(window, call.out());
  }
};

struct MelWeightMatrix final : Operator {
  DType dtype;

  explicit MelWeightMatrix(AttributeReader& attributes)
      : Operator({.shape_inputs = {0, 1}, .tiled = false}), dtype(output_dtype(attributes)) {}

  void infer(Inference& in) const override {
    in.output().dtype = dtype;
    in.output().dims = Dims{bins(length_in(in, 1), true), length_in(in, 0)};
  }

  void run(const Invocation& call) const override {
    const auto number = [&](size_t i) { return call.in(i).item<double>(); };
    const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
    const int64_t rows = call.out().shape()[0];
    const int64_t bands = call.out().shape()[1];
    const double step = (mel(number(4)) - mel(number(3))) / static_cast<double>(bands + 2);
    const auto edge = [&](int64_t i) {
      const double hertz =
          700 * (std::pow(10, (mel(number(3)) + static_cast<double>(i) * step) / 2595) - 1);
      const double bin = std::floor((number(1) + 1) * hertz / number(2));
      if (!(bin >= 0 && bin < static_cast<double>(rows)))
        fail("{:.0f} Hz is outside the spectrum", hertz);
      return static_cast<int64_t>(bin);
    };
    const Tensor matrix = room_as(call.out(), DType::float64, call.memory);
    std::fill_n(matrix.data<double>(), matrix.count(), 0);
    for (int64_t band = 0; band < bands; ++band) {
      const int64_t peak = edge(band + 1);
      for (const int64_t foot : {edge(band), edge(band + 2)}) {
        for (int64_t bin = std::min(foot, peak); bin <= std::max(foot, peak); ++bin) {
          matrix.data<double>()[bin * bands + band] =
              bin == peak ? 1
                          : static_cast<double>(std::abs(bin - foot)) /
                                static_cast<double>(std::abs(peak - foot));
        }
      }
    }
    convert(matrix, call.out());
  }
};

}  // namespace

std::vector<OpSpec> signal_ops() {
  return {
      spec<Dft>("DFT", 1, 2),
      spec<Stft>("STFT", 2, 4),
      spec<CosineWindow>("HannWindow", 1, 1, 1, 0.5, 0.5, 0.0),
      spec<CosineWindow>("HammingWindow", 1, 1, 1, 25.0 / 46, 21.0 / 46, 0.0),
      spec<CosineWindow>("BlackmanWindow", 1, 1, 1, 0.42, 0.5, 0.08),
      spec<MelWeightMatrix>("MelWeightMatrix", 5, 5),
  };
}

}  // namespace troupe
