// The one XLA custom call through which every kernel is reached.

#include "xla/ffi/api/ffi.h"

#include <new>
#include <string>

#include "ffi_version.h"
#include "handlers/call.h"

namespace jaxpool {
namespace {

namespace ffi = xla::ffi;

Array array_of(ffi::AnyBuffer buffer) {
  const auto type = buffer.element_type();
  return {buffer.untyped_data(), Index(buffer.element_count()),
          type == ffi::DataType::F32   ? Type::kFloat
          : type == ffi::DataType::S32 ? Type::kInt
          : type == ffi::DataType::U8  ? Type::kByte
                                       : Type::kOther};
}

class XlaCall : public Call {
 public:
  XlaCall(ffi::ThreadPool& pool, ffi::RemainingArgs args, ffi::RemainingRets rets,
          ffi::Dictionary attributes)
      : Call({pool.num_threads(), [&](std::function<void()> f) { pool.Schedule(std::move(f)); }}),
        attributes_(attributes) {
    for (size_t n = 0; n < args.size(); ++n)
      operands.push_back(array_of(args.get<ffi::AnyBuffer>(n).value()));
    for (size_t n = 0; n < rets.size(); ++n)
      results.push_back(array_of(*rets.get<ffi::AnyBuffer>(n).value()));
  }

  std::string_view text(std::string_view name) const override {
    return get<std::string_view>(name);
  }

  Numbers numbers(std::string_view name) const override {
    const auto span = get<ffi::Span<const int64_t>>(name);
    return {span.begin(), Index(span.size())};
  }

 private:
  template <class T>
  T get(std::string_view name) const {
    const auto found = attributes_.get<T>(name);
    require(found.has_value(), "an attribute is missing");
    return found.value();
  }

  ffi::Dictionary attributes_;
};

ffi::Error call(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets rets,
                ffi::Dictionary attributes) {
  try {
    XlaCall call(pool, args, rets, attributes);
    attributes.contains("arena") ? handle_in_arena(call) : handle(call);
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return {ffi::ErrorCode::kInvalidArgument, std::string("jaxpool kernel: ") + error.what()};
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "jaxpool kernel: out of memory"};
  }
}

}  // namespace

JAXPOOL_HANDLER(jaxpool_call, call,
                ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs())

}  // namespace jaxpool
