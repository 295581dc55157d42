#include "support/files.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/error.h"

namespace fw {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const auto parent = std::filesystem::temp_directory_path(error);
  if (error) fail("there is no folder for temporary files (", error.message(), "): check TMPDIR");
  path_ = std::filesystem::absolute(parent / "fusewire-XXXXXX");
  if (mkdtemp(path_.data()) == nullptr) {
    fail("cannot make a folder in ", parent.string(), " (", last_error(), "): check TMPDIR");
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (!is_kept_) std::filesystem::remove_all(path_, ignored);
}

void write_file(const std::string& path, const std::string& contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  if (!file) fail("cannot write ", path, ": ", last_error());
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

}  // namespace fw
