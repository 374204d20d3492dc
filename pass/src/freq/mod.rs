//! Writes down a module's CUDA kernels for `cere freq`.

mod calls;
mod debug;
mod ir;
mod parameters;
mod prepare;
mod slice;
mod work;

use cere_dumps_format::envelope::Record;
use cere_freq_kernel::{Block, DeviceCode, End, Kernel, Line, REQUEST_FILE, Request, Work};
use debug::Files;
use ir::{Item, Layout, instructions, llvm};
use llvm_sys::LLVMOpcode as Opcode;
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use parameters::Parameters;
use slice::Slice;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

/// Does nothing in any other compilation than `cere freq`'s.
pub fn export_if_asked(module: LLVMModuleRef) {
    if let Some(request) = std::env::var_os(REQUEST_FILE) {
        crate::or_fail(export(module, request.as_ref()).map_err(Into::into));
    }
}

fn export(module: LLVMModuleRef, request: &Path) -> Result<(), cere_dumps_format::Error> {
    let request = Request::load(request)?;
    let all =
        crate::llvm::linked_list(llvm!(LLVMGetFirstFunction(module)), |function| llvm!(LLVMGetNextFunction(function)));
    let defined: Vec<_> = all.map(Item).filter(|function| !function.blocks().is_empty()).collect();
    let is_kernel = |one: &Item| crate::versions::is_kernel(one.0);
    let kernels: Vec<_> = defined.iter().copied().filter(is_kernel).collect();

    let files = || Files::new(&request.library_folders);
    prepare::flatten(module, &defined, &kernels, &mut files());
    let kernels = kernels.into_iter().map(|kernel| describe(kernel, Layout::of(module), files())).collect();
    prepare::remove_markers(module);
    DeviceCode { kernels }.save(&request.output)
}

fn describe(kernel: Item, layout: Layout, mut files: Files) -> Kernel {
    let (place, parameters) = (files.of_function(kernel), Parameters::of(kernel, layout));
    let numbers: HashMap<_, _> = kernel.blocks().into_iter().zip(0..).collect();
    let mut meter = work::Meter { layout, parameters: &parameters.by_item, unseen_calls: BTreeSet::new() };
    let mut slice = Slice {
        layout,
        files: &mut files,
        blocks: &numbers,
        parameters: &parameters.by_item,
        values: Vec::new(),
        known: HashMap::new(),
        open_phis: Vec::new(),
    };
    let (mut blocks, mut copies, mut refusal) = (Vec::new(), HashMap::new(), None);
    for block in kernel.blocks() {
        let (mut lines, mut work) = (Vec::new(), Work::default());
        for instruction in instructions(block) {
            let line = slice.files.of_instruction(instruction);
            if instruction.callee().is_some_and(|callee| callee.name().as_bytes() == prepare::LINE_MARKER.to_bytes()) {
                let next = copies.len();
                lines.extend(line.map(|(place, call)| Line { place, copy: *copies.entry(call).or_insert(next) }));
            } else if let Some(reason) = refusal_of(instruction) {
                refusal.get_or_insert((reason.to_owned(), line.map(|(place, _)| place)));
            } else {
                meter.add(&mut work, instruction);
            }
        }
        let last = Item(llvm!(LLVMGetBasicBlockTerminator(block)));
        let name = Some(Item(llvm!(LLVMBasicBlockAsValue(block))).name()).filter(|name| !name.is_empty());
        let name =
            name.unwrap_or_else(|| if blocks.is_empty() { "entry".into() } else { format!("bb{}", blocks.len()) });
        let place = slice.files.of_instruction(last).map(|(place, _)| place);
        let mut callees = instructions(block).filter_map(Item::callee);
        let traps = callees.any(|callee| ["llvm.trap", "__assertfail"].contains(&callee.name().as_str()));
        let end = if traps { End::default() } else { end(last, &mut slice) };
        blocks.push(Block { name, lines, work, end, traps, place });
    }
    let (values, unseen_calls) = (slice.finish(), meter.unseen_calls);
    let Parameters { all: parameters, argument_sizes, .. } = parameters;
    Kernel {
        symbol: kernel.name(),
        files: files.paths,
        place,
        argument_sizes,
        parameters,
        blocks,
        values,
        refusal,
        unseen_calls,
    }
}

/// Why the blocks that run behind an instruction cannot be counted.
fn refusal_of(instruction: Item) -> Option<&'static str> {
    match instruction.opcode()? {
        Opcode::LLVMCall => match instruction.callee() {
            Some(callee) => (!callee.blocks().is_empty()).then_some("a call that cannot be inlined, as in recursion"),
            None => match instruction.assembly() {
                Some(text) => {
                    let mut words = text.split(|one: char| !one.is_alphanumeric() && one != '_');
                    words
                        .any(|word| ["exit", "trap", "ret"].contains(&word))
                        .then_some("inline assembly that ends the thread")
                }
                None => Some("a call through a pointer or a virtual function"),
            },
        },
        Opcode::LLVMInvoke | Opcode::LLVMIndirectBr | Opcode::LLVMCallBr => Some("a jump to a computed place"),
        _ => None,
    }
}

fn end(last: Item, slice: &mut Slice) -> End {
    let successor = |index| slice.blocks[&llvm!(LLVMGetSuccessor(last.0, index))];
    let (on, cases, default) = match (last.opcode(), llvm!(LLVMGetNumSuccessors(last.0))) {
        (Some(Opcode::LLVMBr), 1) => return End { default: Some(successor(0)), ..End::default() },
        (Some(Opcode::LLVMBr), _) => (Item(llvm!(LLVMGetCondition(last.0))), vec![(1, successor(0))], successor(1)),
        (Some(Opcode::LLVMSwitch), count) => {
            let label = |index| Item(crate::versions::case_value(last.0, index)).integer().unwrap_or_default();
            (last.operand(0), (1..count).map(|index| (label(index), successor(index))).collect(), successor(0))
        }
        _ => return End::default(),
    };
    End { on: Some(slice.value(on)), cases, default: Some(default) }
}
