// Norms of any order and normalisation, forward and backward, each with one sum over a vector.
#pragma once

#include "vectors.h"

namespace safefft::vectors {

// A number that may lie outside the range, by which a vector is divided.
template <class N, class T = typename N::T>
struct Divisor {
  Unit<T> unit;
  T value, reciprocal;

  static SAFEFFT_INLINE Divisor of(Wide<T> x) {
    Unit<T> unit = N::range == kAny ? Unit<T>::near(x) : Unit<T>{0, 1};
    return {unit, unit.count(x), 1 / unit.count(x)};
  }

  // For a float, the reciprocal in double is as good, and quicker.
  template <class Z>
  SAFEFFT_INLINE Z divide(Z z) const {
    return N::range == kAny ? z * unit.reciprocal / value : z * reciprocal;
  }
};

// An order adds elements to its `Sum`, and from that finds the norm, and whatever else it needs for
// `slope`: the norm's derivative by an element, times a factor.

template <class N, class T = typename N::T, class Z = typename N::Z>
struct Two : N {
  using Sum = Products<T, N::range>;
  struct Found {
    Wide<T> norm;
    Divisor<N> divisor;
  };

  SAFEFFT_INLINE Two(double) {}
  SAFEFFT_INLINE void add(Sum& sum, Z x) const { sum.add(0, x, x); }
  SAFEFFT_INLINE Found find(Sum sum) const {
    return {sum.root(0), Divisor<N>::of(nonzero(sum.root(0)))};
  }
  SAFEFFT_INLINE Z slope(Found found, Z x, T factor, T) const {
    return found.divisor.divide(x) * factor;
  }
};

template <class T>
SAFEFFT_INLINE T direction(Range, T x) {
  return sign(x);
}
template <class T>
SAFEFFT_INLINE Complex<T> direction(Range range, Complex<T> z) {
  return Split<T>(range, z).direction;
}

template <class T>
SAFEFFT_INLINE Wide<T> radius(Range, T x) {
  return {abs(x), 0};
}
template <class T>
SAFEFFT_INLINE Wide<T> radius(Range range, Complex<T> z) {
  return Split<T>(range, z).radius;
}

template <class N, class T = typename N::T, class Z = typename N::Z>
struct One : N {
  using Sum = Products<T, N::range>;
  struct Found {
    Wide<T> norm;
  };

  SAFEFFT_INLINE One(double) {}
  SAFEFFT_INLINE void add(Sum& sum, Z x) const {
    if constexpr (N::range == kAny) sum.add(0, x, direction(kAny, x));
    else sum.add(0, radius(kModerate, x).mantissa, T(1));
  }
  SAFEFFT_INLINE Found find(Sum sum) const { return {sum.total(0)}; }
  SAFEFFT_INLINE Z slope(Found, Z x, T factor, T) const { return direction(N::range, x) * factor; }
};

// Of either sign. Ties share the gradient, as in torch.
template <class N, class T = typename N::T, class Z = typename N::Z>
struct Infinite : N {
  struct Sum {
    Wide<T> peak;  // the largest size; or minus the least
    T count;       // NaN if any element is

    SAFEFFT_INLINE T like_peak(Wide<T> x) const {
      if (kIsSame<Z, T> || N::range == kModerate) return x.mantissa;
      return rounded(Wide<T>{x.mantissa, x.exponent - peak.exponent});
    }
    SAFEFFT_INLINE void merge(Sum other) {
      T own = peak.mantissa, theirs = like_peak(other.peak);
      bool wins = (count == 0) | ((other.count != 0) & (theirs > own));
      count = count * (wins ? 0 : T(1)) + other.count * ((wins | (theirs == own)) ? T(1) : 0);
      peak = select(wins, other.peak, peak);
    }
  };
  struct Found {
    Wide<T> norm;
    T share;
  };
  T way;

  SAFEFFT_INLINE Infinite(double ord) : way(sign(narrow<T>(ord))) {}
  SAFEFFT_INLINE void add(Sum& sum, Z x) const {
    Wide<T> size = radius(N::range, x);
    sum.merge({size * way, size.mantissa >= 0 ? 1 : size.mantissa});
  }
  SAFEFFT_INLINE Found find(Sum sum) const {
    return {sum.peak * (way + sum.count * 0), 1 / sum.count};
  }
  SAFEFFT_INLINE Z slope(Found found, Z x, T factor, T) const {
    bool is_peak = Sum{found.norm, 0}.like_peak(radius(N::range, x)) == found.norm.mantissa;
    return direction(N::range, x) * ((is_peak ? T(1) : 0) * found.share * factor);
  }
};

// Σ|x|^ord, from terms whose mantissas are near 1.
template <class T, Range range>
struct SumOfPowers {
  Wide<T> total;

  SAFEFFT_INLINE void merge(SumOfPowers other) {
    Wide<T> a = total, b = other.total;
    T top = a.mantissa == 0 ? b.exponent : max(a.exponent, b.exponent);
    top = b.mantissa == 0 ? a.exponent : top;
    auto at_top = [top](Wide<T> x) SAFEFFT_LAMBDA {
      return x.mantissa * (range == kAny ? two_to(clamp<T>(x.exponent - top, -100, 0)) : 1);
    };
    total = {at_top(a) + at_top(b), range == kAny ? top : 0};
  }

  // The rounding error of 1/ord would be multiplied by the total's logarithm.
  SAFEFFT_INLINE Wide<T> root(Power<T> ord) const {
    Power<T> inverse = ord;
    inverse.high = 1 / ord.high;
    inverse.low = fma(-inverse.high, ord.low, fma(-inverse.high, ord.high, T(1))) * inverse.high;
    return select(is_infinite(total.mantissa), total, pow(kAny, normalised(total), inverse));
  }
};

// Its slope is y·|y|, where y = x/norm.
template <class N, class T = typename N::T, class Z = typename N::Z>
struct Three : N {
  using Sum = SumOfPowers<T, N::range>;
  using Found = typename Two<N>::Found;

  SAFEFFT_INLINE Three(double) {}
  SAFEFFT_INLINE void add(Sum& sum, Z x) const {
    Wide<T> size = N::range == kAny ? normalised(radius(kAny, x)) : radius(kModerate, x);
    sum.merge({size * size * size});
  }
  SAFEFFT_INLINE Found find(Sum sum) const {
    Wide<T> norm = sum.root(Power<T>(3));
    return {norm, Divisor<N>::of(nonzero(norm))};
  }
  SAFEFFT_INLINE Z slope(Found found, Z x, T factor, T) const {
    Z y = found.divisor.divide(x);
    return y * (radius(kModerate, y).mantissa * factor);
  }
};

// The slope is x·|x|^(ord−2)·gain, where gain = norm/Σ|x|^ord, and it tapers under eps. The powers
// are worked out in `Term`.
template <class N, class Term = typename N::T, class T = typename N::T, class Z = typename N::Z>
struct AnyOrder : N {
  using Sum = SumOfPowers<T, kAny>;
  struct Found {
    Wide<T> norm, gain;
  };
  Power<Term> half;
  Power<T> order;

  SAFEFFT_INLINE AnyOrder(double ord) : half(Power<Term>::half_of(ord)), order(ord) {}
  SAFEFFT_INLINE Found find(Sum sum) const {
    Wide<T> norm = sum.root(order), gain = norm / normalised(sum.total);
    return {norm, gain * (norm.exponent > kBeyond<T> / 2 ? 0 * infinity<T>() : 1)};
  }
  SAFEFFT_INLINE void add(Sum& sum, Z x) const {
    Split<Term> z(kAny, converted<Complex<Term>>(x));
    Wide<Term> term = raised(z.square, z.square_tail());
    sum.merge({{term.mantissa, term.exponent}});
  }
  // With the very term of the sum, whose error a large order has multiplied, so that it cancels.
  SAFEFFT_INLINE Z slope(Found found, Z x, T factor, T eps) const {
    Split<Term> z(kAny, converted<Complex<Term>>(x));
    Wide<Term> square = clamped_square(z, Eps<Term>{Term(eps)});
    WideComplex<Term> own =
        z.point * (raised(square, z.is_under(eps) ? 0 : z.square_tail()) / square);
    return rounded(Wide<T, Z>{converted<Z>(own.mantissa), own.exponent} *
                   (found.gain * wide(kAny, factor)));
  }

  // Like an infinity, 0 is held as a far power of two, which gives the limit at either sign.
  SAFEFFT_INLINE Wide<Term> raised(Wide<Term> square, Term tail) const {
    return pow(kAny, select(square.mantissa == 0, {1, -2 * kBeyond<Term>}, square), half, tail);
  }
};

// The sums for the gradient g of a normalised vector: the order's, x·g and g·g.
template <class Order>
struct GradientSums {
  typename Order::Sum size;
  Products<typename Order::T, Order::range, 1 + (Order::range == kAny)> products;

  SAFEFFT_INLINE void merge(const GradientSums& other) {
    size.merge(other.size), products.merge(other.products);
  }
};

template <class Order, class Tile, class Input>
SAFEFFT_INLINE auto found_in(Order order, Tile& tile, const Input& x) {
  auto add = [order](auto& sum, Index, auto x) SAFEFFT_LAMBDA { order.add(sum, x); };
  auto sums = tile.template sum<typename Order::Sum>(add, x);
  return tile.map([&, order](Index v) SAFEFFT_LAMBDA { return order.find(sums[v]); });
}

// As in torch, −1 − 0i goes to the upper side of the cut. Adding −0 changes nothing.
template <class Tile, class Stored, class Input, class Divisors>
SAFEFFT_INLINE void write_quotients(Tile& tile, Stored* out, const Input& x, const Divisors& by) {
  using Z = typename Tile::Z;
  auto quotient = [&](Index v, Z x) SAFEFFT_LAMBDA {
    return by[v].divide(x) + converted<Z>(kIsSame<Z, typename Tile::T> ? -0.f : 0.f);
  };
  tile.write(out, quotient, x);
}

template <class Order, Task task>
struct Norm {
  using T = typename Order::T;
  using Z = typename Order::Z;
  using N = Numbers<typename Order::Stored, T>;
  using Parameters = Job<typename N::Stored, T>;

  template <class Job, class Tile>
  static SAFEFFT_INLINE void run(const Job& job, Tile& tile) {
    Order order(job.ord);
    auto x = tile.read(job.x);
    auto eps = tile.of_each(job.eps_at, job.eps_step, job.eps);
    if constexpr (task == kNormalizeBackward) {
      project(order, tile, x, tile.read(job.y), eps, job.taper, job.out);
    } else if constexpr (task == kNormBackward && kIsSame<Order, One<N>>) {  // which needs no sum
      auto grad = tile.of_each(job.grad, 1, 0);
      auto slope = [&](Index v, Z x) SAFEFFT_LAMBDA { return direction(N::range, x) * grad[v]; };
      tile.write(job.out, slope, x);
    } else {
      auto found = found_in(order, tile, x);
      if constexpr (task == kNorm) {
        auto* norms = job.value + tile.first;
        tile.each_vector([&](Index v) SAFEFFT_LAMBDA { assign(rounded(found[v].norm), norms[v]); });
      } else if constexpr (task == kNormBackward) {
        auto grad = tile.of_each(job.grad, 1, 0);
        auto slope = [&, order](Index v, Z x)
                         SAFEFFT_LAMBDA { return order.slope(found[v], x, grad[v], eps[v]); };
        tile.write(job.out, slope, x);
      } else {
        auto of = [&](Index v) SAFEFFT_LAMBDA { return divisor(found[v].norm, eps[v]); };
        auto by = tile.map(of);
        if constexpr (task == kNormalize) {
          write_quotients(tile, job.out, x, by);
        } else {  // x·|x|/norm, for the focal frequency loss
          auto focused = [&, factor = job.taper](Index v, Z x) SAFEFFT_LAMBDA {
            return x * (radius(kModerate, by[v].divide(x)).mantissa * factor);
          };
          tile.write(job.out, focused, x);
        }
      }
    }
  }

 private:
  static SAFEFFT_INLINE Divisor<N> divisor(Wide<T> norm, T eps) {
    return Divisor<N>::of(select(rounded(norm) < eps, {eps, 0}, norm));
  }

  // (g − slope·(x·g)/norm)/norm; or under eps, g/eps.
  template <class Tile, class Input, class Each>
  static SAFEFFT_INLINE void project(Order order, Tile& tile, const Input& x, const Input& g,
                                     const Each& eps, T taper, typename N::Stored* out) {
    using Sums = GradientSums<Order>;
    struct Terms {
      typename Order::Found found;
      T to_unit, along;  // g is taken in a unit of its own
      Wide<T> factor;
    };
    auto add = [order](Sums& sums, Index, Z x, Z g) SAFEFFT_LAMBDA {
      order.add(sums.size, x), sums.products.add(0, x, g);
      if constexpr (N::range == kAny) sums.products.add(1, g, g);
    };
    auto sums = tile.template sum<Sums>(add, x, g);
    auto terms = tile.map([&, order, taper](Index v) SAFEFFT_LAMBDA {
      Sums own = sums[v];
      auto found = order.find(own.size);
      Unit<T> unit{0, 1};
      if constexpr (N::range == kAny) unit = Unit<T>::near(own.products.root(1));
      Divisor<N> by = divisor(found.norm, eps[v]);
      T length = rounded(found.norm), ratio = length < taper ? length / taper : 1;
      T along = length < eps[v] ? 0 : unit.count(own.products.total(0) / normalised(found.norm));
      Wide<T> factor{ratio * ratio * by.reciprocal, unit.exponent - by.unit.exponent};
      return Terms{found, unit.reciprocal, along, factor};
    });
    auto gradient = [&, order](Index v, Z x, Z g) SAFEFFT_LAMBDA {
      Terms own = terms[v];
      Z rest = (N::range == kAny ? g * own.to_unit : g) - order.slope(own.found, x, own.along, 0);
      return N::range == kAny ? rounded(Wide<T, Z>{rest, 0} * own.factor)
                              : rest * own.factor.mantissa;
    };
    tile.write(out, gradient, x, g);
  }
};

}  // namespace safefft::vectors
