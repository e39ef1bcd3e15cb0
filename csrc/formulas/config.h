// Every difference between host and device. Nothing under formulas/ includes a system header,
// because NVRTC has none.
#pragma once

#ifdef __CUDACC__
#define SAFEFFT_INLINE __device__ __forceinline__
#define SAFEFFT_LIBM(name) ::name
#define SAFEFFT_UNROLL _Pragma("unroll")
#define SAFEFFT_NO_UNROLL _Pragma("unroll 1")
#else
#define SAFEFFT_INLINE inline __attribute__((always_inline))
#define SAFEFFT_LIBM(name) __builtin_##name
#define SAFEFFT_UNROLL
#define SAFEFFT_NO_UNROLL
#endif

namespace safefft {

using Index = long long;

template <class To, class From>
SAFEFFT_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To to;
  SAFEFFT_LIBM(memcpy)(&to, &from, sizeof to);
  return to;
}

// One instruction each, correctly rounded, so every target gives the same bits.
SAFEFFT_INLINE float fma(float a, float b, float c) { return SAFEFFT_LIBM(fmaf)(a, b, c); }
SAFEFFT_INLINE double fma(double a, double b, double c) { return SAFEFFT_LIBM(fma)(a, b, c); }
SAFEFFT_INLINE float sqrt(float x) { return SAFEFFT_LIBM(sqrtf)(x); }
SAFEFFT_INLINE double sqrt(double x) { return SAFEFFT_LIBM(sqrt)(x); }
SAFEFFT_INLINE float abs(float x) { return SAFEFFT_LIBM(fabsf)(x); }
SAFEFFT_INLINE double abs(double x) { return SAFEFFT_LIBM(fabs)(x); }
SAFEFFT_INLINE float copysign(float x, float s) { return SAFEFFT_LIBM(copysignf)(x, s); }
SAFEFFT_INLINE double copysign(double x, double s) { return SAFEFFT_LIBM(copysign)(x, s); }

// Library calls, for huge angles only: they keep a loop from being vectorised.
SAFEFFT_INLINE float libm_sin(float x) { return SAFEFFT_LIBM(sinf)(x); }
SAFEFFT_INLINE double libm_sin(double x) { return SAFEFFT_LIBM(sin)(x); }
SAFEFFT_INLINE float libm_cos(float x) { return SAFEFFT_LIBM(cosf)(x); }
SAFEFFT_INLINE double libm_cos(double x) { return SAFEFFT_LIBM(cos)(x); }

}  // namespace safefft
