#pragma once

#include <string>

namespace fw {

// A new folder that only its user can enter. It goes, with its contents, unless it is kept.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  void keep() { is_kept_ = true; }

 private:
  std::string path_;
  bool is_kept_ = false;
};

void write_file(const std::string& path, const std::string& contents);
// Gives an empty string if there is no such file.
std::string read_file(const std::string& path);

}  // namespace fw
