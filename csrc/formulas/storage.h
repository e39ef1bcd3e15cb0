// From the dtypes that tensors hold to the arguments of formulas, and back.
#pragma once

#include "catalog.h"

namespace safefft {

struct Half {
  unsigned short raw;

#ifdef __CUDACC__  // one instruction each way
  SAFEFFT_INLINE operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(raw));
    return x;
  }

  static SAFEFFT_INLINE Half nearest(float x) {
    Half half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.raw) : "f"(x));
    return half;
  }
#else
  SAFEFFT_INLINE operator float() const {
    unsigned size = raw & 0x7fffu;
    float x = bit_cast<float>((size << 13) + (112u << 23));
    x = size < 0x0400u ? 2 * x - 0x1p-14f : x;  // subnormal: take the implied 1 away again
    x = size >= 0x7c00u ? bit_cast<float>((size << 13) | 0x7f800000u) : x;
    return bit_cast<float>(bits(x) | (unsigned(raw & 0x8000u) << 16));
  }

  static SAFEFFT_INLINE Half nearest(float x) {
    unsigned size = bits(abs(x));
    unsigned raw = (size - (112u << 23) + 0xfffu + ((size >> 13) & 1)) >> 13;
    raw = abs(x) < 0x1p-14f ? bits(abs(x) + 0.5f) - bits(0.5f) : raw;  // 0.5 has an ULP of 2^-24
    raw = size >= bits(65536.f) ? (size > 0x7f800000u ? 0x7e00u : 0x7c00u) : raw;
    return {static_cast<unsigned short>(raw | ((bits(x) >> 16) & 0x8000u))};
  }
#endif
};

struct BFloat16 {
  unsigned short raw;

  SAFEFFT_INLINE operator float() const { return bit_cast<float>(unsigned(raw) << 16); }

  static SAFEFFT_INLINE BFloat16 nearest(float x) {
    unsigned raw = (bits(x) + 0x7fffu + ((bits(x) >> 16) & 1)) >> 16;
    return {static_cast<unsigned short>(x != x ? 0x7fc0u : raw)};
  }
};

// A real number becomes a complex one with no imaginary part; the other way, that part is dropped.
template <class From, class To>
SAFEFFT_INLINE void convert(const From& from, To& to) { to = To(from); }
SAFEFFT_INLINE void convert(const double& from, float& to) { to = narrow<float>(from); }
template <class From>
SAFEFFT_INLINE void convert(const From& from, Half& to) { to = Half::nearest(float(from)); }
template <class From>
SAFEFFT_INLINE void convert(const From& from, BFloat16& to) { to = BFloat16::nearest(float(from)); }

template <class From, class To>
SAFEFFT_INLINE void assign(const From& from, To& to) { convert(from, to); }
template <class From, class To>
SAFEFFT_INLINE void assign(const Complex<From>& from, To& to) { convert(from.re, to); }
template <class From, class To>
SAFEFFT_INLINE void assign(const From& from, Complex<To>& to) {
  convert(from, to.re);
  convert(0.f, to.im);
}
template <class From, class To>
SAFEFFT_INLINE void assign(const Complex<From>& from, Complex<To>& to) {
  convert(from.re, to.re);
  convert(from.im, to.im);
}

// What a loop knows of one argument of a formula: the `Value` it keeps for each element, and how
// to `pass` that.
template <class Argument>
struct Slot {
  using Value = Argument;
  static constexpr bool is_result = false, is_angle = false, is_number = false, is_eps = false;
  static SAFEFFT_INLINE Argument pass(const Value& value, bool) {
    Argument copy;
    assign(value, copy);  // part by part: a whole-struct load is not vectorised
    return copy;
  }
};

template <class T>
struct Slot<Angle<T>> : Slot<T> {
  static constexpr bool is_angle = true;
  static SAFEFFT_INLINE Angle<T> pass(const T& value, bool may_be_huge) {
    return {value, may_be_huge};
  }
};

template <class T>
struct Slot<Exponent<T>> : Slot<Complex<T>> {
  static constexpr bool is_angle = true;
  static SAFEFFT_INLINE Exponent<T> pass(const Complex<T>& value, bool may_be_huge) {
    return {value.re, {value.im, may_be_huge}};
  }
};

template <class T>
struct Slot<Eps<T>> : Slot<T> {
  static constexpr bool is_eps = true;
  static SAFEFFT_INLINE Eps<T> pass(const T& value, bool) { return {value}; }
};

template <>
struct Slot<Number> : Slot<double> {
  static constexpr bool is_number = true;
  static SAFEFFT_INLINE Number pass(const double& value, bool) { return {value}; }
};

template <class Result>
struct Slot<Result&> : Slot<Result> {
  static constexpr bool is_result = true;

  // Stores itself when the formula's call ends.
  struct Pending {
    Result& target;
    Result value;
    SAFEFFT_INLINE operator Result&() { return value; }
    SAFEFFT_INLINE ~Pending() { assign(value, target); }
  };
  static SAFEFFT_INLINE Pending pass(Result& target, bool) { return {target, {}}; }
};

}  // namespace safefft
