#pragma once

#include <map>

#include "ir/lexer.h"
#include "ir/loop.h"

namespace fw {

// Reads the sizes and indices of the text IR, for a parser that declares what they may name.
class ExpressionParser {
 protected:
  explicit ExpressionParser(std::string_view text) : in_(text) {}

  // Parses "item, item, ..." between the brackets.
  template <class Item>
  void list(std::string_view open, std::string_view close, Item item) {
    if (++depth_ > kDeepestNesting) in_.error("brackets nest deeper than ", kDeepestNesting);
    in_.expect(open);
    if (!in_.accept(close)) {
      do {
        item();
      } while (in_.accept(","));
      in_.expect(close);
    }
    --depth_;
  }

  std::vector<Expr> expressions(std::string_view open = "[", std::string_view close = "]");
  std::vector<Expr> exactly(size_t wanted, std::string_view open, std::string_view close);
  Expr expression();
  int known_axis(int id);
  ValueId value();

  Lexer in_;
  std::map<int, Expr> symbols_;
  Loop loop_;  // The loop being read.
  std::map<int, ValueId> values_;

 private:
  static constexpr int kDeepestNesting = 200;

  Expr term();
  Expr factor();

  int depth_ = 0;
};

}  // namespace fw
