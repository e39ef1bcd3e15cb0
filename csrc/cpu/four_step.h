// A real FFT of one frame, whose own parts lie in the lanes. Where a vector of frames would outgrow
// the first-level cache, this stays in it; and its bins come out side by side.
#pragma once

#include "vectors.h"

namespace safefft::cpu {

template <int N>
struct FourStep {
  static bool has(Index size) { return size == 512 || size == 1024 || size == 2048; }

  // Twice the spectrum of the windowed samples. The window lists its even samples first.
  static void forward(Index size, const float* samples, const float* window, float* re, float* im,
                      Soon soon);

  // Adds the transpose of that to `slopes`. It overwrites the spectrum.
  static void adjoint(Index size, float* re, float* im, const float* window, float* slopes,
                      Soon soon);
};

}  // namespace safefft::cpu
