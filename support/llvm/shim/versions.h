// Where the C++ interfaces of the supported LLVM versions differ. src/versions.rs has the Rust side.
#pragma once
#include "llvm/Analysis/CaptureTracking.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/Attributes.h"

constexpr unsigned MAX_USES_TO_EXPLORE = 4096;

#if LLVM_VERSION_MAJOR == 19
// The call of later versions compiles here too, and would take the number for a flag.
inline bool mayBeCaptured(const llvm::Value *pointer) {
  return llvm::PointerMayBeCaptured(pointer, true, true, MAX_USES_TO_EXPLORE);
}

inline llvm::Attribute notCaptured(llvm::LLVMContext &context) {
  return llvm::Attribute::get(context, llvm::Attribute::NoCapture);
}
#else
inline bool mayBeCaptured(const llvm::Value *pointer) {
  return llvm::PointerMayBeCaptured(pointer, true, MAX_USES_TO_EXPLORE);
}

inline llvm::Attribute notCaptured(llvm::LLVMContext &context) {
  return llvm::Attribute::getWithCaptureInfo(context, llvm::CaptureInfo::none());
}
#endif
