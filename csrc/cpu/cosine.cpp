// Makhoul's method: put the even samples first and the odd ones after them, backwards. Bin k of
// their FFT, turned by π·k/(2·size), then holds the coefficients k and size − k.
#include "cosine.h"

#include <atomic>
#include <new>

#include "lanes.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kColumns = 4;  // vectors side by side, so that whole cache lines are used

// Copies `count` lines between memory and columns, each of which has a line in every lane.
template <class T, bool Writes>
SAFEFFT_INLINE void exchange(const Cosines<T>& job, T* memory, Index count, Reals<T>* columns) {
  constexpr Index lanes = kLanes<T>;
  Index size = job.size, step = job.inner, done = 0;
  auto move = [](T* place, T* lane, Index n) SAFEFFT_LAMBDA {
    SAFEFFT_LIBM(memcpy)(Writes ? place : lane, Writes ? lane : place, n * sizeof(T));
  };
  if (count == kColumns * lanes && step > 1) {
    for (; done < size; ++done)
      for (Index c = 0; c < kColumns; ++c)
        move(memory + done * step + c * lanes, columns[c * size + done].lanes, lanes);
  } else if (step == 1) {
    for (Index c = 0; c * lanes < count; ++c) {
      exchange_lines<T, lanes, Writes>(memory + c * lanes * size, size,
                                       min(count - c * lanes, lanes), size, columns[c * size].lanes,
                                       lanes);
    }
    return;
  }
  for (; done < size; ++done)
    for (Index i = 0; i < count; ++i)
      move(memory + done * step + i, &columns[i / lanes * size + done][i % lanes], 1);
}

// Between a column's samples and the points of the FFT.
template <class T, bool Adjoint>
SAFEFFT_INLINE void reorder(const RealTransform<T>& fft, Index size, Reals<T>* column,
                            Complexes<T>* points) {
  for (Index n = 0; n < size; ++n) {
    Complexes<T>& point = points[fft.places()[n / 2]];
    Reals<T>&part = n % 2 ? point.im : point.re, &x = column[min(2 * n, 2 * (size - n) - 1)];
    (Adjoint ? x : part) = Adjoint ? part : x;
  }
}

// Between the bins and a column's coefficients.
template <class T, bool Adjoint>
SAFEFFT_INLINE void turn(const Complex<T>* factors, Index size, Reals<T>* column,
                         Complexes<T>* bins) {
  for (Index k = 0; 2 * k <= size; ++k) {
    Reals<T> spare{};  // DC and Nyquist hold only one coefficient
    Reals<T>&low = column[k], &high = k == 0 || 2 * k == size ? spare : column[size - k];
    Complex<T> factor{factors[k].re, factors[k].im};
    constexpr int N = kLanes<T>;
    SAFEFFT_EACH_LANE(lane) {  // hot
      if constexpr (Adjoint) {
        bins[k].set(lane, conj(factor * Complex<T>{low[lane], high[lane]}));
      } else {
        Complex<T> z = factor * bins[k][lane];
        low[lane] = z.re, high[lane] = -z.im;
      }
    }
  }
}

}  // namespace

template <class T>
void cosines(const Cosines<T>& job) {
  Index size = job.size, tile = kColumns * kLanes<T>;
  auto fft = transform_of<T>(size);
  std::vector<Complex<T>> factors(size / 2 + 1);
  for (Index k = 0; 2 * k <= size; ++k) {
    double angle = -Format<double>::half_pi * k / size;
    double scale = job.scale / 2 * (k ? 1 : job.edge);  // the transform doubles
    factors[k] = {T(scale * std::cos(angle)), T(scale * std::sin(angle))};
  }

  // Lines lie side by side in a sheet; or, along the last dimension, all are one sheet.
  Index lines = job.inner == 1 ? job.outer : job.inner, tiles = (lines - 1) / tile + 1;
  std::atomic<bool> exhausted = false;
  parallel_for(job.outer * job.inner / lines * tiles, tile * size, [&](Index begin, Index end) {
    try {
      std::vector<Reals<T>> columns(kColumns * size);
      std::vector<Complexes<T>> points(size / 2 + 1);
      for (Index i = begin; i < end; ++i) {
        Index first = i % tiles * tile, count = min(tile, lines - first);
        Index start = i / tiles * size * lines + first * (job.inner == 1 ? size : 1);
        T* source = const_cast<T*>(job.x) + start;
        run_vectorised<exchange<T, false>>(job, source, count, columns.data());
        for (Index c = 0; c * kLanes<T> < count; ++c) {
          Reals<T>* column = columns.data() + c * size;
          if (job.transposed) {
            run_vectorised<turn<T, true>>(factors.data(), size, column, points.data());
            fft->adjoint(points.data());
            run_vectorised<reorder<T, true>>(*fft, size, column, points.data());
          } else {
            run_vectorised<reorder<T, false>>(*fft, size, column, points.data());
            fft->forward(points.data());
            run_vectorised<turn<T, false>>(factors.data(), size, column, points.data());
          }
        }
        run_vectorised<exchange<T, true>>(job, job.out + start, count, columns.data());
      }
    } catch (const std::bad_alloc&) {
      exhausted = true;
    }
  });
  if (exhausted) throw std::bad_alloc();
}

template void cosines(const Cosines<float>&);
template void cosines(const Cosines<double>&);

}  // namespace safefft::cpu
