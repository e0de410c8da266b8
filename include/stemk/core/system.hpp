// Files, environment variables and facts about this process. All text is in UTF-8.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "stemk/core/error.hpp"
#include "stemk/core/function_ref.hpp"
#include "stemk/core/process.hpp"
#include "stemk/core/text.hpp"

#ifdef _WIN32
#include <io.h>
#include <share.h>
#include <sys/locking.h>
#else
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <unistd.h>
#endif

namespace stemk::inline STEMK_ABI::detail {

#ifdef _WIN32
inline std::filesystem::path utf8_path(const std::string& text) {
  return std::u8string(text.begin(), text.end());
}

inline std::string utf8_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

inline std::optional<std::string> environment_variable(const char* name) {
  const std::filesystem::path wide_name{name};
  std::size_t size = 0;  // It counts the terminator.
  if (_wgetenv_s(&size, nullptr, 0, wide_name.c_str()) != 0 || size == 0) return {};
  std::wstring value(size, L'\0');
  if (_wgetenv_s(&size, value.data(), value.size(), wide_name.c_str()) != 0) return {};
  return utf8_text(value.c_str());
}
#else
inline std::filesystem::path utf8_path(const std::string& text) { return text; }

inline std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>{value} : std::nullopt;
}
#endif

/// The operating system, with its release where that is known, and the architecture.
inline std::string system_name() {
#if defined(_WIN32) && defined(STEMK_AARCH64)
  return "Windows arm64";
#elif defined(_WIN32)
  return concat("Windows x86 ", 8 * sizeof(void*));
#else
  utsname system{};
  return uname(&system) == 0 ? concat(system.sysname, " ", system.release, " ", system.machine)
                             : "unknown system";
#endif
}

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

enum class Access { Read, Create };

/// Null on failure. Creating fails if the file exists, and reading never waits for a writer.
inline File open_file(const std::string& path, Access access) {
#ifdef _WIN32
  // Not _wfopen_s, which would keep other processes out of the file.
  return File{
      _wfsopen(utf8_path(path).c_str(), access == Access::Read ? L"rb" : L"wb", _SH_DENYNO)};
#else
  const int mode = access == Access::Read ? O_RDONLY | O_NONBLOCK : O_WRONLY | O_CREAT | O_EXCL;
  const int descriptor = open(path.c_str(), mode | O_CLOEXEC, 0666);
  File file{descriptor < 0 ? nullptr : fdopen(descriptor, access == Access::Read ? "r" : "w")};
  if (!file && descriptor >= 0) {
    close(descriptor);
    if (access == Access::Create) unlink(path.c_str());
  }
  return file;
#endif
}

/// Calls `visit(name)` for the entries of a folder, if it can be read, until that returns false.
inline void list_folder(const std::string& folder, FunctionRef<bool(std::string_view)> visit) {
#ifdef _WIN32
  std::error_code error;
  std::filesystem::directory_iterator entry{utf8_path(folder), error};
  while (!error && entry != std::filesystem::directory_iterator{} &&
         visit(utf8_text(entry->path().filename())))
    entry.increment(error);
#else
  // libstdc++'s directory_iterator ends the process if it runs out of memory.
  const auto close = [](DIR* listing) { closedir(listing); };
  const std::unique_ptr<DIR, decltype(close)> listing{opendir(folder.c_str()), close};
  const dirent* entry = listing ? readdir(listing.get()) : nullptr;
  while (entry != nullptr && visit(entry->d_name)) entry = readdir(listing.get());
#endif
}

/// A lock that lasts until the file is closed or the process ends. The owner's excludes all others.
inline bool lock_file(const File& file, [[maybe_unused]] bool as_owner) {
#ifdef _WIN32
  return _locking(_fileno(file.get()), _LK_NBLCK, 1) == 0;
#else
  return flock(fileno(file.get()), (as_owner ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0;
#endif
}

/// The first 4 KiB of a file, or nothing if it cannot be read.
inline std::string read_start(const File& file) {
  std::string text(4096, '\0');
  text.resize(file ? std::fread(text.data(), 1, text.size(), file.get()) : 0);
  return text;
}

STEMK_COLD inline std::string read_start(const std::string& path) {
  return read_start(open_file(path, Access::Read));
}

/// Whether this process was forked and has not loaded a program since. Only Linux tells.
inline bool is_forked_child() {
#ifdef __linux__
  constexpr Index forked_without_exec = 0x40;
  const std::string status = read_start("/proc/self/stat");
  const std::vector<std::string_view> fields =
      split(std::string_view(status).substr(status.rfind(')') + 1), ' ');
  return fields.size() > 7 && (whole_number(fields[7]).value_or(0) & forked_without_exec) != 0;
#else
  return false;
#endif
}

}
