//! Translates the values that branches depend on, from each condition back to constants, parameters and data.
//!
//! An *item* here is a value of LLVM's, and a *value* is one of the analysis. What the analysis cannot follow becomes
//! *data*, with words that tell the user what it is. A pointer is translated as its offset in the object that it points into.

use crate::calls::{Meaning, WARP_SIZE, intrinsic_for, library_name, meaning};
use crate::debug::Files;
use crate::prepare::is_unset;
use crate::values::{inputs, objects, opcode_of, scalar};
use cere_freq_kernel::Sign::{Signed, Unsigned};
use cere_freq_kernel::{BlockId, Operation, Register, Relation, Sign, Source, Type, Value, ValueId};
use cere_llvm::sys::LLVMIntPredicate;
use cere_llvm::sys::core::{LLVMGetFCmpPredicate, LLVMGetICmpPredicate, LLVMGetIsDisjoint};
use cere_llvm::{Block, Module, Opcode, TypeKind, Value as Item, llvm};
use std::collections::HashMap;

const OFFSET: Type = Type::Int(64);

pub struct Slice<'a, 'b> {
    module: Module,
    pub files: &'a mut Files<'b>,
    blocks: &'a HashMap<Block, BlockId>,
    parameters: &'a HashMap<Item, usize>,
    values: Vec<Value>,
    translated: HashMap<Item, ValueId>,
    /// The inputs of these phis are still to be translated. They wait, because they may depend on the phi itself.
    open_phis: Vec<(Item, ValueId)>,
}

impl<'a, 'b> Slice<'a, 'b> {
    pub fn new(
        module: Module,
        files: &'a mut Files<'b>,
        blocks: &'a HashMap<Block, BlockId>,
        parameters: &'a HashMap<Item, usize>,
    ) -> Self {
        Self {
            module,
            files,
            blocks,
            parameters,
            values: Vec::new(),
            translated: HashMap::new(),
            open_phis: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Vec<Value> {
        while let Some((phi, id)) = self.open_phis.pop() {
            let mut inputs = Vec::new();
            for (block, input) in phi.incoming_blocks().zip(phi.operands()) {
                inputs.push((self.blocks[&block], self.value(input)));
            }
            self.values[id].source = Source::Phi(inputs);
        }
        self.values
    }

    /// Translates an item, and all that it depends on.
    pub fn value(&mut self, item: Item) -> ValueId {
        if let Some(&known) = self.translated.get(&item) {
            return known;
        }
        let followed = scalar(item.type_of());
        let held = followed.unwrap_or(OFFSET);
        // Code that cannot be reached may use its own result.
        let placeholder = self.add(item, held, Source::Undefined);
        self.translated.insert(item, placeholder);
        let source = match followed {
            Some(held) => self.source(item, held),
            None => data("a vector, an aggregate or a number of an unusual width"),
        };
        let id = self.add(item, held, source);
        if matches!(self.values[id].source, Source::Phi(_)) {
            self.open_phis.push((item, id));
        }
        self.translated.insert(item, id);
        id
    }

    /// Adds a value that is computed where `item` is. What is no instruction counts as computed in the first block.
    fn add(&mut self, item: Item, held: Type, source: Source) -> ValueId {
        let mut value = Value { held, block: 0, place: None, source };
        if let Some(block) = item.block() {
            value.block = self.blocks[&block];
            value.place = self.files.line_of(item).map(|line| line.place);
        }
        self.values.push(value);
        self.values.len() - 1
    }

    /// Adds one of several operations that `item` stands for.
    fn step(&mut self, item: Item, held: Type, operation: Operation, operands: &[ValueId]) -> ValueId {
        self.add(item, held, Source::Apply(operation, operands.to_vec()))
    }

    fn apply(&mut self, operation: Operation, operands: &[Item]) -> Source {
        Source::Apply(operation, operands.iter().map(|&operand| self.value(operand)).collect())
    }

    fn source(&mut self, item: Item, held: Type) -> Source {
        if item.is_undefined() || is_unset(item) {
            return Source::Undefined;
        }
        if item.type_of().is_pointer() && objects(item) == [item] {
            return Source::Constant(0);
        }
        if let Some(&parameter) = self.parameters.get(&item) {
            return Source::Parameter(parameter);
        }
        let Some(opcode) = opcode_of(item) else { return constant(item, held) };
        if let Some(operation) = plain_operation(item, opcode) {
            return self.apply(operation, &inputs(item));
        }
        match opcode {
            Opcode::LLVMICmp => self.comparison(item),
            Opcode::LLVMPHI => Source::Phi(Vec::new()),
            Opcode::LLVMGetElementPtr => self.offset(item),
            Opcode::LLVMCall => self.call(item, held),
            Opcode::LLVMExtractValue => match inserted_field(item) {
                Some(field) => self.apply(Operation::Resize(Unsigned), &[field]),
                None => data("a field of an aggregate"),
            },
            Opcode::LLVMLoad => data("a value in memory"),
            Opcode::LLVMAtomicRMW => data("the result of an atomic operation"),
            Opcode::LLVMPtrToInt => self.integer_in(item.operand(0)),
            _ => data("an instruction that is not followed"),
        }
    }

    /// The number that a pointer only carries. LLVM keeps a union of a pointer and integers as a pointer, and puts
    /// the integers into it one by one, starting from an undefined one.
    fn integer_in(&mut self, pointer: Item) -> Source {
        if pointer.is_undefined() {
            return Source::Constant(0);
        }
        match opcode_of(pointer) {
            Some(Opcode::LLVMIntToPtr) => self.apply(Operation::Resize(Unsigned), &[pointer.operand(0)]),
            Some(Opcode::LLVMExtractValue) if let Some(field) = inserted_field(pointer) => self.integer_in(field),
            _ => data("an address"),
        }
    }

    fn comparison(&mut self, item: Item) -> Source {
        let (sign, relation) = integer_relation(item);
        let left = item.operand(0);
        let right = item.operand(1);
        if !left.type_of().is_pointer() {
            return self.apply(Operation::Compare(sign, relation), &[left, right]);
        }
        if self.point_into_one_object(left, right) {
            return self.apply(Operation::Compare(Signed, relation), &[left, right]);
        }
        // Beyond that, we know only whether a parameter is null.
        if let Some(left_address) = self.known_address(left)
            && let Some(right_address) = self.known_address(right)
            && (left.is_null() || right.is_null())
        {
            let sides = [left_address, right_address].map(|side| self.add(item, OFFSET, side));
            return Source::Apply(Operation::Compare(Unsigned, relation), sides.to_vec());
        }
        data("an address")
    }

    fn point_into_one_object(&self, left: Item, right: Item) -> bool {
        let [object] = objects(left)[..] else { return false };
        // An object that is found anew in each iteration is not one object.
        let is_fixed =
            !object.is_instruction() || self.parameters.contains_key(&object) || object.is(Opcode::LLVMAlloca);
        is_fixed && objects(right) == [object]
    }

    fn known_address(&self, pointer: Item) -> Option<Source> {
        match self.parameters.get(&pointer) {
            Some(&parameter) => Some(Source::Parameter(parameter)),
            None => pointer.is_null().then_some(Source::Constant(0)),
        }
    }

    /// The offset of a `getelementptr` in its object.
    fn offset(&mut self, item: Item) -> Source {
        let mut sum = self.value(item.operand(0));
        let mut within = item.indexed_type();
        // The first index steps over whole objects, and each later one steps into the type so far.
        for (position, index) in item.operands().skip(1).enumerate() {
            let term = if position > 0 && within.kind() == TypeKind::LLVMStructTypeKind {
                let field = index.as_unsigned().unwrap_or_default() as usize;
                let offset = self.module.field_offset(within, field);
                within = within.parts()[field];
                self.add(item, OFFSET, Source::Constant(offset))
            } else {
                if position > 0 {
                    within = within.element();
                }
                let index = self.value(index);
                let size = self.add(item, OFFSET, Source::Constant(self.module.padded_bytes(within)));
                let index = self.step(item, OFFSET, Operation::Resize(Signed), &[index]);
                self.step(item, OFFSET, Operation::Mul, &[index, size])
            };
            sum = self.step(item, OFFSET, Operation::Add, &[sum, term]);
        }
        Source::Apply(Operation::Resize(Unsigned), vec![sum])
    }

    fn call(&mut self, item: Item, held: Type) -> Source {
        use Operation::*;
        let as_intrinsic = || intrinsic_for(&item.called_assembly()?);
        let Some(symbol) = item.callee().map(|callee| callee.name()).or_else(as_intrinsic) else {
            return data("the result of inline assembly");
        };
        let Some(meaning) = meaning(&symbol) else {
            let name = library_name(&symbol).filter(|&name| name != "nvvm").unwrap_or(&symbol);
            return data(&format!("the result of {name}"));
        };
        let needed = meaning.argument_count();
        let arguments: Vec<_> = inputs(item).into_iter().take(needed).map(|argument| self.value(argument)).collect();
        if arguments.len() < needed {
            return data(&format!("the result of {symbol}"));
        }
        match meaning {
            Meaning::Register(register, axis) => Source::Register(register, axis),
            Meaning::Constant(bits) => Source::Constant(bits),
            Meaning::Lane => {
                let mut rank = self.add(item, held, Source::Register(Register::ThreadIdx, 2));
                for axis in [1, 0] {
                    let size = self.add(item, held, Source::Register(Register::BlockDim, axis));
                    let index = self.add(item, held, Source::Register(Register::ThreadIdx, axis));
                    let before = self.step(item, held, Mul, &[rank, size]);
                    rank = self.step(item, held, Add, &[before, index]);
                }
                Source::Apply(Rem(Unsigned), vec![rank, self.add(item, held, Source::Constant(WARP_SIZE))])
            }
            Meaning::Apply(operation, _) => Source::Apply(operation, arguments),
            Meaning::MulAdd => Source::Apply(FAdd, vec![self.step(item, held, FMul, &arguments[..2]), arguments[2]]),
            Meaning::Mul24(sign) => {
                let mut factors = Vec::new();
                for argument in arguments {
                    let low_bits = self.step(item, Type::Int(24), Resize(sign), &[argument]);
                    factors.push(self.step(item, held, Resize(sign), &[low_bits]));
                }
                Source::Apply(Mul, factors)
            }
            Meaning::FirstSet => {
                // Zero has as many trailing zeros as bits, and the remainder turns that into position 0.
                let width = self.values[arguments[0]].held.bits();
                let zeros = self.step(item, held, TrailingZeros, &arguments);
                let one = self.add(item, held, Source::Constant(1));
                let positions = self.add(item, held, Source::Constant((width + 1).into()));
                Source::Apply(Rem(Unsigned), vec![self.step(item, held, Add, &[zeros, one]), positions])
            }
        }
    }
}

fn data(what: &str) -> Source {
    Source::Data(what.to_owned())
}

fn constant(item: Item, held: Type) -> Source {
    match item.as_float() {
        Some(number) if held == Type::Float => Source::Constant((number as f32).to_bits().into()),
        Some(number) => Source::Constant(number.to_bits()),
        None => item.as_unsigned().map_or_else(|| data("an argument that is not followed"), Source::Constant),
    }
}

/// The one operation of the analysis that an instruction applies to its operands, if there is one.
fn plain_operation(item: Item, opcode: Opcode) -> Option<Operation> {
    use Operation::*;
    Some(match opcode {
        Opcode::LLVMAdd => Add,
        Opcode::LLVMOr if llvm!(LLVMGetIsDisjoint(item.raw())) != 0 => Add,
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
            let bit = |bit: u32| llvm!(LLVMGetFCmpPredicate(item.raw())) as u32 >> bit & 1 == 1;
            FCompare(Relation { equal: bit(0), greater: bit(1), less: bit(2), unordered: bit(3) })
        }
        _ => return None,
    })
}

fn integer_relation(comparison: Item) -> (Sign, Relation) {
    use LLVMIntPredicate::*;
    let (sign, outcomes) = match llvm!(LLVMGetICmpPredicate(comparison.raw())) {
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
    (sign, Relation::of(outcomes))
}

/// What was put into the field that an `extractvalue` takes out, as when a device function returns a `dim3`.
fn inserted_field(extract: Item) -> Option<Item> {
    let mut whole = extract.operand(0);
    let mut wanted = extract.field_path();
    loop {
        match opcode_of(whole)? {
            Opcode::LLVMExtractValue => {
                wanted = [whole.field_path(), wanted].concat();
                whole = whole.operand(0);
            }
            Opcode::LLVMInsertValue => match wanted.strip_prefix(&whole.field_path()[..]) {
                Some([]) => return Some(whole.operand(1)),
                Some(rest) => {
                    wanted = rest.to_vec();
                    whole = whole.operand(1);
                }
                None => whole = whole.operand(0),
            },
            _ => return None,
        }
    }
}
