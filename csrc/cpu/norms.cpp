// The four tasks, for any order.
#include "norms.h"

#include "norm_orders.h"

namespace safefft::cpu {
namespace {

using namespace orders;

// max(norm, eps), in the scale of x. Where it is eps, that becomes the scale.
template <class T, class Z>
struct Divisors {
  Scaled<T, Z>& x;
  Each values, reciprocals, are_free;

  explicit Divisors(Scaled<T, Z>& x) : x(x) {}

  SAFEFFT_INLINE void set(Index v, Wide<double> norm, double eps, double taper) {
    double size = rounded(Wide<double>{norm.mantissa, norm.exponent + x.exponent(v)});
    bool is_clamped = size < eps;
    x.scale(v, eps, is_clamped);
    values[v] = is_clamped ? eps * x.factor(v) : rounded(norm);
    double ratio = size < taper ? size / taper : 1;
    reciprocals[v] = ratio * ratio / values[v];
    are_free[v] = is_clamped ? 0 : 1;
  }
  SAFEFFT_INLINE Z divide(Z z, Index v) const { return x.over(z, values[v], reciprocals[v]); }

  void normalize(const Tile& tile, T* out) const {
    tile.each([this, out](Index i, Index v) SAFEFFT_LAMBDA {
      Z y = divide(x(i, v), v);
      // As in torch, −1 − 0i goes over the cut.
      if constexpr (!kIsSame<Z, double>) y = y + Z{0, 0};
      x.store(out, i, y);
    });
  }

  // The part of `grad` along each normalised vector; or 0 where the divisor is constant.
  void project(const Tile& tile, const Scaled<T, Z>& grad, double* along) const {
    tile.sum(along, [&](Index i, Index v) SAFEFFT_LAMBDA { return dot(x(i, v), grad(i, v)); });
    tile.each_vector([&](Index v) SAFEFFT_LAMBDA { along[v] *= are_free[v] / values[v]; });
  }
};

// `first` is the index of the tile's first norm.
template <class T, class Z, template <class, class> class Order>
void run_tile(const Vectors<T>& job, const Tile& tile, Index first) {
  using Numbers = Scaled<T, Z>;
  bool normalizes = job.task == kNormalize || job.task == kNormalizeBackward;
  T* out = job.out;
  Numbers x(job.x);
  x.measure(tile, sign(job.ord));
  Order<T, Z> order(x, tile, job.ord, normalizes ? 0 : job.eps);

  if (job.task == kNorm) {
    return tile.each_vector([&](Index v) SAFEFFT_LAMBDA {
      out[first + v] = T(rounded(order.norm(v) * Wide<double>{1, x.exponent(v)}));
    });
  }
  if (job.task == kNormBackward) {
    Scaled<T, double> grad(job.grad + first);
    tile.each_vector([&](Index v) SAFEFFT_LAMBDA { grad.scale(v, grad.unscaled(v)); });
    return tile.each([&, out](Index i, Index v) SAFEFFT_LAMBDA {
      x.store(out, i, rounded(order.slope(i, v) * Wide<double>{grad(v, v), grad.exponent(v)}));
    });
  }

  Divisors<T, Z> divisors(x);
  double eps = job.eps, taper = job.task == kNormalize ? 0 : job.taper;
  tile.each_vector([&](Index v) SAFEFFT_LAMBDA { divisors.set(v, order.norm(v), eps, taper); });
  if (job.task == kNormalize) return divisors.normalize(tile, out);

  Numbers grad(job.grad);
  Each along;
  grad.measure(tile, 1);
  divisors.project(tile, grad, along);
  tile.each([&, out](Index i, Index v) SAFEFFT_LAMBDA {  // (grad − slope·along)/divisor
    Z rest = divisors.divide(grad(i, v) - rounded(order.slope(i, v) * along[v]), v);
    x.store(out, i, rounded(Wide<double, Z>{rest, grad.exponent(v) - x.exponent(v)}));
  });
}

template <class T, class Z>
auto choose(double ord) {
  if (ord == 2) return run_tile<T, Z, Two>;
  if (ord == 1) return run_tile<T, Z, One>;
  if (abs(ord) > 1e18) return run_tile<T, Z, Infinite>;  // the same, after rounding
  if constexpr (Scaled<T, Z>::is_float) {
    if (ord == 3) return run_tile<T, Z, Three>;
    if (abs(ord) >= 0.5 && abs(ord) <= 4) return run_tile<T, Z, MildOrder>;
  }
  return run_tile<T, Z, AnyOrder>;
}

}  // namespace

template <class T>
void norms(const Vectors<T>& job) {
  auto run = job.parts == 2 ? choose<T, Complex<double>>(job.ord) : choose<T, double>(job.ord);
  each_tile(job.outer, job.length, job.inner,
            [&](const Tile& tile, Index first) { run(job, tile, first); });
}

template void norms(const Vectors<float>&);
template void norms(const Vectors<double>&);

}  // namespace safefft::cpu
