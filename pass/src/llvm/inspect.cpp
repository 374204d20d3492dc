// Questions about a function that LLVM's C interface cannot answer. inspect.rs has each function's meaning.
#include "llvm/CodeGen/TargetLowering.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

namespace {
// Writes code or a constant without the names, numbers and lines that differ between two units that compile it.
struct Describer {
  raw_ostream &out;
  DenseMap<const Value *, unsigned> locals;

  void type(Type *held) {
    out << 't' << held->getTypeID();
    if (auto *array = dyn_cast<ArrayType>(held))
      out << 'x' << array->getNumElements();
    else if (auto *record = dyn_cast<StructType>(held))
      out << 'p' << record->isPacked();
    else
      out << 'b' << held->getPrimitiveSizeInBits().getKnownMinValue();
    out << '(';
    for (Type *part : held->subtypes())
      type(part);
    out << ')';
  }

  void operand(const Value *value) {
    if (auto local = locals.find(value); local != locals.end()) {
      out << '%' << local->second;
    } else if (isa<GlobalValue>(value)) {
      out << '@';
    } else if (auto *integer = dyn_cast<ConstantInt>(value)) {
      out << integer->getValue();
    } else if (auto *real = dyn_cast<ConstantFP>(value)) {
      out << real->getValueAPF().bitcastToAPInt();
    } else if (auto *data = dyn_cast<ConstantDataSequential>(value)) {
      out << data->getRawDataValues();
    } else if (auto *assembly = dyn_cast<InlineAsm>(value)) {
      out << assembly->getAsmString() << assembly->getConstraintString();
    } else if (auto *constant = dyn_cast<Constant>(value)) {
      out << 'c' << constant->getValueID();
      for (const Use &part : constant->operands())
        operand(part);
    }
    out << ' ';
  }

  // What pragmas ask of a loop.
  void hints(const MDNode &loop) {
    for (const MDOperand &entry : drop_begin(loop.operands())) {
      auto *hint = dyn_cast_or_null<MDTuple>(entry.get());
      if (!hint)
        continue;
      for (const MDOperand &word : hint->operands())
        if (auto *text = dyn_cast_or_null<MDString>(word.get()))
          out << text->getString();
        else if (auto *number = dyn_cast_or_null<ConstantAsMetadata>(word.get()))
          operand(number->getValue());
    }
  }

  void instruction(const Instruction &one) {
    out << one.getOpcodeName() << one.getRawSubclassOptionalData() << one.isVolatile();
    type(one.getType());
    for (const Use &used : one.operands())
      operand(used);
    if (auto *comparison = dyn_cast<CmpInst>(&one))
      out << unsigned(comparison->getPredicate());
    else if (auto *address = dyn_cast<GetElementPtrInst>(&one))
      type(address->getSourceElementType());
    else if (auto *variable = dyn_cast<AllocaInst>(&one))
      type(variable->getAllocatedType());
    else if (auto *store = dyn_cast<StoreInst>(&one))
      type(store->getValueOperand()->getType());
    else if (auto *update = dyn_cast<AtomicRMWInst>(&one))
      out << unsigned(update->getOperation());
    else if (auto *shuffle = dyn_cast<ShuffleVectorInst>(&one))
      interleaveComma(shuffle->getShuffleMask(), out);
    else if (auto *part = dyn_cast<ExtractValueInst>(&one))
      interleaveComma(part->indices(), out);
    if (MDNode *loop = one.getMetadata(LLVMContext::MD_loop))
      hints(*loop);
    out << '\n';
  }

  void function(const Function &whole) {
    auto number = [&](const Value &value) { locals.insert({&value, locals.size()}); };
    type(whole.getFunctionType());
    for (const Argument &parameter : whole.args()) {
      number(parameter);
      out << parameter.hasNoAliasAttr();
    }
    for_each(whole, number);
    for_each(instructions(whole), number);
    for (const Instruction &one : instructions(whole))
      instruction(one);
  }
};

// Messages and OpenMP's locations hold paths and dates, which change though the source does not.
bool isMessage(const GlobalVariable &variable) {
  Type *held = variable.getValueType();
  if (auto *record = dyn_cast<StructType>(held))
    return record->hasName() && record->getName() == "struct.ident_t";
  bool isLiteral = variable.hasGlobalUnnamedAddr() && variable.getName().starts_with(".str");
  bool isCompilers = !variable.hasName() || variable.getName().starts_with("_QQcl");
  return held->isArrayTy() && held->getArrayElementType()->isIntegerTy(8) && (isLiteral || isCompilers);
}

const char *withLength(StringRef text, size_t *length) {
  *length = text.size();
  return text.data();
}
} // namespace

extern "C" {
void cere_describe(GlobalValue *global, void *context, void (*take)(void *, const char *, size_t)) {
  std::string text;
  raw_string_ostream out(text);
  Describer describer{out, DenseMap<const Value *, unsigned>()};
  if (auto *function = dyn_cast<Function>(global))
    describer.function(*function);
  else if (auto *variable = dyn_cast<GlobalVariable>(global); variable && !isMessage(*variable))
    describer.operand(variable->getInitializer());
  take(context, text.data(), text.size());
}

struct Registers {
  unsigned kind;
  unsigned count;
  bool hasSse2;
};

Registers cere_registers(Function *function, Type *held) {
  Module &module = *function->getParent();
  static TargetMachine *machine = [&] {
    std::string unused;
    const Target *target = TargetRegistry::lookupTarget(module.getTargetTriple(), unused);
    return target->createTargetMachine(module.getTargetTriple(), "", "", TargetOptions(), std::nullopt);
  }();
  const TargetSubtargetInfo &processor = *machine->getSubtargetImpl(*function);
  const TargetLowering &lowering = *processor.getTargetLowering();
  EVT value = lowering.getValueType(module.getDataLayout(), held);
  return {lowering.getRegisterTypeForCallingConv(module.getContext(), CallingConv::C, value).SimpleTy,
          lowering.getNumRegistersForCallingConv(module.getContext(), CallingConv::C, value),
          processor.checkFeatures("+sse2")};
}

const char *cere_default_processor(LLVMContext *context, size_t *length) {
  return withLength(context->getDefaultTargetCPU(), length);
}

const char *cere_default_features(LLVMContext *context, size_t *length) {
  return withLength(context->getDefaultTargetFeatures(), length);
}
}
