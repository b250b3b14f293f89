#include "graph/dim.hpp"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "memory/check.hpp"

namespace troupe {

enum class Dim::Function : uint8_t { none, divide, min, max, broadcast };

/// An unknown, or a function that polynomials cannot express. A function's id is a hash of what it
/// is applied to, so working out the same size twice gives equal results.
struct Dim::Symbol {
  uint64_t id;
  bool is_size;
  std::string label;
  Function function = Function::none;
  Dims arguments;
  size_t complexity = 1;
};

struct Dim::Term {
  using Factors = std::vector<std::shared_ptr<const Symbol>>;
  static constexpr auto id = [](const auto& symbol) { return symbol->id; };

  int64_t coefficient;
  Factors factors;  // In order of id.

  [[nodiscard]] bool alike(const Term& other) const {
    return std::ranges::equal(factors, other.factors, {}, id, id);
  }
};

namespace {

// An expression that grows past this many parts becomes a new symbol, which bounds all work on it.
constexpr size_t complexity_limit = 96;

uint64_t mix(uint64_t a, uint64_t b) { return XXH3_64bits_withSeed(&a, sizeof a, b); }

uint64_t next_id() {
  static std::atomic<uint64_t> counter = 0;
  return ++counter;
}

}  // namespace

Dim Dim::size(std::string label) { return from_symbol({next_id(), true, std::move(label)}); }

Dim Dim::integer() { return from_symbol({next_id(), false}); }

Dim Dim::from_symbol(Symbol symbol) {
  Dim dim;
  dim.terms_ = std::make_shared<const std::vector<Term>>(
      1, Term{1, {std::make_shared<const Symbol>(std::move(symbol))}});
  return dim;
}

Dim Dim::from_terms(int64_t constant, std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return std::ranges::lexicographical_compare(a.factors, b.factors, {}, Term::id, Term::id);
  });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.empty() && merged.back().alike(term)) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Dim dim(constant);
  if (!merged.empty()) dim.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  if (dim.complexity() > complexity_limit) return dim.is_size() ? size() : integer();
  return dim;
}

Dim Dim::apply(Function function, Dims arguments) {
  const auto is_size = [](const Dim& dim) { return dim.is_size(); };
  Symbol symbol{.id = mix(static_cast<uint64_t>(function), 0), .function = function};
  symbol.is_size = function == Function::broadcast || std::ranges::all_of(arguments, is_size) ||
                   (function == Function::max && std::ranges::any_of(arguments, is_size));
  for (const Dim& argument : arguments) {
    symbol.id = mix(symbol.id, argument.hash());
    symbol.complexity += argument.complexity();
  }
  if (symbol.complexity > complexity_limit) return symbol.is_size ? size() : integer();
  symbol.arguments = std::move(arguments);
  return from_symbol(std::move(symbol));
}

std::vector<Dim::Term> Dim::all_terms() const {
  std::vector<Term> terms = terms_ ? *terms_ : std::vector<Term>{};
  if (constant_ != 0) terms.push_back({constant_, {}});
  return terms;
}

const Dim::Symbol* Dim::as_symbol() const {
  if (!terms_ || constant_ != 0 || terms_->size() != 1) return nullptr;
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

uint64_t Dim::hash() const {
  uint64_t hash = 0;
  for (const Term& term : all_terms()) {
    hash = mix(hash, ~static_cast<uint64_t>(term.coefficient));
    for (const auto& factor : term.factors) hash = mix(factor->id, hash);
  }
  return hash;
}

size_t Dim::complexity() const {
  size_t parts = 1;
  if (!terms_) return parts;
  for (const Term& term : *terms_) {
    for (const auto& factor : term.factors) parts += factor->complexity;
  }
  return parts;
}

bool Dim::is_size() const {
  return constant_ >= 0 && (!terms_ || std::ranges::all_of(*terms_, [](const Term& term) {
           return term.coefficient > 0 && std::ranges::all_of(term.factors, &Symbol::is_size);
         }));
}

Dims Dim::symbols() const {
  Dims found;
  for (const Term& term : all_terms()) {
    for (const auto& factor : term.factors) {
      if (factor->function == Function::none) found.push_back(from_symbol(*factor));
      for (const Dim& argument : factor->arguments) {
        std::ranges::move(argument.symbols(), std::back_inserter(found));
      }
    }
  }
  return found;
}

bool Dim::mentions(const Dim& symbol) const {
  const Dims found = symbols();
  return std::ranges::find(found, symbol) != found.end();
}

Dim Dim::substitute(const std::function<Dim(const Dim&)>& value_of) const {
  const auto evaluate = [&](const Symbol& symbol) {
    if (symbol.function == Function::none) return value_of(from_symbol(symbol));
    Dim result = symbol.arguments[0].substitute(value_of);
    for (size_t i = 1; i < symbol.arguments.size(); ++i) {
      const Dim next = symbol.arguments[i].substitute(value_of);
      switch (symbol.function) {
        case Function::divide: result = result / next; break;
        case Function::min: result = min(result, next); break;
        case Function::max: result = max(result, next); break;
        default: result = broadcast(result, next);
      }
    }
    return result;
  };
  Dim sum = constant_;
  if (!terms_) return sum;
  for (const Term& term : *terms_) {
    Dim value = term.coefficient;
    for (const auto& factor : term.factors) value = value * evaluate(*factor);
    sum = sum + value;
  }
  return sum;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return false;
  if (a.terms_ == b.terms_) return true;
  return a.terms_ && b.terms_ &&
         std::ranges::equal(*a.terms_, *b.terms_, [](const auto& x, const auto& y) {
           return x.coefficient == y.coefficient && x.alike(y);
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return checked_add(a.constant_, b.constant_);
  auto terms = a.all_terms();
  std::ranges::move(b.all_terms(), std::back_inserter(terms));
  return Dim::from_terms(0, std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return checked_mul(a.constant_, b.constant_);
  using Term = Dim::Term;
  std::vector<Term> terms;
  for (const Term& x : a.all_terms()) {
    for (const Term& y : b.all_terms()) {
      Term& term = terms.emplace_back(checked_mul(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), {}, Term::id,
                         Term::id);
    }
  }
  return Dim::from_terms(0, std::move(terms));
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b == 0) fail("a size is divided by zero");
  if (b == -1) return a * -1;
  if (a.is_number() && b.is_number()) {
    const bool inexact = a.constant_ % b.constant_ != 0;
    return a.constant_ / b.constant_ - (inexact && (a.constant_ < 0) != (b.constant_ < 0) ? 1 : 0);
  }
  if (a == b) return 1;
  using Term = Dim::Term;
  const auto divisor = b.all_terms();
  const auto divides = [&](const Term& term) {
    return divisor[0].coefficient > 0 && term.coefficient % divisor[0].coefficient == 0 &&
           std::ranges::includes(term.factors, divisor[0].factors, {}, Term::id, Term::id);
  };
  if (divisor.size() != 1 || !std::ranges::all_of(a.all_terms(), divides)) {
    return Dim::apply(Dim::Function::divide, {a, b});
  }
  std::vector<Term> terms;
  for (const Term& term : a.all_terms()) {
    Term& quotient = terms.emplace_back(term.coefficient / divisor[0].coefficient);
    std::ranges::set_difference(term.factors, divisor[0].factors,
                                std::back_inserter(quotient.factors), {}, Term::id, Term::id);
  }
  return Dim::from_terms(0, std::move(terms));
}

namespace {

/// Whether a <= b is certain. No size reaches the huge bounds that exporters use for "the end".
bool at_most(const Dim& a, const Dim& b) {
  constexpr auto huge = static_cast<int64_t>(limits::tensor_bytes);
  if (a.is_number() && b.is_number()) return a.number() <= b.number();
  if (a.is_number() && (a.number() > huge || a.number() < -huge)) return a.number() < 0;
  if (b.is_number() && (b.number() > huge || b.number() < -huge)) return b.number() > 0;
  return (b - a).is_size();
}

}  // namespace

Dim min(const Dim& a, const Dim& b) {
  if (at_most(a, b)) return a;
  return at_most(b, a) ? b : Dim::apply(Dim::Function::min, {a, b});
}

Dim max(const Dim& a, const Dim& b) {
  if (at_most(a, b)) return b;
  return at_most(b, a) ? a : Dim::apply(Dim::Function::max, {a, b});
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (differ(a, b)) fail("the sizes {} and {} do not broadcast", a.number(), b.number());
  if (a.is_number() || b.is_number()) return a.is_number() ? a : b;
  // Either may turn out to be 1, so the result is the set of both, flattened so that order and
  // repetition do not matter.
  Dims members;
  for (const Dim* dim : {&a, &b}) {
    const Dim::Symbol* symbol = dim->as_symbol();
    if (symbol != nullptr && symbol->function == Dim::Function::broadcast) {
      members.insert(members.end(), symbol->arguments.begin(), symbol->arguments.end());
    } else {
      members.push_back(*dim);
    }
  }
  std::ranges::sort(members, {}, &Dim::hash);
  members.erase(std::ranges::unique(members).begin(), members.end());
  return Dim::apply(Dim::Function::broadcast, std::move(members));
}

std::string to_string(const Dim& dim) {
  if (dim.is_number()) return std::to_string(dim.constant_);
  const Dim::Symbol* symbol = dim.as_symbol();
  if (symbol == nullptr) return "?";
  if (symbol->function == Dim::Function::broadcast) return to_string(symbol->arguments[0]);
  return symbol->label.empty() ? "?" : symbol->label;
}

Dim product(const Dims& dims, size_t first, size_t last) {
  Dim result = 1;
  for (size_t axis = first; axis < std::min(last, dims.size()); ++axis) {
    result = result * dims[axis];
  }
  return result;
}

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  auto dim = result.end() - std::ssize(shorter);
  for (const Dim& other : shorter) {
    if (differ(*dim, other) && *dim != 1 && other != 1) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    *dim = broadcast(*dim, other);
    ++dim;
  }
  return result;
}

bool is_repeated(const Dims& part, const Dims& whole) {
  const auto not_one = [](const Dim& dim) { return dim != 1; };
  return std::ranges::count_if(part, not_one) < std::ranges::count_if(whole, not_one);
}

Dims unknown_sizes(size_t rank) {
  Dims dims(rank);
  for (Dim& dim : dims) dim = Dim::size();
  return dims;
}

bool all_numbers(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_number); }

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape to_shape(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.number());
  return shape;
}

std::string to_string(const Dims& dims) { return format_list(dims); }

}  // namespace troupe
