// PTX's arithmetic, by name. A register holds a value's bits, with zeros above them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <utility>

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

constexpr int kLanes = 32;
using Register = u64[kLanes];

template <class T>
T value_of(u64 bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
u64 bits_of(T value) {
  u64 bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

// A function, and the loop that applies it to some lanes. The first operand is the result.
struct Operation {
  void (*loop)(void (*function)(), Register* registers, const int* operands, u32 lanes);
  void (*function)();
};

inline std::map<std::string, Operation> operations;

template <class Result, class... Args, size_t... I>
void define(const std::string& name, Result (*function)(Args...), std::index_sequence<I...>) {
  auto loop = [](void (*erased)(), Register* registers, const int* operands, u32 lanes) {
    u64 *result = registers[operands[0]], *args[] = {registers[operands[1 + I]]...};
    auto typed = reinterpret_cast<Result (*)(Args...)>(erased);
    for (; lanes; lanes &= lanes - 1) {
      int lane = __builtin_ctz(lanes);
      result[lane] = bits_of(typed(value_of<Args>(args[I][lane])...));
    }
  };
  operations[name] = {loop, reinterpret_cast<void (*)()>(function)};
}

template <class Result, class... Args>
void define(const std::string& name, Result (*function)(Args...)) {
  define(name, function, std::index_sequence_for<Args...>());
}

#define DEFINE(name, Result, parameters, ...) \
  define(name, +[] parameters -> Result { return __VA_ARGS__; })

template <class T>
void define_orders(const std::string& t) {
  DEFINE("setp.eq." + t, bool, (T a, T b), a == b);
  DEFINE("setp.ne." + t, bool, (T a, T b), a < b || a > b);
  DEFINE("setp.lt." + t, bool, (T a, T b), a < b);
  DEFINE("setp.le." + t, bool, (T a, T b), a <= b);
  DEFINE("setp.gt." + t, bool, (T a, T b), a > b);
  DEFINE("setp.ge." + t, bool, (T a, T b), a >= b);
}

// `Wide` holds a product. What does not depend on the sign is done in u64, which wraps.
template <class T, class Wide>
void define_integer(const std::string& t) {
  constexpr u32 size = 8 * sizeof(T);
  define_orders<T>(t);
  DEFINE("add." + t, T, (u64 a, u64 b), a + b);
  DEFINE("sub." + t, T, (u64 a, u64 b), a - b);
  DEFINE("neg." + t, T, (u64 a), -a);
  DEFINE("abs." + t, T, (T a), a < 0 ? -u64(a) : a);
  DEFINE("mul.lo." + t, T, (u64 a, u64 b), a * b);
  DEFINE("mad.lo." + t, T, (u64 a, u64 b, u64 c), a * b + c);
  DEFINE("mul.hi." + t, T, (T a, T b), Wide(a) * b >> size);
  if constexpr (size < 64) {
    DEFINE("mul.wide." + t, Wide, (T a, T b), Wide(a) * b);
    DEFINE("mad.wide." + t, Wide, (T a, T b, u64 c), Wide(a) * b + c);
  }
  DEFINE("div." + t, T, (T a, T b), b ? Wide(a) / b : -1);  // a GPU does not trap
  DEFINE("rem." + t, T, (T a, T b), b ? Wide(a) % b : -1);
  DEFINE("min." + t, T, (T a, T b), std::min(a, b));
  DEFINE("max." + t, T, (T a, T b), std::max(a, b));
  DEFINE("and." + t, T, (u64 a, u64 b), a & b);
  DEFINE("or." + t, T, (u64 a, u64 b), a | b);
  DEFINE("xor." + t, T, (u64 a, u64 b), a ^ b);
  DEFINE("not." + t, T, (u64 a), ~a);
  DEFINE("shl." + t, T, (u64 a, u32 by), by < size ? a << by : 0);
  DEFINE("shr." + t, T, (T a, u32 by), Wide(a) >> std::min(by, +size));
  DEFINE("clz." + t, u32, (u64 a), a ? __builtin_clzll(a) - (64 - size) : size);
  DEFINE("bfi." + t, T, (u64 a, u64 b, u32 at, u32 count),
         b ^ ((b ^ a << at) & ((u64(1) << count) - 1) << at));
  DEFINE("bfe." + t, T, (u64 a, u32 at, u32 count), T(a << (size - at - count)) >> (size - count));
  DEFINE("mov." + t, T, (T a), a);
  DEFINE("selp." + t, T, (T a, T b, bool first), first ? a : b);
  DEFINE("cvt.u16." + t, u16, (T a), a);
  DEFINE("cvt.u32." + t, u32, (T a), a);
  DEFINE("cvt.u64." + t, u64, (T a), a);
  DEFINE("cvt.rn.f32." + t, float, (T a), a);
  DEFINE("cvt.rn.f64." + t, double, (T a), a);
}

// Out of range, it saturates.
template <class Integer>
Integer to_integer(double x) {
  using Limits = std::numeric_limits<Integer>;
  return x != x ? 0 : Integer(std::clamp<double>(x, Limits::min(), Limits::max()));
}

template <class T>
void define_float(const std::string& t) {
  define_orders<T>(t);
  DEFINE("setp.equ." + t, bool, (T a, T b), !(a < b || a > b));
  DEFINE("setp.neu." + t, bool, (T a, T b), a != b);
  DEFINE("setp.ltu." + t, bool, (T a, T b), !(a >= b));
  DEFINE("setp.leu." + t, bool, (T a, T b), !(a > b));
  DEFINE("setp.gtu." + t, bool, (T a, T b), !(a <= b));
  DEFINE("setp.geu." + t, bool, (T a, T b), !(a < b));
  DEFINE("setp.nan." + t, bool, (T a, T b), a != a || b != b);
  DEFINE("setp.num." + t, bool, (T a, T b), a == a && b == b);
  // Only the correctly rounded forms, and the few approximate ones below. Any other does not load.
  DEFINE("add.rn." + t, T, (T a, T b), a + b);
  DEFINE("sub.rn." + t, T, (T a, T b), a - b);
  DEFINE("mul.rn." + t, T, (T a, T b), a * b);
  DEFINE("div.rn." + t, T, (T a, T b), a / b);
  DEFINE("rcp.rn." + t, T, (T a), 1 / a);
  DEFINE("sqrt.rn." + t, T, (T a), std::sqrt(a));
  DEFINE("fma.rn." + t, T, (T a, T b, T c), std::fma(a, b, c));
  DEFINE("min." + t, T, (T a, T b), std::fmin(a, b));
  DEFINE("max." + t, T, (T a, T b), std::fmax(a, b));
  DEFINE("abs." + t, T, (T a), std::abs(a));
  DEFINE("neg." + t, T, (T a), -a);
  DEFINE("copysign." + t, T, (T sign, T a), std::copysign(a, sign));
  DEFINE("cvt.rni.s32." + t, int32_t, (T a), to_integer<int32_t>(std::rint(a)));
  DEFINE("cvt.rzi.s32." + t, int32_t, (T a), to_integer<int32_t>(a));
  DEFINE("cvt.rzi.u32." + t, u32, (T a), to_integer<u32>(a));
}

// What a GPU's one instruction may make of an exact result: it is flushed, and its last bit is off
// unless it is a power of two.
inline float flushed(float x) { return std::isnormal(x) || !std::isfinite(x) ? x : x * 0; }
inline float approximate(double exact) {
  u32 bits = bits_of(flushed(exact));
  return value_of<float>(bits << 9 ? bits ^ 1 : bits);
}

inline void define_operations() {
  DEFINE("sqrt.approx.ftz.f32", float, (float a), approximate(std::sqrt(double(flushed(a)))));
  DEFINE("rcp.approx.ftz.f32", float, (float a), approximate(1.0 / flushed(a)));
  DEFINE("lg2.approx.ftz.f32", float, (float a), approximate(std::log2(double(flushed(a)))));
  define_integer<u16, u32>("u16"), define_integer<int16_t, int32_t>("s16");
  define_integer<u32, u64>("u32"), define_integer<int32_t, int64_t>("s32");
  define_integer<u64, unsigned __int128>("u64"), define_integer<int64_t, __int128>("s64");
  define_float<float>("f32"), define_float<double>("f64");
  DEFINE("cvt.f64.f32", double, (float a), a);
  DEFINE("cvt.rn.f32.f64", float, (double a), a);
  DEFINE("cvt.f32.f16", float, (_Float16 a), a);
  DEFINE("cvt.rn.f16.f32", _Float16, (float a), a);
  DEFINE("prmt.u32", u32, (u64 a, u64 b, u32 choice), [&] {
    u32 result = 0;
    for (int i = 0; i < 4; ++i, choice >>= 4) {
      int8_t byte = (b << 32 | a) >> 8 * (choice & 7);
      result |= uint8_t(choice & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
  }());
}
