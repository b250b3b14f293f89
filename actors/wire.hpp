// The messages between processes. CAF serialises them through `inspect`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "actors/predictor.hpp"
#include "memory/allocator.hpp"

namespace troupe::wire {

struct Array {
  /// Throws unless its parts agree.
  [[nodiscard]] Tensor unpack(Allocator& memory) const;

  uint8_t dtype = 0;
  std::vector<int64_t> shape;
  /// The numbers as one block, which CAF copies at once, or else each string.
  std::vector<std::string> blocks;
};

/// Throws if they are too large for one message.
std::vector<Array> pack(size_t count, const std::function<Tensor(size_t)>& tensor);

struct Request {
  uint64_t id = 0;
  uint64_t identity = 0;
  std::vector<Array> tensors;
};

struct Reply {
  /// `error` is null if the run succeeded.
  static Reply of(uint64_t id, const Outputs& outputs, const Error* error);
  void throw_if_failed() const;

  uint64_t id = 0;
  std::vector<Array> tensors;
  std::string error;
  uint8_t error_kind = 0;
  int64_t error_row = -1;
};

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Array& x) {
  return f(x.dtype, x.shape, x.blocks);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Request& x) {
  return f(x.id, x.identity, x.tensors);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Reply& x) {
  return f(x.id, x.tensors, x.error, x.error_kind, x.error_row);
}

}  // namespace troupe::wire
