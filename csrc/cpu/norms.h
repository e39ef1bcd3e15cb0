// Norms of any order and normalisation, forward and backward, each in one pass over memory.
#pragma once

#include "../formulas/config.h"

namespace safefft::cpu {

// `Task` in safefft/_norms/kernels.py.
enum NormTask : Index { kNorm, kNormBackward, kNormalize, kNormalizeBackward };

// `x` is dense, (outer, length, inner, parts), with its vectors along `length` and 2 parts if it is
// complex. Norms and their gradients are (outer, inner); everything else is like `x`.
template <class T>
struct Vectors {
  Index task, outer, length, inner, parts;
  double taper;  // under this norm, the gradient of normalising tapers; for floats only
  double eps;    // the least divisor in normalising; or the size under which a norm's slope tapers
  double ord;    // not 0
  const T *x, *grad;
  T* out;
};

template <class T>
void norms(const Vectors<T>& job);

}  // namespace safefft::cpu
