#include "jit/nvrtc.h"

#include <atomic>
#include <charconv>
#include <cmath>
#include <ctime>
#include <filesystem>
#include <sstream>

#include "support/cancellation.h"
#include "support/child_process.h"
#include "support/containers.h"
#include "support/files.h"
#include "support/shared_library.h"

namespace fw {
namespace {

constexpr int kMostThreadsInNvrtc = 3;
constexpr int kWithWgmma = 90;  // Only sm_90a has it.

// Nothing can stop the assembler but killing its process, and it takes about as long as what
// comes before it.
constexpr double kMostSecondsHere = 0.6;
constexpr std::string_view kAdvice =
    "It comes with PyTorch's CUDA builds: reinstall torch, or install the nvidia-cuda-nvrtc "
    "package "
    "that matches torch.version.cuda.";

// Gives the largest number that stands right before `label` in the log.
int largest_before(std::string_view log, std::string_view label) {
  int largest = 0;
  for (size_t end = log.find(label); end != std::string_view::npos;
       end = log.find(label, end + 1)) {
    int number = 0;
    std::from_chars(log.data() + log.rfind(' ', end - 1) + 1, log.data() + end, number);
    largest = std::max(largest, number);
  }
  return largest;
}

double seconds_of_this_thread() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// NVRTC's flow callback. Any result but 0 cancels the compilation.
int is_stopped(void* deadline, void* /*reserved*/) try {
  Cancellation::poll();
  return seconds_of_this_thread() > *static_cast<double*>(deadline) ? 1 : 0;
} catch (...) {
  return 1;  // The next poll throws it again.
}

}  // namespace

Nvrtc::Nvrtc(const std::vector<std::string>& files) : files_(files) {
  std::string reason = "no file was named";
  std::optional<SharedLibrary> library;
  for (const std::string& file : files) library = SharedLibrary::open(file, reason);
  if (!library)
    fail("Fusewire needs NVRTC to build GPU kernels, and cannot load it (", reason, "). ", kAdvice);
  library->bind(create_, "nvrtcCreateProgram");
  library->bind(compile_, "nvrtcCompileProgram");
  library->bind(destroy_, "nvrtcDestroyProgram");
  library->bind(log_size_, "nvrtcGetProgramLogSize");
  library->bind(log_, "nvrtcGetProgramLog");
  library->bind(cubin_size_, "nvrtcGetCUBINSize");
  library->bind(cubin_, "nvrtcGetCUBIN");
  library->bind(ptx_size_, "nvrtcGetPTXSize");
  library->bind(ptx_, "nvrtcGetPTX");
  set_flow_callback_ = library->find<decltype(set_flow_callback_)>("nvrtcSetFlowCallback");
  decltype(&nvrtcGetSupportedArchs) list_architectures = nullptr;
  library->bind(list_architectures, "nvrtcGetNumSupportedArchs");
  int known = 0;
  list_architectures(&known);
  architectures_.resize(known);
  library->bind(list_architectures, "nvrtcGetSupportedArchs");
  list_architectures(architectures_.data());
  decltype(&nvrtcVersion) version = nullptr;
  library->bind(version, "nvrtcVersion");
  std::pair<int, int> release;
  version(&release.first, &release.second);
  has_cache_ = release >= std::pair(12, 9);
  can_leave_out_builtins_ = release.first >= 13;
  // NVRTC's version leaves out the patch level, so the file's size stands for that.
  std::error_code ignored;
  identity_ = cat("NVRTC ", release.first, ".", release.second, " of ",
                  std::filesystem::file_size(files.back(), ignored), " bytes");
}

Binary Nvrtc::compile(const std::string& source, int architecture, bool is_long) const {
  static std::atomic<int> inside = 0;
  const auto leave = [](std::atomic<int>* threads) { --*threads; };
  std::unique_ptr<std::atomic<int>, decltype(leave)> slot(&inside, leave);
  if (++inside <= kMostThreadsInNvrtc && set_flow_callback_ != nullptr && !is_long) {
    if (auto cubin = build(source, architecture, false, kMostSecondsHere)) return std::move(*cubin);
  }
  slot.reset();
  if (auto cubin = compile_apart(source, architecture)) return std::move(*cubin);
  return compile_here(source, architecture);
}

std::optional<Binary> Nvrtc::compile_apart(const std::string& source, int architecture) const try {
  const TemporaryFolder folder;
  write_file(folder / "kernel.cu", source);
  std::vector command = {SharedLibrary::own_folder() + "/nvrtc-worker", folder / "kernel.cu",
                         folder / "cubin", cat(architecture)};
  extend(command, files_);
  if (run_program(command, folder / "log") != 0) return std::nullopt;
  const std::string text = read_file(folder / "cubin");
  return text.empty() ? std::nullopt : std::optional(unpacked(text));
} catch (const Error&) {
  return std::nullopt;  // The worker only saves time, so failing to start it is no error.
}

Binary Nvrtc::compile_here(const std::string& source, int architecture) const {
  return build(source, architecture, false, HUGE_VAL).value();
}

std::string Nvrtc::compile_to_ptx(const std::string& source, int architecture) const {
  std::string ptx = build(source, architecture, true, HUGE_VAL).value().image;
  std::erase(ptx, '\0');
  return ptx;
}

// A binary runs on the later minor versions of its architecture.
int Nvrtc::nearest_known(int architecture) const {
  int nearest = 0;
  for (const int known : architectures_) {
    if (known / 10 == architecture / 10 && known <= architecture)
      nearest = std::max(nearest, known);
  }
  return nearest > 0 ? nearest : architecture;
}

std::optional<Binary> Nvrtc::build(const std::string& source, int architecture, bool is_ptx,
                                   double most_seconds) const {
  architecture = nearest_known(architecture);
  nvrtcProgram program = nullptr;
  if (create_(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) != NVRTC_SUCCESS)
    fail("NVRTC is out of memory");
  const std::string target = cat("--gpu-architecture=", is_ptx ? "compute_" : "sm_", architecture,
                                 architecture == kWithWgmma && !is_ptx ? "a" : "");
  // Without --fmad=false a product and a sum from two operators would round once, not twice.
  std::vector options = {target.c_str(),
                         "--std=c++17",
                         "--fmad=false",
                         is_ptx ? "--relocatable-device-code=true" : "--ptxas-options=-v",
                         "--device-as-default-execution-space",
                         "--disable-warnings"};
  // An answer from NVRTC's own cache has no report of registers.
  if (has_cache_) options.push_back("--no-cache");
  if (can_leave_out_builtins_) options.push_back("--minimal");
  double deadline = seconds_of_this_thread() + most_seconds;
  if (set_flow_callback_ != nullptr) set_flow_callback_(program, is_stopped, &deadline);
  const nvrtcResult status = compile_(program, count(options), options.data());
  const auto fetch = [&](auto size_of, auto text_of) {
    size_t size = 0;
    size_of(program, &size);
    std::string text(size, '\0');
    if (size > 0) text_of(program, text.data());
    return text;
  };
  const std::string log = fetch(log_size_, log_).c_str();  // NOLINT(*-string-cstr): drops the NUL.
  Binary cubin{is_ptx ? fetch(ptx_size_, ptx_) : fetch(cubin_size_, cubin_),
               largest_before(log, " registers"), largest_before(log, " bytes spill stores")};
  destroy_(&program);
  Cancellation::poll();
  if (status == NVRTC_ERROR_CANCELLED) return std::nullopt;
  if (status == NVRTC_ERROR_COMPILATION)
    bug("NVRTC rejected a generated kernel:\n", log.substr(0, 4000));
  if (status == NVRTC_ERROR_INVALID_OPTION) {
    fail("this NVRTC cannot compile for sm_", architecture,
         ": install a PyTorch build that supports the GPU. It said: ", log);
  }
  if (status != NVRTC_SUCCESS)
    fail("NVRTC is not installed whole (error ", int{status}, ": ", log, "). ", kAdvice);
  return cubin;
}

}  // namespace fw
