// A sweep frames signals, transforms them, runs a task on their spectra, and turns the task's
// slopes back into signals. It holds only one vector of frames at a time.
#pragma once

#include "../formulas/frames.h"
#include "../formulas/losses.h"

namespace safefft::cpu {

// safefft/_spectral/sweep.py declares this. An array that a task does not use is null.
template <class T>
struct Sweep : Framing {
  Index rows;
  Index grads, outputs;  // how many numbers each frame takes, and gives
  Index bands;           // of the filters, or 0
  double scale;          // of the window

  const T *x, *y;                 // (rows, samples): the signals
  T *gradient, *second_gradient;  // likewise: the task's slopes are added to these
  const T* window;                // (size)
  const T* gains;                 // of the samples; safefft/_spectral/envelope.py has the layout
  const T* filters;               // (size/2 + 1, bands)
  const T* grad;                  // (rows, grads, frames)
  T* output;                      // (rows, outputs, frames)
  Complex<T>* analysed;           // (rows, frames, bins): the spectrum to write
  Strided<const Complex<T>, 3> spectrum;           // the one to read
  Strided<const T, 2> weights;                     // (rows, frames)
  Strided<const T, 1> floors, units, batch_units;  // (rows); see `Spectra` in losses/call.py

  Index bins() const { return size / 2 + 1; }
  Index inputs() const { return y ? 2 : x ? 1 : 0; }
  Index slopes() const { return second_gradient ? 2 : gradient ? 1 : 0; }
  const T* signal(Index i) const { return i ? y : x; }
  T* gradient_of(Index slope) const { return slope ? second_gradient : gradient; }
};

struct EdgeOptions {
  double edge;  // the weight of DC and Nyquist
};
struct SpectrogramOptions {
  double p, eps;
};

// Defines the struct `<Task>Sweep`, and declares its kernel. That throws std::bad_alloc if its
// buffers do not fit.
#define SAFEFFT_SWEEP(Task, Options)            \
  template <class T>                            \
  struct Task##Sweep : Options, Sweep<T> {};    \
  template <class T>                            \
  void sweep(const Task##Sweep<T>& job);

SAFEFFT_SWEEP(Analysis, EdgeOptions)
SAFEFFT_SWEEP(Synthesis, EdgeOptions)
SAFEFFT_SWEEP(Spectrogram, SpectrogramOptions)
SAFEFFT_SWEEP(Magnitudes, MagnitudesOptions)
SAFEFFT_SWEEP(Differences, DifferencesOptions)
SAFEFFT_SWEEP(Mels, MelsOptions)
SAFEFFT_SWEEP(Compressed, CompressedOptions)
SAFEFFT_SWEEP(Phases, PhasesOptions)

}  // namespace safefft::cpu
