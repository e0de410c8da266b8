// The folder that receives the stems. It gets all of them or is left as it was.
#pragma once

#include <vector>

#include "../audio/failure.hpp"
#include "folder_lock.hpp"

namespace separate {

using audio::fail;

/// `stems/<song>`, with the song's name less its extension.
inline std::filesystem::path default_folder(const std::filesystem::path& song) {
  const std::filesystem::path name = song.stem();
  return "stems" / (name == "." || name == ".." ? song.filename() : name);
}

/// Stems are written under hidden names, which `publish` changes to their own.
class StemFolder {
 public:
  struct Stem {
    std::filesystem::path path;
    std::filesystem::path partial;
  };

  StemFolder(const std::filesystem::path& folder, const std::vector<std::string>& sources,
             const std::filesystem::path& song, bool force)
      : StemFolder(song, force) {  // Delegating makes the destructor run if the rest throws.
    create(folder);
    lock(folder);
    for (const std::string& source : sources) {
      stems_.push_back({folder / (source + ".wav"), folder / ("." + source + ".stemk-partial")});
    }
    check_free();
    remove_partials();  // A run that was killed leaves them.
  }
  StemFolder(const StemFolder&) = delete;
  StemFolder& operator=(const StemFolder&) = delete;

  ~StemFolder() {
    remove_partials();
#ifdef _WIN32
    lock_.release();  // Its file is in the folder.
#endif
    for (const std::filesystem::path& folder : created_) remove_unless_full(folder);
  }

  [[nodiscard]] const std::vector<Stem>& stems() const { return stems_; }

  void publish() const {
    check_free();  // The user may have saved a file meanwhile.
    for (const Stem& stem : stems_) {
      std::error_code error;
      std::filesystem::rename(stem.partial, stem.path, error);
      if (error) fail(stem.path, error.message());
    }
  }

 private:
  StemFolder(std::filesystem::path song, bool force) : song_(std::move(song)), force_(force) {}

  void create(const std::filesystem::path& folder) {
    std::filesystem::path prefix;
    for (const std::filesystem::path& name : folder) {
      prefix /= name;
      std::error_code error;
      if (std::filesystem::create_directory(prefix, error))
        created_.insert(created_.begin(), prefix);
      if (error)
        fail(prefix, error == std::errc::file_exists ? "it is not a folder" : error.message());
    }
  }

  void lock(const std::filesystem::path& folder) {
    if (lock_.take(folder)) return;
    created_.clear();
    fail(folder, "another run is writing stems there");
  }

  void check_free() const {
    for (const Stem& stem : stems_) {
      std::error_code error;
      if (!std::filesystem::exists(std::filesystem::symlink_status(stem.path, error))) continue;
      if (std::filesystem::equivalent(stem.path, song_, error))
        fail(stem.path, "a stem would replace the song");
      if (std::filesystem::is_directory(stem.path, error)) fail(stem.path, "it is a folder");
      if (!force_) fail(stem.path, "it exists: name another folder, or replace it with --force");
    }
  }

  /// Removes a file, or a folder that is empty.
  static void remove_unless_full(const std::filesystem::path& path) {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }

  void remove_partials() const {
    for (const Stem& stem : stems_) remove_unless_full(stem.partial);
  }

  std::filesystem::path song_;
  bool force_;
  std::vector<std::filesystem::path> created_;  ///< The deepest first.
  FolderLock lock_;
  std::vector<Stem> stems_;
};

}
