// It shows that kernels can be compiled, loaded and launched.
KERNEL(int* result) {
  if (threadIdx.x == 0) *result = kThreads;
}
