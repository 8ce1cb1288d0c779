// Autograd asks CUDA for streams and a context whenever a tensor's device is cuda. These stand-ins answer.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/FakeGuardImpl.h>

namespace {
class WithoutContext final : public at::CUDAHooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return false; }
};
}  // namespace

extern "C" void replace_cuda() {
  static c10::impl::FakeGuardImpl<c10::DeviceType::CUDA> guard;
  static c10::impl::DeviceGuardImplRegistrar registered(c10::DeviceType::CUDA, &guard);
  // torch has no setter for its hooks, so the object is rebuilt where it lies.
  auto& hooks = const_cast<at::CUDAHooksInterface&>(at::detail::getCUDAHooks());
  ::new (static_cast<void*>(&hooks)) WithoutContext();
}
