// Which rows count in which class, and with what weight.
#pragma once

#include "parallel.h"
#include "rows.h"
#include "scratch.h"

namespace hyp::cpu {
namespace {

struct Member {
  int64_t row;
  double weight;
};

// The smallest of a row's weights, or NaN if any is negative or not finite.
template <class T>
HYP_INLINE double floor_of(const T* weights, int classes) {
  Doubles floor = splat(weights[0]), poison{};
  for_vectors(classes, [&](int64_t j, auto n) HYP_LAMBDA {
    const Doubles w = load(weights + j, n);
    poison += 0 * w;
    if constexpr (std::is_same_v<decltype(n), Whole>) {
      floor = least(w, floor);
    } else {
      floor = first_lanes(n) ? least(w, floor) : floor;
    }
  });
  double lowest = floor[0];
  for (int lane = 1; lane < kLanes; ++lane) lowest = least(floor[lane], lowest);
  return lowest >= 0 ? lowest + total(poison) : NAN;
}

// visit(class, weight) for each weight above the row's smallest. Returns whether the row is valid.
template <class T, class Visit>
HYP_INLINE bool for_weights(const T* weights, int classes, Visit visit) {
  const double floor = floor_of(weights, classes);
  for_vectors(classes, [&](int64_t j, auto n) HYP_LAMBDA {
    for (unsigned lanes = lane_bits(load(weights + j, n) > floor); lanes; lanes &= lanes - 1) {
      const int k = j + __builtin_ctz(lanes);
      visit(k, weights[k] - floor);
    }
  });
  return floor == floor;
}

// visit(class, weight) for each class that the row counts in. Returns whether its label is valid.
template <class Visit>
HYP_INLINE bool for_classes(const Labels& labels, int64_t row, Visit visit) {
  const int64_t start = row * labels.classes;
  if (labels.dtype == Dtype::kFloat32)
    return for_weights(static_cast<const float*>(labels.data) + start, labels.classes, visit);
  if (labels.dtype == Dtype::kFloat64)
    return for_weights(static_cast<const double*>(labels.data) + start, labels.classes, visit);
  const int64_t label = labels.index(row);
  if (labels.counted(label)) visit(label, 1.0);
  return labels.valid(label);
}

// A counting sort of the batch by class. Each class keeps its rows in order, whatever the number of threads.
struct Roster {
  Member* members;  // class by class
  int64_t size = 0;
  bool valid = true;

  Roster(const Team& team, Scratch& scratch, const Labels& labels, int64_t rows, int64_t* counts) {
    // A thread owns a run of rows. It counts them by class, and later writes each where its count says.
    const int64_t cycles = rows * (labels.soft() ? 40 + labels.classes / 2 : 2);
    const int parts = cycles < Team::kLeastShared + 4 * labels.classes * team.threads ? 1 : team.threads;
    const int64_t stride = round_up(labels.classes + 1, 8), run = ceil_div(rows, parts);
    int64_t* cursors = scratch.zeros<int64_t>(parts * stride);  // a row's last entry counts bad labels
    const auto scan = [&](auto visit) {
      team.each(parts, cycles, [&](int64_t part) {
        int64_t* own = cursors + part * stride;
        for (int64_t row = part * run; row < least(rows, (part + 1) * run); ++row) {
          if (!for_classes(labels, row,
                           [&](int k, double weight) HYP_LAMBDA { visit(own[k], Member{row, weight}); })) {
            ++own[stride - 1];
          }
        }
      });
    };
    scan([](int64_t& count, Member) { ++count; });
    for (int part = 0; part < parts; ++part) valid &= cursors[part * stride + stride - 1] == 0;
    int64_t placed = 0;
    for (int k = 0; k < labels.classes; ++k) {
      const int64_t first = placed;
      for (int part = 0; part < parts; ++part) {
        const int64_t count = cursors[part * stride + k];
        cursors[part * stride + k] = placed;
        placed += count;
      }
      counts[k] = placed - first;
    }
    members = scratch.take<Member>(size = placed);
    scan([&](int64_t& cursor, Member member) { members[cursor++] = member; });
  }
};

}  // namespace
}  // namespace hyp::cpu
