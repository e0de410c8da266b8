// Runs a test on every provider, and on every instruction set of the cpu provider.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <stemk/stemk.hpp>

namespace test {

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Empty if it is not set.
std::string variable(const char* name);

/// STEMK_TEST_BRIEF asks for a part of the work, for sanitizers and emulators.
bool is_brief();
/// How many of a property's `count` random cases to try.
int seeds(int count);

/// Options that keep a test away from the environment and the user's cache.
stemk::Options isolated(stemk::Options options = {});

/// Collects a context's log. It must outlive the context.
struct LogText {
  std::string text;

  [[nodiscard]] auto sink() {
    return [this](std::string_view line) { text.append(line).append("\n"); };
  }
  [[nodiscard]] bool has(std::string_view part) const { return text.contains(part); }
};

/// Empty if the provider can be created, healthy or not.
std::string why_unavailable(stemk::EpKind kind);
/// Whether the provider is not built in, or this machine lacks the library that it opens.
bool is_absent(stemk::EpKind kind);
/// Empty if there is a GPU, healthy or not.
const std::string& why_no_gpu();

void for_each_isa(const std::function<void(const stemk::Context&)>& body);
/// The names of the instruction sets that it visits.
std::vector<std::string> runnable_isas();
/// STEMK_TEST_ORT_PROVIDER, an entry of `Options::ort_providers`, makes that the only one.
void for_each_provider(const std::function<void(const stemk::Context&)>& body);

/// Calls `body(seed)` for each seed below `count` on every provider. A provider may decline some.
void for_each_case(int count, const std::function<void(const stemk::Context&, int)>& body);

/// The error that `action` throws, as "code: message".
std::string failure_of(const std::function<void()>& action);

}
