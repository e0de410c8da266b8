// Makes and runs the sessions of one execution provider.
#pragma once

#include <mutex>

#include "stemk/backends/ort/model.hpp"
#include "stemk/backends/ort/provider.hpp"
#include "stemk/backends/thread_limit.hpp"

namespace stemk::inline STEMK_ABI::detail::ort {

using Session = Owned<OrtSession>;

struct Operand {
  const float* data;
  Shape shape;
};

/// Calls take turns: the sessions of a GPU's provider share its queue, and some do not guard it.
class Sessions {
 public:
  Sessions(const std::string& file, std::string_view request, int threads)
      : api_(file),
        provider_(api_, request),
        threads_(provider_.is_cpu() ? threads : 1),
        host_(api_.make(api_->ReleaseMemoryInfo, api_->CreateCpuMemoryInfo, OrtDeviceAllocator,
                        OrtMemTypeDefault)) {}

  [[nodiscard]] const Library& library() const { return api_; }
  [[nodiscard]] const ExecutionProvider& provider() const { return provider_; }

  /// It throws `Unsupported` unless the node is on the provider. The result must not outlive this
  /// object.
  std::unique_ptr<Session> open(const Message& model) {
    std::unique_lock lock{mutex_};
    Session session =
        api_.make(api_->ReleaseSession, api_->CreateSessionFromArray, api_.environment(),
                  model.bytes().data(), model.bytes().size(), options().get());
    require_placement(session.get());
    auto in_turn = [this, release = session.get_deleter()](OrtSession* owned) {
      std::unique_lock turn{mutex_, std::defer_lock};
      if (process_id() == process_) turn.lock();  // In a forked child, its holder may be gone.
      release(owned);
    };
    auto result = std::make_unique<Session>(nullptr, std::move(in_turn));
    result->reset(session.release());
    return result;
  }

  /// The inputs are the model's `x`, and its `w` if that is not constant.
  void run(const Session& session, std::initializer_list<Operand> inputs, const Operand& output) {
    const std::lock_guard lock{mutex_};
    std::vector<Owned<OrtValue>> owned;
    std::vector<const OrtValue*> values;
    for (const Operand& input : inputs) values.push_back(owned.emplace_back(wrap(input)).get());
    OrtValue* result = owned.emplace_back(wrap(output)).get();
    const char* const names[] = {"x", "w", "y"};
    api_.check(api_->Run(session.get(), nullptr, names, values.data(), values.size(), &names[2], 1,
                         &result));
  }

 private:
  [[nodiscard]] Owned<OrtSessionOptions> options() const {
    Owned<OrtSessionOptions> owned =
        api_.make(api_->ReleaseSessionOptions, api_->CreateSessionOptions);
    OrtSessionOptions* const options = owned.get();
    api_.check(api_->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
    api_.check(api_->SetIntraOpNumThreads(options, can_start_pool(threads_) ? threads_ : 1));
    // There are many sessions, so none may spin or hoard memory. DirectML refuses memory patterns.
    api_.check(api_->AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
    api_.check(api_->DisableCpuMemArena(options));
    api_.check(api_->DisableMemPattern(options));
    api_.check(
        api_->AddSessionConfigEntry(options, "session.record_ep_graph_assignment_info", "1"));
    provider_.add_to(options);
    return owned;
  }

  /// ONNX Runtime silently gives its CPU provider what another leaves.
  void require_placement(const OrtSession* session) const {
    const OrtEpAssignedSubgraph* const* parts = nullptr;
    std::size_t count = 0;
    api_.check(api_->Session_GetEpGraphAssignmentInfo(session, &parts, &count));
    if (count == 0) fail(ErrorCode::Unsupported, "ONNX Runtime does not say where it put the node");
    for (const OrtEpAssignedSubgraph* part : std::span{parts, count}) {
      const char* name = nullptr;
      api_.check(api_->EpAssignedSubgraph_GetEpName(part, &name));
      if (name != provider_.full_name())
        fail(ErrorCode::Unsupported, "ONNX Runtime put the node on ", name, ", and not on ",
             provider_.full_name());
    }
  }

  [[nodiscard]] Owned<OrtValue> wrap(const Operand& operand) const {
    const std::vector<std::int64_t> sizes(operand.shape.begin(), operand.shape.end());
    return api_.make(api_->ReleaseValue, api_->CreateTensorWithDataAsOrtValue, host_.get(),
                     const_cast<float*>(operand.data), operand.shape.elements() * sizeof(float),
                     sizes.data(), sizes.size(), ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  }

  Library api_;
  ExecutionProvider provider_;
  int threads_;
  Owned<OrtMemoryInfo> host_;
  Index process_ = process_id();
  std::mutex mutex_;
};

}
