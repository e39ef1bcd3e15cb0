// What the kernels offer to the Python module. Callers have checked every size, stride and dtype.
#pragma once

#include <string_view>
#include <vector>

#include "../formulas/frames.h"

namespace safefft::cpu {

constexpr int kMaxDims = 64, kMaxOperands = 12;

// In the order of `DTYPES` in safefft/_native/interface.py.
enum DType : Index {
  kHalf, kBFloat16, kFloat, kDouble, kComplexHalf, kComplexFloat, kComplexDouble, kDTypes
};
constexpr Index kItemSizes[kDTypes] = {2, 2, 4, 8, 4, 8, 16};

inline bool is_complex(Index dtype) { return dtype >= kComplexHalf; }

inline Index real_of(Index dtype) {
  constexpr Index reals[kDTypes] = {kHalf, kBFloat16, kFloat, kDouble, kHalf, kFloat, kDouble};
  return reals[dtype];
}

// Of two real dtypes, as in torch.
inline Index promoted(Index a, Index b) { return a == b ? a : max(max(a, b), Index(kFloat)); }

struct Operand {
  void* data;
  Index dtype;
  const Index* strides;  // in elements
};

// Dimensions go from the fastest to the slowest. Results are dense in that order.
struct Elements {
  Index dims;
  const Index* sizes;
  Operand operands[kMaxOperands];
};

struct PointwiseKernel {
  std::string_view name;
  int operands, numbers;  // the first counts the second too
  void (*in_float)(const Elements&);
  void (*in_double)(const Elements&);
};

const std::vector<PointwiseKernel>& pointwise_kernels();

// buffer = padded and windowed frames of signal
template <class T>
void frame(const FrameBlock<T>& block);

// signal += windowed frames in buffer, with the padding folded back. The signal is dense, and
// the buffer may be changed.
template <class T>
void overlap_add(const FrameBlock<T>& block);

}  // namespace safefft::cpu
