// The small kernels around a loss's sweeps. `Prepare` comes before them, and `Finish` after. In
// backward, `Gather` adds up the slopes that they have left. safefft/_spectral/ declares these.
#pragma once

#include "quick.h"
#include "sweep.h"

namespace safefft {

constexpr int kParts = 12;  // sweeps in one call

struct Constants {
  Index size, width;  // of a frame, and of its window; 0 if there is none
  Index bins, bands;  // of the filters; likewise
};

template <class T, class Sample>
SAFEFFT_INLINE T size_of(Sample x) {
  return abs(T(x));
}
template <class T>
SAFEFFT_INLINE T size_of(const Complex<T>& z) {
  return quick::Polar<T>({z.re, z.im}).size;  // Clang would not vectorise a whole struct's load
}

// Sizes are ordered like their bits. A NaN counts as infinite.
template <class T>
SAFEFFT_INLINE T max_size(T peak, T size) {
  return bit_cast<T>(max(bits(peak), min(bits(size), +kExponentField<T>)));
}

// Finds each clip's peaks, keeps a copy of the target, centres the windows in their frames, and on
// a GPU makes the filters' tables.
template <class T, class X = T, class Y = X>
struct Prepare : Rows {
  Index items, longest;  // in a row, and its greatest length
  // In each `period` numbers of a signal, the first `step` times its length are not padding.
  Index x_period, x_step, y_period, y_step;
  Index parts, blocks_each;
  Constants constants[kParts];

  const X* x;
  const Y* y;
  const Index* lengths;
  T* peaks;  // (rows, 2, chunks); infinite if there is a NaN
  T* copy;   // of y, in its own dtype
  const T* windows[kParts];
  T* centred[kParts];
  const T* filters[kParts];
  T* tables[kParts];

  SAFEFFT_INLINE Index length_of(Index row) const {
    return lengths ? clamp<Index>(lengths[row / rows_per_length], 0, longest) : longest;
  }

  SAFEFFT_INLINE void centre(int part, int i) const {
    unsigned width = constants[part].width, at = i - (unsigned(constants[part].size) - width) / 2;
    centred[part][i] = at < width ? windows[part][at] : T(0);
  }
};

// The sizes of a sweep's sums, and what `Term` in losses/terms.py says of them.
template <class T>
struct Summed {
  Index runs, is_mean;
  alignas(8) T weight, w_sc;
  alignas(8) T share;  // the sweep's `weight`
};

// From each run's sums to a loss for each `group` of rows, as `losses_of` in losses/terms.py; or
// with a `group` of 0, just to each row's sums.
template <class T>
struct Finish {
  Index rows, group, parts;
  Summed<T> summed[kParts];

  const T* sums[kParts];  // (rows, kSums, runs)
  T* out;                 // (rows / group), or (rows, parts, kSums)
  T* factors;             // (rows, parts, 3): of the result's slopes, and the clip's scale

  // `team` shares out a loop, and combines its members' results.
  template <class Team>
  SAFEFFT_INLINE void run(Index index, Team team) const {
    using Total = typename Team::Total;
    const Index count = max<Index>(group, 1), first = index * count;
    T scale = 1, target_scale = 1, loss = 0, per_row = 1 / T(int(count));
    team.each(count, 1, [&](Index i, Index) {
      const T* row = sums[0] + (first + i) * kSums * summed[0].runs;
      scale = max(scale, row[kScale * summed[0].runs]);
      target_scale = max(target_scale, row[kTargetScale * summed[0].runs]);
    });
    scale = team.highest(scale), target_scale = team.highest(target_scale);
    const T shrink = 1 / scale, target_shrink = 1 / target_scale;

    for (int k = 0; k < int(parts); ++k) {
      const Summed<T>& part = summed[k];
      auto at = [&](Index i, int sum, Index run) {
        return sums[k][((first + i) * kSums + sum) * part.runs + run];
      };
      Total own[kScale] = {};
      T mean = part.is_mean ? per_row : T(1);
      team.each(count, part.runs, [&](Index i, Index run) {
        T share = at(i, kScale, run) * shrink, target = at(i, kTargetScale, run) * target_shrink;
        own[kDistance] += at(i, kDistance, run) * mean;
        own[kGap] += at(i, kGap, run) * share * share;
        own[kEnergy] += at(i, kEnergy, run) * target * target;
        own[kHeard] += at(i, kHeard, run), own[kFrames] += at(i, kFrames, run);
      });
      T total[kSums];
      SAFEFFT_UNROLL
      for (int sum = 0; sum < kScale; ++sum) total[sum] = T(team.total(own[sum]));
      total[kScale] = scale, total[kTargetScale] = target_scale;

      T weight = part.weight, by_distance = 1, by_gap = 1;
      if (group) {
        bool is_padded = part.is_mean && total[kFrames] > 0;
        by_distance = is_padded ? weight / (total[kFrames] * per_row) : weight;
        loss += by_distance * total[kDistance], by_distance *= mean, by_gap = 0;
        if (T w_sc = part.w_sc) {  // the ratio is 0 for a silent target, but shows a NaN
          T heard = total[kHeard] > 0, gap = sqrt(total[kGap]);
          T gain =
              heard * w_sc * weight * (scale * target_shrink) / sqrt(total[kEnergy] + (1 - heard));
          loss += gain * gap, by_gap = gain / (gap == 0 ? infinity<T>() : 2 * gap);
        }
      } else if (team.is_first()) {
        SAFEFFT_UNROLL
        for (int sum = 0; sum < kSums; ++sum) out[(index * parts + k) * kSums + sum] = total[sum];
      }
      by_distance *= part.share;
      team.each(count, 1, [&](Index i, Index) {
        T *own = factors + ((first + i) * parts + k) * 3, clip_scale = at(i, kScale, 0);
        own[0] = by_distance, own[1] = by_gap * (clip_scale * shrink) * (clip_scale * shrink);
        own[2] = clip_scale;
      });
    }
    if (group && team.is_first()) out[index] = loss;
  }
};

struct Swept : Framing, Runs {};

// Signals from the segments of some sweeps, each by its factors, with the padding folded back.
template <class T, class X = T>
struct Gather : Rows {
  Index samples, parts;
  Index group;  // as in `Finish`, of whose result `grad` is the gradient
  alignas(8) T scale;
  Swept swept[kParts];

  const T* segments[kParts];
  const Index* lengths;
  const T *factors, *grad;  // or null for 1
  const T* gains;           // of the samples of the first sweep
  X* out;

  SAFEFFT_INLINE T factor(Index row, int part, int slope) const {
    if (slope >= swept[part].slopes) return 0;
    if (!factors) return 1;
    Index at = row * parts + part;
    return factors[3 * at + slope] *
           grad[group ? unsigned(row) / unsigned(group) : at * kSums + slope];
  }

  // Applied last, since a factor times it could underflow.
  SAFEFFT_INLINE T scale_of(Index row) const {
    return scale / (factors ? factors[3 * row * parts + 2] : T(1));
  }
};

}  // namespace safefft
