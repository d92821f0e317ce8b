"""The host program: it checks sizes, places buffers and launches kernels, on any device."""
