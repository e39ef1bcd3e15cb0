// Runs formulas/norms.h on a CPU.
#include "norms.h"

#include "../formulas/norms.h"
#include "tiles.h"

namespace safefft::cpu {
namespace {

using namespace vectors;

template <class Task, class Job>
void run(const Job& job, Index widest = kMostVectors) {
  using N = typename Task::N;
  each_tile<N>(job, widest, [&](Tile<N> tile) { Task::run(job, tile); });
}

template <class Order, class Job>
void run_norm(const Job& job) {
  if (job.task == kNorm) run<Norm<Order, kNorm>>(job);
  if (job.task == kNormBackward) run<Norm<Order, kNormBackward>>(job);
  if (job.task == kNormalize) run<Norm<Order, kNormalize>>(job);
  if (job.task == kNormalizeBackward) run<Norm<Order, kNormalizeBackward>>(job);
}

}  // namespace

// `_order` in safefft/_norms/kernels.py chooses for a GPU.
template <class Stored, class T>
void over_vectors(const Job<Stored, T>& job) {
  using N = Numbers<Stored, double>;
  if (job.task == kAngle) return run<vectors::Angle<N, kAngle>>(job);
  if (job.task == kAngleBackward) return run<vectors::Angle<N, kAngleBackward>>(job);
  if (job.task == kFocus) return run<Norm<Infinite<N>, kFocus>>(job);
  if (job.ord == 2) return run_norm<Two<N>>(job);
  if (job.ord == 1) return run_norm<One<N>>(job);
  if (abs(job.ord) > 1e12) return run_norm<Infinite<N>>(job);
  if constexpr (kIsSame<T, float>) {
    if (job.ord == 3) return run_norm<Three<N>>(job);
    // Here a power in float is exact enough, and twice as quick.
    if (abs(job.ord) >= 0.5 && abs(job.ord) <= 4) return run_norm<AnyOrder<N, float>>(job);
  }
  run_norm<AnyOrder<N>>(job);
}

template <class T>
void ratios(const Ratios<T>& job) {
  if (job.grad) return run<RatioBackward<Numbers<T, double>>>(job, 1);
  run<Measure<Numbers<T, double>>>(job, 1);
  Complex<double> total{};
  for (Index pair = 0; pair < job.pairs; ++pair) total = total + job.score(pair);
  job.finish(total);
}

template void over_vectors(const Vectors<float>&);
template void over_vectors(const Vectors<double>&);
template void over_vectors(const ComplexVectors<float>&);
template void over_vectors(const ComplexVectors<double>&);
template void ratios(const Ratios<float>&);
template void ratios(const Ratios<double>&);

}  // namespace safefft::cpu
