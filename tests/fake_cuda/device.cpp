// Gives torch's CPU build a "cuda" device whose memory is the host's, and whose kernels are the
// CPU's. Like the real one, it refuses an operator whose tensors lie on different devices.

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <cstring>
#include <set>

namespace {

using at::Tensor;
using std::optional;
const c10::Device gpu(c10::kCUDA, 0);
const c10::DispatchKeySet gpu_keys(c10::DispatchKey::CUDA);

// Fresh memory holds NaN, so that reading it before writing it shows.
struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    if (data) std::memset(data, 0xff, bytes);
    return {data, data, &c10::free_cpu, gpu};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;

Tensor empty(at::IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout>,
             optional<at::Device>, optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, gpu_keys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<at::ScalarType> dtype,
                     optional<at::Layout>, optional<at::Device>, optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, gpu_keys,
                                           c10::dtype_or_default(dtype));
}

// The same memory, as a CPU tensor.
Tensor on_host(const Tensor& x) {
  return x.is_cpu() ? x : at::from_blob(x.data_ptr(), x.sizes(), x.strides(), x.options().device(at::kCPU));
}

Tensor& copy(Tensor& to, const Tensor& from, bool) {
  if (to.numel()) on_host(to).copy_(on_host(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  Tensor resized = to.resize_(from.sizes());
  return copy(resized, from, false);
}

// A single number may stay on the CPU, and so may the indices of these operators.
void require_one_device(const c10::OperatorHandle& op, at::ArrayRef<c10::IValue> arguments) {
  static const std::set<std::string> indexing{"aten::index", "aten::_index_put_impl_"};
  for (const auto& argument : arguments) {
    bool strays = argument.isTensor() && argument.toTensor().defined() &&
                  argument.toTensor().is_cpu() && argument.toTensor().dim();
    if (argument.isList() && !indexing.count(op.schema().name()))
      for (const auto& item : argument.toListRef()) strays |= item.isTensor() && item.toTensor().is_cpu();
    TORCH_CHECK(!strays, "Expected all tensors to be on the same device in ", op.schema().name());
  }
}

void any_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const std::set<std::string> on_metadata{"aten::resize_", "aten::set_", "aten::_local_scalar_dense"};
  const auto& schema = op.schema();
  require_one_device(op, torch::jit::last(stack, schema.arguments().size()));
  const auto* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  if ((alias && !alias->isWrite()) || on_metadata.count(schema.name()))
    op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
  else
    at::native::cpu_fallback(op, stack);
}

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return gpu; }
  c10::Device exchangeDevice(c10::Device) const override { return gpu; }
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, gpu); }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};

}  // namespace

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) { c10::SetAllocator(kCUDA, &allocator); }
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
C10_REGISTER_GUARD_IMPL(CUDA, Guard);
}  // namespace at

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&any_operator>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  // Without this, the dispatcher would prefer a generic formula that has other rules for types.
  library.impl("native_layer_norm", torch::CppFunction::makeFromBoxedFunction<&any_operator>());
}
