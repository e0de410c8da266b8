// Usage: program PLUGIN MODEL. Runs the model on stemk alone, from `x[1][4][3000]`, which it reads
// from standard input, to `y[1][8][3000]`, which it writes.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { frames = 3000 };

static const OrtApi* api;

static void check(const OrtStatus* status) {
  if (status == nullptr) return;
  (void)fputs(api->GetErrorMessage(status), stderr);
  abort();
}

int main(int count, char** arguments) {
  static float x[4][frames];
  if (count != 3 || fread(x, sizeof x, 1, stdin) != 1) return EXIT_FAILURE;
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* env = nullptr;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "program", &env));
  check(api->RegisterExecutionProviderLibrary(env, "stemk", arguments[1]));

  OrtSessionOptions* options = nullptr;
  check(api->CreateSessionOptions(&options));
  check(api->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
  const OrtEpDevice* const* devices = nullptr;
  size_t device_count = 0;
  check(api->GetEpDevices(env, &devices, &device_count));
  for (size_t i = 0; i < device_count; ++i) {
    if (strcmp(api->EpDevice_EpName(devices[i]), "StemkExecutionProvider") != 0) continue;
    check(api->SessionOptionsAppendExecutionProvider_V2(options, env, devices + i, 1, nullptr,
                                                        nullptr, 0));
  }
  OrtSession* session = nullptr;
  check(api->CreateSession(env, arguments[2], options, &session));

  OrtMemoryInfo* memory = nullptr;
  check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  OrtValue* input = nullptr;
  OrtValue* output = nullptr;
  check(api->CreateTensorWithDataAsOrtValue(memory, x, sizeof x, (int64_t[]){1, 4, frames}, 3,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  check(api->Run(session, nullptr, (const char*[]){"x"}, (const OrtValue*[]){input}, 1,
                 (const char*[]){"y"}, 1, &output));
  void* y = nullptr;
  check(api->GetTensorMutableData(output, &y));
  const bool is_written = fwrite(y, sizeof(float[8][frames]), 1, stdout) == 1;

  api->ReleaseValue(output);
  api->ReleaseValue(input);
  api->ReleaseMemoryInfo(memory);
  api->ReleaseSession(session);
  api->ReleaseSessionOptions(options);
  check(api->UnregisterExecutionProviderLibrary(env, "stemk"));
  api->ReleaseEnv(env);
  return is_written ? EXIT_SUCCESS : EXIT_FAILURE;
}
