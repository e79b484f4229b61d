// A batch's points in depth-first order, their sums up the tree, and their gradients back down it.
#pragma once

// clang-format off
#include "rows.h"
#include "../points.h"
// clang-format on
#include "parallel.h"
#include "product.h"
#include "scratch.h"

namespace hyp::cpu {
namespace {

// Point 0 has the root's sum. A point with one class and nothing under it uses that class's row as it is.
class Plan {
 public:
  int count = 0;
  int* node;
  Chain* chain;
  const double** sum;  // the space part
  SumShape* shape;

  Plan(const Team& team, Scratch& scratch, const ClassSums& pooled, const Tree& tree,
       const Objective& objective)
      : team_(team), pooled_(pooled) {
    find_points(scratch, tree, objective);
    sum_up(scratch);
  }

  // own(p, space) writes point p's own gradient as a SumGradient's `dpoint`, and returns that SumGradient.
  // A class's gradient is the total over the points at or above it.
  template <class Own>
  void descend(Scratch& scratch, double* dsums, Own own) const {
    const int64_t dim = pooled_.dim, stride = round_up(1 + dim, 8);
    ClassSums out = pooled_;
    out.sums = dsums;
    double **row = scratch.take<double*>(count), *spare = scratch.take<double>(inner_count_ * stride + 8);
    for (int p = 0; p < count; ++p) row[p] = slot_[p] >= 0 ? out.row(slot_[p]) : nullptr;
    for (int i = 0; i < inner_count_; ++i) row[inner_[i]] = spare + i * stride + 7;  // aligns the space part

    const auto finish = [&](int p, const double* above) HYP_LAMBDA {
      double* to = row[p];
      const SumGradient g = own(p, to + 1);
      const double inverse = inverse_norm(shape[p].norm), *s = sum[p];
      to[0] = g.time + (above ? above[0] : 0);
      for_vectors(dim, [=](int64_t j, auto n) HYP_LAMBDA {
        const Doubles mine = g.across * load(to + 1 + j, n) + g.along * (inverse * load(s + j, n));
        store(to + 1 + j, above ? mine + load(above + 1 + j, n) : mine, n);
      });
    };
    team_.each(inner_count_, 150 + dim, [&](int64_t i) { finish(inner_[i], nullptr); });
    for (int i = 1; i < inner_count_; ++i) row[inner_[i]][0] += row[above_[inner_[i]]][0];
    team_.columns(dim, inner_count_, [&](int64_t first, int64_t width) {
      for (int i = 1; i < inner_count_; ++i)
        add_row(row[inner_[i]] + 1 + first, row[above_[inner_[i]]] + 1 + first, width);
    });
    team_.each(class_count_, 150 + dim, [&](int64_t i) {
      const auto [slot, p] = classes_[i];
      if (slot_[p] < 0) {
        __builtin_memcpy(out.row(slot), row[p], (1 + dim) * sizeof(double));
      } else {
        finish(p, p ? row[above_[p]] : nullptr);
      }
    });
  }

 private:
  struct Pooled {
    int slot, point;  // a class's row of the sums, and the nearest point at or above it
  };

  void find_points(Scratch& scratch, const Tree& tree, const Objective& objective) {
    int64_t* rows = scratch.zeros<int64_t>(tree.nodes);
    int *present = scratch.take<int>(tree.nodes), present_count = 0;  // deepest first
    for (int k = 0; k < tree.classes; ++k) {
      if (pooled_.counts[k]) rows[tree.class_nodes[k]] = pooled_.counts[k];
    }
    for (int v = tree.nodes - 1; v >= 0; --v) {
      if (rows[v] == 0) continue;
      present[present_count++] = v;
      if (v) rows[tree.parents[v]] += rows[v];
    }
    const auto rows_under = [rows](int v) { return rows[v]; };
    const Census<decltype(rows_under)> census{tree, objective, pooled_.counts, rows_under};

    node = scratch.take<int>(present_count);
    chain = scratch.take<Chain>(present_count);
    above_ = scratch.take<int>(present_count);
    slot_ = scratch.take<int>(present_count);
    classes_ = scratch.take<Pooled>(present_count);
    int* nearest = scratch.take<int>(tree.nodes);  // the point at or above a node
    for (int i = present_count - 1; i >= 0; --i) {
      const int v = present[i], parent = v ? nearest[tree.parents[v]] : -1;
      // A child with all of v's rows is the next node present.
      const bool absorbed =
          i > 0 && tree.parents[present[i - 1]] == v && census.absorbs_parent(present[i - 1]);
      const bool is_point = census.is_point(v, absorbed), is_class = census.has_own_rows(v);
      const int slot = is_class ? pooled_.slots[tree.node_classes[v]] : -1;
      nearest[v] = is_point ? count : parent;
      if (parent >= 0 && (is_point || is_class)) slot_[parent] = -1;
      if (is_class) classes_[class_count_++] = {slot, nearest[v]};
      if (!is_point) continue;
      node[count] = v;
      chain[count] = census.chain_from(v);
      above_[count] = parent;
      slot_[count++] = slot;
    }
    inner_ = scratch.take<int>(count);
    for (int p = 0; p < count; ++p) {
      if (slot_[p] < 0) inner_[inner_count_++] = p;
    }
  }

  // A thread owns a range of columns of every sum, and then a run of points.
  void sum_up(Scratch& scratch) {
    const int64_t dim = pooled_.dim, stride = round_up(dim, 8);
    sum = scratch.take<const double*>(count);
    shape = scratch.zeros<SumShape>(count + 1);  // an empty batch has a root of time 0
    double **total = scratch.take<double*>(count), *spare = scratch.take<double>(inner_count_ * stride);
    for (int i = 0; i < inner_count_; ++i) total[inner_[i]] = spare + i * stride;
    for (int p = 0; p < count; ++p) sum[p] = slot_[p] >= 0 ? pooled_.row(slot_[p]) + 1 : total[p];

    // Each addition as (to, from), children before their parents.
    struct Addition {
      double* to;
      const double* from;
      bool fresh;
    };
    Addition *additions = scratch.take<Addition>(class_count_ + inner_count_), *end = additions;
    const auto add = [&](int p, const double* from, double time) {
      *end++ = {total[p], from, shape[p].norm == 0};
      shape[p] = {shape[p].time + time, 1};
    };
    for (int i = 0; i < class_count_; ++i) {
      const auto [slot, p] = classes_[i];
      const double* row = pooled_.row(slot);
      if (slot_[p] >= 0) shape[p].time = row[0];
      if (slot_[p] < 0 || p > 0) add(slot_[p] < 0 ? p : above_[p], row + 1, row[0]);
    }
    for (int i = inner_count_ - 1; i > 0; --i)
      add(above_[inner_[i]], total[inner_[i]], shape[inner_[i]].time);
    team_.columns(dim, end - additions, [&](int64_t first, int64_t width) {
      for (const Addition* a = additions; a < end; ++a) {
        if (a->fresh) zero_row(a->to + first, width);
        add_row(a->to + first, a->from + first, width);
      }
    });
    team_.each(count, 30 + dim / 4, [&](int64_t p) { shape[p].norm = norm(sum[p], dim); });
  }

  const Team& team_;
  const ClassSums& pooled_;
  int* above_;  // the next point up
  int* slot_;   // the one class that a point is, or -1 for an inner point, which has a sum of its own
  int *inner_, inner_count_ = 0;
  Pooled* classes_;
  int class_count_ = 0;
};

}  // namespace
}  // namespace hyp::cpu
