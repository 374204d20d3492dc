//! The scalars that a launch gives a kernel.

use super::debug::Node;
use super::ir::{Item, Layout, instructions, kind, llvm, scalar};
use super::prepare::{fields, structure_of};
use cere_freq_kernel::{Kind, Parameter, Type};
use llvm_sys::core::*;
use llvm_sys::{LLVMOpcode as Opcode, LLVMTypeKind as TypeKind};
use std::collections::HashMap;

#[derive(Default)]
pub struct Parameters {
    pub all: Vec<Parameter>,
    pub argument_sizes: Vec<u64>,
    /// The arguments, and the loads of fields, that are parameters.
    pub by_item: HashMap<Item, usize>,
}

impl Parameters {
    pub fn of(kernel: Item, layout: Layout) -> Self {
        let (mut found, types) = (Self::default(), Node::argument_types(kernel));
        for index in 0..llvm!(LLVMCountParams(kernel.0)) {
            let (item, structure) = (Item(llvm!(LLVMGetParam(kernel.0, index))), structure_of(kernel, index));
            let (whole, argument) = (structure.unwrap_or(item.held()), index as usize);
            found.argument_sizes.push(layout.size(whole));
            let name = Some(item.name()).filter(|name| !name.is_empty()).unwrap_or_else(|| format!("arg{index}"));
            let declared = types.as_ref().and_then(|types| types[argument]);
            for (offset, field) in fields(layout, whole).unwrap_or_default() {
                let Some(held) = scalar(field) else { continue };
                let (path, sign) = declared
                    .and_then(|declared| declared.scalar_at(8 * offset, 8 * layout.size(field)))
                    .unwrap_or_else(|| (structure.map(|_| format!("+{offset}")).unwrap_or_default(), Kind::Integer));
                let kind = match held {
                    _ if kind(field) == TypeKind::LLVMPointerTypeKind => Kind::Pointer,
                    Type::BOOL => Kind::Unsigned,
                    Type::Int(_) if sign == Kind::Pointer => Kind::Integer,
                    Type::Int(_) => sign,
                    Type::Float | Type::Double => Kind::Float,
                };
                let reader = if structure.is_some() { load_of(kernel, item, offset) } else { Some(item) };
                found.by_item.extend(reader.map(|reader| (reader, found.all.len())));
                found.all.push(Parameter { name: format!("{name}{path}"), argument, offset, held, kind });
            }
        }
        found
    }
}

/// The load that copies a structure's field.
fn load_of(kernel: Item, structure: Item, offset: u64) -> Option<Item> {
    let loads = instructions(kernel.blocks()[0]).filter(|one| one.opcode() == Some(Opcode::LLVMLoad));
    loads.into_iter().find(|load| {
        let address = load.operand(0);
        address.opcode() == Some(Opcode::LLVMGetElementPtr)
            && address.operand(0) == structure
            && address.operand(1).integer() == Some(offset)
    })
}
