//! Makes a region tell the loader what it stores.
//!
//! A tolerance is for floating-point numbers only, and memory does not say where those are. So each store reports its
//! address, its size and the size of its numbers, and each copy reports where its bytes came from.

use cere_dumps_format::source::{ON_COPY, ON_STORE};
use cere_llvm::{Builder, Function, Module, Opcode, Value};

pub fn report(module: Module) {
    let pointer = module.pointer_type();
    let word = module.i64_type();
    let on_store = module.declare_function(ON_STORE, module.procedure_type(&[pointer, word, word]));
    let on_copy = module.declare_function(ON_COPY, module.procedure_type(&[pointer, pointer, word]));
    let size_of = |value: Value| module.const_i64(module.stored_bytes(value.type_of()));
    let number_size_of = |value: Value| module.const_i64(value.type_of().float_bytes().unwrap_or(0));

    let instructions: Vec<_> = module.definitions().into_iter().flat_map(Function::instructions).collect();
    for write in instructions {
        if write.opcode() == Opcode::LLVMAtomicRMW {
            after(write).call(on_store, &[write.operand(0), size_of(write), number_size_of(write)]);
        } else if write.opcode() == Opcode::LLVMStore {
            let value = write.operand(0);
            let to = write.operand(1);
            if value.is(Opcode::LLVMLoad) && value.type_of().float_bytes().is_none() {
                // A small struct is copied as an integer.
                after(write).call(on_copy, &[to, value.operand(0), size_of(value)]);
            } else {
                after(write).call(on_store, &[to, size_of(value), number_size_of(value)]);
            }
        } else if write.calls("llvm.memcpy.p") || write.calls("llvm.memmove.p") {
            let builder = after(write);
            builder.call(on_copy, &[write.operand(0), write.operand(1), builder.to_i64(write.operand(2))]);
        } else if write.calls("llvm.memset.p") {
            let builder = after(write);
            builder.call(on_store, &[write.operand(0), builder.to_i64(write.operand(2)), module.const_i64(0)]);
        }
    }
}

/// The loader reads what was stored, so it is told afterwards.
fn after(write: Value) -> Builder {
    Builder::before(write.next_instruction().expect("no write ends its block"))
}
