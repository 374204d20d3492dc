//! Translates the values that branches depend on, from each condition back to constants, parameters and data.

use super::calls::{Meaning, library_name, meaning};
use super::debug::Files;
use super::ir::{Item, Layout, kind, llvm, scalar};
use cere_freq_kernel::Sign::{Signed, Unsigned};
use cere_freq_kernel::{BlockId, Operation, Relation, Source, Type, Value, ValueId};
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMIntPredicate, LLVMOpcode as Opcode, LLVMTypeKind as TypeKind};
use std::collections::HashMap;

const OFFSET: Type = Type::Int(64);

pub struct Slice<'a, 'b> {
    pub layout: Layout,
    pub files: &'a mut Files<'b>,
    pub blocks: &'a HashMap<LLVMBasicBlockRef, BlockId>,
    pub parameters: &'a HashMap<Item, usize>,
    pub values: Vec<Value>,
    pub known: HashMap<Item, ValueId>,
    /// Phis whose inputs are still to be translated.
    pub open_phis: Vec<(Item, ValueId)>,
}

impl Slice<'_, '_> {
    pub fn finish(mut self) -> Vec<Value> {
        while let Some((phi, id)) = self.open_phis.pop() {
            let inputs = phi
                .operands()
                .into_iter()
                .zip(0..)
                .map(|(input, index)| (self.blocks[&llvm!(LLVMGetIncomingBlock(phi.0, index))], self.value(input)));
            self.values[id].source = Source::Phi(inputs.collect());
        }
        self.values
    }

    pub fn value(&mut self, item: Item) -> ValueId {
        if let Some(&known) = self.known.get(&item) {
            return known;
        }
        // Code that cannot be reached may use its own result.
        let placeholder = self.add(item, scalar(item.held()).unwrap_or(OFFSET), Source::Undefined);
        self.known.insert(item, placeholder);
        let (held, source) = match scalar(item.held()) {
            Some(held) => (held, self.source(item, held)),
            None => (OFFSET, data("a vector, an aggregate or a number of an unusual width")),
        };
        let id = self.add(item, held, source);
        if matches!(self.values[id].source, Source::Phi(_)) {
            self.open_phis.push((item, id));
        }
        self.known.insert(item, id);
        id
    }

    /// A new value that is computed where `item` is.
    fn add(&mut self, item: Item, held: Type, source: Source) -> ValueId {
        let (mut block, mut place) = (0, None);
        if item.is_instruction() {
            block = self.blocks[&llvm!(LLVMGetInstructionParent(item.0))];
            place = self.files.of_instruction(item).map(|(place, _)| place);
        }
        self.values.push(Value { held, block, place, source });
        self.values.len() - 1
    }

    fn step(&mut self, item: Item, held: Type, operation: Operation, operands: &[ValueId]) -> ValueId {
        self.add(item, held, Source::Apply(operation, operands.to_vec()))
    }

    fn apply(&mut self, operation: Operation, operands: &[Item]) -> Source {
        Source::Apply(operation, operands.iter().map(|&operand| self.value(operand)).collect())
    }

    fn source(&mut self, item: Item, held: Type) -> Source {
        use Operation::*;
        if item.is_undefined() || super::prepare::is_unset(item) {
            return Source::Undefined;
        }
        if item.is_pointer() && item.objects() == [item] {
            return Source::Constant(0);
        }
        if let Some(&parameter) = self.parameters.get(&item) {
            return Source::Parameter(parameter);
        }
        let Some(opcode) = item.opcode() else { return constant(item, held) };
        let operation = match opcode {
            Opcode::LLVMAdd => Add,
            Opcode::LLVMOr if llvm!(LLVMGetIsDisjoint(item.0)) != 0 => Add,
            Opcode::LLVMSub => Sub,
            Opcode::LLVMMul => Mul,
            Opcode::LLVMSDiv => Div(Signed),
            Opcode::LLVMUDiv => Div(Unsigned),
            Opcode::LLVMSRem => Rem(Signed),
            Opcode::LLVMURem => Rem(Unsigned),
            Opcode::LLVMShl => Shl,
            Opcode::LLVMAShr => Shr(Signed),
            Opcode::LLVMLShr => Shr(Unsigned),
            Opcode::LLVMAnd => And,
            Opcode::LLVMOr => Or,
            Opcode::LLVMXor => Xor,
            Opcode::LLVMSelect => Select,
            Opcode::LLVMSExt => Resize(Signed),
            Opcode::LLVMZExt | Opcode::LLVMTrunc | Opcode::LLVMBitCast => Resize(Unsigned),
            Opcode::LLVMFreeze | Opcode::LLVMAddrSpaceCast => Resize(Unsigned),
            Opcode::LLVMSIToFP => ToFloat(Signed),
            Opcode::LLVMUIToFP => ToFloat(Unsigned),
            Opcode::LLVMFPToSI => ToInt(Signed),
            Opcode::LLVMFPToUI => ToInt(Unsigned),
            Opcode::LLVMFPExt | Opcode::LLVMFPTrunc => FResize,
            Opcode::LLVMFAdd => FAdd,
            Opcode::LLVMFSub => FSub,
            Opcode::LLVMFMul => FMul,
            Opcode::LLVMFDiv => FDiv,
            Opcode::LLVMFRem => FRem,
            Opcode::LLVMFNeg => FNeg,
            Opcode::LLVMFCmp => {
                let bit = |bit: u32| llvm!(LLVMGetFCmpPredicate(item.0)) as u32 >> bit & 1 == 1;
                FCompare(Relation { equal: bit(0), greater: bit(1), less: bit(2), unordered: bit(3) })
            }
            Opcode::LLVMICmp => return self.comparison(item),
            Opcode::LLVMPHI => return Source::Phi(Vec::new()),
            Opcode::LLVMGetElementPtr => return self.offset(item),
            Opcode::LLVMCall => return self.call(item, held),
            Opcode::LLVMExtractValue => match inserted(item) {
                Some(field) => return self.apply(Resize(Unsigned), &[field]),
                None => return data("a field of an aggregate"),
            },
            Opcode::LLVMLoad => return data("a value in memory"),
            Opcode::LLVMAtomicRMW => return data("the result of an atomic operation"),
            Opcode::LLVMPtrToInt => return data("an address"),
            _ => return data("an instruction that is not followed"),
        };
        self.apply(operation, &item.operands())
    }

    fn comparison(&mut self, item: Item) -> Source {
        use LLVMIntPredicate::*;
        let (sign, outcomes) = match llvm!(LLVMGetICmpPredicate(item.0)) {
            LLVMIntEQ => (Signed, "="),
            LLVMIntNE => (Signed, "<>"),
            LLVMIntUGT => (Unsigned, ">"),
            LLVMIntUGE => (Unsigned, ">="),
            LLVMIntULT => (Unsigned, "<"),
            LLVMIntULE => (Unsigned, "<="),
            LLVMIntSGT => (Signed, ">"),
            LLVMIntSGE => (Signed, ">="),
            LLVMIntSLT => (Signed, "<"),
            LLVMIntSLE => (Signed, "<="),
        };
        let (relation, left, right) = (Relation::of(outcomes), item.operand(0), item.operand(1));
        if !left.is_pointer() {
            return self.apply(Operation::Compare(sign, relation), &[left, right]);
        }
        // An object that is found anew in each iteration is not one object.
        let is_fixed = |object: &Item| {
            !object.is_instruction()
                || self.parameters.contains_key(object)
                || object.opcode() == Some(Opcode::LLVMAlloca)
        };
        let objects = left.objects();
        if objects.len() == 1 && is_fixed(&objects[0]) && objects == right.objects() {
            return self.apply(Operation::Compare(Signed, relation), &[left, right]);
        }
        let [left, right] = [left, right].map(|side| match self.parameters.get(&side) {
            Some(&parameter) => Some(Source::Parameter(parameter)),
            None => (llvm!(LLVMIsNull(side.0)) != 0).then_some(Source::Constant(0)),
        });
        match (left, right) {
            (Some(left), Some(right))
                if matches!(left, Source::Constant(_)) || matches!(right, Source::Constant(_)) =>
            {
                let sides = [left, right].map(|side| self.add(item, OFFSET, side));
                Source::Apply(Operation::Compare(Unsigned, relation), sides.to_vec())
            }
            _ => data("an address"),
        }
    }

    /// Of a `getelementptr`, in its object.
    fn offset(&mut self, item: Item) -> Source {
        let (mut sum, mut within) = (self.value(item.operand(0)), llvm!(LLVMGetGEPSourceElementType(item.0)));
        for (position, &index) in item.operands()[1..].iter().enumerate() {
            let term = if position > 0 && kind(within) == TypeKind::LLVMStructTypeKind {
                let offset;
                (offset, within) = self.layout.field(within, index.integer().unwrap_or_default() as u32);
                self.add(item, OFFSET, Source::Constant(offset))
            } else {
                within = if position > 0 { llvm!(LLVMGetElementType(within)) } else { within };
                let (index, size) =
                    (self.value(index), self.add(item, OFFSET, Source::Constant(self.layout.size(within))));
                let index = self.step(item, OFFSET, Operation::Resize(Signed), &[index]);
                self.step(item, OFFSET, Operation::Mul, &[index, size])
            };
            sum = self.step(item, OFFSET, Operation::Add, &[sum, term]);
        }
        Source::Apply(Operation::Resize(Unsigned), vec![sum])
    }

    fn call(&mut self, item: Item, held: Type) -> Source {
        use Operation::*;
        let Some(symbol) = item.callee().map(Item::name) else { return data("the result of inline assembly") };
        let Some(meaning) = meaning(&symbol) else {
            let name = library_name(&symbol).filter(|&name| name != "nvvm").unwrap_or(&symbol);
            return data(&format!("the result of {name}"));
        };
        let needed = match meaning {
            Meaning::Register(..) | Meaning::Constant(_) => 0,
            Meaning::Apply(_, count) => count,
            Meaning::FirstSet => 1,
            Meaning::Mul24(_) => 2,
            Meaning::MulAdd => 3,
        };
        let arguments: Vec<_> = item.operands().into_iter().take(needed).map(|one| self.value(one)).collect();
        match meaning {
            _ if arguments.len() < needed => data(&format!("the result of {symbol}")),
            Meaning::Register(register, axis) => Source::Register(register, axis),
            Meaning::Constant(bits) => Source::Constant(bits),
            Meaning::Apply(operation, _) => Source::Apply(operation, arguments),
            Meaning::MulAdd => Source::Apply(FAdd, vec![self.step(item, held, FMul, &arguments[..2]), arguments[2]]),
            Meaning::Mul24(sign) => {
                let low_bits = arguments.into_iter().map(|argument| {
                    let low = self.step(item, Type::Int(24), Resize(sign), &[argument]);
                    self.step(item, held, Resize(sign), &[low])
                });
                Source::Apply(Mul, low_bits.collect())
            }
            Meaning::FirstSet => {
                let width = self.values[arguments[0]].held.bits();
                let zeros = self.step(item, held, TrailingZeros, &arguments);
                let [one, positions] = [1, width + 1].map(|bits| self.add(item, held, Source::Constant(bits.into())));
                Source::Apply(Rem(Unsigned), vec![self.step(item, held, Add, &[zeros, one]), positions])
            }
        }
    }
}

fn data(what: &str) -> Source {
    Source::Data(what.to_owned())
}

fn constant(item: Item, held: Type) -> Source {
    if llvm!(LLVMIsAConstantFP(item.0)).is_null() {
        return item.integer().map_or_else(|| data("an argument that is not followed"), Source::Constant);
    }
    let mut lossy = 0;
    let number = llvm!(LLVMConstRealGetDouble(item.0, &raw mut lossy));
    Source::Constant(if held == Type::Float { (number as f32).to_bits().into() } else { number.to_bits() })
}

/// What was put into the field that an `extractvalue` takes out, as when a device function returns a `dim3`.
fn inserted(extract: Item) -> Option<Item> {
    let path = |item: Item| {
        // SAFETY: an `extractvalue` or `insertvalue` owns that many indices, and at least one.
        unsafe { std::slice::from_raw_parts(LLVMGetIndices(item.0), LLVMGetNumIndices(item.0) as usize) }.to_vec()
    };
    let (mut whole, mut wanted) = (extract.operand(0), path(extract));
    loop {
        match whole.opcode()? {
            Opcode::LLVMExtractValue => (wanted, whole) = ([path(whole), wanted].concat(), whole.operand(0)),
            Opcode::LLVMInsertValue => match wanted.strip_prefix(&path(whole)[..]) {
                Some([]) => return Some(whole.operand(1)),
                Some(rest) => (wanted, whole) = (rest.to_vec(), whole.operand(1)),
                None => whole = whole.operand(0),
            },
            _ => return None,
        }
    }
}
