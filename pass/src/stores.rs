//! Makes a region tell the loader what it stores. Memory is untyped, and a tolerance is for floating-point numbers only.

use crate::llvm::{Builder, Function, Module, Opcode};
use cere_dumps_format::source::{ON_COPY, ON_STORE};

pub fn report(module: Module) {
    let (pointer, word) = (module.pointer_type(), module.word_type());
    let on_store = module.external_function(ON_STORE, module.procedure_type(&[pointer, word, word]));
    let on_copy = module.external_function(ON_COPY, module.procedure_type(&[pointer, pointer, word]));
    for write in module.definitions().into_iter().flat_map(Function::instructions).collect::<Vec<_>>() {
        // The loader reads what was stored, so it is told afterwards.
        let code = || Builder::before(module, write.next().expect("no write ends its block"));
        if write.opcode() == Opcode::LLVMAtomicRMW {
            let bytes = module.word(module.stored_bytes(write));
            code().call(on_store, &[write.operand(0), bytes, module.word(write.float_width().unwrap_or(0))]);
        } else if write.opcode() == Opcode::LLVMStore {
            let (value, to) = (write.operand(0), write.operand(1));
            let bytes = module.word(module.stored_bytes(value));
            match (value.float_width(), value.loaded_from()) {
                // A small struct is copied as an integer.
                (None, Some(from)) => code().call(on_copy, &[to, from, bytes]),
                (width, _) => code().call(on_store, &[to, bytes, module.word(width.unwrap_or(0))]),
            };
        } else if write.calls("llvm.memcpy.p") || write.calls("llvm.memmove.p") {
            let code = code();
            code.call(on_copy, &[write.operand(0), write.operand(1), code.widen(write.operand(2))]);
        } else if write.calls("llvm.memset.p") {
            let code = code();
            code.call(on_store, &[write.operand(0), code.widen(write.operand(2)), module.word(0)]);
        }
    }
}
