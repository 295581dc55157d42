// flex_attention and its backward. The importer puts their arguments in the order of `Arg`.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lower/helpers/attention.h"
#include "lower/helpers/scalar_graph.h"
#include "lower/helpers/scatter.h"
#include "support/containers.h"

namespace fw {
namespace {

enum Arg : uint8_t {
  kScale = 3,
  kBlockLists,  // How many blocks of each row are partly masked, which, and the same for whole
                // ones.
  kBlockSizes,
  kOfScoreMod,  // These are the tensors and sizes that it has captured.
  kOfMaskMod,
  kResult,
  kLogarithms,  // Their base is 2.
  kGradient,
  kGradientOfLogarithms,
};
enum Graph : uint8_t { kScoreMod, kMaskMod, kJoint };

// Without a BlockMask, one block of this size stands for all scores.
constexpr int64_t kEndlessBlock = 1 << 30;
// The joint graph gives the gradients of a score and its four coordinates first.
constexpr int kFirstCapturedGradient = 5;

std::vector<Value> arguments(Body& body, Value score, const Position& at, Value gradient = {}) {
  std::vector<Value> scalars;
  if (score) scalars.push_back(score);
  for (const Expr coordinate : at) scalars.push_back(body.index(coordinate, DType::I32));
  if (gradient) scalars.push_back(gradient);
  return scalars;
}

// Lists what a captured tensor's gradient sums. Each term has its addend, and then where that goes.
void collect_terms(const AtenGraph& joint, int value, std::vector<std::vector<int>>& terms) {
  const auto maker = std::ranges::find_if(
      joint.nodes, [&](const AtenNode& node) { return contains(node.results, value); });
  const std::string op = maker == joint.nodes.end() ? "" : maker->origin.op;
  const int rank = joint.values[value].layout.rank();
  if (op == "flex_lib.zeros_and_scatter.default" && count(maker->arguments[1].items) == rank) {
    std::vector<int>& term = terms.emplace_back(std::vector{maker->arguments[2].value});
    for (const AtenArgument& index : maker->arguments[1].items) term.push_back(index.value);
  } else if (rank == 0) {
    terms.push_back({value});
  } else {
    decline_unless(op == "aten.add.Tensor" || op == "aten._to_copy.default",
                   "a captured tensor with a gradient is not indexed in one step");
    for_each_value(maker->arguments, [&](int operand) { collect_terms(joint, operand, terms); });
  }
}

class Flex {
 public:
  explicit Flex(const Site& site)
      : site_(site),
        attention_(site, 0, site.real(kScale)),
        score_mod_(function(kScoreMod, kOfScoreMod)),
        mask_mod_(function(kMaskMod, kOfMaskMod)) {
    decline_unless(site.lowering().settings().generates_attention != false,
                   "an option forbids generating it");
    if (site.sizes(kBlockSizes)[0] != kEndlessBlock) blocks_ = table_of_blocks();
    attention_.modify = [this](Value score, const Position& at) {
      return score_mod_(arguments(*score.body, score, at))[0].to(DType::F32);
    };
    attention_.keeps = [this](Body& body, const Position& at) { return keeps(body, at); };
  }

  void forward() const {
    std::vector<Tensor> rows;
    for (const int result : {1, 2})
      rows.push_back(site_.wants(result) ? site_.output(result) : Tensor());
    attention_.forward(site_.output(0), [&](const Position& row, Value peak, Value log_total) {
      for (const int which : {0, 1}) {
        if (rows[which].rank() == 3)
          peak.body->store(rows[which], row, (which == 0 ? log_total : peak) * std::numbers::log2e);
      }
    });
  }

  void backward() {
    const ScalarGraph joint = function(kJoint, kOfScoreMod);
    attention_.differentiate = [&](Value score, Value gradient, const Position& at) {
      return joint(arguments(*score.body, score, at, gradient))[0].to(DType::F32);
    };
    const Tensor result = site_.tensor(kResult);
    const Tensor gradient = site_.has(kGradient) ? site_.tensor(kGradient)
                                                 : site_.filled(result.dtype, result.sizes, 0);
    const Site::Element through_logarithm = [&](Body& body, const Position& row) {
      return body.read(site_.tensor(kGradientOfLogarithms), row) * -std::numbers::log2e;
    };
    Attention::Upstream upstream{result, gradient,
                                 [&](Body& body, const Position& row) {
                                   return body.load(site_.tensor(kLogarithms), row) *
                                          std::numbers::ln2;
                                 },
                                 site_.has(kGradientOfLogarithms) ? through_logarithm : nullptr};
    std::vector<int> learned;
    for (int captured = 0; captured + 3 < count(site_.node().results); ++captured) {
      if (site_.wants(captured + 3)) learned.push_back(captured);
    }
    attention_.give_gradients(upstream, !learned.empty());
    for (const int captured : learned) give_captured_gradient(upstream, captured);
  }

 private:
  [[nodiscard]] const AtenGraph& graph(Graph which) const {
    return site_.lowering().body(site_.node().bodies[which]);
  }
  [[nodiscard]] ScalarGraph function(Graph which, Arg captured) const {
    return {
        site_, graph(which), site_.argument(captured).items, {graph(which).outputs.at(0).value}};
  }

  // Gives 0 for a block that is not listed, 1 for one that mask_mod applies to, and 2 for a whole
  // one.
  [[nodiscard]] Tensor table_of_blocks() const {
    const std::vector<AtenArgument>& lists = site_.argument(kBlockLists).items;
    const Expr across = ceil_div(attention_.sizes_of_scores()[3], site_.sizes(kBlockSizes)[1]);
    decline_unless(site_.tensor_of(lists[1]).rank() == 4,
                   "its BlockMask does not have four dimensions");
    const Layout layout = Layout::contiguous(with(site_.tensor_of(lists[1]).sizes, 3, across));
    std::vector<Tensor> listed;
    for (const int first : {0, 2}) {
      if (lists[first].value == kNone) continue;
      const Tensor counts = site_.tensor_of(lists[first]);
      const Tensor columns = site_.tensor_of(lists[first + 1]);
      listed.push_back(site_.lowering().allocate(DType::I32, site_.device(), layout));
      site_.fill(listed.back(), [&](Body& body, const Position& at) {
        return Window(body, {columns.sizes[3]}).fold(Combine::Max, [&](const Position& entry) {
          const Value exists =
              body.index(entry[0]) < body.load(counts, {at[0], at[1], at[2]}).to(DType::I64);
          const Value is_it =
              equal(body.load(columns, with(at, 3, entry[0])).to(DType::I64), body.index(at[3]));
          return (exists & is_it).to(DType::I32) * count(listed);
        });
      });
    }
    Tensor states = site_.lowering().allocate(DType::I32, site_.device(), layout);
    site_.fill(states, [&](Body& body, const Position& at) {
      return maximum(body.load(listed.front(), at), body.load(listed.back(), at));
    });
    return states;
  }

  [[nodiscard]] Value keeps(Body& body, const Position& at) const {
    const Value by_function = mask_mod_(arguments(body, {}, at))[0].to(DType::Bool);
    if (!blocks_) return by_function;
    const std::vector<Expr> side = site_.sizes(kBlockSizes);
    const std::vector<Expr>& sizes = blocks_->sizes;
    const Value state = body.load(
        *blocks_, {mod(at[0], sizes[0]), mod(at[1], sizes[1]),
                   min(floor_div(at[2], side[0]), sizes[2] - 1), floor_div(at[3], side[1])});
    return (state > 0) & ((state > 1) | by_function);
  }

  // Each addend is first summed along the axes that its place does not depend on. The scheduler
  // turns that into a tile program's own sum.
  [[nodiscard]] Site::Element sums_of_term(const Attention::Upstream& upstream,
                                           const std::vector<int>& term,
                                           const std::vector<Expr>& sizes) const {
    const ScalarGraph addend(site_, graph(kJoint), site_.argument(kOfScoreMod).items, {term[0]});
    const ScalarGraph indices(site_, graph(kJoint), site_.argument(kOfScoreMod).items,
                              {term.begin() + 1, term.end()});
    const std::vector<Expr> whole = attention_.sizes_of_scores();
    const Tensor addends =
        site_.lowering().allocate(DType::F32, site_.device(), Layout::contiguous(whole));
    attention_.for_each_score(upstream, [&](const Position& at, Value score, Value gradient) {
      Body& body = *score.body;
      body.store(addends, at,
                 select(keeps(body, at), addend(arguments(body, score, at, gradient))[0], 0));
    });

    Body probe(site_.device(), {whole[0], whole[1], whole[2], whole[3], 2}, false);
    const Position axes = probe.builder().loop().axes();
    const Value anything = probe.index(axes[4], DType::F32);
    AxisSet varies = 0;
    std::vector<int> plain_axes;  // An index that is just a coordinate has its axis here.
    for (const Value index :
         indices(arguments(probe, anything, {axes.begin(), axes.end() - 1}, anything))) {
      const Op& op = probe.builder().op(index.id);
      varies |= op.support;
      if (op.is(OpKind::Index) && op.index.is(Expr::Kind::Axis) &&
          op.index->operands[0] == sizes[plain_axes.size()])
        push_unique(plain_axes, static_cast<int>(op.index->number));
    }
    decline_unless(!has_axis(varies, 4), "a captured tensor with a gradient is indexed by a score");
    std::vector<Expr> kept = whole;
    std::vector<Expr> summed = whole;
    for (int dim = 0; dim < 4; ++dim) (has_axis(varies, dim) ? summed : kept)[dim] = 1;
    const Tensor sums =
        site_.lowering().allocate(DType::F32, site_.device(), Layout::contiguous(kept));
    site_.fill(sums, [&](Body& body, const Position& at) {
      return Window(body, summed, 1).fold(Combine::Sum, [&](const Position& other) {
        return body.load(addends,
                         {at[0] + other[0], at[1] + other[1], at[2] + other[2], at[3] + other[3]});
      });
    });
    if (plain_axes.size() == sizes.size()) {
      return [=](Body& body, const Position& place) {
        Position at(4);
        for (int dim = 0; dim < count(place); ++dim) at[plain_axes[dim]] = place[dim];
        return body.load(sums, at);
      };
    }
    const Layout table = Layout::contiguous(sizes);
    const Tensor flat = sums_by_row(
        site_, DType::F32, Layout::contiguous({table.numel()}), 0, kept,
        [&](Body& body, const Position& at, const Position&) {
          const Value zero = body.constant(0, DType::F32);
          const Value is_used =
              unequal(body.load(sums, at), 0);  // A masked score's index may be anything.
          Position place;
          for (const Value index : indices(arguments(body, zero, at, zero)))
            place.push_back(
                body.checked(index, sizes[place.size()], Negatives::Wrap, site_.name(), is_used));
          return Contribution{table.offset_of(place), body.load(sums, at)};
        });
    return [=](Body& body, const Position& place) {
      return body.load(flat, {table.offset_of(place)});
    };
  }

  void give_captured_gradient(const Attention::Upstream& upstream, int captured) const {
    std::vector<std::vector<int>> terms;
    const int value = graph(kJoint).outputs.at(kFirstCapturedGradient + captured).value;
    if (value != kNone) collect_terms(graph(kJoint), value, terms);
    const Tensor result = site_.output(captured + 3);
    std::vector<Site::Element> sums;
    sums.reserve(terms.size());
    for (const std::vector<int>& term : terms)
      sums.push_back(sums_of_term(upstream, term, result.sizes));
    site_.fill(result, [&](Body& body, const Position& at) {
      Value total = body.constant(0, DType::F32);
      for (const Site::Element& sum : sums) total = total + sum(body, at);
      return total;
    });
  }

  const Site& site_;
  Attention attention_;
  ScalarGraph score_mod_;
  ScalarGraph mask_mod_;
  std::optional<Tensor> blocks_;
};

}  // namespace

void add_flex_rules(Rules& rules) {
  rules.add("flex_attention", [](const Site& site) { Flex(site).forward(); });
  rules.add("flex_attention_backward", [](const Site& site) { Flex(site).backward(); });
}

}  // namespace fw
