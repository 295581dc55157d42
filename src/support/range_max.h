#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fw {

// A segment tree of numbers that start at 0, for adding to a range and finding its maximum.
class RangeMax {
 public:
  explicit RangeMax(int size) : size_(std::max(size, 1)), cells_(size_t{4} * size_) {}

  // Ranges are half open.
  void add(int begin, int end, int64_t amount) { add({1, 0, size_}, begin, end, amount); }
  [[nodiscard]] int64_t largest(int begin, int end) const {
    return largest({1, 0, size_}, begin, end);
  }
  [[nodiscard]] int64_t largest() const { return cells_[1].largest; }

 private:
  static constexpr int64_t kOfNothing = INT64_MIN / 2;

  struct Cell {
    int64_t added = 0;  // This was added to the cell's whole span.
    int64_t largest = 0;
  };
  struct Span {
    size_t cell;
    int begin;
    int end;

    [[nodiscard]] Span left() const { return {2 * cell, begin, (begin + end) / 2}; }
    [[nodiscard]] Span right() const { return {2 * cell + 1, (begin + end) / 2, end}; }
  };

  void add(Span span, int begin, int end, int64_t amount) {
    if (std::max(begin, span.begin) >= std::min(end, span.end)) return;
    Cell& cell = cells_[span.cell];
    if (begin <= span.begin && span.end <= end) {
      cell = {cell.added + amount, cell.largest + amount};
      return;
    }
    add(span.left(), begin, end, amount);
    add(span.right(), begin, end, amount);
    cell.largest =
        cell.added + std::max(cells_[span.left().cell].largest, cells_[span.right().cell].largest);
  }

  [[nodiscard]] int64_t largest(Span span, int begin, int end) const {
    if (std::max(begin, span.begin) >= std::min(end, span.end)) return kOfNothing;
    const Cell& cell = cells_[span.cell];
    if (begin <= span.begin && span.end <= end) return cell.largest;
    return cell.added +
           std::max(largest(span.left(), begin, end), largest(span.right(), begin, end));
  }

  int size_;
  std::vector<Cell> cells_;
};

}  // namespace fw
