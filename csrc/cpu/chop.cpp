// Rows are cut into pieces, so that one long transform uses every thread.
#include "chop.h"

#include <vector>

#include "../formulas/wide.h"
#include "targets.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kPiece = 4096, kSums = 32, kRows = 16;

struct Level {
  double peak = 0;    // the largest |z|
  double energy = 0;  // Σ (|z|/peak)²
};

template <int Parts, class T>
SAFEFFT_INLINE T square(const T* z, T shrink) {
  T re = z[0] * shrink, im = Parts == 2 ? z[Parts - 1] * shrink : T(0);
  return fma(re, re, im * im);
}

template <int Parts, class T>
SAFEFFT_INLINE void measure(const T* x, Index count, Level* level) {
  using Signed = typename Format<T>::Signed;
  Signed largest = 0;  // sizes are ordered like their bits
  for (Index i = 0; i < count * Parts; ++i) largest = max<Signed>(largest, bits(abs(x[i])));
  *level = {};
  if (largest == 0) return;
  Scale<T> scale(kAny, bit_cast<T>(largest));

  T peaks[kSums] = {}, sums[kSums] = {};
  auto add = [&](Index i, Index k) SAFEFFT_LAMBDA {
    T size = square<Parts>(x + i * Parts, scale.reciprocal);
    peaks[k] = max(peaks[k], size), sums[k] += size;
  };
  Index i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (Index k = 0; k < kSums; ++k) add(i + k, k);
  }
  for (Index k = 0; i + k < count; ++k) add(i + k, k);
  auto fold = [&](Index half) SAFEFFT_LAMBDA {
    for (Index k = 0; k < half; ++k)
      peaks[k] = max(peaks[k], peaks[k + half]), sums[k] += sums[k + half];
  };
  fold(16), fold(8), fold(4), fold(2), fold(1);  // spelt out, so that each is one vector step
  *level = {double(sqrt(peaks[0])) * scale.value, sums[0] / peaks[0]};
}

// The size under which a row's bins are round-off; 0 if the row is not finite.
template <class T>
SAFEFFT_INLINE double limit_of(const Chop<T>& job, const Level* pieces, Index count) {
  double peak = 0, energy = 0;
  for (Index i = 0; i < count; ++i) peak = max(peak, pieces[i].peak);
  for (Index i = 0; i < count; ++i) {
    double share = pieces[i].peak / peak;
    energy += pieces[i].energy * share * share;
  }
  return energy > 0 ? peak * max<double>(job.of_peak, job.of_rms * sqrt(energy / job.length)) : 0;
}

template <int Parts, class T>
SAFEFFT_INLINE void clear(const T* x, T* out, Index count, double limit) {
  Scale<T> scale(kAny, T(limit));
  T least = T(limit * scale.reciprocal);
  SAFEFFT_INDEPENDENT
  for (Index i = 0; i < count; ++i) {  // hot
    T re = x[i * Parts], im = x[i * Parts + Parts - 1];
    bool is_round_off = square<Parts>(x + i * Parts, scale.reciprocal) < least * least;
    out[i * Parts] = is_round_off ? T(0) : re;
    if constexpr (Parts == 2) out[i * Parts + 1] = is_round_off ? T(0) : im;
  }
}

// Rows [begin, end) of one piece each, some at a time: those are read again from the cache, and
// the slow steps of their limits overlap.
template <int Parts, class T>
SAFEFFT_INLINE void chop_rows(const Chop<T>& job, Index begin, Index end) {
  Index step = min(kRows, kPiece / job.length), size = job.length * Parts;
  Level levels[kRows];
  double limits[kRows];
  for (; begin < end; begin += step) {
    Index count = min(step, end - begin);
    const T* x = job.x + begin * size;
    T* out = job.out + begin * size;
    for (Index i = 0; i < count; ++i) measure<Parts>(x + i * size, job.length, levels + i);
    for (Index i = 0; i < count; ++i) limits[i] = limit_of(job, levels + i, 1);
    for (Index i = 0; i < count; ++i)
      clear<Parts>(x + i * size, out + i * size, job.length, limits[i]);
  }
}

template <int Parts, class T>
void run(const Chop<T>& job) {
  Index pieces = (job.length - 1) / kPiece + 1, work = min(job.length, kPiece);
  // Calls visit(index, the offset of its first number, its length) for each piece.
  auto each_piece = [&](auto visit) {
    parallel_for(job.rows * pieces, work, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        Index row = i / pieces, start = (i - row * pieces) * kPiece;
        visit(i, (row * job.length + start) * Parts, min(kPiece, job.length - start));
      }
    });
  };
  if (pieces == 1) {
    return parallel_for(job.rows, work, [&](Index begin, Index end) {
      run_vectorised<chop_rows<Parts, T>>(job, begin, end);
    });
  }
  std::vector<Level> levels(job.rows * pieces);
  std::vector<double> limits(job.rows);
  each_piece([&](Index i, Index offset, Index count) {
    run_vectorised<measure<Parts, T>>(job.x + offset, count, &levels[i]);
  });
  for (Index row = 0; row < job.rows; ++row)
    limits[row] = limit_of(job, &levels[row * pieces], pieces);
  each_piece([&](Index i, Index offset, Index count) {
    run_vectorised<clear<Parts, T>>(job.x + offset, job.out + offset, count, limits[i / pieces]);
  });
}

}  // namespace

template <class T>
void chop(const Chop<T>& job) {
  job.parts == 2 ? run<2>(job) : run<1>(job);
}

template void chop(const Chop<float>&);
template void chop(const Chop<double>&);

}  // namespace safefft::cpu
