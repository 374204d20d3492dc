// Questions about one instruction, and edits of one. The Rust method that calls each function says what it does.
#include "llvm-c/Core.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"

using namespace llvm;

// Whether every alternative of an operand's constraint asks for a constant.
static bool needsImmediate(const InlineAsm::ConstraintInfo &constraint) {
  return all_of(constraint.Codes, [](StringRef code) { return StringRef("insIJKLMNOeZ").contains(code); });
}

// Returns the first instruction from `at` on that becomes machine code.
static Instruction *skipMarkers(Instruction *at) {
  while (isa<PHINode>(at) || (isa<IntrinsicInst>(at) && cast<IntrinsicInst>(at)->isAssumeLikeIntrinsic()))
    at = at->getNextNode();
  return at;
}

extern "C" {
bool cere_awaits_immediate(Instruction *instruction) {
  auto *call = dyn_cast<CallBase>(instruction);
  if (!call || !call->isInlineAsm())
    return false;
  unsigned nextArgument = 0;
  for (auto &constraint : cast<InlineAsm>(call->getCalledOperand())->ParseConstraints()) {
    if (!constraint.hasArg())
      continue;
    Value *argument = call->getArgOperand(nextArgument++);
    if (!isa<Constant>(argument) && needsImmediate(constraint))
      return true;
  }
  return false;
}

bool cere_is_in_tail_position(Instruction *instruction) {
  auto *call = dyn_cast<CallInst>(instruction);
  if (!call || !call->isTailCall())
    return false;
  if (call->isMustTailCall())
    return true;
  // The back end copies a return into the blocks that only jump to it.
  Instruction *next = skipMarkers(call->getNextNode());
  if (auto *jump = dyn_cast<BranchInst>(next); jump && jump->isUnconditional())
    next = skipMarkers(&jump->getSuccessor(0)->front());
  auto *exit = dyn_cast<ReturnInst>(next);
  if (!exit)
    return false;
  Value *result = exit->getReturnValue();
  if (result && exit->getParent() != call->getParent())
    result = result->DoPHITranslation(exit->getParent(), call->getParent());
  return !result || result == call;
}

Value *cere_case_value(SwitchInst *choice, unsigned index) { return (choice->case_begin() + index)->getCaseValue(); }

const char *cere_openmp_place(Value *place, size_t *length) {
  // This is the position of `psource` in the runtime's `ident_t`.
  const unsigned textField = 4;
  StringRef text;
  auto *variable = dyn_cast<GlobalVariable>(place);
  if (variable && variable->hasInitializer())
    if (Constant *source = variable->getInitializer()->getAggregateElement(textField))
      getConstantStringInfo(source, text);
  *length = text.size();
  return text.data();
}

void cere_set_math_flags(Instruction *instruction, unsigned bits) {
  FastMathFlags flags;
  flags.setAllowReassoc(bits & LLVMFastMathAllowReassoc);
  flags.setNoNaNs(bits & LLVMFastMathNoNaNs);
  flags.setNoInfs(bits & LLVMFastMathNoInfs);
  flags.setNoSignedZeros(bits & LLVMFastMathNoSignedZeros);
  flags.setAllowReciprocal(bits & LLVMFastMathAllowReciprocal);
  flags.setAllowContract(bits & LLVMFastMathAllowContract);
  flags.setApproxFunc(bits & LLVMFastMathApproxFunc);
  instruction->copyFastMathFlags(flags);
}

void cere_split_multiply_add(CallInst *call) {
  IRBuilder<> builder(call);
  builder.setFastMathFlags(call->getFastMathFlags());
  Value *product = builder.CreateFMul(call->getOperand(0), call->getOperand(1));
  call->replaceAllUsesWith(builder.CreateFAdd(product, call->getOperand(2)));
  call->eraseFromParent();
}

void cere_pass_arguments_as_declared(CallInst *call) {
  Function *callee = call->getCalledFunction();
  call->setAttributes(callee->getAttributes().removeFnAttributes(call->getContext()));
  call->setCallingConv(callee->getCallingConv());
}

BasicBlock *cere_isolate(Instruction *instruction) {
  BasicBlock *own = instruction->getParent()->splitBasicBlock(instruction, "cere.parallel");
  own->splitBasicBlock(instruction->getNextNode(), "cere.after");
  return own;
}

void cere_repeat_before(Instruction *model, Instruction *next) { IRBuilder<>(next).Insert(model->clone()); }

Value *cere_thread_address(IRBuilder<> *builder, Value *variable) { return builder->CreateThreadLocalAddress(variable); }

void cere_promote_to_registers(AllocaInst **variables, size_t count) {
  DominatorTree dominators(*variables[0]->getFunction());
  PromoteMemToReg(ArrayRef(variables, count), dominators);
}
}
