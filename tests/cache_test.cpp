// What contexts and processes remember of each other.
#include <clocale>
#include <fstream>
#include <locale>
#include <stemk/dispatch/health/cache.hpp>

#include "support/faulty_backend.hpp"
#if !defined(_WIN32) && !defined(__wasm__)
#include "support/process.hpp"
#endif

namespace test {
namespace {

namespace fs = std::filesystem;
using stemk::detail::Cache;

std::vector<fs::path> files_in(const fs::path& folder) {
  return {fs::directory_iterator{folder}, fs::directory_iterator{}};
}

TEST_CASE("healthy lasts a day and unhealthy a week") {
  const TemporaryFolder folder;
  Cache cache{folder.path().string()};
  constexpr stemk::Index start = 1000000;
  for (const auto& [value, hours] : {std::pair{"healthy", 24}, {"unhealthy", 7 * 24}}) {
    cache.store(Cache::Kind::Verdict, "key", {value, "", start});
    const stemk::Index end = start + stemk::Index{3600} * hours;
    CHECK(cache.find(Cache::Kind::Verdict, "key", end - 1).value().value == value);
    CHECK(!cache.find(Cache::Kind::Verdict, "key", end));
    CHECK(!cache.find(Cache::Kind::Verdict, "key", start - 1));
  }
}

TEST_CASE_FIXTURE(FaultyChain,
                  "a verdict holds until the driver changes, or the cache is bypassed or reset") {
  script.fault = Fault::Zeros;
  CHECK(verdict().starts_with("unhealthy: gemm"));
  script.fault = Fault::None;
  const int calls = script.calls;
  CHECK(verdict().starts_with("unhealthy: remembered: gemm"));
  CHECK(script.calls == calls);

  SUBCASE("driver") {
    script.driver += ".1";
    CHECK(verdict() == "healthy: passed its probe");
  }
  SUBCASE("bypass") { CHECK(verdict({.cache_bypass = true}) == "healthy: passed its probe"); }
  SUBCASE("forced") { CHECK(verdict({.force = "test"}) == "healthy: passed its probe"); }
  SUBCASE("reset, which leaves other files alone") {
    std::ofstream{folder.path() / "notes.verdict"} << "mine";
    const stemk::Context context{options({.cache_reset = true})};
    CHECK(files_in(folder.path()) == std::vector{folder.path() / "notes.verdict"});
    CHECK(verdict() == "healthy: passed its probe");
  }
  CHECK(verdict() == "healthy: remembered");
}

TEST_CASE_FIXTURE(FaultyChain, "truncated and foreign files are misses") {
  CHECK(verdict() == "healthy: passed its probe");
  const fs::path entry = files_in(folder.path()).at(0);
  SUBCASE("truncated") { fs::resize_file(entry, fs::file_size(entry) - 3); }
  SUBCASE("empty") { fs::resize_file(entry, 0); }
  SUBCASE("long") { fs::resize_file(entry, 1 << 24); }
  SUBCASE("foreign") { std::ofstream{entry} << R"({"healthy": true})"; }
  SUBCASE("a folder") {
    fs::remove(entry);
    fs::create_directories(entry / "inside");
  }
  CHECK(verdict() == "healthy: passed its probe");
  CHECK(files_in(folder.path()).size() == 1);
}

TEST_CASE_FIXTURE(FaultyChain, "the cache may be at a non-ASCII path, or where none can be") {
  const std::string accented = folder.path().string() + "/Zo\xc3\xab \xe9\x9f\xb3/stemk";
  CHECK(verdict({.cache_dir = accented}) == "healthy: passed its probe");
  CHECK(verdict({.cache_dir = accented}) == "healthy: remembered");
  std::ofstream{folder.path() / "file"} << "in the way";
  for (int i = 0; i < 2; ++i)
    CHECK(verdict({.cache_dir = (folder.path() / "file" / "stemk").string()}) ==
          "healthy: passed its probe");
}

#if !defined(_WIN32) && !defined(__wasm__)

constexpr const char* german = "de_DE.UTF-8";
bool has_german() {
  const bool found = std::setlocale(LC_NUMERIC, german) != nullptr;
  static_cast<void>(std::setlocale(LC_NUMERIC, "C"));
  return found;
}

TEST_CASE_FIXTURE(FaultyChain, "entries cross between locales with decimal points and commas" *
                                   doctest::skip(!has_german())) {
  script.fault = Fault::Zeros;
  CHECK(in_child([&] {
          std::locale::global(std::locale{german});
          return verdict().starts_with("unhealthy: gemm") &&
                 verdict().starts_with("unhealthy: remembered");
        }) == 0);
  CHECK(verdict().starts_with("unhealthy: remembered"));
}

TEST_CASE_FIXTURE(FaultyChain,
                  "a read-only folder, a full disk or no home folder only means probing again") {
  const auto probes_twice = [&](const stemk::Options& chosen) {
    const auto probes = [&] {
      return stemk::Context{chosen}.chain().front() == "test" && script.calls.exchange(0) > 0;
    };
    const bool first = probes();
    return probes() && first;
  };
  CHECK(in_child([&] {
          const rlimit nothing{};
          return signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &nothing) == 0 &&
                 probes_twice(options());
        }) == 0);
  CHECK(in_child([&] {
          stemk::Options homeless = options();
          homeless.cache_dir.clear();
          return unsetenv("HOME") == 0 && unsetenv("XDG_CACHE_HOME") == 0 && probes_twice(homeless);
        }) == 0);
  fs::permissions(folder.path(), static_cast<fs::perms>(0555));
  CHECK(in_child(
            [&] { return (getuid() != 0 || setuid(65534) == 0) && probes_twice(options()); }) == 0);
  CHECK(files_in(folder.path()).empty());
}

TEST_CASE_FIXTURE(FaultyChain, "a probe that ends the process twice counts as unhealthy") {
  script.fault = Fault::Aborts;
  const auto attempt = [&](const stemk::Options& base) {
    return in_child(
        [&] { return verdict(base) == "unhealthy: its probe ended the process twice"; });
  };
  CHECK(attempt({}) == -SIGABRT);
  CHECK(attempt({}) == -SIGABRT);
  CHECK(attempt({}) == 0);
  CHECK(verdict() == "unhealthy: remembered: its probe ended the process twice");
  CHECK(attempt({.force = "test"}) == -SIGABRT);
}

TEST_CASE_FIXTURE(FaultyChain,
                  "an accelerator whose probe ends the process is left out for a week") {
  script.has_accelerator = true;
  script.fault = Fault::Aborts;
  for (int i = 0; i < 2; ++i) CHECK(in_child([&] { return verdict().empty(); }) == -SIGABRT);
  script.fault = Fault::None;
  for (int i = 0; i < 2; ++i) CHECK(verdict() == "unhealthy: its probe ended the process twice");
  for (const fs::path& file : files_in(folder.path()))
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::days(8));
  CHECK(verdict() == "healthy: passed its probe");
}

TEST_CASE_FIXTURE(FaultyChain, "one crash is forgiven") {
  script.fault = Fault::Aborts;
  CHECK(in_child([&] { return verdict().empty(); }) == -SIGABRT);
  script.fault = Fault::None;
  CHECK(verdict() == "healthy: passed its probe");
  CHECK(files_in(folder.path()).size() == 1);
}

TEST_CASE_FIXTURE(FaultyChain,
                  "sixteen processes probe at once, and none takes the others for crashes") {
  script.delay = std::chrono::milliseconds(40);
  std::array<pid_t, 16> children{};
  for (pid_t& child : children)
    child = start_child([&] { return verdict().starts_with("healthy"); });
  for (const pid_t child : children) CHECK(wait_for(child) == 0);
  CHECK(verdict() == "healthy: remembered");
  CHECK(files_in(folder.path()).size() == 1);
}

#endif

}
}
