// The emulator's scheduler. Built without the sanitizer, which cannot follow a change of stack.
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {
namespace {

constexpr int kWarp = 32, kMostThreads = 1024, kStackBytes = 64 << 10;

enum class Stop { kExchange, kBarrier, kDone };

struct Fiber {
  void* resume[5];
  Stop stop;
  std::vector<char> stack;
};

Fiber fibers[kMostThreads];
void* scheduler[5];
const std::function<void()>* kernel;
const char* failure;
uint64_t brought[kWarp], exchanged[kWarp];
long launches;

// The builtins make no system call, unlike swapcontext, and must not meet in one function.
__attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void switch_to(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void pause(Stop stop) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stop = stop;
  switch_to(fiber.resume, scheduler);
}

void live() {
  for (;;) {
    pause(Stop::kDone);
    (*kernel)();
  }
}

__attribute__((noipa)) void create(int thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  fiber.stack.resize(kStackBytes + thread % 64 * 64);  // staggered, or all stacks share a few cache sets
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  makecontext(&context, live, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs a warp to its next barrier or its end.
Stop run_warp(int first, bool downwards) {
  for (;;) {
    for (int n = 0; n < kWarp; ++n) {
      threadIdx.x = first + (downwards ? kWarp - 1 - n : n);
      switch_to(scheduler, fibers[threadIdx.x].resume);
    }
    const auto stopped = [&](Stop stop) {
      return std::count_if(fibers + first, fibers + first + kWarp,
                           [&](const Fiber& f) { return f.stop == stop; });
    };
    if (stopped(fibers[first].stop) != kWarp) std::abort();  // the lanes of a warp wait for different things
    if (fibers[first].stop != Stop::kExchange) return fibers[first].stop;
    std::copy_n(brought, kWarp, exchanged);
  }
}

void run_block(bool downwards) {
  const int warps = blockDim.x / kWarp;
  for (int done = 0; done < warps;) {
    for (int n = 0; n < warps; ++n)
      done += run_warp((downwards ? warps - 1 - n : n) * kWarp, downwards) == Stop::kDone;
    if (done % warps) std::abort();  // some warps have left, and others wait for them at a barrier
  }
}

}  // namespace

void fail(const char* reason) { failure = reason; }

const uint64_t* exchange(uint64_t value) {
  brought[threadIdx.x % kWarp] = value;
  pause(Stop::kExchange);
  return exchanged;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim, blockDim = config.blockDim;
  if (blockDim.x % kWarp || blockDim.x > kMostThreads || gridDim.y > 65535)
    return "invalid configuration argument";
  for (unsigned t = 0; t < blockDim.x; ++t) {
    if (fibers[t].stack.empty()) create(t);
  }
  kernel = &thread, failure = nullptr;
  std::mt19937 random(++launches);
  std::vector<int64_t> blocks(int64_t{gridDim.x} * gridDim.y);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), random);
  for (const int64_t block : blocks) {
    blockIdx = {block % gridDim.x, block / gridDim.x};
    run_block(random() % 2);
  }
  return failure;
}

}  // namespace shim

void __syncthreads() { shim::pause(shim::Stop::kBarrier); }

extern "C" __attribute__((visibility("default"))) long shim_launches() { return shim::launches; }
