// The CPU kernels, as the binding sees them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "../params.h"

namespace hyp::cpu {

// The builds that this processor can run, by name, fastest first.
std::vector<std::pair<std::string, const Kernels*>> supported_kernels();

// `wanted`, but 1 in a forked child, where the parent's OpenMP threads are gone and a team would hang.
int usable_threads(int wanted);

}  // namespace hyp::cpu
