// Turns each formula into a threaded, vectorised kernel over any layout.
#include <type_traits>
#include <utility>

#include "staging.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

template <auto>
struct Tag;

// `General` is a formula for any input. `Quick` is its instance for moderate ones, or the same.
template <auto General, auto Quick>
struct Kernel;

template <class... Args, void (*General)(Args...), void (*Quick)(Args...)>
struct Kernel<General, Quick> {
  static constexpr int operands = sizeof...(Args);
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

  template <auto Formula>
  static SAFEFFT_INLINE void vector_loop(Index count, Source<Args>... columns) {
    SAFEFFT_INDEPENDENT
    for (Index i = 0; i < count; ++i) element<Formula>(i, false, columns...);
  }

  static SAFEFFT_INLINE void scalar_loop(Index count, Source<Args>... columns) {
    for (Index i = 0; i < count; ++i) element<General>(i, true, columns...);
  }

  static constexpr bool has_quick = !std::is_same_v<Tag<General>, Tag<Quick>>;

  // Loads one block of an operand, and notes what its sizes rule out.
  template <class Arg>
  static void load(Stage<Value<Arg>>& stage, Index begin, Index count, bool& moderate, bool& huge) {
    if constexpr (!Slot<Arg>::is_result) stage.load(begin, count);
    if constexpr (Slot<Arg>::is_angle) {
      huge = huge || !stage.is_within(begin, count, 0, Format<Value<Arg>>::huge_angle);
    } else if constexpr (has_quick && !Slot<Arg>::is_result && !Slot<Arg>::is_number) {
      using Limits = Format<typename Stage<Value<Arg>>::Real>;
      moderate = moderate &&
                 stage.is_within(begin, count, Limits::least_moderate, Limits::most_moderate);
    }
  }

  static void run_range(Index begin, Index end, Stage<Value<Args>>&&... stages) {
    for (; begin < end; begin += kBlock) {
      Index count = min(kBlock, end - begin);
      bool moderate = true, huge = false;
      (load<Args>(stages, begin, count, moderate, huge), ...);
      auto* const* loops =
          moderate ? Compiled<vector_loop<Quick>>::table : Compiled<vector_loop<General>>::table;
      if constexpr ((Slot<Args>::is_angle || ...)) {
        if (huge) loops = Compiled<scalar_loop>::table;
      }
      loops[current_target](count, source<Args>(stages.block(begin))...);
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
  Kernel<formulas::name<kAny, T>, formulas::name<scales ? kModerate : kAny, T>>
#define SAFEFFT_ENTRY(name, scales)                                                              \
  {#name, SAFEFFT_KERNEL(name, scales, float)::operands, SAFEFFT_KERNEL(name, scales, float)::run, \
   SAFEFFT_KERNEL(name, scales, double)::run},
  static const std::vector<PointwiseKernel> kernels = {SAFEFFT_POINTWISE_KERNELS(SAFEFFT_ENTRY)};
  return kernels;
}

}  // namespace safefft::cpu
