// Writes a function or a constant in a canonical form, for `Global::canonical_content`.
//
// Hashes of this form are stored, so a change to what it writes makes every tuned region look edited.
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"

using namespace llvm;

namespace {
// Writes code or a constant without the names, numbers and lines that differ between two units that compile it.
struct Describer {
  raw_ostream &out;
  DenseMap<const Value *, unsigned> locals;
  bool hidesLineNumbers;

  // An assert, or a call of Fortran's runtime, passes a line of its own statement.
  bool isLineNumber(const Instruction &current, const Value *value) {
    auto *integer = dyn_cast<ConstantInt>(value);
    if (!hidesLineNumbers || !integer || !isa<CallBase>(current) || !current.getDebugLoc())
      return false;
    const uint64_t linesOfStatement = 8;
    return integer->getLimitedValue() - current.getDebugLoc().getLine() < linesOfStatement;
  }

  void type(Type *of) {
    out << 't' << of->getTypeID();
    if (auto *array = dyn_cast<ArrayType>(of))
      out << 'x' << array->getNumElements();
    else if (auto *record = dyn_cast<StructType>(of))
      out << 'p' << record->isPacked();
    else
      out << 'b' << of->getPrimitiveSizeInBits().getKnownMinValue();
    out << '(';
    for (Type *part : of->subtypes())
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

  // Writes what pragmas ask of a loop.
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

  void instruction(const Instruction &current) {
    out << current.getOpcodeName() << current.getRawSubclassOptionalData() << current.isVolatile();
    type(current.getType());
    for (const Use &used : current.operands())
      if (!isLineNumber(current, used))
        operand(used);
    if (auto *comparison = dyn_cast<CmpInst>(&current))
      out << unsigned(comparison->getPredicate());
    else if (auto *address = dyn_cast<GetElementPtrInst>(&current))
      type(address->getSourceElementType());
    else if (auto *variable = dyn_cast<AllocaInst>(&current))
      type(variable->getAllocatedType());
    else if (auto *store = dyn_cast<StoreInst>(&current))
      type(store->getValueOperand()->getType());
    else if (auto *update = dyn_cast<AtomicRMWInst>(&current))
      out << unsigned(update->getOperation());
    else if (auto *shuffle = dyn_cast<ShuffleVectorInst>(&current))
      interleaveComma(shuffle->getShuffleMask(), out);
    else if (auto *part = dyn_cast<ExtractValueInst>(&current))
      interleaveComma(part->indices(), out);
    if (MDNode *loop = current.getMetadata(LLVMContext::MD_loop))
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
    for (const Instruction &current : instructions(whole))
      instruction(current);
  }
};

// Messages and OpenMP's locations hold paths and dates, which change though the source does not.
bool isMessage(const GlobalVariable &variable) {
  Type *type = variable.getValueType();
  if (auto *record = dyn_cast<StructType>(type))
    return record->hasName() && record->getName() == "struct.ident_t";
  bool isLiteral = variable.hasGlobalUnnamedAddr() && variable.getName().starts_with(".str");
  bool isGenerated = !variable.hasName() || variable.getName().starts_with("_QQcl");
  return type->isArrayTy() && type->getArrayElementType()->isIntegerTy(8) && (isLiteral || isGenerated);
}
} // namespace

extern "C" {
void cere_describe(GlobalValue *global, bool hidesLineNumbers, void *context,
                   void (*take)(void *, const char *, size_t)) {
  std::string text;
  raw_string_ostream out(text);
  Describer describer{out, DenseMap<const Value *, unsigned>(), hidesLineNumbers};
  if (auto *function = dyn_cast<Function>(global))
    describer.function(*function);
  else if (auto *variable = dyn_cast<GlobalVariable>(global); variable && !isMessage(*variable))
    describer.operand(variable->getInitializer());
  take(context, text.data(), text.size());
}
}
