// Constants and types as a pipeline writes them.
#pragma once

#include "graph/type.hpp"
#include "models/pipeline/item.hpp"

namespace troupe::pipeline {

/// Whether `item` is a number, a flag, a list, or text within inner quotes, and not a name.
bool is_literal(const Item& item);

/// The element type of a literal that nothing else gives one: bool, int64, float32 or string.
DType natural_dtype(const Item& item);

/// A literal as a tensor. Throws if `dtype` cannot hold it.
Tensor literal(const Item& item, DType dtype);

/// An element type by ONNX's or NumPy's name.
DType parse_dtype(const Item& item, std::string_view name);

/// "float[batch,3]". Sizes of the same name get the same symbol, which is kept in `sizes`.
Type parse_type(const Item& item, std::map<std::string, Dim>& sizes);

}  // namespace troupe::pipeline
