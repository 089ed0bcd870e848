"""The C++ kernels in `src`, their loader, and the methods that call them."""
