// A change of model and its gradient. A thread owns a run of rows.
#pragma once

#include "parallel.h"
#include "rows.h"
#include "scratch.h"

namespace hyp::cpu {
namespace {

void remap(const Context& context, const Matrix& x, const Space& space, Model target, const Matrix& upstream,
           const Matrix& out) {
  const RowMap map(space);
  const double scale = map.scale();
  with_element_type(x.dtype, [&](auto element) {
    using T = decltype(element);
    prefer_huge_pages(out.data, x.rows * x.cols * sizeof(T));
    Team{context.threads}.each(x.rows, 100 + x.cols / 2, [&](int64_t i) {
      const T* row = x.row<T>(i);
      T* result = out.row<T>(i);
      if (upstream.data) {
        const auto rule = [&](double length, double along) {
          return map.remap(length, scale, target).pull_back(0, along);
        };
        pull_back_row(row, upstream.row<T>(i), x.cols, rule, result);
      } else {
        const double gain = map.remap(norm(row, x.cols), scale, target).gain;
        for_vectors(x.cols,
                    [=](int64_t j, auto n) HYP_LAMBDA { store(result + j, gain * load(row + j, n), n); });
      }
    });
  });
}

}  // namespace
}  // namespace hyp::cpu
