"""The back end for CUDA and OpenCL. A tile is a work-group, and its scratch is shared memory.

    region -> drafts -> tilings -> cost -> emit -> derive_barriers -> printer -> generate_gpu

Both languages get one schedule and one kernel body. They differ in `dialects` and two headers.
"""
