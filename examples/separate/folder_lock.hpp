// Keeps a second run out of a folder. The system releases the lock however the process ends.
#pragma once

#include <fcntl.h>

#include <cerrno>

#include "../audio/failure.hpp"

#ifdef _WIN32
#include <io.h>
#include <share.h>
#include <sys/stat.h>
#else
#include <sys/file.h>
#include <unistd.h>
#endif

namespace separate {

class FolderLock {
 public:
  FolderLock() = default;
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { release(); }

  /// False if another process has it.
  bool take(const std::filesystem::path& folder) {
#ifdef _WIN32
    // A folder cannot be locked, so a file stands for it, which goes when it is closed.
    const std::filesystem::path file = folder / ".stemk-lock";
    const int error = _wsopen_s(&descriptor_, file.c_str(), _O_CREAT | _O_WRONLY | _O_TEMPORARY,
                                _SH_DENYRW, _S_IWRITE);
    if (error == 0) return true;
    if (std::error_code ignored; error == EACCES && std::filesystem::exists(file, ignored))
      return false;
#else
    descriptor_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY);
    if (descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
    const int error = errno;
    if (error == EWOULDBLOCK) return false;
#endif
    audio::fail(folder, std::generic_category().message(error));
  }

  void release() {
    if (descriptor_ < 0) return;
#ifdef _WIN32
    _close(descriptor_);
#else
    close(descriptor_);
#endif
    descriptor_ = -1;
  }

 private:
  int descriptor_ = -1;
};

}
