// Sets an FFT's round-off to 0: the rule of `is_round_off` in safefft/_fft/round_off.py.
#pragma once

#include "../formulas/config.h"

namespace safefft::cpu {

// Both arrays are dense, (rows, length, parts), with one transform in a row and 2 parts if it is
// complex.
template <class T>
struct Chop {
  Index rows, length, parts;
  alignas(8) T of_peak, of_rms;  // a bin under either share of its row's peak or rms is round-off
  const T* x;
  T* out;
};

// Throws std::bad_alloc if its levels do not fit.
template <class T>
void chop(const Chop<T>& job);

}  // namespace safefft::cpu
