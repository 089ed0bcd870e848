// Launches a compiled kernel from an XLA program. It needs no CUDA toolkit: it declares the few
// functions of the driver that it calls, and the program carries the kernel's image.

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "ffi_version.h"
#include "xla/ffi/api/ffi.h"

namespace jaxpool {
namespace {

namespace ffi = xla::ffi;

template <class Function>
Function* in_driver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver ? dlsym(driver, name) : nullptr;
  if (!function) throw std::runtime_error(std::string("the CUDA driver has no ") + name);
  return reinterpret_cast<Function*>(function);
}

void check(int status, const char* step) {
  if (status == 0) return;
  const char* name = "an unknown error";
  in_driver<int(int, const char**)>("cuGetErrorName")(status, &name);
  throw std::runtime_error(std::string(step) + " gave " + (name ? name : std::to_string(status)));
}

// A kernel of a library belongs to no device: the driver loads it into the context of each stream
// that launches it. An entry's name holds a hash of its image.
void* kernel_named(std::string_view entry, std::string_view image) {
  static std::mutex lock;
  static std::map<std::string, void*, std::less<>> kernels;
  const std::lock_guard held(lock);
  if (const auto found = kernels.find(entry); found != kernels.end()) return found->second;
  using Load = int(void**, const void*, void*, void*, unsigned, void*, void*, unsigned);
  const std::string name(entry), aligned(image);
  void *library, *kernel;
  check(in_driver<Load>("cuLibraryLoadData")(&library, aligned.c_str(), nullptr, nullptr, 0,
                                             nullptr, nullptr, 0),
        "loading");
  check(in_driver<int(void**, void*, const char*)>("cuLibraryGetKernel")(&kernel, library,
                                                                         name.c_str()),
        "loading");
  return kernels[name] = kernel;
}

// The kernel's parameters point at the operands, and then at the results.
ffi::Error launch(void* stream, ffi::RemainingArgs args, ffi::RemainingRets rets,
                  std::string_view image, std::string_view entry, int64_t blocks, int64_t threads) {
  std::vector<void*> arrays, parameters;
  for (size_t n = 0; n < args.size(); ++n)
    arrays.push_back(args.get<ffi::AnyBuffer>(n)->untyped_data());
  for (size_t n = 0; n < rets.size(); ++n)
    arrays.push_back((*rets.get<ffi::AnyBuffer>(n))->untyped_data());
  for (void*& array : arrays) parameters.push_back(&array);
  try {
    using Launch = int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       void*, void**, void**);
    static Launch* const start = in_driver<Launch>("cuLaunchKernel");
    check(start(kernel_named(entry, image), blocks, 1, 1, threads, 1, 1, 0, stream,
                parameters.data(), nullptr),
          "launching");
    return ffi::Error::Success();
  } catch (const std::runtime_error& error) {
    return ffi::Error::Internal(std::string(entry) + ": " + error.what());
  }
}

ffi::Error launch_without_stream(ffi::RemainingArgs args, ffi::RemainingRets rets,
                                 std::string_view image, std::string_view entry, int64_t blocks,
                                 int64_t threads) {
  return launch(nullptr, args, rets, image, entry, blocks, threads);
}

template <class Binding>
auto with_arguments(Binding binding) {
  return std::move(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("image")
      .template Attr<std::string_view>("entry")
      .template Attr<int64_t>("blocks")
      .template Attr<int64_t>("threads");
}

}  // namespace

JAXPOOL_HANDLER(jaxpool_launch, launch,
                with_arguments(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>()),
                {ffi::Traits::kCmdBufferCompatible})
// The tests call this from XLA's CPU platform, with a stand-in for the driver.
JAXPOOL_HANDLER(jaxpool_launch_from_host, launch_without_stream, with_arguments(ffi::Ffi::Bind()))

}  // namespace jaxpool
