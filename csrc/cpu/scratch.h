// Working memory for one call. Each calling thread keeps its block between calls, because faulting fresh
// pages in costs more than most kernels do.
#pragma once

#include "../params.h"

namespace hyp::cpu {

// Everything taken is released when the Scratch ends. They nest. Only the calling thread may take.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;

  // Uninitialised and aligned to a cache line.
  template <class T>
  HYP_INLINE T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  template <class T>
  HYP_INLINE T* zeros(int64_t count) {
    return static_cast<T*>(__builtin_memset(take<T>(count), 0, count * sizeof(T)));
  }

 private:
  void* take_bytes(size_t bytes);

  size_t used_before_, overflows_before_;
};

// Asks for huge pages under a large output that is about to be written for the first time.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace hyp::cpu
