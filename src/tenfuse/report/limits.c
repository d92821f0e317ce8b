/* What one core can do at best. limits.py runs these on each thread at once. */
#include <stddef.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

/* Enough independent sums to hide the latency, and few enough for 16 registers. */
enum { SUMS = 12, BLOCK = 4 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

size_t operations_per_step(void) { return 2 * LANES * SUMS; }

float multiply_add(size_t steps, float factor, float term) {
    vector sums[SUMS];
#pragma GCC unroll 12
    for (int sum = 0; sum < SUMS; sum++) sums[sum] = (vector){0} + (float)sum;
    for (size_t step = 0; step < steps; step++) {
#pragma GCC unroll 12
        for (int sum = 0; sum < SUMS; sum++) sums[sum] = sums[sum] * factor + term;
    }
#pragma GCC unroll 12
    for (int sum = 1; sum < SUMS; sum++) sums[0] += sums[sum];
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) total += sums[0][lane];
    return total;
}

/* Read every vector of the source and write every vector of the target, evenly interleaved. */
float move(const vector *source, size_t source_bytes, vector *target, size_t target_bytes) {
    size_t reads = source_bytes / sizeof(vector), writes = target_bytes / sizeof(vector);
    size_t written = 0, credit = 0;
    vector values[BLOCK] = {{0}};
    for (size_t read = 0; read + BLOCK <= reads; read += BLOCK) {
#pragma GCC unroll 4
        for (int item = 0; item < BLOCK; item++) values[item] += source[read + item];
        for (credit += writes; credit >= reads && written + BLOCK <= writes; credit -= reads) {
#pragma GCC unroll 4
            for (int item = 0; item < BLOCK; item++) target[written++] = values[item];
        }
    }
    return (values[0] + values[1] + values[2] + values[3])[0];
}
