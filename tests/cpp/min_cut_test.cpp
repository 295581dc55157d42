#include "partition/min_cut.h"

#include <gtest/gtest.h>

#include <random>

namespace fw {
namespace {

struct Edge {
  int from;
  int to;
  int64_t capacity;
};

int64_t cost_of(const std::vector<Edge>& edges, unsigned with_sink) {
  int64_t cost = 0;
  for (const auto& [from, to, capacity] : edges) {
    if ((with_sink >> from & 1U) == 0 && (with_sink >> to & 1U) != 0) cost += capacity;
  }
  return cost;
}

TEST(MinCut, IsAsCheapAsAnyOther) {
  constexpr int kVertices = 9;
  std::mt19937 random(1);  // NOLINT(cert-msc*): a test should repeat.
  const auto below = [&](unsigned end) { return static_cast<int>(random() % end); };
  for (int round = 0; round < 200; ++round) {
    std::vector<Edge> edges(25);
    Network network(kVertices);
    for (Edge& edge : edges) {
      edge = {below(kVertices), below(kVertices), below(20)};
      network.connect(edge.from, edge.to, edge.capacity);
    }
    const auto cut = std::move(network).cut();
    unsigned found = 0;
    for (int vertex = 0; vertex < kVertices; ++vertex) found |= cut[vertex] ? 1U << vertex : 0;
    ASSERT_EQ(found % 4, 2);
    for (unsigned other = 2; other < 1U << kVertices; other += 4)
      ASSERT_LE(cost_of(edges, found), cost_of(edges, other));
  }
}

TEST(MinCut, FollowsAVeryLongPath) {
  constexpr int kVertices = 200'000;
  Network network(kVertices);
  network.connect(Network::kSource, 2, 5);
  for (int vertex = 2; vertex + 1 < kVertices; ++vertex)
    network.connect(vertex, vertex + 1, vertex == 1000 ? 4 : 5);
  network.connect(kVertices - 1, Network::kSink);
  const auto cut = std::move(network).cut();
  EXPECT_FALSE(cut[1000]);
  EXPECT_TRUE(cut[1001]);
}

}  // namespace
}  // namespace fw
