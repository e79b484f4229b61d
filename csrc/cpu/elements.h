// Loads and stores of any float type, whole or in part, as vectors of doubles.
#pragma once

#include "simd.h"

namespace hyp::cpu {
namespace {

enum class BFloat16 : uint16_t {};
enum class Float16 : uint16_t {};

// body(T{}) for the element type of a dtype.
template <class Body>
void with_element_type(Dtype dtype, Body body) {
  if (dtype == Dtype::kFloat32) return body(float{});
  if (dtype == Dtype::kFloat64) return body(double{});
  if (dtype == Dtype::kBFloat16) return body(BFloat16{});
  return body(Float16{});
}

// How many lanes a load or store covers: Whole, or an int at the end of a row. The others read as 0.
struct Whole {};

template <class V>
HYP_INLINE V load_bytes(const void* from, Whole) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
HYP_INLINE void store_bytes(void* to, V v, Whole) {
  __builtin_memcpy(to, &v, sizeof v);
}

template <class V>
HYP_INLINE V load_bytes(const void* from, int lanes) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return bit_cast<V>(_mm512_maskz_loadu_pd((1 << lanes) - 1, from));
  if constexpr (sizeof(V) == 32) return bit_cast<V>(_mm256_maskz_loadu_ps((1 << lanes) - 1, from));
  if constexpr (sizeof(V) == 16) return bit_cast<V>(_mm_maskz_loadu_epi16((1 << lanes) - 1, from));
#else
  V v{};
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < lanes) v[i] = static_cast<const std::decay_t<decltype(v[0])>*>(from)[i];
  }
  return v;
#endif
}

template <class V>
HYP_INLINE void store_bytes(void* to, V v, int lanes) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) _mm512_mask_storeu_pd(to, (1 << lanes) - 1, bit_cast<__m512d>(v));
  if constexpr (sizeof(V) == 32) _mm256_mask_storeu_ps(to, (1 << lanes) - 1, bit_cast<__m256>(v));
  if constexpr (sizeof(V) == 16) _mm_mask_storeu_epi16(to, (1 << lanes) - 1, bit_cast<__m128i>(v));
#else
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < lanes) static_cast<std::decay_t<decltype(v[0])>*>(to)[i] = v[i];
  }
#endif
}

using Floats = Vector<float, kLanes>;
using Words = Vector<uint32_t, kLanes>;
using Halves = Vector<uint16_t, kLanes>;

// GCC splits the portable conversions in two, hence the intrinsics.
HYP_INLINE Doubles widen(Floats x) {
#if defined(__AVX512F__)
  return _mm512_cvtps_pd(x);
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(x);
#else
  return __builtin_convertvector(x, Doubles);
#endif
}

HYP_INLINE Floats from_bfloat16(Halves x) {
#ifdef __AVX512F__  // one shuffle puts each in the upper half of a float
  const __m256i places = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080,
                                           0x0b0a8080, 0x0d0c8080, 0x0f0e8080);
  return bit_cast<Floats>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bit_cast<__m128i>(x)), places));
#else
  return bit_cast<Floats>(__builtin_convertvector(x, Words) << 16);
#endif
}

HYP_INLINE Halves to_bfloat16(Doubles x) {
#ifdef __AVX512F__  // Veltkamp's split rounds x to its first 8 bits; the intrinsic keeps the product unfused
  const Doubles large = _mm512_mul_round_pd(x, splat(0x1p45 + 1), _MM_FROUND_NO_EXC),
                rounded = large - (large - x);
  const __m256i upper_halves = _mm256_setr_epi16(1, 3, 5, 7, 9, 11, 13, 15, 0, 0, 0, 0, 0, 0, 0, 0);
  return bit_cast<Halves>(_mm256_castsi256_si128(
      _mm256_permutexvar_epi16(upper_halves, bit_cast<__m256i>(_mm512_cvtpd_ps(rounded)))));
#else  // to nearest even; the carry must not turn a NaN into a number
  const Floats floats = __builtin_convertvector(x, Floats);
  const Words bits = bit_cast<Words>(floats);
  return __builtin_convertvector((floats == floats ? bits + 0x7fff + (bits >> 16 & 1) : bits) >> 16, Halves);
#endif
}

HYP_INLINE Floats from_float16(Halves x) {
#if defined(__AVX512F__)
  return _mm256_cvtph_ps(bit_cast<__m128i>(x));
#elif defined(__AVX2__)
  return _mm_cvtph_ps(_mm_cvtsi64_si128(bit_cast<int64_t>(x)));
#else  // move the fields into place, and let a product correct the exponent's bias
  const Words bits = __builtin_convertvector(x, Words), fields = (bits & 0x7fff) << 13;
  const Words finite = bit_cast<Words>(bit_cast<Floats>(fields) * 0x1p112f);
  return bit_cast<Floats>((fields >= 0x0f800000 ? fields | 0x7f800000 : finite) | (bits & 0x8000) << 16);
#endif
}

HYP_INLINE Halves to_float16(Floats x) {
#if defined(__AVX512F__)
  return bit_cast<Halves>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return bit_cast<Halves>(_mm_cvtsi128_si64(_mm_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)));
#else  // adding 1/2 rounds a subnormal into the last bits
  const Words bits = bit_cast<Words>(x), size = bits & 0x7fffffff;
  const Words subnormal = bit_cast<Words>(bit_cast<Floats>(size) + 0.5f) - 0x3f000000;
  const Words normal = least((size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13, Words{} + 0x7c00);
  const Words unsigned_bits = size > 0x7f800000 ? Words{} + 0x7e00 : size < 0x38800000 ? subnormal : normal;
  return __builtin_convertvector(unsigned_bits | (bits >> 16 & 0x8000), Halves);
#endif
}

template <class T, class Lanes = Whole>
HYP_INLINE Doubles load(const T* from, Lanes lanes = {}) {
  if constexpr (std::is_same_v<T, double>) return load_bytes<Doubles>(from, lanes);
  if constexpr (std::is_same_v<T, float>) return widen(load_bytes<Floats>(from, lanes));
  if constexpr (std::is_same_v<T, Float16>) return widen(from_float16(load_bytes<Halves>(from, lanes)));
  if constexpr (std::is_same_v<T, BFloat16>) return widen(from_bfloat16(load_bytes<Halves>(from, lanes)));
}

template <class T, class Lanes = Whole>
HYP_INLINE void store(T* to, Doubles x, Lanes lanes = {}) {
  [[maybe_unused]] const Floats floats = __builtin_convertvector(x, Floats);
  if constexpr (std::is_same_v<T, double>) store_bytes(to, x, lanes);
  if constexpr (std::is_same_v<T, float>) store_bytes(to, floats, lanes);
  if constexpr (std::is_same_v<T, Float16>) store_bytes(to, to_float16(floats), lanes);
  if constexpr (std::is_same_v<T, BFloat16>) store_bytes(to, to_bfloat16(x), lanes);
}

}  // namespace
}  // namespace hyp::cpu
