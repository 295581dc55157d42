// Distances between the rows of matrices.

#include <cmath>

#include "lower/helpers/reduction.h"

namespace fw {
namespace {

// Gives the derivative of a norm of order `p` by one of its vector's elements.
Value slope(double p, Value difference, Value distance) {
  if (p == 0) return difference.like(0);
  if (p == 1) return sign(difference);
  if (std::isinf(p)) return select(equal(abs(difference), distance), sign(difference), 0);
  const Value ratio =
      p == 2 ? difference / distance
             : sign(difference) * apply(OpKind::Pow, abs(difference) / distance, p - 1);
  return select(equal(distance, 0) | equal(difference, 0), 0, ratio);
}

// Positions end in a row of the first matrix, a row of the second, and a column.
Value difference_of_rows(Body& body, const Tensor& first, const Tensor& second,
                         const Position& at) {
  return body.read(first.unsqueezed(first.rank() - 1), at) -
         body.read(second.unsqueezed(second.rank() - 2), at);
}

void between_matrices(const Site& site) {
  const Tensor result = site.output();
  const double p = site.real(2);
  std::vector<Expr> sizes = result.sizes;
  sizes.push_back(site.tensor(0).sizes.back());
  for_each_row(site, ReducedShape::trailing(sizes, 1), [&](const Row& row) {
    row.store(result, row.norm(p, [&](const Position& at) {
      return difference_of_rows(row.body, site.tensor(0), site.tensor(1), at);
    }));
  });
}

void between_matrices_backward(const Site& site) {
  const Tensor result = site.output();
  const Tensor distances = site.tensor(4);
  decline_unless(result.rank() == distances.rank(), "its batch dimensions were flattened");
  std::vector<Expr> sizes = result.sizes;
  sizes.insert(sizes.end() - 1, distances.sizes.back());
  for_each_row(site, ReducedShape(sizes, {result.rank() - 1}), [&](const Row& row) {
    row.store(result, row.sum([&](const Position& at) {
      const Position pair(at.begin(), at.end() - 1);
      const Value difference = difference_of_rows(row.body, site.tensor(1), site.tensor(2), at);
      return row.body.read(site.tensor(0), pair) *
             slope(site.real(3), difference, row.body.read(distances, pair));
    }));
  });
}

// Pairs (i, j) with i < j are numbered row by row. This is the number of (i, i + 1).
Value first_pair_of(Value i, Value rows) {
  return apply(OpKind::ShiftRight, i * (2 * rows - i - 1), 1);
}

void within_matrix(const Site& site) {
  const Tensor matrix = site.tensor(0);
  const Tensor result = site.output();
  const Expr rows = matrix.sizes[0];
  for_each_row(site, ReducedShape({result.sizes[0], matrix.sizes[1]}, {1}), [&](const Row& row) {
    Body& body = row.body;
    // Solves first_pair_of(i) <= pair. Doubles are exact enough for any tensor that fits in memory.
    const Value middle = body.index(rows, DType::F64) - 0.5;
    const Value i =
        (middle - sqrt(middle * middle - 2 * body.index(row.at[0], DType::F64) - 1)).to(DType::I64);
    const Value j = body.index(row.at[0]) - first_pair_of(i, body.index(rows)) + i + 1;
    row.store(result, row.norm(site.real(1), [&](const Position& at) {
      return body.read(matrix, {body.computed(i, rows), at[1]}) -
             body.read(matrix, {body.computed(j, rows), at[1]});
    }));
  });
}

void within_matrix_backward(const Site& site) {
  const Tensor matrix = site.tensor(1);
  const Tensor result = site.output();
  const Expr rows = matrix.sizes[0];
  for_each_row(site, ReducedShape({rows, rows, matrix.sizes[1]}, {1}), [&](const Row& row) {
    Body& body = row.body;
    row.store(result, row.sum([&](const Position& at) {
      const Value i = body.index(min(at[0], at[1]));
      const Value j = body.index(max(at[0], at[1]));
      const Position pair = {
          body.computed(first_pair_of(i, body.index(rows)) + j - i - 1, site.tensor(3).sizes[0])};
      const Value difference = difference_of_rows(body, matrix, matrix, at);
      return select(equal(i, j), 0,
                    body.read(site.tensor(0), pair) *
                        slope(site.real(2), difference, body.read(site.tensor(3), pair)));
    }));
  });
}

}  // namespace

void add_distance_rules(Rules& rules) {
  rules.add("_cdist_forward", between_matrices);
  rules.add("_cdist_backward", between_matrices_backward);
  rules.add("_pdist_forward", within_matrix);
  rules.add("_pdist_backward", within_matrix_backward);
}

}  // namespace fw
