// Stands in for libcuda.so.1. Its image is a number, and its one kernel adds that to its input.
#include <atomic>
#include <cstdlib>

static std::atomic<int> loads;

extern "C" {

int loaded() { return loads; }

int cuGetErrorName(int status, const char** name) {
  *name = status == 200 ? "CUDA_ERROR_INVALID_IMAGE" : "CUDA_ERROR_INVALID_VALUE";
  return 0;
}

int cuLibraryLoadData(void** library, const char* image, void*, void*, unsigned, void*, void*,
                      unsigned) {
  if (!std::atoi(image)) return 200;
  *library = new int(std::atoi(image));
  ++loads;
  return 0;
}

int cuLibraryGetKernel(void** kernel, void* library, const char*) {
  *kernel = library;
  return 0;
}

int cuLaunchKernel(void* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, void*, void** parameters, void**) {
  if (threads > 1024) return 1;
  const float* x = *static_cast<float**>(parameters[0]);
  float* y = *static_cast<float**>(parameters[1]);
  for (unsigned n = 0; n < blocks * threads; ++n) y[n] = x[n] + *static_cast<int*>(kernel);
  return 0;
}
}
