// Questions to the code generator about the processor. The Rust method that calls each function says what it does.
#include "llvm/CodeGen/TargetLowering.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

static const char *withLength(StringRef text, size_t *length) {
  *length = text.size();
  return text.data();
}

// Each function's attributes name its own processor, so the machine needs none.
static TargetMachine *createPlainMachine(Module &module) {
  std::string unusedError;
  const Target *target = TargetRegistry::lookupTarget(module.getTargetTriple(), unusedError);
  return target->createTargetMachine(module.getTargetTriple(), "", "", TargetOptions(), std::nullopt);
}

extern "C" {
struct CereRegisters {
  unsigned kind;
  unsigned count;
  bool hasSse2;
};

CereRegisters cere_registers(Function *function, Type *type) {
  Module &module = *function->getParent();
  static TargetMachine *machine = createPlainMachine(module);
  const TargetSubtargetInfo &processor = *machine->getSubtargetImpl(*function);
  const TargetLowering &lowering = *processor.getTargetLowering();
  EVT value = lowering.getValueType(module.getDataLayout(), type);
  return {lowering.getRegisterTypeForCallingConv(module.getContext(), CallingConv::C, value).SimpleTy,
          lowering.getNumRegistersForCallingConv(module.getContext(), CallingConv::C, value),
          processor.checkFeatures("+sse2")};
}

const char *cere_default_processor(Module *module, size_t *length) {
  return withLength(module->getContext().getDefaultTargetCPU(), length);
}

const char *cere_default_features(Module *module, size_t *length) {
  return withLength(module->getContext().getDefaultTargetFeatures(), length);
}
}
