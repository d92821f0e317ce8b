/* What is particular to OpenCL C 1.2. */

/* A value that two nests both compute must round alike in both. */
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#define TF_INLINE static inline
#define TF_GLOBAL __global
#define TF_LOCAL __local
#define TF_THREAD ((i64)get_local_id(0))
#define TF_GROUP ((i64)get_group_id(0))
#define TF_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define TF_FULL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define TF_MAGNITUDE(T, a) (T)abs(a)
#define TF_CLAIM(flag) (atomic_cmpxchg((volatile __global int *)(flag), 0, 1) == 0)

/* OpenCL has no addresses that a host could compute with. Ours are the number of one of three
 * buffers, in the top byte, and an offset into it. */
#define TF_BUFFERS __global char *weights, __global char *workspace, __global char *ports
#define TF_ADDRESS(address) \
  (((address) >> 56 == 0 ? weights : (address) >> 56 == 1 ? workspace : ports) + \
   ((address) & 0xffffffffffffffL))

TF_INLINE float tf_widen_f16(u16 from) { return vload_half(0, (const half *)&from); }

#define TF_NARROW(S) \
  TF_INLINE u16 tf_narrow_##S##_f16(S from) { \
    u16 to; \
    vstore_half_rte(from, 0, (half *)&to); \
    return to; \
  }
#define TF_NARROW_f32 TF_NARROW(f32)
#define TF_NARROW_f64 TF_NARROW(f64)
