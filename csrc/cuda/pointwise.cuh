// Turns a formula and the dtypes of its operands into a kernel over any layout.
#pragma once

#include "../formulas/storage.h"
#include "grid.cuh"

namespace safefft::cuda {

// In place of a dtype: a Python number, which comes among the parameters.
struct Immediate {};

template <class Stored>
struct Memory {
  static constexpr int bytes = sizeof(Stored);

  template <class Value>
  static SAFEFFT_INLINE void load(const Operand& operand, Index offset, Value& value) {
    assign(static_cast<const Stored*>(operand.data)[offset], value);
  }

  template <class Value>
  static SAFEFFT_INLINE void store(const Operand& operand, Index offset, const Value& value) {
    assign(value, static_cast<Stored*>(operand.data)[offset]);
  }

  template <int Width>
  struct alignas(Width * sizeof(Stored)) Pack {
    Stored items[Width];
  };

  // A dense operand's pack number `index`, by one load; or a constant's only element.
  template <class Value, int Width>
  static SAFEFFT_INLINE void load_pack(const Operand& operand, Index index,
                                       Value (&values)[Width]) {
    if (operand.strides[0] == 0) {
      SAFEFFT_UNROLL
      for (int i = 0; i < Width; ++i) load(operand, 0, values[i]);
      return;
    }
    Pack<Width> pack = static_cast<const Pack<Width>*>(operand.data)[index];
    SAFEFFT_UNROLL
    for (int i = 0; i < Width; ++i) assign(pack.items[i], values[i]);
  }

  template <class Value, int Width>
  static SAFEFFT_INLINE void store_pack(const Operand& operand, Index index,
                                        const Value (&values)[Width]) {
    Pack<Width> pack;
    SAFEFFT_UNROLL
    for (int i = 0; i < Width; ++i) assign(values[i], pack.items[i]);
    static_cast<Pack<Width>*>(operand.data)[index] = pack;
  }
};

template <>
struct Memory<Immediate> {
  static constexpr int bytes = 1;

  template <class Value>
  static SAFEFFT_INLINE void load(const Operand& operand, Index, Value& value) {
    assign(operand.number, value);
  }

  template <class Value, int Width>
  static SAFEFFT_INLINE void load_pack(const Operand& operand, Index, Value (&values)[Width]) {
    SAFEFFT_UNROLL
    for (int i = 0; i < Width; ++i) load(operand, 0, values[i]);
  }
};

// One operand of a thread's packs, which lie a block apart so that neighbours load together.
template <class Arg, class Stored, int Width>
struct Packs {
  const Operand& operand;
  typename Slot<Arg>::Value values[kPacks][Width];

  SAFEFFT_INLINE Packs(const Operand& operand, Index first) : operand(operand) {
    if constexpr (!Slot<Arg>::is_result) {
      SAFEFFT_UNROLL
      for (int k = 0; k < kPacks; ++k)
        Memory<Stored>::load_pack(operand, first + k * kThreads, values[k]);
    }
  }

  SAFEFFT_INLINE void store(Index first, int k) {
    if constexpr (Slot<Arg>::is_result)
      Memory<Stored>::store_pack(operand, first + k * kThreads, values[k]);
  }
};

// One operand of a single element.
template <class Arg, class Stored>
struct Element {
  const Operand& operand;
  Index offset = 0;
  typename Slot<Arg>::Value value{};

  SAFEFFT_INLINE void load() {
    if constexpr (!Slot<Arg>::is_result) Memory<Stored>::load(operand, offset, value);
  }
  SAFEFFT_INLINE void store() {
    if constexpr (Slot<Arg>::is_result) Memory<Stored>::store(operand, offset, value);
  }
};

// Stand-ins for what the standard library would give.
template <int First, int... Rest>
constexpr int kLargest = First > kLargest<Rest...> ? First : kLargest<Rest...>;
template <int Only>
constexpr int kLargest<Only> = Only;

template <int...>
struct Indices {};
template <int N, int... I>
struct Counting : Counting<N - 1, N - 1, I...> {};
template <int... I>
struct Counting<0, I...> {
  using Type = Indices<I...>;
};

template <auto Formula, class... Stored>
struct Pointwise;

template <class... Args, void (*Formula)(Args...), class... Stored>
struct Pointwise<Formula, Stored...> {
  // The elements in a pack, and those of a block.
  static constexpr int width = kPackBytes / kLargest<Memory<Stored>::bytes...>;
  static constexpr int tile = kThreads * kPacks * width;

  using Parameters = Walk<sizeof...(Args)>;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    run_tile(p, place, typename Counting<sizeof...(Args)>::Type());
  }

 private:
  template <int... I>
  static SAFEFFT_INLINE void run_tile(const Parameters& p, Place place, Indices<I...>) {
    Index start = place.block * tile, end = min(start + tile, p.count);
    if (p.packed && end == start + tile) {
      Index first = start / width + place.thread;
      return run_packs(first, Packs<Args, Stored, width>(p.operands[I], first)...);
    }
    SAFEFFT_NO_UNROLL
    for (Index index = start + place.thread; index < end; index += kThreads)
      run_element(p, index, Element<Args, Stored>{p.operands[I]}...);
  }

  static SAFEFFT_INLINE void run_packs(Index first, Packs<Args, Stored, width>&&... packs) {
    SAFEFFT_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      SAFEFFT_UNROLL
      for (int i = 0; i < width; ++i) Formula(Slot<Args>::pass(packs.values[k][i], true)...);
      (packs.store(first, k), ...);
    }
  }

  static SAFEFFT_INLINE void run_element(const Parameters& p, Index index,
                                         Element<Args, Stored>&&... elements) {
    SAFEFFT_NO_UNROLL
    for (int d = 0; d < p.dims; ++d) {
      Index rest = d + 1 < p.dims ? divide(index, p.sizes[d]) : 0;
      ((elements.offset += index * elements.operand.strides[d]), ...);
      index = rest;
    }
    (elements.load(), ...);
    Formula(Slot<Args>::pass(elements.value, true)...);
    (elements.store(), ...);
  }
};

}  // namespace safefft::cuda
