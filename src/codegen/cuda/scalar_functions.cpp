#include "codegen/cuda/scalar_functions.h"

#include <regex>
#include <sstream>

#include "codegen/body.h"

namespace fw {
namespace {

// How LLVM and its inline PTX spell a register.
struct Spelling {
  std::string_view type;
  char constraint;
  int bits;
};

Spelling spelling_of(DType type) {
  switch (ScalarFunction::register_for(type)) {
    case DType::F32: return {"float", 'f', 32};
    case DType::F64: return {"double", 'd', 64};
    case DType::I64: return {"i64", 'l', 64};
    default: return {"i32", 'r', 32};
  }
}

std::string definition(const ScalarFunction& function) {
  const auto in_register = [](DType type) { return tag_of(ScalarFunction::register_for(type)); };
  std::vector<std::string> parameters;
  std::vector<std::string> operands;
  std::string kept;
  for (int i = 0; i < function.arity(); ++i) {
    parameters.push_back(cat(in_register(function.operand), " x", i));
    operands.push_back(cat("fw::Register<", tag_of(function.operand), ">(x", i, ")"));
    kept += cat("FW_KEEP_WHOLE(\"+", spelling_of(function.operand).constraint, "\", x", i, "); ");
  }
  std::string value;
  if (function.kind == OpKind::Random) {
    const int shift = function.random_bits == 16 ? 3 : 2;
    value = cat("fw::RandomBlock(x0, x1 >> ", shift, ").element<", function.random_bits, ">(x1 & ",
                (1 << shift) - 1, ")");
  } else if (function.kind == OpKind::Bitcast && is_fp8(function.result)) {
    value = cat("fw::from_fp8<", tag_of(function.result), ">(fw::u32(x0))");
  } else if (function.kind == OpKind::Bitcast && is_fp8(function.operand)) {
    value = cat("fw::to_fp8<", tag_of(function.operand), ">(x0)");
  } else {
    value = spell(function.kind, function.result, function.operand, operands);
  }
  return cat("FW_FUNCTION ", in_register(function.result), " ", function.name(), "(",
             join(parameters, ", "), ") { ", kept, "return ", value, "; }\n");
}

// Strips the PTX of comments and header, and gives it names that neither LLVM nor Triton uses.
std::string renamed(const std::string& ptx) {
  std::string text;
  std::istringstream lines(ptx);
  for (std::string line; std::getline(lines, line);) {
    line.erase(std::min(line.find("//"), line.size()));
    if (!line.starts_with(".version") && !line.starts_with(".target") &&
        !line.starts_with(".address_size") && line.find_first_not_of(" \t") != std::string::npos)
      text += line + "\n";
  }
  for (const auto& [old, with] : {std::pair("fw_", "fw_ptx_"),
                                  {"__cudart_", "fw_cudart_"},
                                  {"__internal_", "fw_internal_"},
                                  {"%", "%fw_"},
                                  {"$", "fw_"},
                                  {".visible ", ""},
                                  {".weak ", ""},
                                  {"\"", "\\22"}})
    replace_all(text, old, with);
  return text;
}

std::string ptx_name(const ScalarFunction& function) {
  return "fw_ptx_" + function.name().substr(3);
}

// Takes the function out of `ptx`, and gives its body as inline PTX. One that has local memory
// stays, because each copy would have its own.
std::optional<std::string> extract_body(std::string& ptx, const ScalarFunction& function) {
  const size_t name = ptx.find(ptx_name(function) + "(");
  const size_t open = ptx.find("\n{\n", name);
  const size_t close = ptx.find("\n}\n", open);
  ensure(close != std::string::npos, "NVRTC's PTX lacks ", function.name());
  std::string body = ptx.substr(open + 2, close - open - 1);
  if (body.find(".local") != std::string::npos || body.find("call") != std::string::npos)
    return std::nullopt;
  const size_t start = ptx.rfind('\n', name) + 1;
  ptx.erase(start, close + 3 - start);
  static const std::regex takes(R"(ld\.param\.\D(\d+)\s+(%\w+), \[\w+_param_(\d)\])");
  static const std::regex gives(R"(st\.param\.\D(\d+)\s+\[func_retval0(\+0)?\])");
  body = std::regex_replace(body, takes, "mov.b$1 $2, operand$3");
  body = std::regex_replace(body, gives, "mov.b$1 $$0");
  for (int i = 0; i < function.arity(); ++i) replace_all(body, cat("operand", i), cat("$", i + 1));
  replace_all(body, "\tret;", "bra fw_end;");
  replace_all(body, "\n", " ");
  return cat("{", body, "fw_end: }");
}

std::string call_to(const ScalarFunction& function) {
  const int in = spelling_of(function.operand).bits;
  const int out = spelling_of(function.result).bits;
  std::vector<std::string> slots;
  std::string code = cat("{ .param .b", out, " fw_result; ");
  for (int i = 0; i < function.arity(); ++i) {
    slots.push_back(cat("fw_slot", i));
    code += cat(".param .b", in, " ", slots[i], "; st.param.b", in, " [", slots[i], "], $", i + 1,
                "; ");
  }
  return cat(code, "call (fw_result), ", ptx_name(function), ", (", join(slots, ", "),
             "); ld.param.b", out, " $0, [fw_result]; }");
}

// Every sum and product in `code` is marked to round, so none contracts with one of the user's.
std::string wrapper(const ScalarFunction& function, const std::string& code) {
  const Spelling in = spelling_of(function.operand);
  const Spelling out = spelling_of(function.result);
  std::vector<std::string> parameters;
  std::string constraints = cat("=", out.constraint);
  for (int i = 0; i < function.arity(); ++i) {
    parameters.push_back(cat(in.type, " %x", i));
    constraints += cat(",", in.constraint);
  }
  const std::string list = join(parameters, ", ");
  return cat("define ", out.type, " @", function.name(), "(", list,
             ") alwaysinline {\n  %y = call ", out.type, " asm \"", code, "\", \"", constraints,
             "\"(", list, ") nounwind readnone willreturn\n  ret ", out.type, " %y\n}\n");
}

}  // namespace

std::string scalar_source(const std::vector<ScalarFunction>& functions,
                          const CudaPreludes& preludes) {
  Generated code;
  code.prologue = kWideIndices;
  code.text = join(functions, "", definition);
  return cuda_source(code, preludes);
}

std::string as_llvm_module(const std::vector<ScalarFunction>& functions, const std::string& ptx) {
  std::string rest = renamed(ptx);
  std::string wrappers;
  for (const ScalarFunction& function : functions)
    wrappers += wrapper(function, extract_body(rest, function).value_or(call_to(function)));
  replace_all(rest, "\n", "\\0A");
  return cat("module asm \"", rest, "\"\n", wrappers);
}

}  // namespace fw
