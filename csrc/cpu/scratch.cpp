#include "scratch.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

namespace hyp::cpu {
namespace {

constexpr size_t kLine = 64, kPage = 4096, kLarge = 4 << 20;
constexpr size_t kMostKept = 192 << 20;  // a call that needs more faults the rest in

struct Free {
  void operator()(char* block) const { std::free(block); }
};
using Block = std::unique_ptr<char, Free>;

Block allocate_block(size_t bytes) {
  Block block(static_cast<char*>(std::aligned_alloc(kLine, bytes)));
  if (!block) throw std::bad_alloc();
  prefer_huge_pages(block.get(), bytes);
  return block;
}

struct Arena {
  Block kept;
  size_t capacity = 0, used = 0, wanted = 0;
  std::vector<Block> overflows;  // what did not fit in `kept` during this call
};
thread_local Arena arena;

}  // namespace

Scratch::Scratch() : used_before_(arena.used), overflows_before_(arena.overflows.size()) {
  if (arena.used == 0 && arena.capacity < least(arena.wanted, kMostKept)) {
    // With room to spare, as the next batch holds other classes. Pages that are never touched cost nothing.
    const size_t capacity = least<size_t>(round_up(arena.wanted * 5 / 4, kLine), kMostKept);
    arena.kept = allocate_block(capacity);
    arena.capacity = capacity;
  }
}

Scratch::~Scratch() {
  arena.used = used_before_;
  arena.overflows.resize(overflows_before_);
}

void* Scratch::take_bytes(size_t bytes) {
  bytes = round_up(bytes + 1, kLine);
  const size_t start = arena.used;
  arena.used += bytes;
  arena.wanted = most(arena.wanted, arena.used);
  if (arena.used <= arena.capacity) return arena.kept.get() + start;
  return arena.overflows.emplace_back(allocate_block(bytes)).get();
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < kLarge) return;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(data), first_page = round_up(begin, kPage);
  madvise(reinterpret_cast<void*>(first_page), (begin + bytes - first_page) / kPage * kPage, MADV_HUGEPAGE);
#endif
}

}  // namespace hyp::cpu
