#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace weft {

/// A new folder that goes with this object.
class ScratchFolder {
 public:
  ScratchFolder() { EXPECT_NE(::mkdtemp(path_.data()), nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

  /// Gives the file's path.
  std::string write(const std::string& name, const std::string& content) const {
    std::string file = path_ + '/' + name;
    std::ofstream(file) << content;
    return file;
  }

 private:
  std::string path_ = testing::TempDir() + "weft-XXXXXX";
};

}  // namespace weft
