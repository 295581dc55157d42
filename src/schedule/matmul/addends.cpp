#include "schedule/matmul/addends.h"

#include <numeric>
#include <utility>

#include "ir/gemm.h"
#include "ir/rewrite.h"
#include "lower/aten_graph.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

bool is_plain_sum(const Node& node) {
  constexpr std::array kKinds = {OpKind::Load, OpKind::Load, OpKind::Add, OpKind::Store};
  const auto is_plain = [](const Op& op) {
    return op.mask == kNone && op.combine == Combine::Assign;
  };
  return node.loop() != nullptr && node.waits.empty() && node.signals.empty() &&
         std::ranges::equal(node.loop()->ops, kKinds, {}, &Op::kind) &&
         std::ranges::all_of(node.loop()->ops, is_plain) && Program::operands(node).size() == 2;
}

class Folder {
 public:
  explicit Folder(Program& program)
      : program_(program),
        uses_(program.use_counts()),
        is_tied_(program.tied_buffers()),
        writers_(program.buffers.size(), kNone),
        stand_ins_(program.buffers.size()) {
    std::iota(stand_ins_.begin(), stand_ins_.end(), 0);
  }

  void run() {
    for (Node& node : std::exchange(program_.nodes, {})) {
      redirect(node, stand_ins_);
      if (is_plain_sum(node) && (fold(node, 0) || fold(node, 1))) continue;
      if (node.mutates()) last_mutation_ = count(program_.nodes);
      int last_wait = node.is<Wait>() ? count(program_.nodes) : kNone;
      for (const BufferId id : program_.reads(node))
        last_wait = std::max(last_wait, last_waits_[id]);
      for (const BufferId id : node.writes()) {
        writers_[id] = count(program_.nodes);
        last_waits_[id] = last_wait;
      }
      program_.nodes.push_back(std::move(node));
    }
    redirect(program_.outputs, stand_ins_);
  }

 private:
  // Tells whether only `sum` needs this result of a library, and reads it as it stores its own.
  [[nodiscard]] bool dies_in(const Loop& sum, const Op& load) const {
    const int position = writers_[load.buffer];
    const Call* call = position == kNone ? nullptr : program_.nodes[position].call();
    const Layout& layout = program_.buffers[load.buffer].layout;
    return call != nullptr && call->is<LibraryCall>() && uses_[load.buffer] == 1 &&
           !is_tied_[load.buffer] && load.index == sum.ops.back().index && layout.is_dense() &&
           layout.numel() == sum.points(sum.all_axes());
  }

  // Views the addend as one number for each column of the matmul, if it is that.
  [[nodiscard]] static std::optional<View> as_bias(const Loop& sum, const Op& addend,
                                                   const View& result) {
    const Op& store = sum.ops.back();
    const auto point =
        point_accessing(sum, store.index, store.axes, result.index(), result.numel());
    const auto view =
        point ? view_at(addend.buffer, result.sizes, substitute_axes(addend.index, point->values))
              : std::nullopt;
    if (!view || view->strides != std::vector<Expr>{0, 1}) return std::nullopt;
    return View{Layout::contiguous({result.sizes[1]}), view->buffer, view->offset};
  }

  bool fold(const Node& node, int matmul_operand) {
    const Loop& sum = *node.loop();
    const Op& load = sum.ops[matmul_operand];
    const Op& addend = sum.ops[1 - matmul_operand];
    const BufferId total = sum.ops.back().buffer;
    const int position = writers_[load.buffer];

    if (!is_float(load.dtype) || is_tied_[total] || !dies_in(sum, load) ||
        position <= std::max(last_mutation_, writers_[addend.buffer]))
      return false;
    // The matmul could no longer run during that collective.
    if (last_waits_[addend.buffer] > last_waits_[load.buffer]) return false;
    Node& earlier = program_.nodes[position];
    const auto matmul = Gemm::of(earlier.call());
    if (!matmul || matmul->addend || matmul->alpha != 1) return false;
    // A generated matmul takes the sum as its epilogue.
    if (matmul->allows_tf32 && load.dtype == DType::F32 && sum.device != kCpu) return false;

    const bool is_in_place = dies_in(sum, addend);
    Call call{.name = cat(matmul->result.rank() == 2 ? "aten.addmm" : "aten.baddbmm",
                          is_in_place ? "_" : "", ".default"),
              .kind = MatmulCall{
                  {}, /*has_addend=*/true, /*has_loop_form=*/!is_in_place, matmul->allows_tf32}};
    View first = matmul->result;
    if (is_in_place) {
      // The matmul's own buffer becomes the addend's next version.
      program_.buffers[first.buffer].updates = addend.buffer;

      call.callee = static_cast<int>(HostFunction::AddmmInPlace);
      call.updated = {first.buffer};
    } else if (const auto bias = as_bias(sum, addend, first); bias && sum.device != kCpu) {
      // On a CPU the library would first copy it into every row.
      call.callee = static_cast<int>(HostFunction::Addmm);
      call.results = {Argument::of(std::exchange(first, *bias))};
    } else {
      return false;
    }
    call.arguments = {Argument::of(first), Argument::of(matmul->left), Argument::of(matmul->right)};
    // The last two are beta and alpha.
    call.arguments.resize(5, Argument::of(Expr(1)));
    call.reason = "it also adds what would else take a kernel";
    earlier.work = std::move(call);
    extend(earlier.origins, node.origins);
    sort_unique(earlier.origins);
    stand_ins_[total] = load.buffer;
    uses_[load.buffer] = uses_[total];
    return true;
  }

  Program& program_;

  // These five are indexed by buffer.
  std::vector<int> uses_;
  std::vector<bool> is_tied_;
  std::vector<int> writers_;  // It holds positions of nodes.
  std::vector<BufferId> stand_ins_;
  // This holds the position of the last wait that the buffer depends on.
  std::vector<int> last_waits_ = std::vector(program_.buffers.size(), kNone);
  int last_mutation_ = kNone;
};

}  // namespace

Program fold_addends(Program program) {
  Folder(program).run();
  return program;
}

}  // namespace fw
