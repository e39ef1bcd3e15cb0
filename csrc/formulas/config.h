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

// A lambda in a loop must be inlined, or on a CPU it is compiled for no instruction set.
#define SAFEFFT_LAMBDA __attribute__((always_inline))

// Results never overlap inputs; without this a host's compiler would test every pair of pointers.
#if defined(__CUDACC__)
#define SAFEFFT_INDEPENDENT
#elif defined(__clang__)
#define SAFEFFT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define SAFEFFT_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace safefft {

using Index = long long;

#ifdef __CUDACC__
constexpr bool kIsGpu = true;
#else
constexpr bool kIsGpu = false;
#endif

// Most GPUs do a double's arithmetic at 1/64 of a float's speed, so float kernels do without it.
template <class T>
constexpr bool kAvoidsDouble = kIsGpu && sizeof(T) < sizeof(double);

// A tensor of any layout in a kernel's struct. The strides are in elements.
template <class T, int Rank>
struct Strided {
  T* data;
  Index strides[Rank];

  template <class... Indices>
  SAFEFFT_INLINE T& operator()(Indices... indices) const {
    static_assert(sizeof...(Indices) == Rank, "one index for each dimension");
    Index offset = 0, d = 0;
    ((offset += indices * strides[d++]), ...);
    return data[offset];
  }
};

// For `KernelCall.layout_checks` in safefft/_native/interface.py.
#ifdef __CUDACC__
#pragma nv_diag_suppress 1427  // of a struct with a base class
#define SAFEFFT_OFFSET(Struct, field) ((unsigned long long)__INTADDR__(&((Struct*)0)->field))
#else
#define SAFEFFT_OFFSET __builtin_offsetof
#endif
template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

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
