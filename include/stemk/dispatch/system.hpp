// The few questions that stemk asks of the operating system.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "stemk/core/error.hpp"
#include "stemk/core/index.hpp"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif
#ifdef __linux__
#include <sched.h>
#endif

namespace stemk::inline STEMK_ABI::detail {

inline Index process_id() {
#ifdef _WIN32
  return _getpid();
#else
  return getpid();
#endif
}

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// The first 4 KiB of a file, or nothing if it cannot be read.
inline std::string read_start(const File& file) {
  std::string text(4096, '\0');
  text.resize(file ? std::fread(text.data(), 1, text.size(), file.get()) : 0);
  return text;
}

/// The cores that a control group's "quota period" allows, or 0 for no limit.
inline int cores_in_quota(const std::string& text) {
  char* rest = nullptr;
  const Index quota = std::strtoll(text.c_str(), &rest, 10);
  const Index period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? static_cast<int>(std::min<Index>(ceil_div(quota, period), 1 << 20)) : 0;
}

/// The cores that affinity and the control groups' quotas allow.
inline int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  const auto read = [](const std::string& path) { return read_start(File{std::fopen(path.c_str(), "re")}); };
  const auto limit = [&](const std::string& quota) {
    if (const int most = cores_in_quota(quota); most > 0) cores = std::min(cores, most);
  };
  limit(read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") + read("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  // In version 2, the process's own group and each of its parents may have a quota.
  const std::string groups = "\n" + read("/proc/self/cgroup");
  const std::size_t line = groups.find("\n0::/");
  std::string group = line == std::string::npos ? "" : groups.substr(line + 4, groups.find('\n', line + 1) - line - 4);
  for (; group.size() > 1; group.erase(group.rfind('/'))) limit(read("/sys/fs/cgroup" + group + "/cpu.max"));
  limit(read("/sys/fs/cgroup/cpu.max"));
  return cores;
#else
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
#endif
}

}
