// Chebyshev fits, written by tools/fit_polynomials.py. Do not edit.
#pragma once

#include "scalar.h"

namespace safefft {

// atan(a) = a + a³·P(a²). On [0, 1], P is off by at most 2.0e-08, at 0.970.
SAFEFFT_INLINE float atan_polynomial(float x) {
  return horner(x, -3.333333135e-01f, 1.999973953e-01f, -1.427856833e-01f,
                1.103376448e-01f, -8.656880260e-02f, 6.250169128e-02f,
                -3.587153926e-02f, 1.350777131e-02f, -2.386997221e-03f);
}

// atan(a) = a + a³·P(a²). On [0, 1], P is off by at most 3.4e-17, at 0.995.
SAFEFFT_INLINE double atan_polynomial(double x) {
  return horner(x, -3.33333333333333315e-01, 1.99999999999995542e-01, -1.42857142856484043e-01,
                1.11111111072347987e-01, -9.09090896955740274e-02, 7.69230535467865517e-02,
                -6.66663643577769249e-02, 5.88207495637129429e-02, -5.26126573570945416e-02,
                4.75208677357665601e-02, -4.30811965533047098e-02, 3.87264021404263234e-02,
                -3.37501320016197343e-02, 2.75679422973446782e-02, -2.02387069863935141e-02,
                1.27561729076942978e-02, -6.57568334415169903e-03, 2.62297789190608921e-03,
                -7.51847252697382157e-04, 1.36872485314812196e-04, -1.18325054175556920e-05);
}

// sin(a) = a + a³·P(a²). On [0, 0.656], P is off by at most 5.0e-09, at 0.070.
SAFEFFT_INLINE float sin_polynomial(float x) {
  return horner(x, -1.666666716e-01f, 8.333331905e-03f, -1.983993134e-04f,
                2.723048055e-06f);
}

// sin(a) = a + a³·P(a²). On [0, 0.656], P is off by at most 9.8e-18, at 0.638.
SAFEFFT_INLINE double sin_polynomial(double x) {
  return horner(x, -1.66666666666666657e-01, 8.33333333333333148e-03, -1.98412698412633415e-04,
                2.75573192180410257e-06, -2.50521057956985373e-08, 1.60584645484036667e-10,
                -7.58286533703925809e-13);
}

// cos(a) = 1 + a²·P(a²). On [0, 0.656], P is off by at most 1.8e-09, at 0.574.
SAFEFFT_INLINE float cos_polynomial(float x) {
  return horner(x, -5.000000000e-01f, 4.166664556e-02f, -1.388741890e-03f,
                2.444244092e-05f);
}

// cos(a) = 1 + a²·P(a²). On [0, 0.656], P is off by at most 8.5e-19, at 0.626.
SAFEFFT_INLINE double cos_polynomial(double x) {
  return horner(x, -5.00000000000000000e-01, 4.16666666666666227e-02, -1.38888888888778479e-03,
                2.48015872914886360e-05, -2.75573148245519074e-07, 2.08757728236502210e-09,
                -1.13614906900449858e-11);
}

// log2((1 + a)/(1 − a)) = a·P(a²). On [0, 0.0296], P is off by at most 3.9e-08, at 0.030.
SAFEFFT_INLINE float log2_polynomial(float x) {
  return horner(x, 2.885390043e+00f, 9.617988467e-01f, 5.767114758e-01f,
                4.318183362e-01f);
}

// log2((1 + a)/(1 − a)) = a·P(a²). On [0, 0.0296], P is off by at most 4.2e-17, at 0.030.
SAFEFFT_INLINE double log2_polynomial(double x) {
  return horner(x, 2.88539008177792677e+00, 9.61796693925990209e-01, 5.77078016345209943e-01,
                4.12198585911079551e-01, 3.20598527433636815e-01, 2.62334758356769504e-01,
                2.20902242232282081e-01, 2.13772059223515665e-01);
}

// 2^x = 1 + x·P(x). On [-0.51, 0.51], P is off by at most 1.5e-08, at 0.510.
SAFEFFT_INLINE float exp2_polynomial(float x) {
  return horner(x, 6.931471825e-01f, 2.402265072e-01f, 5.550352857e-02f,
                9.618078358e-03f, 1.339318347e-03f, 1.545517152e-04f);
}

// 2^x = 1 + x·P(x). On [-0.51, 0.51], P is off by at most 2.8e-17, at -0.510.
SAFEFFT_INLINE double exp2_polynomial(double x) {
  return horner(x, 6.93147180559945286e-01, 2.40226506959100722e-01, 5.55041086648216386e-02,
                9.61812910762848035e-03, 1.33335581464026978e-03, 1.54035303933688667e-04,
                1.52527338462901747e-05, 1.32154868110484643e-06, 1.01780547018764798e-07,
                7.05489612322586603e-09, 4.45623366915796419e-10, 2.57313820676855053e-11);
}

}  // namespace safefft
