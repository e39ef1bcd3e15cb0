// The 2-norm and normalisation, forward and backward: the twin of csrc/cpu/norms.cpp for floats,
// whose sums in double cannot overflow. safefft/_norms/kernels.py launches it.
#pragma once

#include "grid.cuh"

namespace safefft::cuda {

// A thread takes every `pieces`-th element of one vector. With one piece, one launch does it all.
// With more, a first launch leaves each piece's sums, and a second adds them up and goes on.
template <class T>
struct Norms {
  enum Task : Index { kNorm, kNormBackward, kNormalize, kNormalizeBackward };
  enum Stage : Index { kWhole, kSums, kResults };

  struct Parameters {
    Index task, outer, length, inner, parts;  // as in csrc/cpu/norms.h, like the next
    double taper;
    Index stage, pieces, summands;
    const T *eps, *x, *grad;
    T* out;
    double* sums;  // x·x and x·grad, (outer, summands, inner, 2)
  };

  struct Piece {
    const Parameters& p;
    Index outer, start, column;

    // Calls visit(index into x) for each of its numbers.
    template <class Visit>
    SAFEFFT_INLINE void operator()(Visit visit) const {
      for (Index row = start; row < p.length; row += p.pieces) {
        Index first = ((outer * p.length + row) * p.inner + column) * p.parts;
        visit(first);
        if (p.parts == 2) visit(first + 1);
      }
    }
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    for_each(place, p.outer * p.pieces * p.inner, [&](Index index) {
      Index column = index, piece = divide(column, p.inner), outer = divide(piece, p.pieces);
      Index vector = outer * p.inner + column;
      Piece each{p, outer, piece, column};

      double square = 0, along = 0;
      if (p.stage == kResults) {
        for (Index k = 0; k < p.summands; ++k) {
          const double* sums = p.sums + 2 * ((outer * p.summands + k) * p.inner + column);
          square += sums[0], along += sums[1];
        }
      } else {
        each([&](Index i) {
          double x = p.x[i];
          square = fma(x, x, square);
          if (p.task == kNormalizeBackward) along = fma(x, double(p.grad[i]), along);
        });
      }
      if (p.stage == kSums) {
        p.sums[2 * index] = square, p.sums[2 * index + 1] = along;
        return;
      }

      double norm = sqrt(square), least = *p.eps, shrink = 1 / max(norm, least);
      if (p.task == kNorm) {
        if (piece == 0) p.out[vector] = T(norm);
      } else if (p.task == kNormBackward) {  // grad·x/‖x‖
        double factor = p.grad[vector] / (norm == 0 ? 1 : norm);
        each([&](Index i) { p.out[i] = T(p.x[i] * factor); });
      } else if (p.task == kNormalize) {
        T zero = p.parts == 2 ? T(0) : -T(0);  // as in torch, −1 − 0i goes to the cut's upper side
        each([&](Index i) { p.out[i] = T(p.x[i] * shrink) + zero; });
      } else {  // the part of the gradient across x, over ‖x‖; or under eps, all of it over eps
        along = norm < least ? 0 : -along / square;
        if (norm < p.taper) shrink *= square / (p.taper * p.taper);
        each([&](Index i) {
          p.out[i] = T(fma(along, double(p.x[i]), double(p.grad[i])) * shrink);
        });
      }
    });
  }
};

}  // namespace safefft::cuda
