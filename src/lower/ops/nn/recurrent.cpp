// The pointwise parts of LSTM and GRU cells, which PyTorch has as operators on a GPU.

#include "lower/site.h"
#include "support/containers.h"

namespace fw {
namespace {

// One element of a batch of states. Other tensors hold several such parts side by side.
struct Cell {
  const Site& site;
  Body& body;
  const Position& at;
  Expr width;

  [[nodiscard]] Position in_part(int part) const { return {at[0], at[1] + part * width}; }
  // Reads an argument, which counts as zeros if it is missing.
  [[nodiscard]] Value read(int arg, int part = 0) const {
    if (!site.has(arg)) return body.constant(0, math_type(site.result().dtype));
    return body.read(site.tensor(arg), in_part(part));
  }
  void store(const Tensor& tensor, const std::vector<Value>& parts) const {
    for (int part = 0; part < count(parts); ++part) body.store(tensor, in_part(part), parts[part]);
  }
};

// `formula` gives the parts of each of the first results. Argument `state` has the states' sizes.
void for_each_cell(const Site& site, int state, int results,
                   const std::function<std::vector<std::vector<Value>>(const Cell&)>& formula) {
  const std::vector<Expr> sizes = site.tensor(state).sizes;
  std::vector<Tensor> outputs;
  outputs.reserve(results);
  for (int result = 0; result < results; ++result) outputs.push_back(site.output(result));
  site.loop(sizes, [&](Body& body, const Position& at) {
    const Cell cell{site, body, at, sizes[1]};
    const auto values = formula(cell);
    for (int result = 0; result < results; ++result) cell.store(outputs[result], values[result]);
  });
}

// Gives a bias's gradient, which sums that of the gates in result `gates` over the batch.
void give_bias_gradient(const Site& site, int result, int gates) {
  if (!site.wants(result)) return;
  const Tensor gradient = site.lowering().tensor(site.node().results[gates]);
  site.fill(site.output(result), [&](Body& body, const Position& at) {
    return Window(body, {gradient.sizes[0]}).fold(Combine::Sum, [&](const Position& row) {
      return body.read(gradient, {row[0], at[0]});
    });
  });
}

Value through_sigmoid(Value gradient, Value y) { return gradient * (1 - y) * y; }
Value through_tanh(Value gradient, Value y) { return gradient * (1 - y * y); }

// It takes the input's and the hidden state's gates, the cell state, and a bias for both gates.
void lstm(const Site& site) {
  for_each_cell(site, 2, 3, [](const Cell& cell) -> std::vector<std::vector<Value>> {
    const auto gate = [&](int part) {
      return cell.read(0, part) + cell.read(1, part) + cell.read(3, part) + cell.read(4, part);
    };
    const Value input = sigmoid(gate(0));
    const Value forget = sigmoid(gate(1));
    const Value candidate = tanh(gate(2));
    const Value output = sigmoid(gate(3));
    const Value state = forget * cell.read(2) + input * candidate;
    return {{output * tanh(state)}, {state}, {input, forget, candidate, output}};
  });
}

// It takes the gradients of both states, the old and the new cell state, and the activated gates.
void lstm_backward(const Site& site) {
  for_each_cell(site, 2, 2, [](const Cell& cell) -> std::vector<std::vector<Value>> {
    const Value input = cell.read(4, 0);
    const Value forget = cell.read(4, 1);
    const Value candidate = cell.read(4, 2);
    const Value output = cell.read(4, 3);
    const Value squashed = tanh(cell.read(3));
    const Value of_state = through_tanh(cell.read(0) * output, squashed) + cell.read(1);
    return {{through_sigmoid(of_state * candidate, input),
             through_sigmoid(of_state * cell.read(2), forget),
             through_tanh(of_state * input, candidate),
             through_sigmoid(cell.read(0) * squashed, output)},
            {of_state * forget}};
  });
  give_bias_gradient(site, 2, 0);
}

// It takes the input's and the hidden state's gates, that state, and a bias for both gates.
void gru(const Site& site) {
  for_each_cell(site, 2, 2, [](const Cell& cell) -> std::vector<std::vector<Value>> {
    const auto gate = [&](int part) {
      return sigmoid(cell.read(0, part) + cell.read(1, part) + cell.read(3, part) +
                     cell.read(4, part));
    };
    const Value hidden = cell.read(1, 2) + cell.read(4, 2);
    const Value candidate = tanh(cell.read(0, 2) + cell.read(3, 2) + gate(0) * hidden);
    return {{candidate + gate(1) * (cell.read(2) - candidate)},
            {gate(0), gate(1), candidate, cell.read(2), hidden}};
  });
}

// It takes the state's gradient, and the five parts that the forward has kept.
void gru_backward(const Site& site) {
  for_each_cell(site, 0, 3, [](const Cell& cell) -> std::vector<std::vector<Value>> {
    const Value reset = cell.read(1, 0);
    const Value update = cell.read(1, 1);
    const Value candidate = cell.read(1, 2);
    const Value of_candidate = through_tanh(cell.read(0) * (1 - update), candidate);
    const Value of_reset = through_sigmoid(of_candidate * cell.read(1, 4), reset);
    const Value of_update = through_sigmoid(cell.read(0) * (cell.read(1, 3) - candidate), update);
    return {{of_reset, of_update, of_candidate},
            {of_reset, of_update, of_candidate * reset},
            {cell.read(0) * update}};
  });
  give_bias_gradient(site, 3, 0);
  give_bias_gradient(site, 4, 1);
}

}  // namespace

void add_recurrent_rules(Rules& rules) {
  rules.add("_thnn_fused_lstm_cell", lstm);
  rules.add("_thnn_fused_lstm_cell_backward_impl", lstm_backward);
  rules.add("_thnn_fused_gru_cell", gru);
  rules.add("_thnn_fused_gru_cell_backward", gru_backward);
}

}  // namespace fw
