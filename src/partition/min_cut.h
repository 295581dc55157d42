#pragma once

#include <cstdint>
#include <vector>

namespace fw {

// A flow network whose vertices 0 and 1 are the source and the sink.
class Network {
 public:
  static constexpr int kSource = 0;
  static constexpr int kSink = 1;
  static constexpr int64_t kUncuttable = int64_t{1} << 62;

  explicit Network(int vertices) : outgoing_(vertices) {}

  void connect(int from, int to, int64_t capacity = kUncuttable);
  // Marks the sink's side of the cheapest cut. Of equal cuts it takes the smallest such side.
  std::vector<bool> cut() &&;

 private:
  struct Edge {
    int to;
    int64_t room;
  };

  // Counts each vertex's steps to the sink in the residual graph, or gives -1.
  [[nodiscard]] std::vector<int> distances_to_sink() const;
  void saturate_shortest_paths(const std::vector<int>& distances);

  std::vector<Edge> edges_;  // Edge e ^ 1 is the reverse of edge e.
  std::vector<std::vector<unsigned>> outgoing_;
};

}  // namespace fw
