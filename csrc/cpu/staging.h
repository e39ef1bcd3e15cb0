// Formulas loop over dense blocks of their own types. A strided, broadcast or half-precision
// operand is staged through a buffer that stays in the first-level cache.
#pragma once

#include <type_traits>

#include "../formulas/storage.h"
#include "kernels.h"
#include "targets.h"

namespace safefft::cpu {

constexpr Index kBlock = 512;

template <class T>
constexpr Index kDTypeOf = sizeof(T) == sizeof(float) ? kFloat : kDouble;
template <class T>
constexpr Index kDTypeOf<Complex<T>> = sizeof(T) == sizeof(float) ? kComplexFloat : kComplexDouble;

// Calls visit(data), with `data` as a pointer to the operand's own type.
template <class Visit>
void with_type(const Operand& operand, Visit visit) {
  switch (operand.dtype) {
    case kHalf: return visit(static_cast<Half*>(operand.data));
    case kBFloat16: return visit(static_cast<BFloat16*>(operand.data));
    case kFloat: return visit(static_cast<float*>(operand.data));
    case kDouble: return visit(static_cast<double*>(operand.data));
    case kComplexHalf: return visit(static_cast<Complex<Half>*>(operand.data));
    case kComplexFloat: return visit(static_cast<Complex<float>*>(operand.data));
    default: return visit(static_cast<Complex<double>*>(operand.data));
  }
}

template <class From, class To>
SAFEFFT_INLINE void copy_run(const From* __restrict from, Index stride, To* __restrict to,
                             Index count) {
  if (stride == 1) {
    for (Index i = 0; i < count; ++i) assign(from[i], to[i]);
  } else if (stride == 0) {
    for (Index i = 0; i < count; ++i) assign(from[0], to[i]);
  } else {
    for (Index i = 0; i < count; ++i) assign(from[i * stride], to[i]);
  }
}

// Copies elements [begin, begin + count) of a strided operand, one run of its first dimension
// at a time.
template <class From, class To>
SAFEFFT_INLINE void gather(const From* from, Index dims, const Index* sizes, const Index* strides,
                           Index begin, Index count, To* to) {
  Index at[kMaxDims] = {0}, offset = 0;
  for (Index d = 0; d < dims; ++d) {
    at[d] = begin % sizes[d];
    begin /= sizes[d];
    offset += at[d] * strides[d];
  }
  while (count > 0) {
    Index run = min(count, sizes[0] - at[0]);
    copy_run(from + offset, strides[0], to, run);
    to += run;
    count -= run;
    offset -= at[0] * strides[0];
    at[0] = 0;
    for (Index d = 1; d < dims; ++d) {
      offset += strides[d];
      if (++at[d] < sizes[d]) break;
      offset -= sizes[d] * strides[d];
      at[d] = 0;
    }
  }
}

// Notes whether any size that a loop sees is out of bounds. Sizes are ordered like their bits, with
// NaN above all. It ORs the signs of differences, since Clang vectorises no chain of minima.
template <class T>
struct Sizes {
  Bits<T> signs = 0;

  SAFEFFT_INLINE void limit(T x, T most) { signs |= bits(most) - bits(abs(x)); }

  SAFEFFT_INLINE void limit(const Complex<T>& z, T most) { limit(z.im, most); }  // its angle

  SAFEFFT_INLINE void expect_moderate(T x) {
    Bits<T> size = bits(abs(x));
    signs |= (size - bits(Format<T>::least_moderate)) & (0 - size);
    limit(x, Format<T>::most_moderate);
  }
  SAFEFFT_INLINE void expect_moderate(const Complex<T>& z) {
    expect_moderate(z.re), expect_moderate(z.im);
  }

  SAFEFFT_INLINE bool are_within() const { return !(signs & bits(-T(0))); }
};

// One thread's view of one operand, as blocks of Value.
template <class Value>
class Stage {
 public:
  Stage(const Elements& elements, int index)
      : elements_(elements), operand_(elements.operands[index]) {
    Index dense_stride = 1;
    in_place_ = operand_.dtype == kDTypeOf<Value>;
    for (Index d = 0; d < elements.dims; ++d) {
      in_place_ &= operand_.strides[d] == dense_stride;
      constant_ &= operand_.strides[d] == 0;
      dense_stride *= elements.sizes[d];
    }
  }

  // Where the block from `begin` is read or written.
  Value* block(Index begin) {
    return in_place_ ? static_cast<Value*>(operand_.data) + begin : buffer_;
  }

  void load(Index begin, Index count) {
    if (!in_place_ && !(constant_ && count <= loaded_)) fill(begin, count);
  }

  void store(Index begin, Index count) {
    if (!in_place_) empty(begin, count);
  }

 private:
  __attribute__((noinline)) void fill(Index begin, Index count) {
    with_type(operand_, [&](auto* from) {
      using From = std::remove_pointer_t<decltype(from)>;
      run_vectorised<gather<From, Value>>(from, elements_.dims, elements_.sizes, operand_.strides,
                                          begin, count, +buffer_);
    });
    loaded_ = count;
  }

  __attribute__((noinline)) void empty(Index begin, Index count) {
    with_type(operand_, [&](auto* to) {
      using To = std::remove_pointer_t<decltype(to)>;
      run_vectorised<copy_run<Value, To>>(+buffer_, 1, to + begin, count);
    });
  }

  const Elements& elements_;
  const Operand& operand_;
  bool in_place_, constant_ = true;
  Index loaded_ = 0;
  alignas(64) Value buffer_[kBlock];
};

}  // namespace safefft::cpu
