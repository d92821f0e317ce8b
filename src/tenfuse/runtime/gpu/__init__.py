"""Run a model's kernels on a CUDA or OpenCL device. A driver is imported only when it is used.

    executable -> launcher -> the host program in C -> the driver

`device` says what a driver must offer, `cuda` and `opencl` offer it, and `arrays` lie on either.
"""
