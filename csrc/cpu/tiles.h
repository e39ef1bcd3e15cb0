// The tiles of formulas/vectors.h on a CPU: vectorised, threaded, and in a fixed order.
#pragma once

#include <vector>

#include "../formulas/vectors.h"
#include "targets.h"
#include "threads.h"

#ifdef __clang__
#define SAFEFFT_NOT_UNROLLED _Pragma("clang loop unroll(disable)")
#else
#define SAFEFFT_NOT_UNROLLED _Pragma("GCC unroll 1")
#endif

namespace safefft::cpu {

constexpr Index kMostVectors = 256;  // in a tile

// Structs of doubles, number by number, so that a loop over them is vectorised.
template <class Item, Index Count = kMostVectors>
struct Each {
  static constexpr int kNumbers = sizeof(Item) / sizeof(double);
  double columns[kNumbers][Count];

  SAFEFFT_INLINE Item operator[](Index v) const {
    Item item;
    SAFEFFT_UNROLLED for (int k = 0; k < kNumbers; ++k) reinterpret_cast<double*>(&item)[k] =
        columns[k][v];
    return item;
  }

  SAFEFFT_INLINE void set(Index v, Item item) {
    SAFEFFT_UNROLLED for (int k = 0; k < kNumbers; ++k) columns[k][v] =
        reinterpret_cast<double*>(&item)[k];
  }
};

// Some vectors, few enough to be read again from the cache. Element j of vector v is at
// start + v·gap + j·step, where the gap or the step is 1.
template <class N>
struct Tile {
  using Stored = typename N::Stored;
  using T = double;
  using Z = typename N::Z;
  static constexpr Index kFold = 32, piece = 0;

  Index first, start, vectors, gap, length, step;
  Index pieces;  // into which the length is cut for the threads

  Tile clip(Index count) const { return {first, 0, 1, gap, count, 1, count ? pieces : 1}; }
  const Stored* read(const Stored* array) const { return array; }
  bool is_leader() const { return true; }

  template <class Visit>
  void each_vector(Visit visit) const {
    run_vectorised<visit_vectors<Visit>>(vectors, visit);
  }

  template <class Make>
  auto map(Make make) const {
    Each<decltype(make(0))> each;
    each_vector([&each, make](Index v) SAFEFFT_LAMBDA { each.set(v, make(v)); });
    return each;
  }

  template <class Number>
  Each<double> of_each(const Number* array, Index stride, double other) const {
    Each<double> each;
    for (Index v = 0; v < vectors; ++v) each.set(v, array ? array[(first + v) * stride] : other);
    return each;
  }

  template <class Make, class... Inputs>
  void write(Stored* array, Make make, Inputs... inputs) const {
    auto visit = [=](Index i, Index v) SAFEFFT_LAMBDA {
      assign(make(v, vectors::converted<Z>(inputs[i])...), array[i]);
    };
    each_piece([&](Index, Tile part) { run_vectorised<visit_all<decltype(visit)>>(part, visit); });
  }

  template <class Sum, class Add, class... Inputs>
  Each<Sum> sum(Add add, Inputs... inputs) const {
    auto plus = [=](Sum sum, Index i, Index v) SAFEFFT_LAMBDA {
      return add(sum, v, vectors::converted<Z>(inputs[i])...), sum;
    };
    Each<Sum> sums;
    std::vector<Sum> later((pieces - 1) * vectors);
    each_piece([&](Index k, Tile part) {
      Each<Sum> own;
      run_vectorised<add_all<Sum, decltype(plus)>>(part, k ? &own : &sums, plus);
      for (Index v = 0; k && v < vectors; ++v) later[(k - 1) * vectors + v] = own[v];
    });
    for (size_t i = 0; i < later.size(); ++i)
      sums.set(i % vectors, merged(sums[i % vectors], later[i]));
    return sums;
  }

  template <class Sum, class... Args>
  Each<Sum> sum_of_piece(Args... args) const {
    return sum<Sum>(args...);
  }

 private:
  template <class Sum>
  static SAFEFFT_INLINE Sum merged(Sum a, Sum b) {
    return a.merge(b), a;
  }

  template <class Body>
  void each_piece(Body body) const {
    if (pieces == 1) return body(0, *this);
    parallel_for(pieces, kGrain, [&](Index begin, Index end) {
      for (Index k = begin, size = (length - 1) / pieces + 1; k < end; ++k) {
        Index count = clamp<Index>(length - k * size, 0, size);
        body(k, Tile{first, start + k * size * step, vectors, gap, count, step, 1});
      }
    });
  }

  template <class Visit>
  static SAFEFFT_INLINE void visit_vectors(Index vectors, Visit visit) {
    SAFEFFT_INDEPENDENT
    for (Index v = 0; v < vectors; ++v) visit(v);  // hot
  }

  template <class Visit>
  static SAFEFFT_INLINE void visit_all(Tile t, Visit visit) {
    for (Index j = 0; t.step != 1 && j < t.length; ++j) {
      SAFEFFT_INDEPENDENT
      for (Index v = 0; v < t.vectors; ++v) visit(t.start + j * t.step + v, v);  // hot
    }
    for (Index v = 0; t.step == 1 && v < t.vectors; ++v) {
      SAFEFFT_INDEPENDENT
      for (Index j = 0; j < t.length; ++j) visit(t.start + v * t.gap + j, v);  // hot
    }
  }

  template <class Sum, class Plus>
  static SAFEFFT_INLINE void add_all(Tile t, Each<Sum>* sums, Plus plus) {
    for (Index v = 0; t.step != 1 && v < t.vectors; ++v) sums->set(v, Sum{});
    for (Index j = 0; t.step != 1 && j < t.length; ++j) {
      SAFEFFT_INDEPENDENT
      for (Index v = 0; v < t.vectors; ++v)  // hot
        sums->set(v, plus((*sums)[v], t.start + j * t.step + v, v));
    }
    // A dense vector is folded into rows, whose columns are then merged in pairs.
    for (Index v = 0; t.step == 1 && v < t.vectors; ++v) {
      Index i = t.start + v * t.gap, end = i + t.length;
      Sum sum{};
      if (t.length >= kFold) {
        Each<Sum, kFold> columns{};
        for (; i + kFold <= end; i += kFold) {
          SAFEFFT_INDEPENDENT
          SAFEFFT_NOT_UNROLLED
          for (Index c = 0; c < kFold; ++c) columns.set(c, plus(columns[c], i + c, v));  // hot
        }
        _Pragma("GCC unroll 5") for (Index half = kFold / 2; half > 0; half /= 2) {
          SAFEFFT_NOT_UNROLLED
          for (Index c = 0; c < half; ++c) columns.set(c, merged(columns[c], columns[c + half]));
        }
        sum = columns[0];
      }
      for (; i < end; ++i) sum = plus(sum, i, v);
      sums->set(v, sum);
    }
  }
};

// Calls visit(tile) on tiles that cover the array, each of `widest` vectors at most. The threads
// share the tiles; or each tile, if those are few and long.
template <class N, class Visit>
void each_tile(const vectors::Layout& layout, Index widest, Visit visit) {
  Index outer = layout.outer, length = layout.length, inner = layout.inner;
  Index in_line = inner == 1 ? outer : inner;  // vectors that are one gap apart
  Index width = clamp<Index>(inner == 1 ? 2048 / length : inner, 1, widest);
  Index across = (in_line - 1) / width + 1, tiles = outer * inner / in_line * across;
  Index work = min(width, in_line) * length, pieces = min(work / kGrain, length);
  auto run = [&](Index begin, Index end, Index pieces) {
    for (Index index = begin; index < end; ++index) {
      Index line = index / across, first = index % across * width, gap = inner == 1 ? length : 1;
      Index start = line * length * inner + first * gap, count = min(width, in_line - first);
      visit(Tile<N>{line * inner + first, start, count, gap, length, inner, pieces});
    }
  };
  if (pieces > tiles) return run(0, tiles, pieces);
  parallel_for(tiles, work, [&](Index begin, Index end) { run(begin, end, 1); });
}

}  // namespace safefft::cpu
