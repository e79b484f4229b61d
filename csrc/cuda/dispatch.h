// The CUDA kernels, as the binding sees them.
#pragma once

#include <string>

#include "../params.h"

namespace hyp::cuda {

extern const Kernels kKernels;

// Why the kernels cannot run on this device, or "". A driver too old for the build shows only here.
std::string obstacle(int device);

}  // namespace hyp::cuda
