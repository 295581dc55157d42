// Prints and parses tilings.
#include "ir/expression_parser.h"
#include "ir/program.h"
#include "support/containers.h"
#include "support/text.h"
#include "tiling/tiling.h"

namespace fw {
namespace {

constexpr auto kKinds = std::to_array<std::string_view>(
    {"pointwise", "transpose", "row_reduction", "column_reduction", "look_back_scan",
     "ordered_scatter", "sorted_sum", "histogram", "row_tables", "matmul", "attention",
     "cpu_pointwise", "cpu_transpose", "cpu_row_reduction", "cpu_column_reduction",
     "cpu_attention"});
static_assert(kKinds.size() == std::variant_size_v<Tiling>);

using Value = std::variant<bool*, int*, std::vector<int>*, Expr*>;
using Choices = std::vector<std::pair<std::string_view, Value>>;

// Each struct lists its own choices, and a kind has those of all that it derives from.
template <class Kind>
Choices choices_of(Kind& tiling) {
  Choices all;
#define FW_CHOICE(name) \
  { #name, &tiling.name }
  if constexpr (std::is_base_of_v<Mapping, Kind>)
    extend(all, Choices{FW_CHOICE(parallel_axes), FW_CHOICE(reduction_axes), FW_CHOICE(vector_axis),
                        FW_CHOICE(vector_width), FW_CHOICE(unroll), FW_CHOICE(shift),
                        FW_CHOICE(peels), FW_CHOICE(subrow_vectors), FW_CHOICE(register_tile)});
  if constexpr (std::is_base_of_v<Transposition, Kind>)
    extend(all, Choices{FW_CHOICE(staged), FW_CHOICE(tile_axis), FW_CHOICE(tile_size)});
  if constexpr (std::is_base_of_v<GpuMapping, Kind>)
    extend(all, Choices{FW_CHOICE(parallel_threads), FW_CHOICE(reduction_threads),
                        FW_CHOICE(blocks_per_sm), FW_CHOICE(uses_pdl), FW_CHOICE(descends)});
  if constexpr (std::is_base_of_v<GpuPointwise, Kind>)
    extend(all, Choices{FW_CHOICE(strip_vectors)});
  if constexpr (std::is_base_of_v<GpuTranspose, Kind>)
    extend(all, Choices{FW_CHOICE(tile_vector_width)});
  if constexpr (std::is_base_of_v<GpuReduction, Kind>)
    extend(all, Choices{FW_CHOICE(splits), FW_CHOICE(resident)});
  if constexpr (std::is_base_of_v<RowReduction, Kind>)
    extend(all, Choices{FW_CHOICE(cluster), FW_CHOICE(staged), FW_CHOICE(rounds),
                        FW_CHOICE(rounds_in_flight), FW_CHOICE(spreads_rows), FW_CHOICE(reloads),
                        FW_CHOICE(persistent_teams), FW_CHOICE(prefetches)});
  if constexpr (std::is_base_of_v<OrderedScatter, Kind>) extend(all, Choices{FW_CHOICE(splits)});
  if constexpr (std::is_base_of_v<SortedSum, Kind>)
    extend(all, Choices{FW_CHOICE(sort_passes), FW_CHOICE(sort_bins), FW_CHOICE(sort_blocks),
                        FW_CHOICE(run_length)});
  if constexpr (std::is_base_of_v<Histogram, Kind>)
    extend(all, Choices{FW_CHOICE(splits), FW_CHOICE(columns_per_block), FW_CHOICE(copies)});
  if constexpr (std::is_base_of_v<MatmulShape, Kind>)
    extend(all,
           Choices{FW_CHOICE(is_warp_specialized), FW_CHOICE(is_transposed), FW_CHOICE(tile_m),
                   FW_CHOICE(tile_n), FW_CHOICE(tile_k), FW_CHOICE(stages), FW_CHOICE(warps_m),
                   FW_CHOICE(warps_n), FW_CHOICE(warps_k), FW_CHOICE(keeps_left), FW_CHOICE(splits),
                   FW_CHOICE(raster_group), FW_CHOICE(most_blocks), FW_CHOICE(rounds_tile)});
  if constexpr (std::is_base_of_v<AttentionTiling, Kind>)
    extend(all, Choices{FW_CHOICE(uses_wgmma), FW_CHOICE(warpgroups), FW_CHOICE(tile_columns),
                        FW_CHOICE(item_stages), FW_CHOICE(step_stages), FW_CHOICE(overlaps),
                        FW_CHOICE(takes_turns), FW_CHOICE(most_blocks), FW_CHOICE(batch_section)});
  if constexpr (std::is_base_of_v<CpuAttention, Kind>)
    extend(all, Choices{FW_CHOICE(tile_columns)});
  if constexpr (std::is_base_of_v<CpuMapping, Kind>)
    extend(all, Choices{FW_CHOICE(streamed), FW_CHOICE(fetched_ahead), FW_CHOICE(ahead_axis),
                        FW_CHOICE(ahead_steps), FW_CHOICE(ahead_pass), FW_CHOICE(near_steps)});
  if constexpr (std::is_base_of_v<CpuReduction, Kind>) extend(all, Choices{FW_CHOICE(splits)});
  if constexpr (std::is_base_of_v<CpuRowReduction, Kind>)
    extend(all, Choices{FW_CHOICE(chains), FW_CHOICE(resident), FW_CHOICE(kept_in_output),
                        FW_CHOICE(output_store)});
#undef FW_CHOICE
  return all;
}

Choices choices_of(Tiling& tiling) {
  return std::visit([](auto& own) { return choices_of(own); }, tiling);
}

template <size_t... Index>
Tiling default_tiling(size_t kind, std::index_sequence<Index...> /*kinds*/) {
  return std::array{Tiling(std::in_place_index<Index>)...}.at(kind);
}

Tiling default_tiling(size_t kind) {
  return default_tiling(kind, std::make_index_sequence<kKinds.size()>());
}

std::string text_of(const Value& value) {
  return std::visit(
      Overloaded{[](const bool* flag) { return std::string(*flag ? "" : "=0"); },
                 [](const std::vector<int>* list) { return cat("=[", join(*list, ", "), "]"); },
                 [](const auto* number) { return cat("=", *number); }},
      value);
}

class TilingParser : ExpressionParser {
 public:
  TilingParser(std::string_view text, const Loop& loop) : ExpressionParser(text) {
    loop_.extents = loop.extents;
    std::vector<Expr> symbols;
    collect_symbols(loop, symbols);
    for (const Expr symbol : symbols) symbols_[static_cast<int>(symbol->number)] = symbol;
  }

  Tiling tiling() {
    in_.start_statement();
    const std::string_view kind = in_.word();
    if (!contains(kKinds, kind))
      in_.error("'", kind, "' is not a kind of tiling. The kinds are: ", join(kKinds, ", "));
    Tiling parsed = default_tiling(std::ranges::find(kKinds, kind) - kKinds.begin());
    const Choices choices = choices_of(parsed);
    while (in_.start_statement()) {
      const std::string_view name = in_.word();
      const auto found = std::ranges::find(choices, name, &Choices::value_type::first);
      if (found == choices.end()) in_.error(kind, " has no choice '", name, "'");
      if (!std::holds_alternative<bool*>(found->second)) in_.expect("=");
      std::visit([this](auto* value) { this->read(*value); }, found->second);
    }
    return parsed;
  }

 private:
  static void read(bool& flag) { flag = true; }
  void read(int& number) { number = in_.name(""); }
  void read(Expr& index) { index = expression(); }
  void read(std::vector<int>& numbers) {
    list("[", "]", [&] { read(numbers.emplace_back()); });
  }
};

}  // namespace

std::string to_text(Tiling tiling) {
  Tiling plain = default_tiling(tiling.index());
  const Choices choices = choices_of(tiling);
  const Choices defaults = choices_of(plain);
  std::string text(kKinds[tiling.index()]);
  for (size_t i = 0; i < choices.size(); ++i) {
    const std::string value = text_of(choices[i].second);
    if (value != text_of(defaults[i].second)) text += cat(" ", choices[i].first, value);
  }
  return text;
}

Tiling parse_tiling(std::string_view text, const Loop& loop) {
  return TilingParser(text, loop).tiling();
}

}  // namespace fw
