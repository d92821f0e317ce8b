/* The vector type Tv of each scalar type T. Every vector has TF_LANES lanes, whatever its element.
 *
 * Integers of 8 and 16 bits are held extended to 32, and 64-bit elements as two registers Tr. So
 * there are only two lane widths W, 32 and 64, and one kind of mask. 16-bit floats stay packed.
 */

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define TF_LANES 16
#define TF_LOW_LANES(F, x) F(0, x), F(1, x), F(2, x), F(3, x), F(4, x), F(5, x), F(6, x), F(7, x)
#define TF_HIGH_LANES(F, x) \
  F(8, x), F(9, x), F(10, x), F(11, x), F(12, x), F(13, x), F(14, x), F(15, x)
#define TF_EACH_STEP(S, ...) S(1, __VA_ARGS__) S(2, __VA_ARGS__) S(4, __VA_ARGS__) S(8, __VA_ARGS__)
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define TF_LANES 8
#define TF_LOW_LANES(F, x) F(0, x), F(1, x), F(2, x), F(3, x)
#define TF_HIGH_LANES(F, x) F(4, x), F(5, x), F(6, x), F(7, x)
#define TF_EACH_STEP(S, ...) S(1, __VA_ARGS__) S(2, __VA_ARGS__) S(4, __VA_ARGS__)
#elif defined(__x86_64__) || defined(__aarch64__)
#define TF_LANES 4
#define TF_LOW_LANES(F, x) F(0, x), F(1, x)
#define TF_HIGH_LANES(F, x) F(2, x), F(3, x)
#define TF_EACH_STEP(S, ...) S(1, __VA_ARGS__) S(2, __VA_ARGS__)
#else
#error "tenfuse kernels need x86-64 or 64-bit Arm"
#endif
#define TF_EACH_LANE(F, x) TF_LOW_LANES(F, x), TF_HIGH_LANES(F, x)
#if TF_LANES > 4 || defined(__aarch64__)
#define TF_HAS_FMA 1
#else
#define TF_HAS_FMA 0
#endif

#define TF_RARE static __attribute__((noinline, unused))
#define TF_VECTOR(bytes) __attribute__((vector_size(bytes)))

typedef char tf_bytes TF_VECTOR(TF_LANES);
typedef short tf_shorts TF_VECTOR(2 * TF_LANES);
typedef i32 i32r TF_VECTOR(4 * TF_LANES);
typedef u32 u32r TF_VECTOR(4 * TF_LANES);
typedef f32 f32r TF_VECTOR(4 * TF_LANES);
typedef long long i64r TF_VECTOR(4 * TF_LANES);
typedef unsigned long long u64r TF_VECTOR(4 * TF_LANES);
typedef f64 f64r TF_VECTOR(4 * TF_LANES);
typedef i32r i8r, i16r, i8v, i16v, i32v;
typedef u32r u8r, u16r, u8v, u16v, u32v;
typedef f32r f32v;
typedef tf_shorts f16v, bf16v;
typedef struct { i64r low, high; } i64v;
typedef struct { u64r low, high; } u64v;
typedef struct { f64r low, high; } f64v;

/* A vector of type T whose lane l is F(l, x). */
#define TF_BUILD_16(T, F, x) ((T##v){TF_EACH_LANE(F, x)})
#define TF_BUILD_32 TF_BUILD_16
#define TF_BUILD_64(T, F, x) ((T##v){{TF_LOW_LANES(F, x)}, {TF_HIGH_LANES(F, x)}})

/* Pick from the lanes of a followed by those of b. */
#ifdef __clang__
#define TF_SHUFFLE(W, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TF_SHUFFLE(W, a, b, ...) __builtin_shuffle(a, b, (i##W##r){__VA_ARGS__})
#endif
#define TF_SHUFFLE_32(a, b, F, x) TF_SHUFFLE(32, a, b, TF_EACH_LANE(F, x))
#define TF_INDEX_SAME(l, x) (x)
#define TF_INDEX_OWN(l, x) (l)
#define TF_INDEX_EVEN(l, x) (2 * l)
#define TF_INDEX_ZIP(l, half) (half * TF_LANES / 2 + l / 2 + l % 2 * TF_LANES)

/* The register of type R at an address with any alignment. */
#define TF_AT(R, p) (((struct __attribute__((packed, may_alias)) { R value; } *)(p))->value)

/* An assembly operand that may be read from memory. clang would spill to make it so. */
#ifdef __clang__
#define TF_SOURCE "v"
#else
#define TF_SOURCE "vm"
#endif

/* Define `To name(From)` as one x86 instruction. Assembly serves where the two compilers name a
 * builtin differently, since <immintrin.h> alone takes longer to compile than most kernels. */
#define TF_INSTRUCTION(name, To, From, constraint, text) \
  TF_INLINE To name(From a) { \
    To r; \
    __asm__(text : "=v"(r) : constraint(a)); \
    return r; \
  }

TF_INLINE void tf_prefetch(const void *p) { __builtin_prefetch(p, 0, 2); }
