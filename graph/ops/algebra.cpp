// Linear algebra beyond the float32 matrix product.
#include "graph/ops/algebra.hpp"

#include <map>

#include "graph/kernels/copy.hpp"
#include "graph/kernels/matmul.hpp"
#include "graph/kernels/reduce.hpp"
#include "graph/kernels/walk.hpp"
#include "graph/kernels/wide.hpp"
#include "graph/ops/matmul.hpp"
#include "graph/ops/registry.hpp"

namespace troupe {
namespace {

/// NumPy's matmul, for any numeric type.
void multiply(const Tensor& a, const Tensor& b, const Tensor& out, const Invocation& call) {
  if (out.count() == 0) return;
  if (out.dtype() == DType::float32) return matmul(a, b, out, call.workers);
  const int64_t k = a.shape().back();
  const int64_t m = a.rank() > 1 ? a.shape()[a.rank() - 2] : 1;
  const int64_t n = b.rank() > 1 ? b.shape().back() : 1;
  const auto batch_of = [](const Tensor& x, size_t matrix_axes) {
    return Shape({x.shape().begin(), x.rank() - std::min(matrix_axes, x.rank())});
  };
  const Shape batch = batch_of(out, (a.rank() > 1 ? 1U : 0U) + (b.rank() > 1 ? 1U : 0U));
  const Walk walk(batch, std::array{broadcast_strides(batch_of(a, 2), batch.size()),
                                    broadcast_strides(batch_of(b, 2), batch.size())});
  with_elements(a, call.memory, [&]<class T>(const T* left) {
    const Tensor right = converted(b, dtype_of<T>, call.memory);
    const Tensor sums = room_as(out, dtype_of<T>, call.memory);
    const auto rows = [&](int64_t first, int64_t last, Scratch&) {
      for (int64_t row = first; row < last; ++row) {
        const auto at = walk.offsets_at(row / m);
        T* sum = sums.data<T>() + row * n;
        std::fill_n(sum, n, T{});
        for (int64_t i = 0; i < k; ++i) {
          const T x = left[(at[0] * m + row % m) * k + i];
          const T* w = right.data<T>() + (at[1] * k + i) * n;
          for (int64_t j = 0, end = n; j < end; ++j) {
            sum[j] = wrapping(sum[j], wrapping(x, w[j], std::multiplies{}), std::plus{});
          }
        }
      }
    };
    call.workers.for_ranges(walk.count() * m, 20 + static_cast<double>(k * n) * 0.3, rows);
    convert(sums, out);
  });
}

struct WideMatMul final : Operator {
  void infer(Inference& in) const override {
    in.require_same_dtype(0, 1);
    in.output().dims = product_dims(in, in.dims(0), in.dims(1));
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return rows + (input == 1 && in.rank(1) > 1 ? 2 : 1) == in.rank(input);
    });
  }

  void run(const Invocation& call) const override {
    multiply(call.in(0), call.in(1), call.out(), call);
  }
};

/// Operands are contracted in order, each pair as one batched matrix product.
class Einsum final : public Operator {
 public:
  explicit Einsum(AttributeReader& attributes) {
    equation_ = attributes.require<std::string>("equation");
    std::erase(equation_, ' ');
    std::string text = equation_;
    for (size_t at = 0; (at = text.find("...", at)) != std::string::npos;) text.replace(at, 3, "*");
    const size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow);
    for (const auto term : std::views::split(left, ','))
      terms_.emplace_back(term.begin(), term.end());
    if (terms_.empty()) terms_.emplace_back();
    std::string result = arrow == std::string::npos ? "*" : text.substr(arrow + 2);
    for (char letter = 'A'; letter <= 'z' && arrow == std::string::npos; ++letter) {
      if (std::ranges::count(left, letter) == 1) result += letter;
    }
    terms_.push_back(result);
    for (const std::string& term : terms_) {
      const auto valid = [&](char c) {
        if (c == '*') return std::ranges::count(term, c) == 1;
        return ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) &&
               left.find(c) != std::string::npos && std::ranges::count(result, c) <= 1;
      };
      if (!std::ranges::all_of(term, valid)) fail("the equation \"{}\" is not valid", equation_);
    }
  }

  void infer(Inference& in) const override {
    std::vector<size_t> ranks;
    for (size_t i = 0; i < in.inputs(); ++i) {
      in.require_numeric(i);
      in.require_same_dtype(0, i);
      ranks.push_back(in.rank(i));
    }
    const auto labels = spell_out(ranks);
    std::map<char, Dim> sizes;
    for (size_t i = 0; i < ranks.size(); ++i) {
      for (size_t axis = 0; axis < ranks[i]; ++axis) {
        const Dim& dim = in.dims(i)[axis];
        Dim& size = sizes.try_emplace(labels[i][axis], 1).first->second;
        size = broadcast(size, dim);
        if (differ(dim, in.dims(i)[labels[i].find(labels[i][axis])])) {
          fail("input {} is {}, which has no such diagonal", i + 1, to_string(in.dims(i)));
        }
      }
    }
    Dims dims;
    for (const char label : labels.back()) dims.push_back(sizes.at(label));
    in.output().dims = std::move(dims);
    in.keep_rows_unless([&](size_t input, size_t rows) {
      return labels.back().find(labels[input][rows]) == std::string::npos;
    });
  }

  void run(const Invocation& call) const override {
    std::vector<size_t> ranks;
    ranks.reserve(call.inputs.size());
    for (size_t i = 0; i < call.inputs.size(); ++i) ranks.push_back(call.in(i).rank());
    const auto labels = spell_out(ranks);
    Contraction contraction(call, labels);
    Operand total{call.in(0), labels[0]};
    for (size_t i = 1; i < ranks.size(); ++i) total = contraction.contract(total, i);
    contraction.finish(total);
  }

 private:
  struct Operand {
    Tensor tensor;
    std::string labels;
  };

  class Contraction {
   public:
    Contraction(const Invocation& call, const std::vector<std::string>& labels)
        : call_(call), labels_(labels) {
      for (size_t i = 0; i < call.inputs.size(); ++i) {
        for (size_t axis = 0; axis < labels[i].size(); ++axis) {
          int64_t& size = sizes_.try_emplace(labels[i][axis], 1).first->second;
          if (size == 1) size = call.in(i).shape()[axis];
        }
      }
    }

    /// The product of `left` and input `i`, summed over the labels that nothing later needs.
    Operand contract(const Operand& left, size_t i) {
      const Operand right{call_.in(i), labels_[i]};
      std::string later;
      for (size_t j = labels_.size(); --j > i;) later += labels_[j];
      const std::string shared = among(left.labels, right.labels);
      const std::string batch = among(later, shared);
      const std::string inner = among(shared, later, false);
      const std::string rows = among(among(later, left.labels), shared, false);
      const std::string columns = among(among(later, right.labels), shared, false);
      const auto matrices = [&](const Operand& x, const std::string& down,
                                const std::string& across) {
        return arrange(x, batch + down + across)
            .reshaped({count(batch), count(down), count(across)});
      };
      const std::string labels = batch + rows + columns;
      const bool is_result = i + 1 == call_.inputs.size() && labels == labels_.back();
      const Tensor product = is_result ? call_.out() : room(labels);
      multiply(matrices(left, rows, inner), matrices(right, inner, columns),
               product.reshaped({count(batch), count(rows), count(columns)}), call_);
      return {product, labels};
    }

    void finish(const Operand& total) { convert(arrange(total, labels_.back()), call_.out()); }

   private:
    /// The labels of `some` that are in `others`, or that are not, each once.
    static std::string among(const std::string& some, const std::string& others,
                             bool present = true) {
      std::string result;
      for (const char label : some) {
        if ((others.find(label) != std::string::npos) == present &&
            result.find(label) == std::string::npos) {
          result += label;
        }
      }
      return result;
    }

    [[nodiscard]] Shape shape_of(const std::string& labels) const {
      Shape shape;
      for (const char label : labels) shape.push_back(sizes_.at(label));
      return shape;
    }
    [[nodiscard]] int64_t count(const std::string& labels) const {
      return shape_of(labels).count();
    }
    Tensor room(const std::string& labels) {
      return call_.memory.tensor(call_.out().dtype(), shape_of(labels));
    }

    /// `x` with the axes `wanted`: broadcast, with diagonals taken and other axes summed.
    Tensor arrange(const Operand& x, const std::string& wanted) {
      const std::string summed = among(x.labels, wanted, false);
      const std::string all = wanted + summed;
      Tensor ordered = x.tensor;
      if (all != x.labels || shape_of(all) != x.tensor.shape()) {
        const Shape own = broadcast_strides(x.tensor.shape(), x.tensor.rank());
        Shape strides;
        while (strides.size() < all.size()) strides.push_back(0);
        for (size_t axis = 0; axis < own.size(); ++axis)
          strides[all.find(x.labels[axis])] += own[axis];
        ordered = room(all);
        copy_out({x.tensor, strides}, ordered, call_.workers);
      }
      if (summed.empty()) return ordered;
      Tensor sums = room(wanted);
      reduce(Reduction::sum, ordered, {count(wanted), count(summed), 1}, sums, call_.workers,
             call_.memory);
      return sums;
    }

    const Invocation& call_;
    const std::vector<std::string>& labels_;
    std::map<char, int64_t> sizes_;
  };

  /// A label for each axis of each input and then of the output. Digits stand for an ellipsis.
  [[nodiscard]] std::vector<std::string> spell_out(const std::vector<size_t>& ranks) const {
    if (ranks.size() + 1 != terms_.size()) {
      fail("the equation \"{}\" does not have {} operands", equation_, ranks.size());
    }
    const std::string digits = "9876543210";
    std::vector<std::string> labels = terms_;
    size_t most = 0;
    for (size_t i = 0; i < labels.size(); ++i) {
      if (const size_t at = labels[i].find('*'); at != std::string::npos) {
        const size_t axes =
            i == ranks.size() ? most : ranks[i] - std::min(ranks[i], labels[i].size() - 1);
        most = std::max(most, axes);
        labels[i].replace(at, 1, digits.substr(digits.size() - axes));
      }
      if (i < ranks.size() && labels[i].size() != ranks[i]) {
        fail("input {} has {} axes, which does not fit \"{}\"", i + 1, ranks[i], equation_);
      }
    }
    return labels;
  }

  std::string equation_;
  /// The inputs' and then the output's, with "*" for an ellipsis.
  std::vector<std::string> terms_;
};

struct Det final : Operator {
  void infer(Inference& in) const override {
    in.require_numeric(0);
    in.require_rank(0, 2);
    const Dims& dims = in.dims(0);
    if (differ(dims.back(), dims[dims.size() - 2])) fail("{} is not square", to_string(dims));
    in.output().dims = Dims(dims.begin(), dims.end() - 2);
    in.keep_rows_unless([&](size_t, size_t rows) { return rows + 2 >= dims.size(); });
  }

  /// Gaussian elimination with partial pivoting, which overwrites the matrix.
  static double determinant(double* matrix, int64_t n) {
    double result = 1;
    for (int64_t i = 0; i < n && result != 0; ++i) {
      double* row = matrix + i * n;
      double* pivot = row;
      for (double* other = row; other < matrix + n * n; other += n) {
        if (std::abs(other[i]) > std::abs(pivot[i])) pivot = other;
      }
      if (pivot != row) std::swap_ranges(row, row + n, pivot);
      result *= pivot == row ? row[i] : -row[i];
      for (double* other = row + n; other < matrix + n * n; other += n) {
        const double factor = other[i] / row[i];
        for (int64_t j = i + 1; j < n; ++j) other[j] -= factor * row[j];
      }
    }
    return result;
  }

  void run(const Invocation& call) const override {
    const int64_t n = call.in(0).shape().back();
    const Tensor matrices = call.memory.tensor(DType::float64, call.in(0).shape());
    const Tensor results = room_as(call.out(), DType::float64, call.memory);
    convert(call.in(0), matrices);
    call.workers.for_ranges(results.count(), std::pow(n, 3), [&](auto first, auto last, auto&) {
      for (int64_t i = first; i < last; ++i) {
        results.data<double>()[i] = determinant(matrices.data<double>() + i * n * n, n);
      }
    });
    convert(results, call.out());
  }
};

}  // namespace

std::shared_ptr<const Op> make_wide_matmul() { return std::make_shared<const WideMatMul>(); }

std::vector<OpSpec> algebra_ops() {
  return {spec<Einsum>("Einsum", 1, OpSpec::any), spec<Det>("Det", 1, 1)};
}

}  // namespace troupe
