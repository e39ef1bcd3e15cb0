// What the tasks on vectors share: norms.h and projections.h.
//
// A task sees its vectors only through a tile, which each device supplies. v numbers the tile's
// vectors, and v + tile.first the array's.
//
//   read(array)                      the vectors there, as the `inputs` of sum and write
//   sum<Sum>(add, inputs...)[v]      Sum{} after add(sum, v, elements...) for all elements
//   map(make)[v]                     make(v)
//   write(array, make, inputs...)    stores make(v, elements...) for all elements
//   of_each(array, step, other)[v]   the vector's number in the array; or if that is null, `other`
//   each_vector(visit)               calls visit(v)
//
// What sum and map keep is a struct of numbers of one type. A Sum can `merge` another.
#pragma once

#include "guard.h"
#include "storage.h"
#include "walk.h"

#ifdef __CUDACC__
#define SAFEFFT_UNROLLED SAFEFFT_UNROLL
#else
#define SAFEFFT_UNROLLED _Pragma("GCC unroll 16")  // or the loop around it is not vectorised
#endif

namespace safefft::vectors {

// A dense array (outer, length, inner), with its vectors along `length`. The rest is for a GPU.
struct Layout {
  Index outer, length, inner;
  Index columns, team, pieces, stage, summands;
};

constexpr int kMostNumbers = 15;  // in a Sum

// Elements that are stored as `Element`, and worked on in `Real`.
template <class Element, class Real>
struct Numbers {
  using Stored = Element;
  using Part = Element;
  using T = Real;
  using Z = Real;
  // In double, every float is moderate.
  static constexpr Range range = sizeof(Part) < 8 && sizeof(T) == 8 ? kModerate : kAny;
};

template <class Part, class Real>
struct Numbers<Complex<Part>, Real> : Numbers<Part, Real> {
  using Stored = Complex<Part>;
  using Z = Complex<Real>;
};

template <class To, class From>
SAFEFFT_INLINE To converted(const From& from) {
  To to;
  assign(from, to);
  return to;
}

template <class T>
SAFEFFT_INLINE T plus_dot(T a, T b, T sum) {
  return fma(a, b, sum);
}
template <class T>
SAFEFFT_INLINE T plus_dot(Complex<T> a, Complex<T> b, T sum) {
  return fma(a.re, b.re, fma(a.im, b.im, sum));
}

// The nearest exponent whose power of two has a normal reciprocal.
template <class T>
SAFEFFT_INLINE T normal(T exponent) {
  return clamp<T>(exponent, 1 - Format<T>::bias, Format<T>::bias - 1);
}

// With a mantissa near 1, unless that is 0 or subnormal.
template <class T>
SAFEFFT_INLINE Wide<T> normalised(Wide<T> x) {
  T shift = normal(exponent_of<T>(bits(abs(x.mantissa))));
  return {x.mantissa * two_to(-shift), x.exponent + shift};
}

// A power of two in which a vector's numbers are moderate.
template <class T>
struct Unit {
  T exponent, reciprocal;

  static SAFEFFT_INLINE Unit at(T exponent) {
    return {normal(exponent), two_to(-normal(exponent))};
  }
  static SAFEFFT_INLINE Unit near(Wide<T> size) { return at(normalised(size).exponent); }

  SAFEFFT_INLINE T count(Wide<T> x) const {
    return rounded(Wide<T>{x.mantissa, x.exponent - exponent});
  }
};

// Sums of products. In any range each is kept at three scales, and the largest that is finite is
// accurate.
template <class T, Range range, int Count = 1>
struct Products {
  static constexpr int kScales = range == kAny ? 3 : 1, kStep = (Format<T>::bias + 1) / 4 * 3;
  T sums[Count * kScales];

  template <class Z>
  SAFEFFT_INLINE void add(int k, Z a, Z b) {
    sums[k] = plus_dot(a, b, sums[k]);
    if constexpr (range == kAny) {
      T up = two_to<T>(kStep), down = two_to<T>(-kStep);
      sums[Count + k] = plus_dot(a * up, b * up, sums[Count + k]);
      sums[2 * Count + k] = plus_dot(a * down, b * down, sums[2 * Count + k]);
    }
  }

  SAFEFFT_INLINE void merge(const Products& other) {
    SAFEFFT_UNROLLED for (int i = 0; i < Count * kScales; ++i) sums[i] += other.sums[i];
  }

  SAFEFFT_INLINE Wide<T> total(int k) const { return normalised(finite(k)); }

  SAFEFFT_INLINE Wide<T> root(int k) const {
    return {sqrt(finite(k).mantissa), finite(k).exponent / 2};
  }

 private:
  SAFEFFT_INLINE Wide<T> finite(int k) const {
    Wide<T> plain{sums[k], 0};
    if constexpr (range == kAny) {
      Wide<T> up{sums[Count + k], -2 * kStep}, down{sums[2 * Count + k], 2 * kStep};
      plain = select(abs(plain.mantissa) < infinity<T>(), plain, down);
      return select(abs(up.mantissa) < infinity<T>(), up, plain);
    }
    return plain;
  }
};

// `Task` in safefft/_norms/kernels.py.
enum Task : Index {
  kNorm,
  kNormBackward,
  kNormalize,
  kNormalizeBackward,
  kAngle,
  kAngleBackward,
  kFocus
};

template <class Stored, class T, class Part = typename Numbers<Stored, T>::Part>
struct Job : Layout {
  Index task;
  double ord;           // not 0
  alignas(8) T eps;     // the least divisor in normalising; or the size under which a slope tapers
  alignas(8) T taper;   // under this norm, the gradient of normalising tapers; or kFocus's factor
  Index eps_step;       // between the vectors' `eps_at`
  const Stored *x, *y;  // y is a second vector, or the gradient of the normalised x
  const Part* grad;     // of `value`
  Part* value;          // for each vector
  Stored *out, *y_out;
  const T* eps_at;  // in place of eps, or null
  T* sums;          // for a GPU
};

}  // namespace safefft::vectors
