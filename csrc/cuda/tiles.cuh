// The tiles of formulas/vectors.h on a GPU. safefft/_norms/tiles.py chooses their `Layout`.
#pragma once

#include "../formulas/norms.h"
#include "../formulas/ratios.h"
#include "grid.cuh"

namespace safefft::cuda {

// A thread works on one vector, whatever v is.
template <class Value>
struct Own {
  Value value;
  SAFEFFT_INLINE Value operator[](Index) const { return value; }
};

template <class Item, int Count>
struct Several {
  Item items[Count];
};

// An element that one instruction loads or stores.
template <class Stored>
struct alignas(sizeof(Stored)) Whole {
  Stored value;
};

template <class N>
struct Tile {
  using T = typename N::T;
  using Z = typename N::Z;
  using Element = Whole<typename N::Stored>;

  Index first;  // 0 if the thread is idle
  bool is_idle;

  template <class Make>
  SAFEFFT_INLINE auto map(Make make) const {
    return Own<decltype(make(0))>{make(0)};
  }

  template <class Number>
  SAFEFFT_INLINE Own<T> of_each(const Number* array, Index step, T other) const {
    return {array ? vectors::converted<T>(array[first * step]) : other};
  }

  static SAFEFFT_INLINE Z loaded(Element x) { return vectors::converted<Z>(x.value); }
  static SAFEFFT_INLINE Element stored(Z z) { return {vectors::converted<typename N::Stored>(z)}; }
};

// A thread holds a whole short vector in its registers. If it is dense, it comes and goes through
// shared memory, so that neighbouring threads touch neighbouring addresses.
template <class N, int Length>
class ShortTile : public Tile<N> {
  using Base = Tile<N>;
  using Element = typename Base::Element;
  using Row = Several<Element, Length>;
  static constexpr unsigned kPitch = Length | 1;  // with no conflicts between banks

 public:
  SAFEFFT_INLINE ShortTile(const vectors::Layout& p, Place place) : inner_(p.inner) {
    Index start = place.block * kThreads, count = min<Index>(p.outer * p.inner - start, kThreads);
    this->is_idle = place.thread >= count, this->first = this->is_idle ? 0 : start + place.thread;
    Index column = this->first;
    offset_ = inner_ == 1 ? start * Length : divide(column, inner_) * Length * inner_ + column;
    count_ = count * Length;
  }

  SAFEFFT_INLINE Row read(const typename N::Stored* array) const {
    const Element* from = reinterpret_cast<const Element*>(array) + offset_;
    Row row;
    if (inner_ > 1) return unrolled<Length>([&](int k) { row.items[k] = from[k * inner_]; }), row;
    unrolled<Length>([&](int k) { row.items[k] = from[min(in_memory(k), count_ - 1)]; });
    return exchanged(row, [](int k) { return staged(in_memory(k)); }, in_row);
  }

  template <class Sum, class Add, class... Rows>
  SAFEFFT_INLINE Own<Sum> sum(Add add, const Rows&... rows) const {
    Sum sum{};
    unrolled<Length>([&](int k) { add(sum, 0, Base::loaded(rows.items[k])...); });
    return {sum};
  }

  template <class Make, class... Rows>
  SAFEFFT_INLINE void write(typename N::Stored* array, Make make, const Rows&... rows) const {
    Element* to = reinterpret_cast<Element*>(array) + offset_;
    Row row;
    unrolled<Length>(
        [&](int k) { row.items[k] = Base::stored(make(0, Base::loaded(rows.items[k])...)); });
    if (inner_ == 1) row = exchanged(row, in_row, [](int k) { return staged(in_memory(k)); });
    unrolled<Length>([&](int k) {
      if (inner_ == 1 ? in_memory(k) < count_ : !this->is_idle)
        to[inner_ == 1 ? in_memory(k) : k * inner_] = row.items[k];
    });
  }

  template <class Visit>
  SAFEFFT_INLINE void each_vector(Visit visit) const {
    if (!this->is_idle) visit(0);
  }

 private:
  static SAFEFFT_INLINE unsigned in_memory(int k) { return k * kThreads + threadIdx.x; }
  static SAFEFFT_INLINE unsigned in_row(int k) { return threadIdx.x * kPitch + k; }
  static SAFEFFT_INLINE unsigned staged(unsigned i) { return i + i / Length * (kPitch - Length); }

  static SAFEFFT_INLINE Element* stage() {
    __shared__ Element elements[kThreads * kPitch];
    return elements;
  }

  template <class To, class From>
  static SAFEFFT_INLINE Row exchanged(Row row, To to, From from) {
    __syncthreads();  // an earlier call may still be reading
    unrolled<Length>([&](int k) { stage()[to(k)] = row.items[k]; });
    __syncthreads();
    unrolled<Length>([&](int k) { row.items[k] = stage()[from(k)]; });
    return row;
  }

  Index inner_, offset_;
  unsigned count_;  // of the block's elements
};

// A squad of threads lies on the array: `team` threads down each of `columns` neighbouring vectors.
// Both are powers of two. Long vectors are shared by several squads, each with its piece. Then each
// sum takes a launch: that of `stage` s leaves the pieces' sum number s, and later ones merge
// those.
template <class N>
class LongTile : public Tile<N> {
  using Base = Tile<N>;
  using Element = typename Base::Element;
  static constexpr int kBatch = 32 / sizeof(Element);  // loads in flight
  static constexpr int kRun = 16;  // a longer run of additions would lose digits

 public:
  using T = typename N::T;
  Index piece;

  SAFEFFT_INLINE LongTile(const vectors::Layout& p, T* sums, Place place)
      : p_(p), sums_(sums), columns_(p.columns), squad_(columns_ * unsigned(p.team)) {
    unsigned shift = 31 - __clz(columns_), lane = place.thread & (squad_ - 1);
    Index tile = (place.block * kThreads + place.thread) >> (31 - __clz(squad_));
    piece = divide(tile, (p.inner + columns_ - 1) >> shift);
    Index outer = divide(piece, p.pieces), column = tile * columns_ + (lane & (columns_ - 1));
    this->is_idle = outer >= p.outer || column >= p.inner, member_ = lane >> shift;
    this->first = this->is_idle ? 0 : outer * p.inner + column;
    offset_ = (outer * p.length + position()) * p.inner + column;
    step_ = p.pieces * p.team * p.inner, count_ = count_of(p.length);
    sums_ += outer * p.summands * p.inner + column;
  }

  SAFEFFT_INLINE LongTile clip(Index length) const {
    LongTile clip = *this;
    return clip.offset_ = position(), clip.count_ = count_of(length), clip;
  }

  SAFEFFT_INLINE const Element* read(const typename N::Stored* array) const {
    return reinterpret_cast<const Element*>(array) + offset_;
  }

  template <class Sum, class Add, class... Inputs>
  SAFEFFT_INLINE Own<Sum> sum(Add add, Inputs... inputs) {
    static_assert(sizeof(Sum) <= vectors::kMostNumbers * sizeof(T));
    Index plane = p_.outer * p_.summands * p_.inner;  // sums is (stages, numbers, planes)
    T* sums = sums_ + passes_ * vectors::kMostNumbers * plane;
    if (passes_++ < p_.stage) {
      Sum sum{};
      for (Index k = member_; k < p_.summands && !this->is_idle; k += p_.team)
        sum.merge(by_number(sum, [&](int i, T) { return sums[i * plane + k * p_.inner]; }));
      return {across_team(sum)};
    }
    Own<Sum> own = sum_of_piece<Sum>(add, inputs...);
    if (!p_.summands) return own;
    if (is_leader())
      by_number(own.value, [&](int i, T x) { return sums[i * plane + piece * p_.inner] = x; });
    return this->is_idle = true, count_ = 0, own;
  }

  template <class Sum, class Add, class... Inputs>
  SAFEFFT_INLINE Own<Sum> sum_of_piece(Add add, Inputs... inputs) const {
    Sum sum{};
    for (int start = 0; start < count_; start += kRun) {
      Sum run{};
      each(start, min(start + kRun, count_), [&](int, auto... x) { add(run, 0, x...); }, inputs...);
      sum.merge(run);
    }
    return {across_team(sum)};
  }

  template <class Make, class... Inputs>
  SAFEFFT_INLINE void write(typename N::Stored* array, Make make, Inputs... inputs) const {
    Element* to = reinterpret_cast<Element*>(array) + offset_;
    auto store = [&](int k, auto... x) { to[k * step_] = Base::stored(make(0, x...)); };
    each(0, count_, store, inputs...);
  }

  SAFEFFT_INLINE bool is_leader() const { return member_ == 0 && !this->is_idle; }

  template <class Visit>
  SAFEFFT_INLINE void each_vector(Visit visit) const {
    if (is_leader()) visit(0);
  }

 private:
  SAFEFFT_INLINE Index position() const { return piece * p_.team + member_; }

  SAFEFFT_INLINE int count_of(Index length) const {
    Index stride = p_.pieces * p_.team, end = length - position() + stride - 1;
    return this->is_idle ? 0 : divide(end, stride);
  }

  // Calls visit(k, elements...) for this thread's elements from k to `end`.
  template <int Batch = kBatch, class Visit, class... Inputs>
  SAFEFFT_INLINE void each(int k, int end, Visit visit, Inputs... inputs) const {
    [[maybe_unused]] auto load = [&](const Element* from) {
      Several<Element, Batch> batch;
      return unrolled<Batch>([&](int i) { batch.items[i] = from[(k + i) * step_]; }), batch;
    };
    auto work = [&](auto... batches) {
      SAFEFFT_UNROLL
      for (int i = 0; i < Batch; ++i) visit(k + i, Base::loaded(batches.items[i])...);
    };
    SAFEFFT_NO_UNROLL
    for (; k + Batch <= end; k += Batch) work(load(inputs)...);
    if constexpr (Batch > 1) each<(Batch + 3) / 4>(k, end, visit, inputs...);
  }

  // The Sum whose number i is make(i, that of `sum`).
  template <class Sum, class Make>
  static SAFEFFT_INLINE Sum by_number(Sum sum, Make make) {
    auto numbers = bit_cast<Several<T, sizeof(Sum) / sizeof(T)>>(sum);
    unrolled<sizeof(Sum) / sizeof(T)>([&](int i) { numbers.items[i] = make(i, numbers.items[i]); });
    return bit_cast<Sum>(numbers);
  }

  // In a fixed order. The whole block must call it.
  template <class Sum>
  SAFEFFT_INLINE Sum across_team(Sum sum) const {
    for (unsigned step = columns_; step < min<unsigned>(squad_, kWarp); step *= 2)
      sum.merge(by_number(sum, [&](int, T x) { return __shfl_xor_sync(~0u, x, step); }));
    if (squad_ <= kWarp) return sum;
    __shared__ Sum of_threads[kThreads];
    __syncthreads();  // an earlier call may still be reading
    of_threads[threadIdx.x] = sum;
    __syncthreads();
    const Sum* own = of_threads + (threadIdx.x & ~(squad_ - 1)) + threadIdx.x % kWarp;
    sum = own[0];
    for (unsigned i = kWarp; i < squad_; i += kWarp) sum.merge(own[i]);
    return sum;
  }

  const vectors::Layout& p_;
  T* sums_;
  unsigned columns_, squad_, member_;
  int count_, passes_ = 0;  // of its elements; and of the sums so far
  Index offset_, step_;
};

// A task on vectors of this Length; or with 0, of any.
template <class Task, int Length = 0>
struct Tiled {
  using Parameters = typename Task::Parameters;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    if constexpr (Length == 0) {
      LongTile<typename Task::N> tile(p, p.sums, place);
      Task::run(p, tile);
    } else {
      ShortTile<typename Task::N, Length> tile(p, place);
      Task::run(p, tile);
    }
  }
};

// Doubles take twice the registers.
template <class Task, int Length>
constexpr int kResident<Tiled<Task, Length>> = sizeof(typename Task::T) == 8 ? 1 : 2;

// One block scores all the pairs that `vectors::Measure` has measured.
template <class T>
struct Scorer {
  using Parameters = vectors::RatioJob<T, T>;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Complex<T> total{};
    for_each(place, p.pairs, [&](Index pair) {
      if (p.length_of(pair) != p.given_length(pair))
        __assertfail("safefft: lengths must be between 0 and the input's length", "", 0, "", 1);
      total = total + p.score(pair);
    });
    total = {sum_across<kThreads>(total.re), sum_across<kThreads>(total.im)};
    if (place.thread == 0) p.finish(total);
  }
};

}  // namespace safefft::cuda
