#include "partition/partition.h"

#include <cmath>

#include "partition/min_cut.h"
#include "partition/prices.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using Freedom = NodePrice::Freedom;

// Holding a byte until the backward is priced as moving this many.
constexpr double kUsualRent = 0.25;
constexpr double kHighestRent = 1e5;
constexpr int kBisections = 14;
// With no budget, this share of the libraries' time may go to holding less, up to this rent.
constexpr double kTimeForMemory = 0.01;
constexpr double kHighestUsualRent = 2;
// Capacities. Each of these outweighs any sum of those before it.
constexpr double kUnitsPerNs = 16;
constexpr int64_t kForUnwanted = int64_t{1} << 46;
constexpr int64_t kForOverwritten = int64_t{1} << 56;

int64_t capacity_of(double ns) { return std::llround(std::min(ns * kUnitsPerNs, 0x1p44)); }

struct Cut {
  Partition partition;
  double held_bytes = 0;
  double ns = 0;
};

// The sink's side is the backward. An operator there runs in it; a value is `kept` if the backward
// needs it in any way, and `loaded` if a loop of the backward reads it.
class Cutter {
 public:
  Cutter(const JointGraph& joint, const Prices& prices, bool repeats_calls)
      : joint_(joint), prices_(prices), repeats_calls_(repeats_calls) {}

  [[nodiscard]] Cut cut(double rent) const {
    Network network(kept(count(prices_.values)));
    for (int node = 0; node < count(prices_.nodes); ++node) connect_node(network, node, rent);
    for (int value = 0; value < count(prices_.values); ++value) connect_value(network, value, rent);
    for (const int value : joint_.gradients)
      network.connect(kept(prices_.bases[value]), Network::kSink);
    const std::vector<bool> is_backward = std::move(network).cut();

    Cut found;
    for (int node = 0; node < count(prices_.nodes); ++node) {
      const NodePrice& price = prices_.nodes[node];
      if (price.freedom != Freedom::View && !is_backward[running(node)]) continue;
      found.partition.recomputed.push_back(node);
      extend(found.partition.temporaries, price.temporaries);
      found.held_bytes += price.temporary_bytes;
      found.ns += price.again_ns;
    }
    for (int value = 0; value < count(prices_.values); ++value) {
      const ValuePrice& price = prices_.values[value];
      if (!is_backward[kept(value)] || price.is_late || is_backward[maker_of(value)]) continue;
      found.partition.saved.push_back(price.form);
      found.held_bytes += price.held_bytes;
      found.ns += price.write_ns + (is_backward[loaded(value)] ? price.read_ns : 0);
    }
    return found;
  }

  // Moves the rent from `good` towards `bad` as far as the cut stays acceptable.
  template <class Accepts>
  [[nodiscard]] Cut last_accepted(double good, double bad, Accepts accepts) const {
    Cut best = cut(good);
    for (int step = 0; step < kBisections && accepts(best); ++step) {
      const double rent = std::sqrt(good * bad);
      Cut tried = cut(rent);
      (accepts(tried) ? good : bad) = rent;
      if (accepts(tried)) best = std::move(tried);
    }
    return best;
  }

 private:
  static int running(int node) { return 2 + node; }
  [[nodiscard]] int kept(int value) const { return running(count(prices_.nodes)) + 2 * value; }
  [[nodiscard]] int loaded(int value) const { return kept(value) + 1; }
  [[nodiscard]] int maker_of(int value) const {
    const int node = prices_.values[value].maker;
    return node == kNone ? Network::kSource : running(node);
  }

  void connect_node(Network& network, int node, double rent) const {
    const NodePrice& price = prices_.nodes[node];
    for (const auto& [value, is_loaded] : price.needs)
      network.connect(is_loaded ? loaded(value) : kept(value), running(node));
    if (price.freedom == Freedom::Backward) return network.connect(running(node), Network::kSink);
    if (price.freedom == Freedom::Never || (price.freedom == Freedom::Call && !repeats_calls_))
      return network.connect(Network::kSource, running(node));
    // Equal layers would all tip at one rent. Early ones go first, as they hold memory longest.
    const double tilt = 1 + 0.2 * node / count(prices_.nodes);
    network.connect(
        Network::kSource, running(node),
        capacity_of(tilt * price.again_ns + rent * price.temporary_bytes / prices_.bytes_per_ns));
  }

  void connect_value(Network& network, int value, double rent) const {
    const ValuePrice& price = prices_.values[value];
    if (price.is_late || prices_.bases[value] != value) return;
    int64_t keeping = capacity_of(price.write_ns + rent * price.held_bytes / prices_.bytes_per_ns);
    if (price.is_unwanted) keeping += kForUnwanted;
    if (price.is_overwritten) keeping += kForOverwritten;
    network.connect(maker_of(value), kept(value), keeping);
    network.connect(maker_of(value), loaded(value), capacity_of(price.read_ns));
    network.connect(kept(value), loaded(value));
  }

  const JointGraph& joint_;
  const Prices& prices_;
  bool repeats_calls_;
};

}  // namespace

Partition partition(const JointGraph& joint, const Targets& targets, bool draws_as_eager) {
  if (!(joint.budget >= 0 && joint.budget <= 1))  // NOLINT(*-simplify-boolean-expr): NaN fails too.
    fail("activation_memory_budget must lie between 0 and 1, not ", shortest_decimal(joint.budget));
  const Prices prices = find_prices(joint, targets, draws_as_eager);
  const Cutter usual(joint, prices, false);
  Cut best = usual.cut(kUsualRent);
  const double most_ns = best.ns + kTimeForMemory * prices.call_ns;
  if (prices.call_ns > 0) {
    best = usual.last_accepted(kUsualRent, kHighestUsualRent,
                               [&](const Cut& cut) { return cut.ns <= most_ns; });
  }
  const double most_bytes = joint.budget * best.held_bytes;
  if (best.held_bytes <= most_bytes) return best.partition;
  // A higher rent keeps less, so the lowest that meets the budget costs the least time.
  return Cutter(joint, prices, true)
      .last_accepted(kHighestRent, kUsualRent,
                     [&](const Cut& cut) { return cut.held_bytes <= most_bytes; })
      .partition;
}

}  // namespace fw
