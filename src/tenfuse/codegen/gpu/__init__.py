"""Print GPU kernels as CUDA or OpenCL, and the C that launches them."""
