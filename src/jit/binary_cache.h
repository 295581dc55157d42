// Binaries by their source, in memory and on disk, so that nothing is compiled twice.
#pragma once

#include <mutex>

#include <optional>
#include "codegen/generated.h"
#include "runtime/compiled_kernel.h"

namespace fw {

// This class itself compiles nothing, and gives empty binaries.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // Names the machines that its binaries run on. If that is empty, the disk is not used.
  [[nodiscard]] virtual std::string machine() const { return ""; }
  // Names the compiler's build. It is empty if none is installed, and any build's binaries then do.
  [[nodiscard]] virtual std::string identity() const { return ""; }
  [[nodiscard]] virtual Binary compile(const Generated& /*code*/) const { return {}; }
};

// Gives what the compiler made of `source` in an earlier process, or what stands in for that.
std::optional<std::string> recall_made(const std::string& source, const std::string& machine,
                                       const std::string& identity);
void remember_made(const std::string& source, const std::string& machine,
                   const std::string& identity, const std::string& made);

// The text has a line with the assembler's report, and then the image.
std::string packed(const Binary& binary);
Binary unpacked(std::string_view text);

// Any thread may use it.
class BinaryCache {
 public:
  // Gives a binary for each of `codes`. The missing ones are compiled together where possible.
  std::vector<std::shared_ptr<const Binary>> find(std::span<const Generated* const> codes,
                                                  const Compiler& compiler);

 private:
  // One translation unit.
  struct Unit {
    std::string source;
    std::shared_ptr<const Binary> binary;
  };

  bool recall(const Generated& code, const std::string& machine, const std::string& identity);
  void build(std::span<const Generated* const> codes, const std::string& identity,
             const Compiler& compiler);
  std::shared_ptr<const Binary> known(const Generated& code);

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Binary>> binaries_;  // Keyed by source.
  std::unordered_map<std::string, Unit> recalled_;                           // Keyed by disk name.
};

}  // namespace fw
