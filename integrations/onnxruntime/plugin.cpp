// The library's two entry points, and the factory that offers the provider on the CPU.
#include <memory>

#include "provider.hpp"

namespace stemk_ep {
namespace {

struct Factory : OrtEpFactory {
  Factory() : OrtEpFactory{} {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "stemk"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return STEMK_VERSION; };
    GetSupportedDevices = offer_cpu;
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                  std::size_t, const OrtSessionOptions* options, const OrtLogger* logger,
                  OrtEp** provider) noexcept {
      return as_status([&] { *provider = std::make_unique<Provider>(options, logger).release(); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };

    // Tensors stay in ONNX Runtime's own memory.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept { return none(allocator); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return none(transfer);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

  template <class T>
  static OrtStatus* none(T** result) {
    *result = nullptr;
    return nullptr;
  }

  static OrtStatus* offer_cpu(OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                              std::size_t count, OrtEpDevice** offers, std::size_t room,
                              std::size_t* offered) noexcept {
    *offered = 0;
    for (const OrtHardwareDevice* device : std::span{devices, room > 0 ? count : 0}) {
      if (Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
      *offered = 1;
      return Ort::GetEpApi().CreateEpDevice(self, device, nullptr, nullptr, offers);
    }
    return nullptr;
  }
};

}
}

extern "C" {

[[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* /*name*/,
                                                            const OrtApiBase* base,
                                                            const OrtLogger* /*logger*/,
                                                            OrtEpFactory** factories,
                                                            std::size_t room, std::size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "stemk needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  return stemk_ep::as_status([&] {
    *count = room > 0 ? 1 : 0;
    if (room > 0) factories[0] = new stemk_ep::Factory;
  });
}

[[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<stemk_ep::Factory*>(factory);
  return nullptr;
}
}
