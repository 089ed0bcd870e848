"""The CUDA kernels in `src`, their launcher, and the methods that call them."""
