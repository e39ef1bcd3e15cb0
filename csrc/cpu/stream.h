// One step of a streamed STFT, or of its inverse, for the few frames of a live signal.
#pragma once

#include "../formulas/complex.h"

namespace safefft::cpu {

// safefft/_spectral/streaming.py declares these. A frame has `size` samples, with the window's
// `width` in their middle. Each state is (rows, size − hop), and a spectrum (rows, bins, frames).
struct Hops {
  Index rows, frames, size, hop, width;
  Index lead;    // the samples of a frame before its synthesis window, which are already out
  double scale;  // of the window
};

template <class T>
struct Step : Hops {
  const T *input, *state, *window;  // the first is (rows, frames·hop)
  Complex<T>* output;
  T* next;
};

template <class T>
struct InverseStep : Hops {
  const Complex<T>* input;
  const T *state, *window;
  T *output, *next;  // the first is (rows, frames·hop)
};

template <class T>
void step(const Step<T>& job);

template <class T>
void inverse_step(const InverseStep<T>& job);

}  // namespace safefft::cpu
