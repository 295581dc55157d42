#include "support/private_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <random>

#include "support/text.h"

namespace fw {
namespace {

constexpr int kAsFolder = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
constexpr int64_t kBytesPerBlock = 512;

// Says why a file is not private, if so. Root can write anything, so what it owns is no risk.
std::string objection_to(const struct stat& facts, PrivateFolder::Access access) {
  if (facts.st_uid != geteuid() && facts.st_uid != 0) return "it belongs to another user";
  const mode_t others = access.trusts_group ? S_IWOTH : S_IWOTH | S_IWGRP;
  return (facts.st_mode & others) != 0 ? "other users can write to it" : "";
}

// Moves all the bytes with `step`, which is read or write.
template <class Byte, class Step>
bool transfer(int file, Byte* data, size_t size, Step step) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved = step(file, data + done, size - done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

}  // namespace

PrivateFolder::Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::optional<PrivateFolder> PrivateFolder::checked(Descriptor folder, std::string path,
                                                    Access access, std::string& objection) {
  struct stat facts = {};
  if (folder.get() < 0 || fstat(folder.get(), &facts) != 0) return std::nullopt;
  const std::string reason = objection_to(facts, access);
  if (reason.empty()) return PrivateFolder(std::move(folder), std::move(path), access);
  objection = cat(quote(path), ": ", reason);
  return std::nullopt;
}

std::optional<PrivateFolder> PrivateFolder::open(const std::string& path, Access access,
                                                 std::string& objection) {
  if (access.creates) {
    std::filesystem::path so_far;
    for (const auto& part : std::filesystem::path(path)) mkdir((so_far /= part).c_str(), S_IRWXU);
  }
  return checked(Descriptor(::open(path.c_str(), kAsFolder)), path, access, objection);
}

std::optional<PrivateFolder> PrivateFolder::enter(const std::string& name,
                                                  std::string& objection) const {
  if (access_.creates) mkdirat(folder_.get(), name.c_str(), S_IRWXU);
  return checked(Descriptor(openat(folder_.get(), name.c_str(), kAsFolder | O_NOFOLLOW)),
                 cat(path_, "/", name), access_, objection);
}

std::optional<std::string> PrivateFolder::read(const std::string& name) const {
  const Descriptor file(
      openat(folder_.get(), name.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat facts = {};
  if (file.get() < 0 || fstat(file.get(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
      facts.st_size > INT32_MAX || !objection_to(facts, access_).empty())
    return std::nullopt;
  std::string contents(facts.st_size, '\0');
  if (!transfer(file.get(), contents.data(), contents.size(), ::read)) return std::nullopt;
  // Most file systems do not note each read themselves.
  const std::array<timespec, 2> times = {{{0, UTIME_NOW}, {0, UTIME_OMIT}}};
  futimens(file.get(), times.data());
  return contents;
}

void PrivateFolder::write(const std::string& name, const std::string& contents) const {
  // Process ids repeat among the machines and containers that share a folder.
  const std::string temporary = cat(name, ".", std::random_device()());
  const Descriptor file(openat(folder_.get(), temporary.c_str(),
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file.get() < 0) return;
  if (!transfer(file.get(), contents.data(), contents.size(), ::write) ||
      renameat(folder_.get(), temporary.c_str(), folder_.get(), name.c_str()) != 0)
    remove(temporary);
}

void PrivateFolder::remove(const std::string& name) const {
  unlinkat(folder_.get(), name.c_str(), 0);
}

std::vector<PrivateFolder::File> PrivateFolder::files() const {
  std::vector<File> found;
  DIR* listing = fdopendir(openat(folder_.get(), ".", kAsFolder));
  if (listing == nullptr) return found;
  while (const dirent* entry = readdir(listing)) {  // NOLINT(concurrency-mt-unsafe): not shared.
    struct stat facts = {};
    if (fstatat(folder_.get(), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(facts.st_mode))
      continue;
    found.push_back({entry->d_name, std::max(facts.st_size, facts.st_blocks * kBytesPerBlock),
                     static_cast<double>(facts.st_atim.tv_sec) +
                         1e-9 * static_cast<double>(facts.st_atim.tv_nsec)});
  }
  closedir(listing);
  return found;
}

}  // namespace fw
