// Passes over vectors that lie along any dimension: vectorised, threaded, and in a fixed order.
#pragma once

#include <vector>

#include "../formulas/scalar.h"
#include "targets.h"
#include "threads.h"

#ifdef __clang__
#define SAFEFFT_NOT_UNROLLED _Pragma("clang loop unroll(disable)")
#else
#define SAFEFFT_NOT_UNROLLED _Pragma("GCC unroll 1")
#endif

namespace safefft::cpu {

// Some vectors, few enough to be read again from the cache. Number j of vector v is at
// start + v·gap + j·step, where the gap or the step is 1.
struct Tile {
  static constexpr Index kMostVectors = 256, kFold = 32;

  Index start, vectors, gap, length, step;
  Index pieces = 1;  // into which the length is cut for the threads

  // Calls visit(v) for each vector.
  template <class Visit>
  void each_vector(Visit visit) const {
    run_vectorised<visit_vectors<Visit>>(vectors, visit);
  }

  // Calls visit(index, v) for each number.
  template <class Visit>
  void each(Visit visit) const {
    each_piece([&](Index, Tile piece) { run_vectorised<visit_numbers<Visit>>(piece, visit); });
  }

  // totals[v] = combine(…, term(index, v)) over each vector, from `none`.
  template <class Term, class Combine>
  void reduce(double* totals, Term term, Combine combine, double none) const {
    std::vector<double> later((pieces - 1) * vectors);
    each_piece([&](Index k, Tile piece) {
      double* into = k == 0 ? totals : &later[(k - 1) * vectors];
      run_vectorised<reduce_numbers<Term, Combine>>(piece, into, term, combine, none);
    });
    for (size_t i = 0; i < later.size(); ++i)
      totals[i % vectors] = combine(totals[i % vectors], later[i]);
  }

  template <class Term>
  void sum(double* totals, Term term) const {
    reduce(totals, term, [](double a, double b) SAFEFFT_LAMBDA { return a + b; }, 0);
  }

  // The largest term if `sign` is 1, or the least if it is −1. NaN is passed over.
  template <class Term>
  void extreme(double* totals, double sign, Term term) const {
    reduce(
        totals, [=](Index i, Index v) SAFEFFT_LAMBDA { return sign * term(i, v); },
        [](double a, double b) SAFEFFT_LAMBDA { return max(a, b); }, -infinity<double>());
    for (Index v = 0; v < vectors; ++v) totals[v] = abs(totals[v]);
  }

 private:
  template <class Body>
  void each_piece(Body body) const {
    if (pieces == 1) return body(0, *this);
    parallel_for(pieces, kGrain, [&](Index begin, Index end) {
      for (Index k = begin, size = (length - 1) / pieces + 1; k < end; ++k)
        body(k, Tile{start + k * size * step, vectors, gap, min(size, length - k * size), step});
    });
  }

  template <class Visit>
  static SAFEFFT_INLINE void visit_vectors(Index vectors, Visit visit) {
    SAFEFFT_INDEPENDENT
    for (Index v = 0; v < vectors; ++v) visit(v);
  }

  template <class Visit>
  static SAFEFFT_INLINE void visit_numbers(Tile t, Visit visit) {
    for (Index j = 0; t.step != 1 && j < t.length; ++j) {
      SAFEFFT_INDEPENDENT
      for (Index v = 0; v < t.vectors; ++v) visit(t.start + j * t.step + v, v);  // hot
    }
    for (Index v = 0; t.step == 1 && v < t.vectors; ++v) {
      SAFEFFT_INDEPENDENT
      for (Index j = 0; j < t.length; ++j) visit(t.start + v * t.gap + j, v);  // hot
    }
  }

  template <class Term, class Combine>
  static SAFEFFT_INLINE void reduce_numbers(Tile t, double* totals, Term term, Combine combine,
                                            double none) {
    for (Index v = 0; v < t.vectors; ++v) totals[v] = none;
    for (Index j = 0; t.step != 1 && j < t.length; ++j) {
      SAFEFFT_INDEPENDENT
      for (Index v = 0; v < t.vectors; ++v)  // hot
        totals[v] = combine(totals[v], term(t.start + j * t.step + v, v));
    }
    // A dense vector is folded into rows, whose columns are then combined in pairs.
    for (Index v = 0; t.step == 1 && v < t.vectors; ++v) {
      Index i = t.start + v * t.gap, end = i + t.length;
      double total = none;
      if (t.length >= kFold) {
        double columns[kFold];
        for (double& column : columns) column = none;
        for (; i + kFold <= end; i += kFold) {
          SAFEFFT_INDEPENDENT SAFEFFT_NOT_UNROLLED
          for (Index c = 0; c < kFold; ++c)  // hot
            columns[c] = combine(columns[c], term(i + c, v));
        }
        _Pragma("GCC unroll 5") for (Index half = kFold / 2; half > 0; half /= 2) {
          for (Index c = 0; c < half; ++c) columns[c] = combine(columns[c], columns[c + half]);
        }
        total = columns[0];
      }
      for (; i < end; ++i) total = combine(total, term(i, v));
      totals[v] = total;
    }
  }
};

// Calls visit(tile, index of its first vector) on tiles that cover a dense array of the shape
// (outer, length, inner). The threads share the tiles; or each tile, if those are few and long.
template <class Visit>
void each_tile(Index outer, Index length, Index inner, Visit visit) {
  Index in_line = inner == 1 ? outer : inner;  // vectors that are one gap apart
  Index width = clamp<Index>(inner == 1 ? 2048 / length : inner, 1, Tile::kMostVectors);
  Index across = (in_line - 1) / width + 1, tiles = outer * inner / in_line * across;
  Index work = min(width, in_line) * length, pieces = min(work / kGrain, length);
  auto run = [&](Index begin, Index end, Index pieces) {
    for (Index index = begin; index < end; ++index) {
      Index line = index / across, first = index % across * width, gap = inner == 1 ? length : 1;
      Index start = line * length * inner + first * gap;
      visit(Tile{start, min(width, in_line - first), gap, length, inner, pieces},
            line * inner + first);
    }
  };
  if (pieces > tiles) return run(0, tiles, pieces);
  parallel_for(tiles, work, [&](Index begin, Index end) { run(begin, end, 1); });
}

}  // namespace safefft::cpu
