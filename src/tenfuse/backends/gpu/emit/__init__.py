"""Turn a GPU plan into loops that every thread of a work-group runs.

    emit_kernel("k0", plan, group)   ->   a Kernel, and the weights to pack

No barrier is placed here, and no vector: `derive_barriers` and `vectorize` find them.
"""
