// The tasks on vectors. A CPU works in double.
#pragma once

#include "../formulas/ratios.h"

namespace safefft::cpu {

template <class T>
using Vectors = vectors::Job<T, T>;
template <class T>
using ComplexVectors = vectors::Job<Complex<T>, T>;
template <class T>
using Ratios = vectors::RatioJob<T, double>;

template <class Stored, class T>
void over_vectors(const vectors::Job<Stored, T>& job);

// Measures and scores the pairs; or if there is a `grad`, takes that back.
template <class T>
void ratios(const Ratios<T>& job);

}  // namespace safefft::cpu
