// What the kernels offer to the Python module. Callers have checked every size, stride and dtype.
#pragma once

#include <string_view>
#include <vector>

#include "../formulas/frames.h"

namespace safefft::cpu {

// The limits and the order of DType are those of safefft/_native/layout.py.
constexpr int kMaxDims = 64, kMaxOperands = 12;

enum DType : Index {
  kHalf, kBFloat16, kFloat, kDouble, kComplexHalf, kComplexFloat, kComplexDouble
};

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
  int operands;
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
