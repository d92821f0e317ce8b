"""Run a model's kernels on a CUDA or OpenCL device. A driver is imported only when it is used."""
