// The cosine transform of type 2, and its transpose, along any dimension in one pass over memory.
#pragma once

#include "../formulas/config.h"

namespace safefft::cpu {

template <class T>
struct Cosines {
  Index transposed;
  Index outer, size, inner;  // of both tensors, which are dense; `size` suits `RealTransform`
  double scale, edge;        // multiply all coefficients, and the first
  const T* x;
  T* out;
};

// Throws std::bad_alloc if its buffers do not fit.
template <class T>
void cosines(const Cosines<T>& job);

}  // namespace safefft::cpu
