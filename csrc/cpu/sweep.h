// A sweep frames signals, transforms them, runs a task on their spectra, and turns the task's
// slopes back into signals. It holds only one vector of frames at a time.
#pragma once

#include "../formulas/frames.h"

namespace safefft::cpu {

// The twin of `pack_sweep` in safefft/_native/sweep.py, which has checked it.
template <class T>
struct Sweep : Framing {
  Index task;  // an index into its TASKS
  Index rows;
  Index inputs, slopes;   // how many signals are read, and how many gradients added to
  Index givens, outputs;  // how many numbers each frame takes, and gives
  Index bands;            // of the filters, or 0
  Index strides[3];       // of a spectrum that is read or written, in complex numbers
  double scale;           // of the window
  double options[5];
  const T* signals[2];  // (rows, samples)
  T* gradients[2];      // likewise
  const T* window;      // (size)
  const T* gains;       // of the samples, or null; safefft/_spectral/envelope.py has the layout
  const T* filters;     // (size/2 + 1, bands)
  const T* floors;      // (rows), or null
  const T* given;       // (rows, givens, frames), or the spectrum to read
  T* output;            // (rows, outputs, frames), or the spectrum to write
};

// Throws std::bad_alloc if its buffers do not fit.
template <class T>
void sweep(const Sweep<T>& job);

}  // namespace safefft::cpu
