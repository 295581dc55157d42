// Embedding bags: the sum, mean or maximum of runs of an embedding's rows.

#include "lower/helpers/indexing.h"
#include "lower/helpers/scatter.h"

namespace fw {
namespace {

// Unless the bags have one length, ours adds each row to its bag in memory, where PyTorch's kernel
// keeps a bag in registers.
constexpr int64_t kMostIndices = 4096;

enum class Mode : uint8_t { Sum, Mean, Max };

class Bags {
 public:
  struct Member {
    Expr bag;
    Expr row;
    Value counts;  // False for the padding row, and past the last offset.
  };

  // The indices and offsets are arguments 1 and 2. `mode`, `weights` and `padding` index others.
  Bags(const Site& site, Expr bags, Expr rows, int mode, int weights, int padding)
      : mode(static_cast<Mode>(site.integer(mode))),
        indices(site.tensor(1)),
        site_(site),
        bags_(bags),
        rows_(rows),
        weights_(weights),
        padding_(padding) {
    decline_unless(indices.rank() == 1 && indices.numel() != 0 && bags != 0,
                   "it has no bag or no index");
    const Tensor offsets = site.tensor(2);
    length = site.lowering().step_of_range(offsets);
    if (length && (*length * bags != indices.numel() || offsets.numel() != bags)) length.reset();
    bag_of = site.computed(DType::I64, indices.sizes, [&](Body& body, const Position& at) {
      if (length) return body.index(floor_div(at[0], *length));
      return binary_search(body, offsets.sizes[0],
                           [&](Expr position) {
                             return body.load(offsets, {position}).to(DType::I64) <=
                                    body.index(at[0]);
                           }) -
             1;
    });
    if (length) {
      sizes = site.computed(DType::I64, {bags}, [&](Body& body, const Position& at) {
        if (is_less(site.size(padding), 0)) return body.index(*length);
        return fold(body, at[0], Combine::Sum,
                    [&](const Member& one, Expr) { return one.counts.to(DType::I64); });
      });
      return;
    }
    sizes = scattered(site, site.filled(DType::I64, {bags}, 0), {Combine::Sum}, indices.sizes,
                      [&](Body& body, const Position& at) {
                        const Member one = member(body, at[0]);
                        return Write{{one.bag}, body.index(1), one.counts};
                      });
  }

  Member member(Body& body, Expr position) const {
    const Value bag = body.load(bag_of, {position});
    const Value row = body.load(indices, {position}).to(DType::I64);
    const Expr checked = body.checked(row, rows_, Negatives::Raise, site_.name());
    const Value is_real = unequal(row, body.index(site_.size(padding_)));
    if (length) return {floor_div(position, *length), checked, is_real};
    return {body.computed(bag, bags_), checked, is_real & (bag < body.index(bags_))};
  }

  // Combines a term for each member of a bag, if the bags have one length.
  Value fold(Body& body, Expr bag, Combine combine,
             const std::function<Value(const Member&, Expr position)>& term) const {
    return Window(body, {length.value_or(0)}).fold(combine, [&](const Position& step) {
      const Expr position = bag * length.value_or(0) + step[0];
      return term(member(body, position), position);
    });
  }

  void require_few_indices() const {
    decline_unless(indices.numel()->hint <= kMostIndices,
                   "PyTorch's kernel is faster for so many indices");
  }

  Value weighted(Body& body, Value value, Expr position) const {
    return site_.has(weights_) ? value * body.read(site_.tensor(weights_), {position}) : value;
  }

  Value averaged(Body& body, Value value, Expr bag) const {
    return mode == Mode::Mean ? value / maximum(body.load(sizes, {bag}), 1).to(value.dtype())
                              : value;
  }

  Mode mode;
  Tensor indices;
  std::optional<Expr> length;  // It is set if all bags are known to have this one.
  Tensor bag_of;
  Tensor sizes;

 private:
  const Site& site_;
  Expr bags_;
  Expr rows_;
  int weights_;
  int padding_;
};

// Gives for each element of each bag the row that its maximum first came from, or -1.
void give_winners(const Site& site, const Bags& bags, const Tensor& maxima) {
  const Expr length = bags.indices.sizes[0];
  const Tensor none = site.computed(
      DType::I64, maxima.sizes, [&](Body& body, const Position&) { return body.index(length); });
  const Tensor first = scattered(
      site, none, {Combine::Min}, {length, maxima.sizes[1]}, [&](Body& body, const Position& at) {
        const auto one = bags.member(body, at[0]);
        const Value wins =
            equal(body.read(site.tensor(0), {one.row, at[1]}), body.load(maxima, {one.bag, at[1]}));
        return Write{{one.bag, at[1]}, body.index(at[0]), one.counts & wins};
      });
  site.fill(site.output(3), [&](Body& body, const Position& at) {
    const Value position = body.load(first, at);
    return select(position < body.index(length),
                  body.load(bags.indices, {body.computed(position, length)}), -1);
  });
}

Tensor totals_of(const Site& site, const Bags& bags) {
  const Tensor table = site.tensor(0);
  const auto& shape = site.result().layout.sizes;
  const Combine combine = bags.mode == Mode::Max ? Combine::Max : Combine::Sum;
  const DType type = math_type(table.dtype);
  const double identity = identity_of(combine, type).real();
  const auto term = [&](Body& body, const Bags::Member& one, Expr position, Expr column) {
    return bags.weighted(body, body.read(table, {one.row, column}), position);
  };
  if (!bags.length || bags.mode == Mode::Max) bags.require_few_indices();
  if (bags.length) {
    return site.computed(type, shape, [&](Body& body, const Position& at) {
      return bags.fold(body, at[0], combine, [&](const Bags::Member& one, Expr position) {
        return select(one.counts, term(body, one, position, at[1]), identity);
      });
    });
  }
  return scattered(site, site.filled(type, shape, identity), {combine, true},
                   {bags.indices.sizes[0], shape[1]}, [&](Body& body, const Position& at) {
                     const auto one = bags.member(body, at[0]);
                     return Write{{one.bag, at[1]}, term(body, one, at[0], at[1]), one.counts};
                   });
}

void embedding_bag(const Site& site) {
  const Tensor table = site.tensor(0);
  const auto& shape = site.result().layout.sizes;
  const Bags bags(site, shape[0], table.sizes[0], 4, 6, 8);
  const Tensor totals = totals_of(site, bags);
  site.compute([&](Body& body, const Position& at) {
    return select(body.load(bags.sizes, {at[0]}) > 0,
                  bags.averaged(body, body.load(totals, at), at[0]), 0);
  });
  site.fill(site.output(1),
            [&](Body& body, const Position& at) { return body.load(bags.bag_of, at); });
  // These may have a further element for the last offset.
  const Site::Element bag_size = [&](Body& body, const Position& at) {
    const Value exists = body.is_in_range(at[0], shape[0]);
    return select(exists, body.load(bags.sizes, {Expr::within(at[0], shape[0])}, exists), 0);
  };
  site.fill(site.output(2), bag_size);
  if (bags.mode == Mode::Max) return give_winners(site, bags, totals);
  site.fill(site.output(3), bag_size);
}

void embedding_bag_backward(const Site& site) {
  const Tensor gradient = site.tensor(0);
  decline_unless(!site.flag(7) && !site.flag(9), "it scales by frequency or is sparse");
  const std::vector<Expr>& sizes = site.result().layout.sizes;
  const Bags bags(site, gradient.sizes[0], sizes[0], 8, 10, 11);
  if (bags.mode != Mode::Max) {
    return give_sums_by_row(
        site, 0, {bags.indices.sizes[0]},
        [&](Body& body, const Position& member, const Position& at) {
          const auto one = bags.member(body, member[0]);
          const Value share = bags.averaged(body, body.read(gradient, {one.bag, at[1]}), one.bag);
          return Contribution{one.row, bags.weighted(body, share, member[0]), one.counts};
        });
  }
  bags.require_few_indices();
  const auto to_winner = [&](Body& body, const Position& at) {
    const Expr row = body.computed(body.load(site.tensor(5), at), sizes[0]);
    return Write{{row, at[1]}, body.read(gradient, at), body.load(bags.sizes, {at[0]}) > 0};
  };
  const Tensor zeros = site.filled(math_type(gradient.dtype), sizes, 0);
  give_converted(site, 0, scattered(site, zeros, {Combine::Sum, true}, gradient.sizes, to_winner));
}

}  // namespace

void add_bag_rules(Rules& rules) {
  rules.add("_embedding_bag _embedding_bag_forward_only", embedding_bag);
  rules.add("_embedding_bag_backward", embedding_bag_backward);
}

}  // namespace fw
