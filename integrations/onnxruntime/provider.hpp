// The execution provider of one session.
#pragma once

#include "part.hpp"

namespace stemk_ep {

constexpr const char* provider_name = "StemkExecutionProvider";

/// No exception may pass into ONNX Runtime.
template <class Action>
OrtStatus* as_status(const Action& action) noexcept try {
  action();
  return nullptr;
} catch (const Ort::Exception& error) {
  return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
} catch (const stemk::Error& error) {
  const bool is_callers = error.code() == stemk::ErrorCode::InvalidArgument ||
                          error.code() == stemk::ErrorCode::InvalidShape;
  return Ort::GetApi().CreateStatus(is_callers ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL, error.what());
} catch (const std::exception& error) {
  return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
} catch (const Declined& declined) {
  return Ort::GetApi().CreateStatus(ORT_EP_FAIL, declined.reason.c_str());
}

class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  struct Claim {
    std::vector<Recipe> recipes;
    bool ranks_can_change;
  };

  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* support);
  OrtNodeComputeInfo* compile(const Ort::ConstGraph& graph, const Ort::ConstNode& fused);
  void log(OrtLoggingLevel level, std::string_view message) const;

  Ort::Logger logger_;
  stemk::Precision precision_ = stemk::Precision::fp32;
  bool takes_all_ = false;
  std::optional<stemk::Context> context_;
  Constants copies_;
  std::map<std::size_t, Claim> claims_;  // By the least id of their nodes.
};

}
