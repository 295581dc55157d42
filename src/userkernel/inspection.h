#pragma once

#include "userkernel/coverage.h"

namespace fw {

// What one call of a user's kernel does with its buffers, under every config.
class Inspection {
 public:
  // An access, and the element of the buffer that it touches, if that is known.
  struct Site {
    const triton::Access* access;
    std::optional<Expr> index;
  };

  // `kernel` and `buffers` must outlive it.
  Inspection(const UserKernel& kernel, std::vector<Argument> arguments,
             const std::vector<Buffer>& buffers, Assumptions assumptions);
  Inspection(const Inspection&) = delete;
  Inspection& operator=(const Inspection&) = delete;

  // Says why nothing is known, or is empty. The queries below need it to be empty.
  [[nodiscard]] const std::string& fault() const { return fault_; }
  [[nodiscard]] int configs() const { return static_cast<int>(analyses_.size()); }
  [[nodiscard]] const triton::Module& module(int config) const { return modules_[config]; }
  [[nodiscard]] const triton::Analysis& analysis(int config) const { return analyses_[config]; }

  [[nodiscard]] std::vector<Site> sites(int config, BufferId buffer,
                                        triton::Access::Kind kind) const;
  [[nodiscard]] bool has(BufferId buffer, triton::Access::Kind kind) const;
  [[nodiscard]] bool may_change(BufferId buffer) const;
  // Tells whether code of ours can stand in for every access of that kind.
  [[nodiscard]] bool can_replace(BufferId buffer, triton::Access::Kind kind) const;
  // Tells whether plain stores write each element exactly once.
  [[nodiscard]] bool covers(BufferId buffer);
  // Tells whether each load of a covered buffer comes before the store of its elements.
  [[nodiscard]] bool reads_only_old_values(BufferId buffer) const;

  const UserKernel& kernel;
  const std::vector<Buffer>& buffers;
  std::vector<Argument> arguments;
  Assumptions assumptions;

 private:
  std::string fault_;
  std::vector<triton::Module> modules_;
  std::vector<triton::Analysis> analyses_;
  std::map<BufferId, bool> covered_;
};

// One line of the report.
struct AccessSummary {
  std::string argument;
  triton::Access::Kind kind;
  std::optional<Expr> index;
  triton::Condition mask;
  std::vector<Expr> axes;
  bool covers;
};
// Summarises the accesses under the first config.
std::vector<AccessSummary> summarise(Inspection& inspection);

}  // namespace fw
