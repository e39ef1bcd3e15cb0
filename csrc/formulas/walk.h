// How a GPU walks the operands of a pointwise kernel. The host fills this in; see cpu/layout.h.
#pragma once

#include "config.h"

namespace safefft {

// The quotient, leaving the remainder in `index`. Neither is negative. In 64 bits a division takes
// four times as long.
SAFEFFT_INLINE Index divide(Index& index, Index size) {
  if ((index | size) >> 32) {
    Index quotient = index / size;
    return index -= quotient * size, quotient;
  }
  unsigned quotient = unsigned(index) / unsigned(size);
  return index = unsigned(index) - quotient * unsigned(size), quotient;
}

}  // namespace safefft

namespace safefft::cuda {

constexpr int kThreads = 256;   // in a block
constexpr int kPacks = 2;       // vector loads of each operand that a thread has in flight
constexpr int kPackBytes = 16;  // of the widest operand's load
constexpr int kMaxDims = 8;

struct Operand {
  union {
    void* data;
    double number;
  };
  Index strides[kMaxDims];  // in elements
};

// Dimensions go from the fastest to the slowest.
template <int Operands>
struct Walk {
  Index count, dims;
  Index packed;  // one dimension, and each operand is constant, or dense and aligned
  Index sizes[kMaxDims];
  Operand operands[Operands];
};

}  // namespace safefft::cuda
