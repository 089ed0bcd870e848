// Handlers are built with the oldest headers of XLA's FFI, so that the oldest JAX takes them. XLA
// refuses versions that it has dropped, so they state the later one that Python has checked.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jaxpool {

inline int stated_version = XLA_FFI_API_MINOR;

inline XLA_FFI_Error* with_stated_version(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  XLA_FFI_Error* const error = handler(frame);
  if (auto* query = frame->extension_start; query && query->type == XLA_FFI_Extension_Metadata) {
    auto* const metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(query)->metadata;
    metadata->api_version.minor_version = stated_version;
  }
  return error;
}

}  // namespace jaxpool

#define JAXPOOL_EXPORT extern "C" __attribute__((visibility("default")))

JAXPOOL_EXPORT void jaxpool_state_version(int minor) { jaxpool::stated_version = minor; }

#define JAXPOOL_HANDLER(symbol, ...)                               \
  XLA_FFI_DEFINE_HANDLER(symbol##_as_built, __VA_ARGS__);          \
  JAXPOOL_EXPORT XLA_FFI_Error* symbol(XLA_FFI_CallFrame* frame) { \
    return jaxpool::with_stated_version(symbol##_as_built, frame); \
  }
