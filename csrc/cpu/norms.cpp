// Sums are in double. That is range enough for floats; doubles are first scaled by their peak.
#include "norms.h"

#include "../formulas/wide.h"
#include "targets.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kWidth = 256, kFold = 32;

// Some vectors as a table, small enough to be read again from the cache. Each fills `group`
// columns: one, or one for each part, or all where a long dense vector is folded into rows.
struct Tile {
  Index start, end, stride;  // of the rows
  Index width, group;
  Index step = 1;  // between columns

  // Calls visit(index into x, column) for each number.
  template <class Visit>
  SAFEFFT_INLINE void each(Visit visit) const {
    for (Index row = start; row < end; row += stride) {
      if (step != 1) {
        for (Index column = 0; column < width; ++column) visit(row + column * step, column);
        continue;
      }
      Index count = min(width, end - row);
      SAFEFFT_INDEPENDENT
      for (Index column = 0; column < count; ++column) visit(row + column, column);  // hot
    }
  }

  // For each column, the terms of its whole vector, combined in a fixed order.
  template <class Term, class Combine>
  SAFEFFT_INLINE void reduce(double* totals, Term term, Combine combine) const {
    for (Index c = 0; c < width; ++c) totals[c] = 0;
    each([&](Index i, Index c) SAFEFFT_LAMBDA { totals[c] = combine(totals[c], term(i, c)); });
    if (group == 2) {
      for (Index c = 0; c < width; c += 2)
        totals[c] = totals[c + 1] = combine(totals[c], totals[c + 1]);
    } else if (group > 2) {
      double total = totals[0];
      for (Index c = 1; c < width; ++c) total = combine(total, totals[c]);
      for (Index c = 0; c < width; ++c) totals[c] = total;
    }
  }

  template <class Term>
  SAFEFFT_INLINE void sum(double* totals, Term term) const {
    reduce(totals, term, [](double a, double b) SAFEFFT_LAMBDA { return a + b; });
  }
};

// A tile's numbers, each vector divided by 2^exponent so that its squares stay in range.
template <class T>
struct Scaled {
  const T* data;

  SAFEFFT_INLINE void measure(const Tile&, double) {}
  SAFEFFT_INLINE double factor(Index) const { return 1; }
  SAFEFFT_INLINE double exponent(Index) const { return 0; }
  SAFEFFT_INLINE double operator()(Index i, Index) const { return data[i]; }
};

template <>
struct Scaled<double> {
  const double* data;
  double factors[kWidth] = {}, exponents[kWidth] = {};

  SAFEFFT_INLINE void measure(const Tile& tile, double least) {
    tile.reduce(
        factors, [&](Index i, Index) SAFEFFT_LAMBDA { return abs(data[i]); },
        [](double a, double b) SAFEFFT_LAMBDA { return max(a, b); });
    for (Index c = 0; c < tile.width; ++c) {
      Scale<double> scale(kAny, factors[c], least);
      factors[c] = scale.reciprocal, exponents[c] = scale.exponent;
    }
  }
  SAFEFFT_INLINE double factor(Index c) const { return factors[c]; }
  SAFEFFT_INLINE double exponent(Index c) const { return exponents[c]; }
  SAFEFFT_INLINE double operator()(Index i, Index c) const { return data[i] * factors[c]; }
};

// (value/divisor)·2^exponent. For a float, the reciprocal in double is as good, and quicker.
template <class T>
SAFEFFT_INLINE T quotient(double value, double divisor, double reciprocal, double exponent) {
  if constexpr (sizeof(T) == sizeof(float)) return T(value * reciprocal);
  else return rounded(Wide<double>{value / divisor, exponent});
}

// `first` is the index of the tile's first norm.
template <class T, NormTask Task>
SAFEFFT_INLINE void run_tile(const Vectors<T>& job, const Tile& tile, Index first, Scaled<T>& x,
                             Scaled<T>& grad) {
  constexpr bool normalizes = Task == kNormalize || Task == kNormalizeBackward;
  double square[kWidth], along[kWidth], exponent[kWidth], divisor[kWidth], reciprocal[kWidth];
  T* out = job.out;
  x.measure(tile, normalizes ? job.eps : 0);
  tile.sum(square, [&](Index i, Index c) SAFEFFT_LAMBDA { return x(i, c) * x(i, c); });
  for (Index c = 0; c < tile.width; ++c) {
    double norm = sqrt(square[c]), least = job.eps * x.factor(c);
    divisor[c] = normalizes ? max(norm, least) : Task == kNormBackward && norm == 0 ? 1 : norm;
    if (Task != kNorm) reciprocal[c] = 1 / divisor[c];
    if (Task == kNormalizeBackward) square[c] = norm < least ? infinity<double>() : square[c];
    if (Task == kNormalizeBackward && job.taper > 0) {
      double ratio = min(norm / job.taper, 1.0);
      reciprocal[c] *= ratio * ratio;
    }
  }

  if constexpr (Task == kNorm) {
    for (Index c = 0; c < tile.width; c += tile.group)
      out[first++] = quotient<T>(divisor[c], 1, 1, x.exponent(c));
  } else if constexpr (Task == kNormBackward) {  // grad·x/‖x‖
    Index shift = tile.group > 2 ? 62 : tile.group - 1;
    for (Index c = 0; c < tile.width; ++c) along[c] = job.grad[first + (c >> shift)];
    for (Index c = 0; c < tile.width; ++c) {
      Wide<double> g = wide(sizeof(T) == sizeof(float) ? kModerate : kAny, along[c]);
      along[c] = g.mantissa, exponent[c] = g.exponent;
    }
    tile.each([&](Index i, Index c) SAFEFFT_LAMBDA {
      out[i] = quotient<T>(x(i, c) * along[c], divisor[c], reciprocal[c], exponent[c]);
    });
  } else if constexpr (Task == kNormalize) {
    T zero = job.parts == 2 ? T(0) : -T(0);  // as in torch, −1 − 0i goes to the cut's upper side
    tile.each([&](Index i, Index c) SAFEFFT_LAMBDA {
      out[i] = quotient<T>(x(i, c), divisor[c], reciprocal[c], 0) + zero;
    });
  } else {  // the part of the gradient across x, over ‖x‖; or under eps, all of it over eps
    grad.measure(tile, 0);
    tile.sum(along, [&](Index i, Index c) SAFEFFT_LAMBDA { return x(i, c) * grad(i, c); });
    for (Index c = 0; c < tile.width; ++c) along[c] /= square[c];
    tile.each([&](Index i, Index c) SAFEFFT_LAMBDA {
      double across = fma(-along[c], x(i, c), grad(i, c));
      out[i] = quotient<T>(across, divisor[c], reciprocal[c], grad.exponent(c) - x.exponent(c));
    });
  }
}

// Short dense vectors go a column each, and so share the work that is done once for a vector.
template <class T>
SAFEFFT_INLINE bool are_short(const Vectors<T>& job) {
  return job.inner == 1 && job.length * job.parts < kFold;
}

template <class T>
SAFEFFT_INLINE Index tiles_across(const Vectors<T>& job) {
  return (job.inner * job.parts - 1) / kWidth + 1;
}

template <class T, NormTask Task>
SAFEFFT_INLINE void norm_tiles(const Vectors<T>& job, Index begin, Index end) {
  Index columns = job.inner * job.parts, size = job.length * columns, across = tiles_across(job);
  Scaled<T> x{job.x}, grad{job.grad};
  for (Index index = begin; index < end; ++index) {
    Index outer = are_short(job) ? index * kWidth : across == 1 ? index : index / across;
    Index column = across == 1 ? 0 : (index - outer * across) * kWidth;
    Tile tile{outer * size + column, (outer + 1) * size, columns, min(kWidth, columns - column),
              job.parts};
    if (are_short(job)) {
      Index width = min(kWidth, job.outer - outer);
      tile = size == 1 ? Tile{outer, outer + width, width, width, 1}
                       : Tile{tile.start, tile.end, 1, width, 1, size};
    } else if (job.inner == 1) {
      tile.stride = tile.width = tile.group = kFold;
    }
    Index first = outer * job.inner + (job.parts == 2 ? column / 2 : column);
    run_tile<T, Task>(job, tile, first, x, grad);
  }
}

template <class T, NormTask Task>
void run(const Vectors<T>& job) {
  Index tiles = are_short(job) ? (job.outer - 1) / kWidth + 1 : job.outer * tiles_across(job);
  Index work = job.outer * job.length * job.inner * job.parts / tiles;
  parallel_for(tiles, work, [&](Index begin, Index end) {
    run_vectorised<norm_tiles<T, Task>>(job, begin, end);
  });
}

}  // namespace

template <class T>
void norms(const Vectors<T>& job) {
  switch (job.task) {
    case kNorm: return run<T, kNorm>(job);
    case kNormBackward: return run<T, kNormBackward>(job);
    case kNormalize: return run<T, kNormalize>(job);
    default: return run<T, kNormalizeBackward>(job);
  }
}

template void norms(const Vectors<float>&);
template void norms(const Vectors<double>&);

}  // namespace safefft::cpu
