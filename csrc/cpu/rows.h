// Rows of any float type and length, read and written as vectors of doubles.
#pragma once

// clang-format off
#include "simd.h"
#include "../geometry.h"
// clang-format on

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

// body(j, lanes) for each vector of a row.
template <class Body>
HYP_INLINE void for_vectors(int64_t dim, Body body) {
  int64_t j = 0;
  for (; j + kLanes <= dim; j += kLanes) body(j, Whole{});
  if (j < dim) body(j, static_cast<int>(dim - j));
}

// The sum of term(j, lanes) over a row, in four chains to hide the adder's latency.
template <class Term>
HYP_INLINE auto sum_vectors(int64_t dim, Term term) {
  decltype(term(0, Whole{})) a{}, b{}, c{}, d{};
  int64_t j = 0;
  for (; j + 4 * kLanes <= dim; j += 4 * kLanes) {
    a += term(j, Whole{});
    b += term(j + kLanes, Whole{});
    c += term(j + 2 * kLanes, Whole{});
    d += term(j + 3 * kLanes, Whole{});
  }
  if (j) (a += b) += (c += d);
  for_vectors(dim - j, [&](int64_t rest, auto lanes) HYP_LAMBDA { a += term(j + rest, lanes); });
  return a;
}

template <class A, class B>
HYP_INLINE double dot(const A* a, const B* b, int64_t dim) {
  return total(
      sum_vectors(dim, [=](int64_t j, auto n) HYP_LAMBDA { return load(a + j, n) * load(b + j, n); }));
}

template <class T>
__attribute__((noinline)) double scaled_squares(const T* x, int64_t dim, double k) {
  return total(sum_vectors(
      dim, [=](int64_t j, auto n) HYP_LAMBDA { return (k * load(x + j, n)) * (k * load(x + j, n)); }));
}

template <class T>
HYP_INLINE double norm(const T* x, int64_t dim, double squares) {
  return norm_from([=](double k) HYP_LAMBDA { return k == 1 ? squares : scaled_squares(x, dim, k); });
}

template <class T>
HYP_INLINE double norm(const T* x, int64_t dim) {
  return norm(x, dim, dot(x, x, dim));
}

// to += weight * from
HYP_INLINE void add_row(double* to, const double* from, int64_t dim, double weight = 1) {
  for_vectors(dim, [=](int64_t j, auto n)
                       HYP_LAMBDA { store(to + j, load(to + j, n) + weight * load(from + j, n), n); });
}

// to = factor * from
template <class From, class To>
HYP_INLINE void scale_row(const From* from, int64_t dim, double factor, To* to) {
  for_vectors(dim, [=](int64_t j, auto n) HYP_LAMBDA { store(to + j, factor * load(from + j, n), n); });
}

// Claims a row ahead of writing it. Stores to lines that another core has read would else wait for them one
// by one.
template <class T>
HYP_INLINE void claim_row(const T* row, int64_t dim) {
  for (int64_t j = 0; j < dim; j += 64 / sizeof(T)) __builtin_prefetch(row + j, 1);
}

template <class T>
HYP_INLINE void zero_row(T* row, int64_t dim) {
  __builtin_memset(row, 0, dim * sizeof(T));
}

constexpr int kRowsAtOnce = 4;

// The gradient of a radial map at the row x, for an upstream g, in two passes. Between them lies a long chain
// of scalar arithmetic, which callers overlap by taking several rows through each step.
template <class T, class G>
struct RowPullback {
  const T* x;
  const G* g;
  double length, inverse, along;  // |x|, its inverse, and <g, x / |x|>

  HYP_INLINE void measure(const T* row, const G* upstream, int64_t dim) {
    x = row, g = upstream;
    struct Products {
      Doubles xx, gx;
      HYP_INLINE Products& operator+=(const Products& other) { return xx += other.xx, gx += other.gx, *this; }
    };
    const Products sums = sum_vectors(dim, [x = x, g = g](int64_t j, auto n) HYP_LAMBDA {
      const Doubles v = load(x + j, n);
      return Products{v * v, load(g + j, n) * v};
    });
    length = norm(x, dim, total(sums.xx));
    inverse = inverse_norm(length);
    along = total(sums.gx) * inverse;
  }

  // Returns <dx, x>.
  HYP_INLINE double write(int64_t dim, Pullback back, T* dx) const {
    // Only for doubles can back.along * inverse leave the range.
    const double first = sizeof(T) == sizeof(double) ? inverse : 1;
    const double second = sizeof(T) == sizeof(double) ? back.along : back.along * inverse;
    for_vectors(dim, [=, x = x, g = g](int64_t j, auto n) HYP_LAMBDA {
      store(dx + j, back.across * load(g + j, n) + second * (first * load(x + j, n)), n);
    });
    return length * (back.across * along + back.along);
  }
};

}  // namespace
}  // namespace hyp::cpu
