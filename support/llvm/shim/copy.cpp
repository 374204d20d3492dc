// Copying a part of a module, and compiling the copy again. The Rust method that calls each function says what it does.
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

static bool isCalled(const Use &use) {
  auto *call = dyn_cast<CallBase>(use.getUser());
  if (!call)
    return false;
  // The OpenMP runtime only calls the bodies that it is handed, so their addresses mean nothing.
  return call->isCallee(&use) ||
         (isa<Function>(use.get()) && call->getCalledOperand()->getName().starts_with("__kmpc_"));
}

static void removeAllButCode(Module &module) {
  StripDebugInfo(module);
  module.setModuleInlineAsm("");
  for (NamedMDNode &note : make_early_inc_range(module.named_metadata()))
    if (&note != module.getModuleFlagsMetadata())
      note.eraseFromParent();
}

// The original module has the resolvers, so the copy treats each indirect function as any other outside it.
static void declareIndirectFunctions(Module &module) {
  for (GlobalIFunc &indirect : make_early_inc_range(module.ifuncs())) {
    auto *signature = cast<FunctionType>(indirect.getValueType());
    Function *plain = Function::Create(signature, GlobalValue::ExternalLinkage, "", &module);
    plain->takeName(&indirect);
    indirect.replaceAllUsesWith(plain);
    indirect.eraseFromParent();
  }
}

// Only calls reach the copy of a function. A pointer to the function stays the original's.
static void makePrivateCopy(Function &copy, const char *prefix) {
  Function *original = Function::Create(copy.getFunctionType(), GlobalValue::ExternalLinkage, "", copy.getParent());
  original->takeName(&copy);
  copy.replaceUsesWithIf(original, [](Use &use) { return !isCalled(use); });
  copy.setName(prefix + original->getName().ltrim('\1'));
  copy.setLinkage(GlobalValue::InternalLinkage);
}

static void removeUnusedDeclarations(Module &module) {
  for (GlobalValue &global : make_early_inc_range(module.global_values())) {
    global.removeDeadConstantUsers();
    if (global.isDeclaration() && global.use_empty())
      global.eraseFromParent();
  }
}

// Returns the calls that ask for the running thread's instance of `variable`.
static SmallVector<IntrinsicInst *> threadAddressCalls(GlobalVariable *variable) {
  SmallVector<IntrinsicInst *> calls;
  for (User *user : variable->users())
    if (auto *call = dyn_cast<IntrinsicInst>(user); call && call->getIntrinsicID() == Intrinsic::threadlocal_address)
      calls.push_back(call);
  return calls;
}

extern "C" {
void cere_each_reference(GlobalValue *global, void *context, void (*each)(void *, GlobalValue *, bool)) {
  SmallVector<User *> users{global};
  if (auto *function = dyn_cast<Function>(global))
    for (Instruction &instruction : instructions(function))
      users.push_back(&instruction);
  SmallPtrSet<Constant *, 32> seen;
  // The list grows while we walk it, by the constants that hold further operands.
  for (size_t next = 0; next < users.size(); next++) {
    for (Use &use : users[next]->operands()) {
      if (auto *other = dyn_cast_or_null<GlobalValue>(use.get()))
        each(context, other, isCalled(use));
      else if (auto *label = dyn_cast_or_null<BlockAddress>(use.get()))
        each(context, label->getFunction(), false);
      else if (auto *part = dyn_cast_or_null<Constant>(use.get()); part && seen.insert(part).second)
        users.push_back(part);
    }
  }
}

Module *cere_copy(Module *module, GlobalValue **defined, size_t count, const char *prefix) {
  SmallPtrSet<const GlobalValue *, 32> kept(defined, defined + count);
  ValueToValueMapTy copies;
  auto isKept = [&](const GlobalValue *global) { return kept.contains(global); };
  Module *copy = CloneModule(*module, copies, isKept).release();
  removeAllButCode(*copy);
  declareIndirectFunctions(*copy);
  for (GlobalValue *original : ArrayRef(defined, count)) {
    auto *global = cast<GlobalObject>(copies[original]);
    global->setComdat(nullptr);
    global->setSection("");
    if (auto *function = dyn_cast<Function>(global))
      makePrivateCopy(*function, prefix);
    else
      global->setLinkage(GlobalValue::AvailableExternallyLinkage);
  }
  removeUnusedDeclarations(*copy);
  return copy;
}

void cere_share_between_threads(GlobalVariable *variable) {
  for (IntrinsicInst *call : threadAddressCalls(variable)) {
    call->replaceAllUsesWith(variable);
    call->eraseFromParent();
  }
  variable->setThreadLocal(false);
  variable->setInitializer(nullptr);
  variable->setComdat(nullptr);
  variable->setLinkage(GlobalValue::ExternalLinkage);
  variable->setVisibility(GlobalValue::DefaultVisibility);
  variable->setDSOLocal(false);
}

void cere_address_by_thread(GlobalVariable *variable, const char *firstThreadSymbol) {
  // On x86-64, this address space starts at the `fs` register, and its first word holds the thread's pointer.
  const unsigned threadAddressSpace = 257;
  for (IntrinsicInst *call : threadAddressCalls(variable)) {
    IRBuilder<> builder(call);
    auto *firstThread = variable->getParent()->getOrInsertGlobal(firstThreadSymbol, builder.getInt8Ty());
    Constant *start = ConstantPointerNull::get(builder.getPtrTy(threadAddressSpace));
    LoadInst *ownThread = builder.CreateLoad(builder.getInt64Ty(), start);
    ownThread->setMetadata(LLVMContext::MD_invariant_load, MDNode::get(builder.getContext(), {}));
    Value *distance = builder.CreateSub(ownThread, builder.CreatePtrToInt(firstThread, builder.getInt64Ty()));
    call->replaceAllUsesWith(builder.CreateGEP(builder.getInt8Ty(), variable, distance));
    call->eraseFromParent();
  }
}

bool cere_save_bitcode(Module *module, const char *path) {
  std::error_code error;
  raw_fd_ostream file(path, error);
  if (error)
    return false;
  WriteBitcodeToFile(*module, file, /*ShouldPreserveUseListOrder=*/true);
  file.close();
  bool hasFailed = file.has_error();
  file.clear_error();
  return !hasFailed;
}

const char *cere_variable_of(Function *function, Value *value, bool *isAddress, size_t *length) {
  *length = 0;
  for (Instruction &current : instructions(*function))
    for (DbgVariableRecord &record : filterDbgVars(current.getDbgRecordRange())) {
      bool isAssigned = record.isDbgAssign() && record.getAddress() == value;
      bool isWhole = !record.hasArgList() && record.getExpression()->getNumElements() == 0;
      if (isAssigned || (isWhole && record.getVariableLocationOp(0) == value)) {
        *isAddress = isAssigned || record.isDbgDeclare();
        *length = record.getVariable()->getName().size();
        return record.getVariable()->getName().data();
      }
    }
  return "";
}

void cere_keep(GlobalValue *global) { appendToCompilerUsed(*global->getParent(), global); }

void cere_delete_body(Function *function) { function->deleteBody(); }

bool cere_link_ir(Module *module, const char *ir, size_t length) {
  SMDiagnostic problem;
  auto text = MemoryBuffer::getMemBufferCopy(StringRef(ir, length), "the region's IR");
  std::unique_ptr<Module> parsed = parseIR(*text, problem, module->getContext());
  if (!parsed) {
    problem.print(nullptr, errs(), false);
    return false;
  }
  // Both of these return true when they fail.
  return !verifyModule(*parsed, &errs()) && !Linker::linkModules(*module, std::move(parsed));
}

void cere_allow_unrolling(Function *function) {
  // A loop's branches must go on sharing one node.
  DenseMap<MDNode *, MDNode *> replacements;
  for (Instruction &instruction : instructions(function)) {
    MDNode *hints = instruction.getMetadata(LLVMContext::MD_loop);
    if (!hints)
      continue;
    MDNode *&replacement = replacements[hints];
    if (!replacement)
      replacement = makePostTransformationMetadata(function->getContext(), hints, {"llvm.loop.unroll.disable"}, {});
    instruction.setMetadata(LLVMContext::MD_loop, replacement);
  }
}

void cere_claim_no_memory(Function *function) {
  function->setDoesNotAccessMemory();
  function->setWillReturn();
}
}
