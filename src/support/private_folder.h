#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace fw {

// An open folder that no other user can write. What is checked is the folder itself and not its
// path, so none can be swapped in later. Trouble with the file system is no error.
class PrivateFolder {
 public:
  struct Access {
    bool creates = false;
    bool trusts_group = false;
  };
  // If the folder exists but is not private, `objection` says why.
  static std::optional<PrivateFolder> open(const std::string& path, Access access,
                                           std::string& objection);
  std::optional<PrivateFolder> enter(const std::string& name, std::string& objection) const;

  // Gives nothing unless the file is regular and as private. Reading marks it as just used.
  [[nodiscard]] std::optional<std::string> read(const std::string& name) const;
  // Writes atomically, by renaming a temporary file whose name begins with `name`.
  void write(const std::string& name, const std::string& contents) const;
  void remove(const std::string& name) const;

  struct File {
    std::string name;
    int64_t bytes;  // The space that it takes on the disk.
    double used_at;
  };
  [[nodiscard]] std::vector<File> files() const;

 private:
  class Descriptor {
   public:
    explicit Descriptor(int number) : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    ~Descriptor();
    [[nodiscard]] int get() const { return number_; }

   private:
    int number_;
  };

  PrivateFolder(Descriptor folder, std::string path, Access access)
      : folder_(std::move(folder)), path_(std::move(path)), access_(access) {}
  static std::optional<PrivateFolder> checked(Descriptor folder, std::string path, Access access,
                                              std::string& objection);

  Descriptor folder_;
  std::string path_;
  Access access_;
};

}  // namespace fw
