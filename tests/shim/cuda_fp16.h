// float16, as the compiler has it (GCC 12, Clang 15).
#pragma once

using __half = _Float16;
