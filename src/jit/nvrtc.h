#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fw {

struct Cubin {
  std::string image;
  // From the assembler's report.
  int registers = 0;
  int spilled_bytes = 0;

  // A line with the report, and then the image.
  [[nodiscard]] std::string packed() const;
  static Cubin unpacked(const std::string& packed);
};

class Nvrtc {
 public:
  // Loads the files in order; the last is NVRTC itself.
  explicit Nvrtc(const std::vector<std::string>& files);

  // Tells its releases apart.
  [[nodiscard]] const std::string& identity() const { return identity_; }
  // Any thread may call these. NVRTC's front end serves one thread at a time, so beyond a few the
  // first has a process do the work. So it does for a long compilation, which Ctrl-C must stop.
  [[nodiscard]] Cubin compile(const std::string& source, int architecture, bool is_long) const;
  [[nodiscard]] Cubin compile_here(const std::string& source, int architecture) const;
  // For functions that no kernel in `source` calls.
  [[nodiscard]] std::string compile_to_ptx(const std::string& source, int architecture) const;

 private:
  using Handle = void*;
  using SizeQuery = int (*)(Handle, size_t*);
  using TextQuery = int (*)(Handle, char*);

  [[nodiscard]] std::optional<Cubin> compile_apart(const std::string& source,
                                                   int architecture) const;
  [[nodiscard]] int nearest_known(int architecture) const;
  // Nothing if it takes longer than that.
  [[nodiscard]] std::optional<Cubin> build(const std::string& source, int architecture, bool is_ptx,
                                           double most_seconds) const;

  int (*create_)(Handle*, const char*, const char*, int, const char* const*,
                 const char* const*) = nullptr;
  int (*compile_)(Handle, int, const char* const*) = nullptr;
  int (*destroy_)(Handle*) = nullptr;
  int (*set_flow_callback_)(Handle, int (*)(void*, void*), void*) = nullptr;  // From 12.8 on.
  SizeQuery log_size_ = nullptr;
  TextQuery log_ = nullptr;
  SizeQuery cubin_size_ = nullptr;
  TextQuery cubin_ = nullptr;
  SizeQuery ptx_size_ = nullptr;
  TextQuery ptx_ = nullptr;
  std::vector<std::string> files_;
  std::vector<int> architectures_;
  std::string identity_;
  bool has_cache_ = false;
  bool can_leave_out_builtins_ = false;
};

}  // namespace fw
