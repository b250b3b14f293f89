#include "graph/kernels/formula.hpp"

#include <algorithm>
#include <bit>

namespace troupe {

uint8_t Formula::add(const Term& term) {
  const auto same_leaf = [&](const Term& other) {
    return term.primitive <= Primitive::constant && other.primitive == term.primitive &&
           other.operands == term.operands &&
           std::bit_cast<uint64_t>(other.constant) == std::bit_cast<uint64_t>(term.constant);
  };
  const auto index = std::ranges::find_if(terms, same_leaf) - terms.begin();
  if (index == std::ssize(terms)) terms.push_back(term);
  return static_cast<uint8_t>(index);
}

uint8_t Formula::add(const Formula& other, const std::vector<uint8_t>& arguments) {
  std::vector<uint8_t> index_of;
  for (Term term : other.terms) {
    if (term.primitive == Primitive::input) {
      index_of.push_back(arguments[term.operands[0]]);
      continue;
    }
    if (term.primitive != Primitive::constant) {
      for (uint8_t& operand : term.operands) operand = index_of[operand];
    }
    index_of.push_back(add(term));
  }
  return index_of.back();
}

bool Formula::has_vector_form() const {
  return std::ranges::all_of(terms,
                             [](const Term& term) { return term.primitive <= Primitive::round; });
}

double Formula::ns(bool vectorised) const {
  double total = 0.1;
  for (const Term& term : terms) {
    const bool slow = term.primitive >= Primitive::sqrt && term.primitive <= Primitive::power;
    total += (slow ? 0.4 : 0.04) * (vectorised ? 1 : (slow ? 15 : 4));
  }
  return total;
}

}  // namespace troupe
