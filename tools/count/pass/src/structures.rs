//! Tells the runtime where the program's data structures are, for `-bf-data-structs`.
//!
//! A structure is a variable, or all that one call of an allocator gives out. Each gets a *label*, a constant that describes it.

use crate::frame::call_hook;
use crate::selection::{file_and_line, symbol_name};
use crate::shim::{self, Declaration, demangle};
use crate::snippets::Snippets;
use cere_count::abi::Hook;
use cere_count::structures::{Storage, Structure, Symbol};
use cere_dumps_format::envelope::Record;
use cere_llvm::{Function, Global, Module, Opcode, TypeKind, Value};

/// What a function of the C library, or of the runtime of C++ or Fortran, does to memory. The numbers are positions of arguments.
#[derive(Clone, Copy)]
enum Role {
    /// It returns a block with the product of these arguments in bytes.
    Allocates(&'static [u32]),
    /// It does the same in place of the block that its first argument points to.
    Reallocates(&'static [u32]),
    /// It is `posix_memalign`.
    StoresBlock,
    Releases,
    /// These two get the descriptor of an array.
    AllocatesArray,
    ReleasesArray,
}

fn role_of(name: &str) -> Option<Role> {
    // The forms of `new` and `delete` that take a place or an arena leave the memory in its structure.
    let operator = name.trim_end_matches("RKSt9nothrow_t").trim_end_matches("St11align_val_t");
    Some(match operator {
        "malloc" | "valloc" | "pvalloc" => Role::Allocates(&[0]),
        "aligned_alloc" | "memalign" | "mmap" | "mmap64" => Role::Allocates(&[1]),
        "calloc" => Role::Allocates(&[0, 1]),
        "realloc" => Role::Reallocates(&[1]),
        "reallocarray" => Role::Reallocates(&[1, 2]),
        "posix_memalign" => Role::StoresBlock,
        "free" | "munmap" => Role::Releases,
        "_FortranAAllocatableAllocate" | "_FortranAPointerAllocate" => Role::AllocatesArray,
        "_FortranAAllocatableDeallocate" | "_FortranAPointerDeallocate" => Role::ReleasesArray,
        "_Znwm" | "_Znam" => Role::Allocates(&[0]),
        "_ZdlPv" | "_ZdaPv" | "_ZdlPvm" | "_ZdaPvm" => Role::Releases,
        _ => return None,
    })
}

/// A program may have a function of its own under such a name, or call one without a prototype.
fn fits(role: Role, call: Value) -> bool {
    let arguments: Vec<_> = call.operands().map(Value::type_of).collect();
    let is_pointer = |position: usize| arguments.len() > position + 1 && arguments[position].is_pointer();
    let is_integer = |&position: &u32| arguments.get(position as usize).is_some_and(|of| of.integer_bits().is_some());
    let returns_block = |factors: &[u32]| call.type_of().is_pointer() && factors.iter().all(is_integer);
    match role {
        Role::Allocates(factors) => returns_block(factors),
        Role::Reallocates(factors) => returns_block(factors) && is_pointer(0),
        Role::StoresBlock => is_pointer(0) && is_integer(&2) && call.type_of().integer_bits() == Some(32),
        Role::AllocatesArray => is_pointer(0) && call.type_of().integer_bits() == Some(32),
        Role::Releases | Role::ReleasesArray => is_pointer(0),
    }
}

fn label(module: Module, structure: &Structure) -> Value {
    let sealed = structure.seal();
    module
        .add_private_constant("cere.count.label", &[module.const_i64(sealed.len() as u64), module.const_bytes(&sealed)])
        .value()
}

fn symbol(global: Global) -> Option<Symbol> {
    let name = symbol_name(global);
    Some(Symbol { demangled: demangle(&name), name })
}

/// Returns the entries of the file's list of variables. This must come before anything is added to the module.
pub fn variables(module: Module, source: &str) -> Vec<Value> {
    let mut entries = Vec::new();
    for variable in module.variables() {
        let Some(bytes) = shim::listable_bytes(variable) else { continue };
        let (name, file, line) = match shim::declaration_of(variable.value()) {
            Some(Declaration { name, file, line }) if line > 0 => (name, Some(file), Some(line)),
            _ => (String::new(), variable.is_private().then(|| source.into()), None),
        };
        let name = if name.is_empty() { demangle(&symbol_name(variable)) } else { name };
        let structure =
            Structure { storage: Storage::Static, variable: Some(name), file, line, ..Structure::default() };
        entries.push(module.const_struct(&[variable.value(), module.const_i64(bytes), label(module, &structure)]));
    }
    entries
}

/// Returns the label for what a function accesses outside all known structures.
pub fn unknown_in(function: Function) -> Value {
    let (file, line) = function.scope().and_then(|scope| file_and_line(scope, scope.line())).unzip();
    label(function.module(), &Structure { function: symbol(function.global()), file, line, ..Structure::default() })
}

fn is_of_the_system(file: &str) -> bool {
    file.starts_with("/usr/")
}

/// Returns the file, line and column of a call in the program's own source, and not in a header of the system's that was inlined there.
fn place_of(call: Value) -> Option<((String, u32), u32)> {
    let frames = std::iter::successors(call.location(), |inner| inner.inlined_at());
    let places: Vec<_> =
        frames.filter_map(|frame| Some((file_and_line(frame.scope(), frame.line())?, frame.column()))).collect();
    places.iter().find(|((file, _), _)| !is_of_the_system(file)).or(places.last()).cloned()
}

/// Returns the program's name for a new block: that of the variable in which the pointer to it is stored first, or else of the pointer.
fn name_of(pointer: Value) -> Option<String> {
    let stores = pointer.users().filter(|user| user.is(Opcode::LLVMStore) && user.operand(0) == pointer);
    let first_store = stores.min_by_key(|&store| place_of(store));
    // An array gets many blocks, and only the first is stored at its own address.
    let holder = first_store.map(|store| store.operand(1)).filter(|&holder| !is_array(holder));
    let mut declarations = holder.into_iter().chain([pointer]).filter_map(shim::declaration_of);
    declarations.find(|declared| !is_of_the_system(&declared.file)).map(|declared| declared.name)
}

fn is_array(variable: Value) -> bool {
    let held = match variable.as_global() {
        Some(global) => global.initializer().map(Value::type_of),
        None => variable.is(Opcode::LLVMAlloca).then(|| variable.allocated_type()),
    };
    held.is_some_and(|held| held.kind() == TypeKind::LLVMArrayTypeKind)
}

/// Adds the calls of the hooks to one function.
pub struct Allocations<'a> {
    pub function: Function,
    pub snippets: &'a mut Snippets,
    pub thread: Value,
    /// The first instruction before which `thread` is known.
    pub start: Value,
}

impl Allocations<'_> {
    /// `instructions` are the function's own, with those that only inform the compiler.
    pub fn follow(&mut self, instructions: &[Value]) {
        let returns: Vec<_> = instructions.iter().copied().filter(|one| one.is(Opcode::LLVMRet)).collect();
        let start = instructions.iter().position(|&one| one == self.start).unwrap_or(0);
        let mut number = 0;
        for (position, &instruction) in instructions.iter().enumerate() {
            if instruction.is(Opcode::LLVMAlloca) {
                self.follow_local(instruction, number, position < start, &returns);
                number += 1;
            } else if instruction.is_any_call()
                && !instruction.is_forced_tail_call()
                && let Some(callee) = instruction.called_global()
                && let Some(role) = role_of(&symbol_name(callee)).filter(|&role| fits(role, instruction))
            {
                self.follow_call(instruction, callee, role, number);
                number += 1;
            }
        }
    }

    /// `body` must define `%address` and `%bytes`, and may use the `arguments`.
    fn call(&mut self, hook: Hook, before: Value, label: Value, arguments: &[(&str, Value)], body: &str) {
        let call = call_hook("call", hook, ["%address", "%bytes", "%word"]);
        let arguments = [&[("thread", self.thread), ("label", label)], arguments].concat();
        self.snippets.insert(before, &arguments, &format!("{body}\n%word = ptrtoint ptr %label to i64\n{call}"));
    }

    fn release(&mut self, before: Value, block: Value) {
        let body = "%address = ptrtoint ptr %block to i64\n".to_owned();
        let call = call_hook("call", Hook::Release, ["%address", "0", "0"]);
        self.snippets.insert(before, &[("thread", self.thread), ("block", block)], &(body + &call));
    }

    fn allocate(&mut self, hook: Hook, before: Value, label: Value, block: Value, factors: &[Value]) {
        let mut bytes = self.snippets.word(1);
        for &factor in factors {
            let factor = crate::addresses::as_word(self.snippets, before, factor);
            bytes = self.snippets.insert(before, &[("a", bytes), ("b", factor)], "%result = mul i64 %a, %b");
        }
        self.call(hook, before, label, &[("block", block), ("bytes", bytes)], "%address = ptrtoint ptr %block to i64");
    }

    /// Variables whose lives do not overlap may share their memory, so each is there only between its markers, if it has any.
    fn follow_local(&mut self, local: Value, number: u32, is_in_frame: bool, returns: &[Value]) {
        if local.type_of().address_space() != 0 {
            return;
        }
        let mut structure = Structure {
            storage: Storage::Stack,
            function: symbol(self.function.global()),
            number,
            ..Structure::default()
        };
        if let Some(Declaration { name, file, line }) = shim::declaration_of(local).filter(|declared| declared.line > 0)
        {
            structure = Structure { variable: Some(name), file: Some(file), line: Some(line), number: 0, ..structure };
        }
        let label = label(self.function.module(), &structure);
        let markers = |name| local.users().filter(|user| user.is_call() && user.calls(name)).collect::<Vec<_>>();
        let mut starts: Vec<_> =
            markers("llvm.lifetime.start").into_iter().filter_map(Value::next_instruction).collect();
        let mut ends = markers("llvm.lifetime.end");
        if starts.is_empty() && is_in_frame {
            starts.push(self.start);
            ends.extend(returns.iter().map(|&end| forced_tail_call_before(end).unwrap_or(end)));
        } else if starts.is_empty() {
            starts.extend(local.next_instruction());
        }
        let element_bytes = self.snippets.word(self.function.module().padded_bytes(local.allocated_type()));
        for start in starts {
            self.allocate(Hook::Allocate, start, label, local, &[element_bytes, local.operand(0)]);
        }
        for end in ends {
            self.release(end, local);
        }
    }

    fn follow_call(&mut self, call: Value, callee: Global, role: Role, number: u32) {
        let first = call.operand(0);
        match role {
            Role::Releases => return self.release(call, first),
            Role::ReleasesArray => {
                let hook = call_hook("call", Hook::Release, ["%address", "0", "0"]);
                let arguments = [("thread", self.thread), ("array", first)];
                self.snippets.insert(call, &arguments, &format!("%address = load i64, ptr %array\n{hook}"));
                return;
            }
            // Another thread may get the old block as soon as the call has released it.
            Role::Reallocates(_) => self.release(call, first),
            _ => {}
        }
        let holder = if matches!(role, Role::StoresBlock | Role::AllocatesArray) { first } else { call };
        let (place, column) = place_of(call).unzip();
        let (file, line) = place.unzip();
        let structure = Structure {
            storage: Storage::Heap,
            variable: name_of(holder),
            function: symbol(self.function.global()),
            allocator: symbol(callee),
            number: column.unwrap_or(number),
            file,
            line,
            tag: None,
        };
        let label = label(self.function.module(), &structure);
        let Some(after) = first_after(call) else { return };
        let operands = |positions: &[u32]| positions.iter().map(|&position| call.operand(position)).collect::<Vec<_>>();
        // A call that fails has a status other than zero, and the hooks pass over address zero.
        let unless_failed = "%is_done = icmp eq i32 %status, 0\n%address = select i1 %is_done, i64 %found, i64 0";
        match role {
            Role::Allocates(factors) => self.allocate(Hook::Allocate, after, label, call, &operands(factors)),
            Role::Reallocates(factors) => self.allocate(Hook::Reallocate, after, label, call, &operands(factors)),
            Role::StoresBlock => {
                let bytes = crate::addresses::as_word(self.snippets, after, call.operand(2));
                let body = format!("%found = load i64, ptr %place\n{unless_failed}");
                self.call(Hook::Allocate, after, label, &[("place", first), ("status", call), ("bytes", bytes)], &body);
            }
            _ => {
                let body = format!("%found = ptrtoint ptr %array to i64\n{unless_failed}");
                let arguments = [("array", first), ("status", call), ("bytes", self.snippets.word(0))];
                self.call(Hook::AllocateArray, after, label, &arguments, &body);
            }
        }
    }
}

fn forced_tail_call_before(end: Value) -> Option<Value> {
    end.block()?.instructions().find(|instruction| instruction.is_forced_tail_call())
}

/// Returns the instruction that runs first when a call has returned. An `invoke` gets a new block for that.
fn first_after(call: Value) -> Option<Value> {
    if call.is(Opcode::LLVMCall) {
        return call.next_instruction();
    }
    let block = call.block()?;
    Some(block.successors().next()?.split_predecessors(&[block])?.terminator())
}
