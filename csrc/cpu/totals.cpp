// A CPU's forms of the kernels in formulas/totals.h.
#include <algorithm>

#include "sweep.h"
#include "targets.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kTile = 4096;

template <class T, class X>
SAFEFFT_INLINE void find_peak(const X* row, Index count, Index period, Index valid, T* found) {
  Bits<T> peak = 0;
  for (const X* line = row; line < row + count; line += period) {
    for (Index i = 0; i < valid; ++i) peak = max(peak, bits(size_of<T>(line[i])));  // hot
  }
  *found = max_size(T(0), bit_cast<T>(peak));
}

template <class T>
SAFEFFT_INLINE void add_times(const T* __restrict slope, T factor, T scale, T* __restrict out,
                              Index count) {
  for (Index i = 0; i < count; ++i) out[i] += slope[i] * factor * scale;  // hot
}

struct Alone {
  using Total = double;

  template <class Visit>
  void each(Index rows, Index runs, Visit visit) const {
    for (Index row = 0; row < rows; ++row)
      for (Index run = 0; run < runs; ++run) visit(row, run);
  }
  double total(double part) const { return part; }
  template <class T>
  T highest(T part) const {
    return part;
  }
  bool is_first() const { return true; }
};

}  // namespace

// It takes whole rows, and writes the first of their chunks' peaks.
template <class T, class X>
void prepare(const Prepare<T, X>& job) {
  for (int part = 0; part < job.parts; ++part)
    for (int i = 0; i < job.constants[part].size; ++i) job.centre(part, i);
  parallel_for(job.rows, job.items + 1, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const X *x = job.x + row * job.items, *y = job.y + row * job.items;
      T* peaks = job.peaks + 2 * row * job.chunks;
      Index length = job.length_of(row);
      run_vectorised<find_peak<T, X>>(x, job.items, job.x_period, length * job.x_step, peaks);
      run_vectorised<find_peak<T, X>>(y, job.items, job.y_period, length * job.y_step,
                                      peaks + job.chunks);
      if (job.copy) std::copy_n(y, job.items, reinterpret_cast<X*>(job.copy) + row * job.items);
    }
  });
}

template <class T>
void finish(const Finish<T>& job) {
  for (Index i = 0; i < job.rows / max<Index>(job.group, 1); ++i) job.run(i, Alone());
}

template <class T>
void gather(const Gather<T>& job) {
  const Index tiles = (job.samples - 1) / kTile + 1;
  parallel_for(job.rows * tiles, min(job.samples, kTile) * job.parts, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      Index row = i / tiles, first = i % tiles * kTile, count = min(kTile, job.samples - first);
      T* out = job.out + row * job.samples + first;
      std::fill_n(out, count, 0);
      for (int part = 0; part < job.parts; ++part) {
        for (Index slopes = job.swept[part].slopes, k = 0; k < slopes; ++k) {
          const T* slope = job.segments[part] + (row * slopes + k) * job.samples + first;
          if (T factor = job.factor(row, part, k))
            run_vectorised<add_times<T>>(slope, factor, job.scale_of(row), out, count);
        }
      }
    }
  });
}

#define SAFEFFT_DEFINE_TOTALS(T)                   \
  template void prepare(const Prepare<T>&);        \
  template void prepare(const PrepareSpectra<T>&); \
  template void finish(const Finish<T>&);          \
  template void gather(const Gather<T>&);

SAFEFFT_DEFINE_TOTALS(float)
SAFEFFT_DEFINE_TOTALS(double)

}  // namespace safefft::cpu
