// Runs Rust closures as passes of LLVM's pipeline. src/passes.rs is the other side.
#include "llvm/Analysis/GlobalsModRef.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/IPO/SCCP.h"

using namespace llvm;

// PassBuilder has no getter for its machine, but an explicit instantiation may name a private member.
TargetMachine *machineOf(PassBuilder &);
template <TargetMachine *PassBuilder::*member> struct RevealMachine {
  friend TargetMachine *machineOf(PassBuilder &builder) { return builder.*member; }
};
template struct RevealMachine<&PassBuilder::TM>;

namespace {
struct RustPass : PassInfoMixin<RustPass> {
  std::function<void(Module *)> body;

  explicit RustPass(std::function<void(Module *)> body) : body(std::move(body)) {}

  static bool isRequired() { return true; }

  PreservedAnalyses run(Module &module, ModuleAnalysisManager &) {
    body(&module);
    // none() alone keeps GlobalsAA, whose stale facts about who writes which global miscompile outlined code.
    auto preserved = PreservedAnalyses::none();
    preserved.abandon<GlobalsAA>();
    return preserved;
  }
};
} // namespace

extern "C" {
enum class CereStage : uint32_t { Start, AfterSimplification, AfterOptimisation, AfterLinkTimeOptimisation };

struct CereLevel {
  uint32_t speed;
  uint32_t size;
};

void cere_add_pass(PassBuilder &builder, CereStage stage, void (*pass)(const void *, Module *, CereLevel),
                   const void *closure) {
  // Newer versions of LLVM give some callbacks a further argument.
  auto add = [=](ModulePassManager &passes, OptimizationLevel given, auto...) {
    CereLevel level{given.getSpeedupLevel(), given.getSizeLevel()};
    passes.addPass(RustPass([=](Module *module) { pass(closure, module, level); }));
  };
  switch (stage) {
  case CereStage::Start:
    return builder.registerPipelineStartEPCallback(add);
  case CereStage::AfterSimplification:
    return builder.registerPipelineEarlySimplificationEPCallback(add);
  case CereStage::AfterOptimisation:
    return builder.registerOptimizerLastEPCallback(add);
  case CereStage::AfterLinkTimeOptimisation:
    return builder.registerFullLinkTimeOptimizationLastEPCallback(add);
  }
}

void cere_add_named_pass(PassBuilder &builder, const char *name, void (*pass)(const void *, Module *, const char *),
                         const void *closure) {
  builder.registerPipelineParsingCallback([=, name = std::string(name)](StringRef text, ModulePassManager &passes, auto) {
    if (!text.consume_front(name))
      return false;
    if (!text.empty() && !(text.consume_front("<") && text.consume_back(">")))
      return false;
    passes.addPass(RustPass([=, parameter = text.str()](Module *module) { pass(closure, module, parameter.c_str()); }));
    return true;
  });
}

void cere_add_constant_propagation(PassBuilder &builder) {
  builder.registerPipelineEarlySimplificationEPCallback([](ModulePassManager &passes, OptimizationLevel level, auto...) {
    if (level != OptimizationLevel::O0)
      passes.addPass(IPSCCPPass(IPSCCPOptions(/*AllowFuncSpec=*/false)));
  });
}

TargetMachine *cere_target_machine(PassBuilder &builder) { return machineOf(builder); }
}
