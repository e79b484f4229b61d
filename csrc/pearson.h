// Pearson's correlation of distances d with tree distances t, its derivative, and when it is undefined.
#pragma once

#include <math.h>

#include "params.h"

namespace hyp {

constexpr double kFlat = 1e-6;  // a relative spread this small is float32 rounding

// Central moments of a set of pairs. Sets merge without cancellation (Chan, Golub and LeVeque, 1979).
struct Moments {
  double pairs, mean_d, mean_t;
  double dd, tt, dt;       // sums of products of deviations
  double widest;           // the largest gap
  double nodes;            // how many nodes the pairs are among
  double chain_variation;  // a pair of chains enters at its mean t; this restores the variance about it

  HYP_INLINE void merge(const Moments& other) {
    const double total = pairs + other.pairs, share = total > 0 ? other.pairs / total : 0;
    const double d = other.mean_d - mean_d, t = other.mean_t - mean_t, cross = pairs * share;
    dd += other.dd + cross * d * d;
    tt += other.tt + cross * t * t;
    dt += other.dt + cross * d * t;
    mean_d += share * d;
    mean_t += share * t;
    pairs = total;
    widest = most(widest, other.widest);
    nodes += other.nodes;
    chain_variation += other.chain_variation;
  }
};

// Sums over pairs, about a pivot: one of the pairs, so that a small spread of large distances survives.
template <class T>
struct PairSums {
  T pairs, d, t, dd, tt, dt, widest;

  HYP_INLINE void add(T count, T gap, T from_pivot_d, T from_pivot_t) {
    const T all_d = count * from_pivot_d, all_t = count * from_pivot_t;
    pairs += count;
    d += all_d;
    t += all_t;
    dd += all_d * from_pivot_d;
    tt += all_t * from_pivot_t;
    dt += all_d * from_pivot_t;
    widest = most(count > 0 ? gap : T{}, widest);
  }

  HYP_INLINE Moments moments(double pivot_d, double pivot_t) const {
    if (pairs == 0) return {};
    const double off_d = d / pairs, off_t = t / pairs;
    return {
        pairs, pivot_d + off_d, pivot_t + off_t, dd - d * off_d, tt - t * off_t, dt - d * off_t, widest, 0,
        0};
  }
};

// All zero where the correlation is undefined. Gaps are in units of the largest prototype.
struct Pearson {
  bool defined;
  double r, mean_d, mean_t, by_d, by_t;

  HYP_INLINE static Pearson of(const Moments& m) {
    const double tt = m.tt + m.nodes * m.chain_variation, floor = kFlat * kFlat * m.pairs;
    const bool defined = m.nodes >= 3 && m.widest > kFlat * kFlat && m.dd > floor * m.mean_d * m.mean_d &&
                         tt > floor * m.mean_t * m.mean_t;
    if (!defined) return {};
    const double by_t = 1 / (sqrt(m.dd) * sqrt(tt)), r = m.dt * by_t;
    return {true, r, m.mean_d, m.mean_t, -r / m.dd, by_t};
  }

  // The derivative of r by one pair's distance.
  template <class T>
  HYP_INLINE T slope(T d, T t) const {
    return by_t * (t - mean_t) + by_d * (d - mean_d);
  }
};

}  // namespace hyp
