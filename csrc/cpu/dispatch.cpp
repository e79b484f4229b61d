#include "dispatch.h"

#include <pthread.h>

namespace hyp::cpu {
namespace {

bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

int usable_threads(int wanted) { return forked ? 1 : wanted; }

#ifdef HYP_WITH_CPU
// kernels.cpp, compiled once for each instruction set.
extern const Kernels avx512_kernels, avx2_kernels, baseline_kernels;

std::vector<std::pair<std::string, const Kernels*>> supported_kernels() {
  std::vector<std::pair<std::string, const Kernels*>> builds;
#ifdef HYP_WITH_AVX
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    builds.emplace_back("avx512", &avx512_kernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    builds.emplace_back("avx2", &avx2_kernels);
#endif
  builds.emplace_back("baseline", &baseline_kernels);
  return builds;
}
#endif

}  // namespace hyp::cpu
