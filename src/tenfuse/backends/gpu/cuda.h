/* What is particular to CUDA. It includes no header, since NVRTC comes without any. */
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define TF_INLINE static __device__ __forceinline__
#define TF_GLOBAL
#define TF_LOCAL
#define TF_THREAD ((i64)threadIdx.x)
#define TF_GROUP ((i64)blockIdx.x)
#define TF_BARRIER() __syncthreads()
#define TF_FULL_BARRIER() __syncthreads()
#define TF_CLAIM(flag) (atomicCAS((int *)(flag), 0, 1) == 0)
#define TF_ADDRESS(address) ((char *)(address))
#define TF_MAGNITUDE(T, a) (a > 0 ? a : tf_neg_##T(a))
#define TF_SHUFFLE(value, origin) __shfl_sync(0xffffffffu, value, (int)(origin) & 31)

extern __shared__ __align__(16) char tf_shared[];

TF_INLINE float tf_widen_f16(u16 from) {
  float to;
  asm("cvt.f32.f16 %0, %1;" : "=f"(to) : "h"(from));
  return to;
}

#define TF_NARROW(S, kind) \
  TF_INLINE u16 tf_narrow_##S##_f16(S from) { \
    u16 to; \
    asm("cvt.rn.f16." #S " %0, %1;" : "=h"(to) : kind(from)); \
    return to; \
  }
#define TF_NARROW_f32 TF_NARROW(f32, "f")
#define TF_NARROW_f64 TF_NARROW(f64, "d")
