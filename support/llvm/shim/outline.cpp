// Finding loops, and moving code into functions of its own. The Rust method that calls each function says what it does.
#include "llvm/Analysis/AliasAnalysis.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/SimplifyQuery.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/CodeExtractor.h"
#include "llvm/Transforms/Utils/LoopUtils.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#include "versions.h"

using namespace llvm;

// Whether no pointer but the argument at `index` can reach its object while the call runs.
static bool isSoleAccess(CallInst *call, unsigned index) {
  const Value *object = getUnderlyingObject(call->getArgOperand(index), /*MaxLookup=*/0);
  if (!isIdentifiedFunctionLocal(object) || mayBeCaptured(object))
    return false;
  for (Use &other : call->args()) {
    if (other.getOperandNo() == index || !other->getType()->isPointerTy())
      continue;
    SmallVector<const Value *> objects;
    getUnderlyingObjects(other, objects, nullptr, /*MaxLookup=*/0);
    if (is_contained(objects, object))
      return false;
  }
  return true;
}

// Returns what can be proved of the argument at `index`, as attributes for its parameter.
static AttrBuilder factsAboutArgument(CallInst *call, unsigned index) {
  const DataLayout &layout = call->getDataLayout();
  Value *value = call->getArgOperand(index);
  AttrBuilder facts(call->getContext());
  if (isGuaranteedNotToBeUndefOrPoison(value))
    facts.addAttribute(Attribute::NoUndef);
  if (value->getType()->isPointerTy()) {
    bool canBeNull;
    bool canBeFreed;
    uint64_t bytes = value->getPointerDereferenceableBytes(layout, canBeNull, canBeFreed);
    if (!canBeNull && facts.contains(Attribute::NoUndef))
      facts.addDereferenceableAttr(bytes);
    facts.addAlignmentAttr(value->getPointerAlignment(layout));
    if (isSoleAccess(call, index))
      facts.addAttribute(Attribute::NoAlias);
  } else if (value->getType()->isIntegerTy()) {
    ConstantRange range = computeConstantRangeIncludingKnownBits(value, /*ForSigned=*/true, SimplifyQuery(layout));
    if (!range.isFullSet() && !range.isEmptySet())
      facts.addRangeAttr(range);
  }
  return facts;
}

extern "C" {
void cere_each_loop(Function *function, void *context,
                    void (*each)(void *, BasicBlock *const *, size_t, BasicBlock *, const DILocation *,
                                 const DILocation *)) {
  DominatorTree dominators(*function);
  LoopInfo loops(dominators);
  for (Loop *loop : loops.getLoopsInPreorder()) {
    // Without loop metadata LLVM would answer with the place of whatever precedes the loop.
    auto range = loop->getLoopID() ? loop->getLocRange() : Loop::LocRange();
    Loop *parent = loop->getParentLoop();
    each(context, loop->getBlocks().data(), loop->getNumBlocks(), parent ? parent->getHeader() : nullptr,
         range.getStart().get(), range.getEnd().get());
  }
}

BasicBlock *cere_split_predecessors(BasicBlock *block, BasicBlock **from, size_t count) {
  return SplitBlockPredecessors(block, ArrayRef(from, count), ".cere");
}

void cere_close_loop(BasicBlock *header) {
  DominatorTree dominators(*header->getParent());
  LoopInfo loops(dominators);
  formLCSSARecursively(*loops.getLoopFor(header), dominators, &loops, /*SE=*/nullptr);
}

bool cere_is_address_taken(BasicBlock *block) { return block->hasAddressTaken(); }

BasicBlock *cere_split_after_phis(BasicBlock *block) { return SplitBlock(block, block->getFirstNonPHIIt()); }

Function *cere_extract(BasicBlock **blocks, size_t count, bool keepsVariables) {
  // The extractor takes a variable along unless something else uses it.
  SmallVector<Instruction *> anchors;
  BasicBlock &entry = blocks[0]->getParent()->getEntryBlock();
  for (Instruction &variable : entry)
    if (keepsVariables && isa<AllocaInst>(variable))
      anchors.push_back(new FreezeInst(&variable, "", entry.getTerminator()->getIterator()));

  CodeExtractorAnalysisCache cache(*blocks[0]->getParent());
  CodeExtractor extractor(ArrayRef(blocks, count), nullptr, /*AggregateArgs=*/false, nullptr, nullptr, nullptr,
                          /*AllowVarArgs=*/false, /*AllowAlloca=*/true);
  Function *extracted = extractor.extractCodeRegion(cache);
  for (Instruction *anchor : anchors)
    anchor->eraseFromParent();
  return extracted;
}

void cere_resume_by_call(Function *function) {
  for (BasicBlock &block : *function) {
    auto *resume = dyn_cast<ResumeInst>(block.getTerminator());
    if (!resume)
      continue;
    IRBuilder<> builder(resume);
    auto unwind = function->getParent()->getOrInsertFunction("_Unwind_Resume", builder.getVoidTy(), builder.getPtrTy());
    Value *exception = builder.CreateExtractValue(resume->getValue(), 0);
    builder.CreateCall(unwind, exception)->setDoesNotReturn();
    builder.CreateUnreachable();
    resume->eraseFromParent();
  }
}

void cere_carry_argument_facts(Function *body) {
  // This comes first, because the call would otherwise count as capturing each of its arguments.
  for (Argument &parameter : body->args())
    if (parameter.getType()->isPointerTy() && !mayBeCaptured(&parameter))
      parameter.addAttr(notCaptured(body->getContext()));
  auto *call = cast<CallInst>(body->user_back());
  for (Argument &parameter : body->args()) {
    AttrBuilder facts = factsAboutArgument(call, parameter.getArgNo());
    parameter.addAttrs(facts);
  }
}

Function *cere_function_like(Function *model, FunctionType *type) {
  Function *made = Function::Create(type, Function::InternalLinkage, model->getName() + ".cere", model->getParent());
  made->addFnAttrs(AttrBuilder(model->getContext(), model->getAttributes().getFnAttrs()));
  for (auto claim : {Attribute::Memory, Attribute::NoSync, Attribute::NoFree, Attribute::NoRecurse,
                     Attribute::NoCallback, Attribute::Speculatable, Attribute::AllocSize, Attribute::AllocKind})
    made->removeFnAttr(claim);
  return made;
}

void cere_take_place(Function *standIn, Function *original) {
  // The stand-in keeps its own claims about its effects, and takes those about the parameters and the result.
  LLVMContext &context = original->getContext();
  AttrBuilder own(context, standIn->getAttributes().getFnAttrs());
  standIn->setLinkage(original->getLinkage());
  standIn->copyAttributesFrom(original);
  standIn->setAttributes(original->getAttributes().removeFnAttributes(context).addFnAttributes(context, own));
  standIn->setComdat(original->getComdat());
  standIn->takeName(original);

  original->replaceUsesWithIf(standIn, [](Use &use) { return !isa<BlockAddress>(use.getUser()); });
  original->setName(standIn->getName() + ".body");
  original->setLinkage(Function::InternalLinkage);
  original->setComdat(nullptr);
}

DISubprogram *cere_inline_scope(DISubprogram *host, const char *name) {
  return DISubprogram::getDistinct(host->getContext(), host->getFile(), name, "", host->getFile(), host->getLine(),
                                   host->getType(), host->getLine(), nullptr, 0, 0, DINode::FlagArtificial,
                                   DISubprogram::SPFlagDefinition | DISubprogram::SPFlagLocalToUnit, host->getUnit());
}

void cere_run_at_load_and_unload(Function *load, Function *unload) {
  appendToGlobalCtors(*load->getParent(), load, /*Priority=*/1);
  appendToGlobalDtors(*load->getParent(), unload, /*Priority=*/1);
}
}
