// Child processes and environment variables, on POSIX systems.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>

namespace test {

/// The child exits with 0 if `body` returns true. It is killed if it hangs.
inline pid_t start_child(const std::function<bool()>& body) {
  static_cast<void>(std::fflush(nullptr));
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(120);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  // Ending by signal is the parent's to report, not the test framework's copy in this process.
  static_cast<void>(signal(SIGABRT, SIG_DFL));
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

/// The exit status, or minus the signal that ended the child.
inline int wait_for(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

inline int in_child(const std::function<bool()>& body) { return wait_for(start_child(body)); }

}
