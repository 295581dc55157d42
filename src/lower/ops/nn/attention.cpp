// PyTorch's operators for scaled dot-product attention: generated, or left to their library.

#include "lower/helpers/attention.h"

#include <array>
#include <cmath>

#include "support/text.h"

namespace fw {
namespace {

// A kernel must gain this much to be worth compiling.
constexpr double kLeastGainNs = 5000;
// On an H100, cuDNN's extra passes take 3.8 ps for each element of the queries. A forward is about
// two sevenths of a step.
constexpr double kLeadNsPerElement = 0.0038 * 2 / 7;
constexpr int64_t kMostDecodedQueries = 16;

// Where an operator's arguments are. kNone stands for one that it lacks.
struct Signature {
  int causal;
  int dropout = kNone;  // Without this, the operator is never generated.
  int bias = kNone;
  int scale = kNone;
  int result = kNone;  // A backward gets the forward's result here, and its logarithms next.
  int debugs = kNone;
  int seeds = kNone;   // Only with one for each row can dropout be generated.
  int trains = kNone;  // This flag asks a forward for the logarithms that a backward needs.
};

struct AttentionOperator {
  std::string_view name;
  Signature forward;
  Signature backward;
  AttentionCall kind;
};

// After its base, a kind has: backward, causal, heads inside, grouped heads, bias, mma.sync,
// general.
constexpr AttentionCall kTuned{{}, false, false, false, true};
constexpr AttentionCall kFlash{{}, false, false, false, true, false, true};
constexpr AttentionCall kGeneral{{}, false, false, false, false, false, true, true};

constexpr AttentionCall with_heads_inside(AttentionCall kind) {
  kind.has_heads_inside = true;
  kind.can_group_heads = false;
  return kind;
}

constexpr auto kOperators = std::to_array<AttentionOperator>({
    {"_scaled_dot_product_flash_attention",
     {4, 3, kNone, 6, kNone, 5},
     {11, 10, kNone, 14, 4},
     kFlash},
    {"_scaled_dot_product_efficient_attention",
     {6, 5, 3, 7, kNone, kNone, kNone, 4},
     {11, 9, 4, 12, 5},
     kGeneral},
    {"_scaled_dot_product_cudnn_attention",
     {6, 5, 3, 8, kNone, 7, kNone, 4},
     {14, 13, 8, 15, 4},
     kTuned},
    {"_scaled_dot_product_flash_attention_for_cpu", {4, 3, 5, 6}, {7, 6, 8, 9, 4}, kTuned},
    {"_flash_attention", {8}, {11}, with_heads_inside(kFlash)},
    {"_efficient_attention", {9}, {14}, with_heads_inside(kGeneral)},
});

class ScaledDotProduct {
 public:
  // `kind` is that of the operator's call.
  ScaledDotProduct(const Site& site, const Signature& signature, const AttentionCall& kind)
      : site_(site),
        signature_(signature),
        kind_(kind),
        first_(kind.is_backward ? 1 : 0),
        attention_(site, first_, scale()) {
    if (signature.seeds != kNone)
      add_dropout(site.tensor(signature.seeds), site.real(signature.dropout));
    decline_unless(signature.seeds != kNone || site.literal(signature.dropout) == 0,
                   "it has dropout");
    decline_unless(signature.debugs == kNone || !site.flag(signature.debugs),
                   "it returns its weights");
    const std::vector<Expr> sizes = attention_.sizes_of_scores();
    decline_unless(
        !kind.is_causal || sizes[2] == sizes[3] || !kind.uses_mma_sync || kind.is_general,
        "its causal mask starts in another corner");
    // A lone query needs its group's heads to fill a tile.
    if (!kind.is_backward && sizes[2] == 1) attention_.share_repeated_heads();
    if (kind.is_causal)
      attention_.keeps = [](Body& body, const Position& at) {
        return body.is_nonnegative(at[2] - at[3]);
      };
    attention_.adds_mask = kind.has_bias;
    if (kind.has_bias) {
      attention_.modify = [bias = site.tensor(signature.bias)](Value score, const Position& at) {
        return score + score.body->load(bias, at).to(DType::F32);
      };
    }
  }

  // A forward and its backward ask the same question, so that as a rule both are generated or
  // neither.
  void require_gain() const {
    Lowering& lowering = site_.lowering();
    const auto sizes = with(site_.tensor(first_).sizes, 3, site_.tensor(first_ + 2).sizes[3]);
    const Tensor result =
        lowering.allocate(site_.tensor(first_).dtype, site_.device(), Layout::contiguous(sizes));
    const double generated = attention_.time_of_forward();

    decline_unless(std::isfinite(generated), "its tiles do not fit this device");
    // A few queries with a mask are decoding, and the library would read the cache's empty part
    // too.
    const bool decodes = kind_.has_bias && !site_.on_cpu() && is_half(result.dtype) &&
                         sizes[2]->hint <= kMostDecodedQueries;
    if (decodes || lowering.settings().generates_attention == true) return;
    AttentionCall dense = kind_;
    dense.is_backward = dense.is_causal = false;
    Call call{.name = "", .kind = dense, .results = {Argument::of(result)}};
    for (int arg = first_; arg < first_ + 3; ++arg)
      call.arguments.push_back(Argument::of(site_.tensor(arg)));
    if (kind_.has_bias) call.arguments.push_back(Argument::of(site_.tensor(signature_.bias)));
    decline_unless(!site_.on_cpu() && generated * slowdown_of_backward() + kLeastGainNs <
                                          lowering.time_of(std::move(call)) + lead_of_backward(),
                   "the library is as fast");
  }

  void forward() const {
    Lowering& lowering = site_.lowering();
    const Expr length = site_.tensor(0).sizes[2];
    const bool wants_rows = site_.wants(1) && site_.result(1).layout.numel() != 0;
    const Tensor given = wants_rows ? site_.output(1) : Tensor();
    const bool is_padded = wants_rows && given.sizes[2] != length;
    const Tensor logarithms =
        is_padded ? lowering.allocate(DType::F32, site_.device(),
                                      Layout::contiguous(with(given.sizes, 2, length)))
                  : given;
    attention_.forward(site_.output(0), [&](const Position& row, Value, Value log_total) {
      // The backward may be the library's, which makes NaN of a masked row's -inf.
      const Value finite = select(equal(log_total, -HUGE_VAL), 0, log_total);
      if (wants_rows) finite.body->store(logarithms, in(logarithms, row), finite);
    });
    if (is_padded) {
      site_.fill(given, [&](Body& body, const Position& at) {
        const Value exists = body.is_in_range(at[2], length);
        return select(exists,
                      body.load(logarithms, with(at, 2, Expr::within(at[2], length)), exists),
                      HUGE_VAL);
      });
    }
    // The other results serve only dropout and sequences of several lengths.
    for (int result = wants_rows ? 2 : 1; result < count(site_.node().results); ++result) {
      const int value = site_.node().results[result];
      if (value == kNone || lowering.traced(value).size) continue;
      // Tracing puts some of them on no device.
      const AtenValue& traced = lowering.traced(value);
      lowering.define(value, site_.filled(is_native(traced.dtype) ? traced.dtype : DType::I64,
                                          traced.layout.sizes, 0));
    }
  }

  void backward() const {
    const Tensor logarithms = site_.tensor(signature_.result + 1);
    Attention::Upstream upstream{site_.tensor(signature_.result), site_.tensor(0),
                                 [&](Body& body, const Position& row) {
                                   return body.load(logarithms, in(logarithms, row));
                                 }};
    attention_.give_gradients(upstream, site_.wants(3));
    if (!site_.wants(3)) return;
    // This is stored only if the graph does not go on to sum it.
    const Tensor of_bias = site_.output(3);
    decline_unless(of_bias.sizes == attention_.sizes_of_scores(),
                   "its bias's gradient is not that of each score");
    attention_.for_each_score(upstream, [&](const Position& at, Value, Value gradient) {
      gradient.body->store(of_bias, at, gradient);
    });
  }

 private:
  // A hash takes a few instructions for each score, wherever in a tile that lies.
  void add_dropout(const Tensor& seeds, double probability) {
    attention_.gain = 1 / (1 - probability);
    attention_.survives = [=](Body& body, const Position& at) {
      Value x = body.load(seeds, {at[0], at[1], at[2]}) +
                body.index(at[3], DType::I32) * kDropoutMultipliers[0];
      for (const int32_t multiplier : std::span(kDropoutMultipliers).subspan(1)) {
        const Value upper = apply(OpKind::And, apply(OpKind::ShiftRight, x, 16), 0xffff);
        x = apply(OpKind::Xor, x, upper) * multiplier;
      }
      return x <= std::floor((1 - probability) * UINT32_MAX) + INT32_MIN;
    };
  }

  // A backward has seven matmuls where the library's has five. That shows where the tensor cores
  // are the limit: with wide heads, or without wgmma.
  [[nodiscard]] double slowdown_of_backward() const {
    const Tensor& queries = site_.tensor(first_);
    const int64_t width = queries.sizes[3]->hint;
    if (kind_.has_bias) return 1;
    if (width > 128 || !is_half(queries.dtype) || !site_.lowering().settings().has_wgmma)
      return 1.4;
    return width <= 96 ? 1 : kind_.is_causal ? 1.1 : 1.25;
  }

  // The library sums the queries' gradient in float32 and converts it in a pass of its own, which
  // shows in short sequences. This gives the forward's share of that time.
  [[nodiscard]] double lead_of_backward() const {
    const bool trains =
        kind_.is_backward || (signature_.trains != kNone && site_.flag(signature_.trains));
    return trains && slowdown_of_backward() == 1
               ? kLeadNsPerElement * static_cast<double>(site_.tensor(first_).numel()->hint)
               : 0;
  }

  [[nodiscard]] double scale() const {
    if (site_.has(signature_.scale)) return site_.real(signature_.scale);
    return 1 / std::sqrt(static_cast<double>(site_.tensor(first_).sizes.back()->hint));
  }

  // cuDNN's logarithms have a last dimension of one.
  static Position in(const Tensor& logarithms, Position row) {
    row.resize(logarithms.rank());
    return row;
  }

  const Site& site_;
  const Signature& signature_;
  const AttentionCall& kind_;
  int first_;  // The queries are this argument.
  Attention attention_;
};

void attention(const Site& site, const AttentionOperator& known, bool is_backward) {
  const Signature& signature = is_backward ? known.backward : known.forward;
  AttentionCall kind = known.kind;
  // Other overloads have other arguments.
  const bool is_default = site.name().ends_with(".default");
  kind.is_backward = is_backward;
  kind.is_causal = is_default && site.argument(signature.causal).literal.number != 0;
  kind.has_bias = is_default && signature.bias != kNone && site.has(signature.bias);
  kind.can_group_heads &= is_default && !is_backward;
  try {
    decline_unless(site.lowering().settings().generates_attention != false,
                   "an option forbids generating it");
    decline_unless(is_default && signature.dropout != kNone,
                   "no kernel is generated for this form");
    const ScaledDotProduct generated(site, signature, kind);
    generated.require_gain();
    is_backward ? generated.backward() : generated.forward();
  } catch (const Declined& declined) {
    site.lowering().add_call(site.node(), kind, declined.what());
  }
}

// Tracing puts these operators where they pay. No library has them.
void attention_with_dropout(const Site& site, bool is_backward) {
  constexpr Signature kForward{6, 5, 3, 7, kNone, kNone, 4};
  constexpr Signature kBackward{9, 8, 4, 10, 6, kNone, 5};
  const Signature& signature = is_backward ? kBackward : kForward;
  decline_unless(site.lowering().settings().generates_attention != false,
                 "an option forbids generating it");
  AttentionCall kind;
  kind.is_backward = is_backward;
  kind.is_causal = site.flag(signature.causal);
  kind.has_bias = site.has(signature.bias);
  const ScaledDotProduct generated(site, signature, kind);
  is_backward ? generated.backward() : generated.forward();
}

}  // namespace

void add_attention_dropout_rules(Rules& rules) {
  rules.add("fusewire.attention_with_dropout",
            [](const Site& site) { attention_with_dropout(site, false); });
  rules.add("fusewire.attention_with_dropout_backward",
            [](const Site& site) { attention_with_dropout(site, true); });
}

void add_attention_rules(Rules& rules) {
  for (const AttentionOperator& known : kOperators) {
    rules.add(cat(known.name, known.kind.has_heads_inside ? "_forward" : ""),
              [&known](const Site& site) { attention(site, known, false); });
    rules.add(cat(known.name, "_backward"),
              [&known](const Site& site) { attention(site, known, true); });
  }
}

}  // namespace fw
