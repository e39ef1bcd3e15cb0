// The sweep on a CPU, and the small kernels around a loss's.
#pragma once

#include "../formulas/losses.h"
#include "../formulas/totals.h"

namespace safefft::cpu {

// Defines a kernel's struct, and declares the kernel. That throws std::bad_alloc if its buffers do
// not fit. It adds to `segments`, and leaves some of `sums` as they are, so both start as zeros.
#define SAFEFFT_SWEEP(Name, ...) \
  template <class T>             \
  struct Name : __VA_ARGS__ {};  \
  template <class T>             \
  void sweep(const Name<T>& job);

SAFEFFT_SWEEP(Analysis, tasks::Analysis<T>, Sweep<T>)
SAFEFFT_SWEEP(Synthesis, tasks::Synthesis<T>, Sweep<T>)
SAFEFFT_SWEEP(Powers, tasks::PowerOptions<T>, Sweep<T>)
SAFEFFT_SWEEP(PowersBackward, tasks::PowerOptions<T>, Sweep<T>)
SAFEFFT_SWEEP(Fbanks, tasks::Fbanks<T>, Sweep<T>)
SAFEFFT_SWEEP(Magnitudes, tasks::Magnitudes<T>, Sweep<T>)
SAFEFFT_SWEEP(Angles, tasks::Angles<T>, Sweep<T>)
SAFEFFT_SWEEP(Differences, tasks::Differences<T>, Sweep<T>)
SAFEFFT_SWEEP(Mels, tasks::Mels<T>, Sweep<T>)
SAFEFFT_SWEEP(Compressed, tasks::Compressed<T>, Sweep<T>)
SAFEFFT_SWEEP(Phases, tasks::Phases<T>, Sweep<T>)
SAFEFFT_SWEEP(CompressedSpectra, tasks::Compressed<T>, SpectraLayout, Sweep<T, Complex<T>>)
SAFEFFT_SWEEP(PhasesSpectra, tasks::Phases<T>, SpectraLayout, Sweep<T, Complex<T>>)

template <class T>
using PrepareSpectra = Prepare<T, Complex<T>>;

template <class T, class X>
void prepare(const Prepare<T, X>& job);
template <class T>
void finish(const Finish<T>& job);
template <class T>
void gather(const Gather<T>& job);

}  // namespace safefft::cpu
