// What branch fusion needs of LLVM and the C interface lacks. src/shim.rs says what each function does.
#include "llvm/Analysis/OptimizationRemarkEmitter.h"
#include "llvm/Analysis/PostDominators.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/Local.h"
#include "llvm/Transforms/Utils/SSAUpdater.h"

using namespace llvm;

namespace {
// Declares in another module the globals that a function uses, as its code generator should see them.
struct Declarations final : ValueMaterializer {
  Module &into;

  explicit Declarations(Module &into) : into(into) {}

  Value *materialize(Value *value) override {
    auto *global = dyn_cast<GlobalValue>(value);
    if (!global)
      return nullptr;
    auto linkage = global->hasExternalWeakLinkage() ? global->getLinkage() : GlobalValue::ExternalLinkage;
    bool isFunction = isa<FunctionType>(global->getValueType());
    GlobalObject *made = isFunction ? declareFunction(*global, linkage) : declareVariable(*global, linkage);
    made->setDSOLocal(global->isDSOLocal());
    made->setVisibility(global->getVisibility());
    return made;
  }

  GlobalObject *declareFunction(GlobalValue &global, GlobalValue::LinkageTypes linkage) {
    auto *signature = cast<FunctionType>(global.getValueType());
    Function *made = Function::Create(signature, linkage, global.getAddressSpace(), global.getName(), &into);
    if (auto *function = dyn_cast<Function>(&global)) {
      made->setAttributes(function->getAttributes());
      made->setCallingConv(function->getCallingConv());
    }
    return made;
  }

  // The code generator may fold plain constant data, such as a short string, so that comes along.
  GlobalObject *declareVariable(GlobalValue &global, GlobalValue::LinkageTypes linkage) {
    auto *variable = dyn_cast<GlobalVariable>(&global);
    bool isConstant = variable && variable->isConstant();
    Constant *data = nullptr;
    if (isConstant && variable->hasDefinitiveInitializer() && isa<ConstantData>(variable->getInitializer())) {
      data = variable->getInitializer();
      linkage = GlobalValue::AvailableExternallyLinkage;
    }
    auto *made = new GlobalVariable(into, global.getValueType(), isConstant, linkage, data, global.getName(), nullptr,
                                    global.getThreadLocalMode(), global.getAddressSpace());
    made->setAlignment(global.getPointerAlignment(into.getDataLayout()));
    return made;
  }
};

// The order of a value's uses sways the code generator, so each copy gets the order of its original.
void copyUseOrder(ArrayRef<Value *> originals, ValueToValueMapTy &copies) {
  for (Value *original : originals) {
    if (!original->hasNUsesOrMore(2))
      continue;
    SmallDenseMap<const Use *, unsigned, 8> ranks;
    for (auto [rank, use] : enumerate(original->uses()))
      ranks[&cast<User>(copies[use.getUser()])->getOperandUse(use.getOperandNo())] = rank;
    copies[original]->sortUseList([&](const Use &a, const Use &b) { return ranks.lookup(&a) < ranks.lookup(&b); });
  }
}

// `declarations` is null if both functions are in one module.
void copyBody(Function &from, Function &to, Declarations *declarations) {
  ValueToValueMapTy copies;
  SmallVector<Value *> originals;
  for (auto [argument, copy] : zip(from.args(), to.args())) {
    copies[&argument] = &copy;
    originals.push_back(&argument);
  }
  for (BasicBlock &block : from) {
    copies[&block] = CloneBasicBlock(&block, copies, "", &to);
    originals.push_back(&block);
    append_range(originals, make_pointer_range(block));
  }
  if (declarations)
    stripDebugInfo(to);
  auto flags = (declarations ? RF_None : RF_NoModuleLevelChanges) | RF_IgnoreMissingLocals;
  for (Instruction &instruction : instructions(to)) {
    RemapInstruction(&instruction, copies, flags, nullptr, declarations);
    RemapDbgRecordRange(to.getParent(), instruction.getDbgRecordRange(), copies, flags);
  }
  if (from.hasPersonalityFn())
    to.setPersonalityFn(MapValue(from.getPersonalityFn(), copies, flags, nullptr, declarations));
  copyUseOrder(originals, copies);
}

Function *emptyLike(Function &model, Module &module) {
  Function *made = Function::Create(model.getFunctionType(), Function::ExternalLinkage, "cere.fused", module);
  made->setAttributes(model.getAttributes());
  made->setCallingConv(model.getCallingConv());
  made->setAlignment(model.getAlign());
  made->setMetadata(LLVMContext::MD_prof, model.getMetadata(LLVMContext::MD_prof));
  return made;
}

// Writes a module that holds only a copy of the function. Returns false if the function is not valid.
bool writeAlone(Function &function, SmallVector<char, 0> &bitcode) {
  Module &home = *function.getParent();
  Module alone("", home.getContext());
  alone.setTargetTriple(home.getTargetTriple());
  alone.setDataLayout(home.getDataLayout());
  SmallVector<Module::ModuleFlagEntry> flags;
  home.getModuleFlagsMetadata(flags);
  for (auto &flag : flags)
    if (!isa<MDNode>(flag.Val) || flag.Key->getString() == "ProfileSummary")
      alone.addModuleFlag(flag.Behavior, flag.Key->getString(), flag.Val);

  Declarations declarations(alone);
  Function *copy = emptyLike(function, alone);
  copyBody(function, *copy, &declarations);
  // This makes the code generator report the size of the frame.
  copy->addFnAttr("warn-stack-size", "0");
  if (verifyFunction(*copy))
    return false;
  BitcodeWriter writer(bitcode);
  writer.writeModule(alone, /*ShouldPreserveUseListOrder=*/true);
  writer.writeStrtab();
  return true;
}

// Keeps the size of the stack frame, and says nothing.
struct FrameListener final : DiagnosticHandler {
  uint64_t &frame;

  explicit FrameListener(uint64_t &frame) : frame(frame) {}

  bool handleDiagnostics(const DiagnosticInfo &message) override {
    if (auto *stack = dyn_cast<DiagnosticInfoStackSize>(&message))
      frame = stack->getStackSize();
    return true;
  }
};

// Returns whether anything changed. The block may be gone afterwards.
bool tidyBlock(BasicBlock *block) {
  bool changed = EliminateDuplicatePHINodes(block);
  changed |= SimplifyInstructionsInBlock(block);
  changed |= ConstantFoldTerminator(block);
  auto *jump = dyn_cast<BranchInst>(&*block->getFirstNonPHIIt());
  BasicBlock *next = block->getSingleSuccessor();
  if (next && MergeBlockIntoPredecessor(next))
    return true;
  if (jump && jump->isUnconditional() && TryToSimplifyUncondBranchFromEmptyBlock(block))
    return true;
  return MergeBlockIntoPredecessor(block) || changed;
}
} // namespace

extern "C" {
struct CereSize {
  uint64_t code;
  uint64_t tables;
  uint64_t frame;
};

enum class CereMeasured : uint32_t { Yes, Invalid, NotAlone };

TargetMachine *cere_fuse_create_machine(TargetMachine *model, Module *module, bool isInOpt) {
  // A trial must not write the files that the real compilation writes.
  TargetOptions options = model->Options;
  options.StackUsageOutput.clear();
  options.MCOptions.SplitDwarfFile.clear();
  // `opt` makes no code, so its machine is not set up for any.
  auto relocation = isInOpt && module->getPICLevel() != PICLevel::NotPIC ? Reloc::PIC_ : model->getRelocationModel();
  auto level = isInOpt ? CodeGenOptLevel::Default : model->getOptLevel();
  return model->getTarget().createTargetMachine(module->getTargetTriple(), model->getTargetCPU(),
                                                model->getTargetFeatureString(), options, relocation,
                                                model->getCodeModel(), level);
}

void cere_fuse_delete_machine(TargetMachine *machine) { delete machine; }

CereMeasured cere_fuse_measure(Function *function, TargetMachine *machine, CereSize *size) {
  SmallVector<char, 0> bitcode;
  if (!writeAlone(*function, bitcode))
    return CereMeasured::Invalid;

  // In a context of its own, what the code generator says reaches neither the user nor a file of remarks.
  SmallVector<char, 0> object;
  LLVMContext context;
  context.setDiagnosticHandler(std::make_unique<FrameListener>(size->frame));
  auto module = expectedToOptional(parseBitcodeFile({{bitcode.data(), bitcode.size()}, ""}, context));
  raw_svector_ostream stream(object);
  legacy::PassManager passes;
  passes.add(new TargetLibraryInfoWrapperPass(machine->getTargetTriple()));
  if (!module || machine->addPassesToEmitFile(passes, stream, nullptr, CodeGenFileType::ObjectFile))
    return CereMeasured::NotAlone;
  passes.run(**module);

  auto file = expectedToOptional(object::ObjectFile::createObjectFile({stream.str(), ""}));
  if (!file || context.getDiagHandlerPtr()->HasErrors)
    return CereMeasured::NotAlone;
  for (auto section : (*file)->sections()) {
    if (!section.isBerkeleyText())
      continue;
    if (section.isText())
      size->code += section.getSize();
    else
      size->tables += section.getSize();
  }
  return CereMeasured::Yes;
}

Function *cere_fuse_copy(Function *function) {
  Function *copy = emptyLike(*function, *function->getParent());
  copyBody(*function, *copy, nullptr);
  return copy;
}

void cere_fuse_replace_body(Function *function, Function *model) {
  for (BasicBlock &block : *function)
    block.dropAllReferences();
  function->erase(function->begin(), function->end());
  copyBody(*model, *function, nullptr);
}

void cere_fuse_dominators(Function *function, BasicBlock **results) {
  DominatorTree dominators(*function);
  PostDominatorTree postDominators(*function);
  for (BasicBlock &block : *function)
    for (DomTreeNode *node : {dominators.getNode(&block), postDominators.getNode(&block)})
      *results++ = node && node->getIDom() ? node->getIDom()->getBlock() : nullptr;
}

bool cere_fuse_can_vary(Instruction *user, unsigned operand) { return canReplaceOperandWithVariable(user, operand); }

void cere_fuse_weaken(Instruction *merged, Instruction *other) {
  merged->andIRFlags(other);
  merged->applyMergedLocation(merged->getDebugLoc(), other->getDebugLoc());
  SmallVector<std::pair<unsigned, MDNode *>> all;
  merged->getAllMetadataOtherThanDebugLoc(all);
  for (auto [kind, node] : all) {
    // Scopes and loops are claims about one place in the flow of control.
    bool isOfOnePlace =
        kind == LLVMContext::MD_noalias || kind == LLVMContext::MD_alias_scope || kind == LLVMContext::MD_access_group;
    if (isOfOnePlace || node != other->getMetadata(kind))
      merged->setMetadata(kind, nullptr);
  }
}

void cere_fuse_forget_edge(PHINode *phi, BasicBlock *from) {
  while (phi->getBasicBlockIndex(from) >= 0)
    phi->removeIncomingValue(from, /*DeletePHIIfEmpty=*/false);
}

void cere_fuse_hide_variables(BasicBlock *from, BasicBlock *to) {
  for (Instruction &instruction : *from)
    for (DbgVariableRecord &record : filterDbgVars(instruction.getDbgRecordRange())) {
      DbgVariableRecord *copy = record.clone();
      if (!copy->isDbgDeclare())
        copy->setKillLocation();
      to->insertDbgRecordBefore(copy, to->getFirstInsertionPt());
    }
}

void cere_fuse_delete_blocks(BasicBlock **blocks, size_t count) {
  for (BasicBlock *block : ArrayRef(blocks, count))
    block->dropAllReferences();
  for (BasicBlock *block : ArrayRef(blocks, count))
    block->eraseFromParent();
}

void cere_fuse_repair(BasicBlock **blocks, size_t count, BasicBlock *bypass) {
  DominatorTree dominators(*bypass->getParent());
  for (BasicBlock *block : ArrayRef(blocks, count))
    for (Instruction *instruction : to_vector(make_pointer_range(*block))) {
      SSAUpdater updater;
      updater.Initialize(instruction->getType(), "");
      for (Use *use : to_vector(make_pointer_range(instruction->uses())))
        if (!dominators.dominates(instruction, *use)) {
          updater.AddAvailableValue(block, instruction);
          updater.AddAvailableValue(bypass, PoisonValue::get(instruction->getType()));
          updater.RewriteUse(*use);
        }
    }
}

void cere_fuse_tidy(Function *function, BasicBlock **blocks, size_t count) {
  // Each of these handles becomes null when its block is deleted.
  SmallVector<WeakVH> remaining(blocks, blocks + count);
  bool changed = true;
  while (changed) {
    changed = false;
    EliminateUnreachableBlocks(*function);
    for (Value *handle : remaining)
      if (auto *block = cast_or_null<BasicBlock>(handle))
        changed |= tidyBlock(block);
  }
}

void cere_fuse_remark(Function *function, DILocation *place, const char *pass, bool isDone, const char *text) {
  OptimizationRemarkEmitter remarks(function, nullptr);
  BasicBlock *entry = &function->getEntryBlock();
  if (isDone)
    remarks.emit([&] { return OptimizationRemark(pass, "Fused", DebugLoc(place), entry) << text; });
  else
    remarks.emit([&] { return OptimizationRemarkMissed(pass, "NotFused", DebugLoc(place), entry) << text; });
}
}
