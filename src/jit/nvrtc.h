#pragma once

#include <nvrtc.h>

#include <optional>
#include <string>
#include <vector>

#include "jit/binary_cache.h"

namespace fw {

class Nvrtc {
 public:
  // Loads the files in order; the last is NVRTC itself.
  explicit Nvrtc(const std::vector<std::string>& files);

  // Gives a text that tells NVRTC's releases apart.
  [[nodiscard]] const std::string& identity() const { return identity_; }
  // Any thread may call these. NVRTC's front end serves one thread at a time, so beyond a few
  // threads compile() uses a worker process. It does so too if `is_long`, so that Ctrl-C works.
  [[nodiscard]] Binary compile(const std::string& source, int architecture, bool is_long) const;
  [[nodiscard]] Binary compile_here(const std::string& source, int architecture) const;
  // Compiles functions that no kernel in `source` calls.
  [[nodiscard]] std::string compile_to_ptx(const std::string& source, int architecture) const;

 private:
  [[nodiscard]] std::optional<Binary> compile_apart(const std::string& source,
                                                    int architecture) const;
  [[nodiscard]] int nearest_known(int architecture) const;
  // Gives nothing if it takes longer than `most_seconds`.
  [[nodiscard]] std::optional<Binary> build(const std::string& source, int architecture,
                                            bool is_ptx, double most_seconds) const;

  decltype(&nvrtcCreateProgram) create_ = nullptr;
  decltype(&nvrtcCompileProgram) compile_ = nullptr;
  decltype(&nvrtcDestroyProgram) destroy_ = nullptr;
  decltype(&nvrtcSetFlowCallback) set_flow_callback_ = nullptr;  // It exists from 12.8 on.
  decltype(&nvrtcGetProgramLogSize) log_size_ = nullptr;
  decltype(&nvrtcGetProgramLog) log_ = nullptr;
  decltype(&nvrtcGetCUBINSize) cubin_size_ = nullptr;
  decltype(&nvrtcGetCUBIN) cubin_ = nullptr;
  decltype(&nvrtcGetPTXSize) ptx_size_ = nullptr;
  decltype(&nvrtcGetPTX) ptx_ = nullptr;
  std::vector<std::string> files_;
  std::vector<int> architectures_;
  std::string identity_;
  bool has_cache_ = false;
  bool can_leave_out_builtins_ = false;
};

}  // namespace fw
