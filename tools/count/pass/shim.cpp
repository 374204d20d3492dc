// What counting needs of LLVM and the C interface lacks. src/shim.rs says what each function does.
#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/BranchProbabilityInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;

static bool isFixedAlloca(Instruction &instruction) {
  auto *variable = dyn_cast<AllocaInst>(&instruction);
  return variable && variable->isStaticAlloca();
}

static bool isSnippet(Function *function, const char *prefix) {
  return function && function->getName().starts_with(prefix);
}

static void inlineSnippets(Function &function, const char *prefix) {
  // The function and its callees now write counters.
  for (auto claim : {Attribute::Memory, Attribute::NoSync, Attribute::Speculatable})
    function.removeFnAttr(claim);
  SmallVector<CallBase *> snippets;
  for (Instruction &instruction : instructions(function)) {
    auto *call = dyn_cast<CallBase>(&instruction);
    if (!call)
      continue;
    if (isSnippet(call->getCalledFunction(), prefix))
      snippets.push_back(call);
    else if (isa<Function>(call->getCalledOperand()) && !isa<IntrinsicInst>(call))
      call->removeFnAttr(Attribute::Memory);
  }
  // Inlining moves the rest of the block, so it starts from the end.
  for (CallBase *call : reverse(snippets)) {
    InlineFunctionInfo unused;
    InlineFunction(*call, unused, /*MergeAttributes=*/false, nullptr, /*InsertLifetime=*/false);
  }
}

// Of a value's variables, this takes the one that was inlined least deeply. A parameter only passes on what another has got.
static DIVariable *localVariableOf(Value *value) {
  auto *metadata = LocalAsMetadata::getIfExists(value);
  if (!metadata)
    return nullptr;
  DIVariable *best = nullptr;
  unsigned bestDepth = UINT_MAX;
  for (DbgVariableRecord *record : metadata->getAllDbgVariableRecordUsers()) {
    bool isAddress = record->isDbgAssign() ? record->getAddress() == value : record->isDbgDeclare();
    bool isValue = !isAddress && record->getExpression()->getNumElements() == 0 && !record->getVariable()->isParameter();
    unsigned depth = 0;
    for (DILocation *outer = record->getDebugLoc().getInlinedAt(); outer; outer = outer->getInlinedAt())
      depth++;
    if ((isa<AllocaInst>(value) ? isAddress : isValue) && depth < bestDepth) {
      best = record->getVariable();
      bestDepth = depth;
    }
  }
  return best;
}

static DIVariable *variableOf(Value *value) {
  auto *global = dyn_cast<GlobalVariable>(value);
  if (!global)
    return isa<Instruction>(value) ? localVariableOf(value) : nullptr;
  SmallVector<DIGlobalVariableExpression *> all;
  global->getDebugInfo(all);
  return all.size() == 1 ? all[0]->getVariable() : nullptr;
}

extern "C" {
struct CereShape {
  uint64_t lanes;
  uint64_t elementBits;
  uint64_t bytes;
  bool isInteger;
  bool isFloat;
  bool isPointer;
};

void cere_count_shape(Value *value, Instruction *near, CereShape *shape) {
  const DataLayout &layout = near->getDataLayout();
  Type *type = value->getType();
  Type *element = type->getScalarType();
  auto *vector = dyn_cast<FixedVectorType>(type);
  bool isSized = type->isSized() && !type->isScalableTy();
  shape->lanes = vector ? vector->getNumElements() : 0;
  shape->elementBits = isSized ? layout.getTypeSizeInBits(element).getFixedValue() : 0;
  shape->bytes = isSized ? layout.getTypeStoreSize(type).getFixedValue() : 0;
  shape->isInteger = element->isIntegerTy();
  shape->isFloat = element->isFloatingPointTy();
  shape->isPointer = element->isPointerTy();
}

bool cere_count_is_float_update(AtomicRMWInst *update) { return update->isFloatingPointOperation(); }

bool cere_count_always_returns(Instruction *call) { return call->willReturn() && !call->mayThrow(); }

void cere_count_frequencies(Function *function, void *context, void (*ofBlock)(void *, BasicBlock *, uint64_t),
                            void (*ofEdge)(void *, BasicBlock *, BasicBlock *, uint64_t)) {
  DominatorTree dominators(*function);
  LoopInfo loops(dominators);
  BranchProbabilityInfo odds(*function, loops, nullptr, &dominators);
  BlockFrequencyInfo frequencies(*function, odds, loops);
  for (BasicBlock &block : *function) {
    BlockFrequency own = frequencies.getBlockFreq(&block);
    ofBlock(context, &block, own.getFrequency());
    for (auto [index, next] : enumerate(successors(&block)))
      ofEdge(context, &block, next, (own * odds.getEdgeProbability(&block, index)).getFrequency());
  }
}

void cere_count_gather_allocas(Function *function) {
  BasicBlock &entry = function->getEntryBlock();
  auto firstOther = find_if_not(entry, isFixedAlloca);
  for (Instruction &instruction : make_early_inc_range(make_range(firstOther, entry.end())))
    if (isFixedAlloca(instruction))
      instruction.moveBefore(entry, firstOther);
}

Instruction *cere_count_start(BasicBlock *block) { return &*block->getFirstNonPHIOrDbgOrAlloca(); }

Value *cere_count_variable(Function *function) {
  IRBuilder<> builder(&function->getEntryBlock().front());
  return builder.CreateAlloca(builder.getInt64Ty());
}

Value *cere_count_call(Instruction *before, const char *name, Value **arguments, size_t count) {
  IRBuilder<> builder(before);
  SmallVector<Type *> types;
  for (Value *argument : ArrayRef(arguments, count))
    types.push_back(argument->getType());
  FunctionType *signature = FunctionType::get(builder.getInt64Ty(), types, /*isVarArg=*/false);
  return builder.CreateCall(before->getModule()->getOrInsertFunction(name, signature), ArrayRef(arguments, count));
}

bool cere_count_link(Module *module, const char *text) {
  // The parser needs the names of values, which clang usually discards.
  LLVMContext &context = module->getContext();
  bool discardsNames = context.shouldDiscardValueNames();
  context.setDiscardValueNames(false);
  SMDiagnostic error;
  auto parsed = parseAssemblyString(text, error, context);
  context.setDiscardValueNames(discardsNames);
  if (!parsed) {
    error.print("cere", errs());
    return false;
  }
  parsed->setDataLayout(module->getDataLayout());
  parsed->setTargetTriple(module->getTargetTriple());
  return !Linker::linkModules(*module, std::move(parsed));
}

void cere_count_expand(Module *module, const char *prefix) {
  for (Function &function : *module)
    if (!function.isDeclaration() && !isSnippet(&function, prefix))
      inlineSnippets(function, prefix);
  for (Function &function : make_early_inc_range(*module))
    if (isSnippet(&function, prefix))
      function.eraseFromParent();
}

struct CereDeclaration {
  char *name;
  char *folder;
  char *file;
  uint32_t line;
};

bool cere_count_declaration(Value *value, CereDeclaration *declaration) {
  DIVariable *variable = variableOf(value);
  if (!variable)
    return false;
  auto copy = [](StringRef text) { return strdup(text.str().c_str()); };
  *declaration = {copy(variable->getName()), copy(variable->getDirectory()), copy(variable->getFilename()), variable->getLine()};
  return true;
}

uint64_t cere_count_listable_bytes(GlobalVariable *variable) {
  // The linker may drop a group, and nothing outside may then refer to its private members.
  bool mayVanish = variable->hasLocalLinkage() && variable->hasComdat();
  bool isPlain = !variable->isThreadLocal() && variable->getAddressSpace() == 0 && variable->getSection() != "llvm.metadata";
  if (variable->isDeclarationForLinker() || variable->hasAppendingLinkage() || mayVanish || !isPlain)
    return 0;
  return variable->getParent()->getDataLayout().getTypeAllocSize(variable->getValueType());
}

char *cere_count_demangle(const char *name) { return strdup(demangle(name).c_str()); }
}
