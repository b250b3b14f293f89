#include "memory/value.hpp"

#include "memory/check.hpp"

namespace troupe {

Value Value::sequence(std::vector<Value> items) {
  Value value;
  value.kind_ = Kind::sequence;
  value.items_ = std::make_shared<const std::vector<Value>>(std::move(items));
  return value;
}

Value Value::map(Tensor keys, Tensor values) {
  if (keys.rank() != 1 || keys.shape() != values.shape()) {
    fail("a map cannot pair keys {} with values {}", describe(keys), describe(values));
  }
  Value value = sequence({std::move(keys), std::move(values)});
  value.kind_ = Kind::map;
  return value;
}

std::span<const Value> Value::items() const {
  if (!items_) wrong_kind("a sequence or map");
  return *items_;
}

Value Value::transformed(const std::function<Tensor(const Tensor&)>& change) const {
  if (kind_ == Kind::tensor) return change(tensor_);
  if (kind_ == Kind::none) return {};
  std::vector<Value> changed;
  changed.reserve(items_->size());
  for (const Value& item : *items_) changed.push_back(item.transformed(change));
  Value value = sequence(std::move(changed));
  value.kind_ = kind_;
  return value;
}

void Value::wrong_kind(const char* expected) const {
  fail("expected {}, got {}", expected, describe(*this));
}

std::string describe(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::tensor: return describe(value.tensor());
    case Value::Kind::sequence: return fmt::format("a sequence of {}", value.items().size());
    case Value::Kind::map: return fmt::format("a map of {}", value.items()[0].tensor().count());
    default: return "nothing";
  }
}

}  // namespace troupe
