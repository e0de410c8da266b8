// How the program gets on with shells: standard streams and signals.
#pragma once

#include <atomic>
#include <csignal>

#include "failure.hpp"

#ifdef _WIN32
#include <io.h>
#include <process.h>
#else
#include <fcntl.h>
#include <unistd.h>
#endif

namespace audio {

#ifdef _WIN32
inline int process_id() { return _getpid(); }
inline bool errors_go_to_terminal() { return _isatty(2) != 0; }

/// Windows keeps the streams' numbers for them, and a failed write raises no signal.
inline void guard_streams() {}
#else
inline int process_id() { return getpid(); }
inline bool errors_go_to_terminal() { return isatty(STDERR_FILENO) != 0; }

/// Trouble with a standard stream must neither end a run nor reach a file.
inline void guard_streams() {
  // The next file to be opened would take a closed stream's number, and get its text.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) != stream)
      fail("/dev/null", "it cannot be opened");
  }
  // Writes then fail with an error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}
#endif

/// Puts off the signals that ask a program to end, so that it can remove its unfinished files.
class Interruption {
 public:
  static void defer() {
#ifdef _WIN32
    for (const int signal : {SIGINT, SIGTERM, SIGBREAK}) {
      if (std::signal(signal, note) == SIG_IGN) std::signal(signal, SIG_IGN);
    }
#else
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler == SIG_IGN) continue;  // As under nohup.
      action.sa_handler = note;
      sigaction(signal, &action, nullptr);
    }
#endif
  }

  static void throw_if_pending(const std::string& outcome) {
    if (pending_ != 0) throw std::runtime_error("interrupted: " + outcome);
  }

  /// A shell stops its loop or script only if the program died by the signal.
  static void deliver() {
    if (pending_ == 0) return;
    std::signal(pending_, SIG_DFL);
    std::raise(pending_);
  }

 private:
  static void note(int signal) {
    pending_ = signal;
#ifdef _WIN32
    std::signal(signal, note);  // Each signal resets its handler.
#endif
  }

  static inline std::atomic<int> pending_ = 0;
};

}
