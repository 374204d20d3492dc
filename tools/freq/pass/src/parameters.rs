//! The scalars that a launch gives a kernel. An argument that is a structure gives one for each of its fields.

use crate::debug::DeclaredType;
use crate::values::{scalar, scalar_fields};
use cere_freq_kernel::{self as kernel, Kind, Parameter};
use cere_llvm::{Function, Opcode, Type, Value};
use std::collections::HashMap;

#[derive(Default)]
pub struct Parameters {
    pub all: Vec<Parameter>,
    pub argument_sizes: Vec<u64>,
    /// The position in `all` of each argument, or load of a field, that is a parameter.
    pub by_value: HashMap<Value, usize>,
}

impl Parameters {
    pub fn of(kernel: Function) -> Self {
        let mut parameters = Self::default();
        let declared = DeclaredType::of_arguments(kernel);
        for (position, value) in kernel.parameters().into_iter().enumerate() {
            parameters.add_argument(kernel, position, value, declared.as_ref().and_then(|types| types[position]));
        }
        parameters
    }

    fn add_argument(&mut self, kernel: Function, argument: usize, value: Value, declared: Option<DeclaredType>) {
        let module = kernel.module();
        let structure = kernel.by_value_type(argument);
        let whole = structure.unwrap_or(value.type_of());
        self.argument_sizes.push(module.padded_bytes(whole));
        let mut name = value.name();
        if name.is_empty() {
            name = format!("arg{argument}");
        }
        for (offset, field) in scalar_fields(module, whole).unwrap_or_default() {
            let Some(held) = scalar(field) else { continue };
            let described =
                declared.and_then(|declared| declared.scalar_at(8 * offset, 8 * module.padded_bytes(field)));
            let (path, declared_kind) = match described {
                Some(described) => described,
                None if structure.is_some() => (format!("+{offset}"), Kind::Integer),
                None => (String::new(), Kind::Integer),
            };
            let reader = if structure.is_some() { load_of_field(kernel, value, offset) } else { Some(value) };
            if let Some(reader) = reader {
                self.by_value.insert(reader, self.all.len());
            }
            let kind = kind_of(field, held, declared_kind);
            self.all.push(Parameter { name: format!("{name}{path}"), argument, offset, held, kind });
        }
    }
}

/// IR does not say whether an integer has a sign, so that comes from the declaration.
fn kind_of(field: Type, held: kernel::Type, declared: Kind) -> Kind {
    match held {
        _ if field.is_pointer() => Kind::Pointer,
        kernel::Type::BOOL => Kind::Unsigned,
        kernel::Type::Int(_) if declared == Kind::Pointer => Kind::Integer,
        kernel::Type::Int(_) => declared,
        kernel::Type::Float | kernel::Type::Double => Kind::Float,
    }
}

/// The load with which the prepared kernel copies a structure's field.
fn load_of_field(kernel: Function, structure: Value, offset: u64) -> Option<Value> {
    let is_field = |address: Value| {
        address.is(Opcode::LLVMGetElementPtr)
            && address.operand(0) == structure
            && address.operand(1).as_unsigned() == Some(offset)
    };
    kernel.blocks().next()?.instructions().find(|load| load.is(Opcode::LLVMLoad) && is_field(load.operand(0)))
}
