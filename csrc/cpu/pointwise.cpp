// Turns each formula into a threaded, vectorised kernel over any layout.
#include <type_traits>
#include <utility>

#include "staging.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

template <auto>
struct Tag;

// What a loop found in its block.
struct Findings {
  bool are_moderate, has_huge_angle;
};

// `General` is a formula for any input. `Quick` is its instance for moderate ones, or the same.
template <class T, auto General, auto Quick>
struct Kernel;

template <class T, class... Args, void (*General)(Args...), void (*Quick)(Args...)>
struct Kernel<T, General, Quick> {
  static constexpr int operands = sizeof...(Args), numbers = (Slot<Args>::is_number + ...);
  static_assert(operands <= kMaxOperands);

  template <class Arg>
  using Value = typename Slot<Arg>::Value;

  // Numbers are read before the loop, so that what depends on them alone is computed once.
  template <class Arg>
  struct Column {
    Value<Arg>* values;
    SAFEFFT_INLINE Value<Arg>& operator[](Index i) { return values[i]; }
  };
  struct Constant {
    double value;
    SAFEFFT_INLINE double& operator[](Index) { return value; }
  };
  template <class Arg>
  using Source = std::conditional_t<Slot<Arg>::is_number, Constant, Column<Arg>>;

  template <class Arg>
  static Source<Arg> source(Value<Arg>* block) {
    if constexpr (Slot<Arg>::is_number) return {*block};
    else return {block};
  }

  template <auto Formula>
  static SAFEFFT_INLINE void element(Index i, bool may_be_huge, Source<Args>... columns) {
    Formula(Slot<Args>::pass(columns[i], may_be_huge)...);
  }

  static constexpr bool has_quick = !std::is_same_v<Tag<General>, Tag<Quick>>;

  template <class Arg>
  static SAFEFFT_INLINE void see(const Value<Arg>& value, Sizes<T>& sizes, Sizes<T>& angles) {
    if constexpr (Slot<Arg>::is_angle) angles.limit(value, Format<T>::huge_angle);
    else if constexpr (!has_quick || Slot<Arg>::is_result || Slot<Arg>::is_number) return;
    else if constexpr (Slot<Arg>::is_eps) sizes.limit(value, Format<T>::most_moderate);
    else sizes.expect_moderate(value);
  }

  // It watches the sizes as it goes: a pass of their own would take a quarter of the time.
  template <auto Formula>
  static SAFEFFT_INLINE void vector_loop(Index count, Findings* findings, Source<Args>... columns) {
    Sizes<T> sizes, angles;
    SAFEFFT_INDEPENDENT
    for (Index i = 0; i < count; ++i) {  // hot
      (see<Args>(columns[i], sizes, angles), ...);
      element<Formula>(i, false, columns...);
    }
    *findings = {sizes.are_within(), !angles.are_within()};
  }

  static SAFEFFT_INLINE void scalar_loop(Index count, Source<Args>... columns) {
    for (Index i = 0; i < count; ++i) element<General>(i, true, columns...);
  }

  // A block is guessed to be moderate if the one before was, and is done again if it is not.
  static void run_range(Index begin, Index end, Stage<Value<Args>>&&... stages) {
    Findings found{true, false};
    for (; begin < end; begin += kBlock) {
      Index count = min(kBlock, end - begin);
      ((Slot<Args>::is_result ? void() : stages.load(begin, count)), ...);
      if (found.are_moderate)
        run_vectorised<vector_loop<Quick>>(count, &found, source<Args>(stages.block(begin))...);
      if (!found.are_moderate)
        run_vectorised<vector_loop<General>>(count, &found, source<Args>(stages.block(begin))...);
      if constexpr ((Slot<Args>::is_angle || ...)) {
        if (found.has_huge_angle)
          run_vectorised<scalar_loop>(count, source<Args>(stages.block(begin))...);
      }
      ((Slot<Args>::is_result ? stages.store(begin, count) : void()), ...);
    }
  }

  template <int... I>
  static void run_staged(const Elements& elements, std::integer_sequence<int, I...>) {
    Index count = 1;
    for (Index d = 0; d < elements.dims; ++d) count *= elements.sizes[d];
    parallel_for(count, 2, [&](Index begin, Index end) {
      run_range(begin, end, Stage<Value<Args>>(elements, I)...);
    });
  }

  static void run(const Elements& elements) {
    run_staged(elements, std::make_integer_sequence<int, operands>());
  }
};

}  // namespace

const std::vector<PointwiseKernel>& pointwise_kernels() {
#define SAFEFFT_KERNEL(name, scales, T) \
  Kernel<T, formulas::name<kAny, T>, formulas::name<scales ? kModerate : kAny, T>>
#define SAFEFFT_ENTRY(name, scales)                                                   \
  {#name, SAFEFFT_KERNEL(name, scales, float)::operands,                              \
   SAFEFFT_KERNEL(name, scales, float)::numbers, SAFEFFT_KERNEL(name, scales, float)::run, \
   SAFEFFT_KERNEL(name, scales, double)::run},
  static const std::vector<PointwiseKernel> kernels = {SAFEFFT_POINTWISE_KERNELS(SAFEFFT_ENTRY)};
  return kernels;
}

}  // namespace safefft::cpu
