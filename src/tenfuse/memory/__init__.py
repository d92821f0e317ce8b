"""Which blocks share bytes: in each kernel's scratch, and in the workspace between kernels."""
