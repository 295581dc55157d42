#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <utility>

namespace fw {

// Merging two loops or, where `second` is kNone, inlining the buffer `first`.
using Move = std::pair<int, int>;

struct Candidate {
  Move move;
  uint64_t ticket;
  bool is_guess;
};

// Pops the largest saving first, and among equals the oldest. Models repeat their shapes, so there
// are few distinct savings, and a step costs no more in a large graph than in a small one.
class MoveQueue {
 public:
  explicit MoveQueue(std::function<bool(const Candidate&)> is_current)
      : is_current_(std::move(is_current)) {}

  void push(double saved_ns, Candidate candidate) { by_saving_[saved_ns].push_back(candidate); }

  // Gives nothing if no candidate is current.
  std::optional<double> best_saving() {
    while (!by_saving_.empty() && !is_current_(by_saving_.begin()->second.front())) pop();
    return by_saving_.empty() ? std::nullopt : std::optional(by_saving_.begin()->first);
  }

  // Takes the candidate that best_saving() has just found.
  Candidate pop() {
    std::deque<Candidate>& equals = by_saving_.begin()->second;
    const Candidate oldest = equals.front();
    equals.pop_front();
    if (equals.empty()) by_saving_.erase(by_saving_.begin());
    return oldest;
  }

 private:
  std::function<bool(const Candidate&)> is_current_;
  std::map<double, std::deque<Candidate>, std::greater<>> by_saving_;
};

}  // namespace fw
