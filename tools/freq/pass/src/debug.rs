//! Reads places and the names of fields from debug information.

use cere_freq_kernel::{Kind, Place};
use cere_llvm::sys::core::*;
use cere_llvm::sys::debuginfo::{LLVMMetadataKind as NodeKind, *};
use cere_llvm::sys::prelude::{LLVMContextRef, LLVMMetadataRef};
use cere_llvm::{Function, Location, Scope, Value, llvm, string};
use std::collections::HashMap;
use std::path::PathBuf;

// These are DWARF's numbers.
const TAG_ARRAY: u16 = 0x01;
const TAG_MEMBER: u16 = 0x0d;
const TAG_INHERITANCE: u16 = 0x1c;

/// A line of the user's source, in one copy of its function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub place: Place,
    /// The call through which the line was inlined.
    pub inlined_at: Option<Location>,
}

/// Numbers the user's source files as they are met.
pub struct Files<'a> {
    pub paths: Vec<PathBuf>,
    library_folders: &'a [PathBuf],
    /// A library's file has no number.
    numbers: HashMap<Scope, Option<usize>>,
}

impl<'a> Files<'a> {
    pub fn new(library_folders: &'a [PathBuf]) -> Self {
        Self { paths: Vec::new(), library_folders, numbers: HashMap::new() }
    }

    fn number(&mut self, file: Scope) -> Option<usize> {
        *self.numbers.entry(file).or_insert_with(|| {
            let path = file.path();
            let path = path.canonicalize().unwrap_or(path);
            if self.library_folders.iter().any(|folder| path.starts_with(folder)) {
                return None;
            }
            if !self.paths.contains(&path) {
                self.paths.push(path.clone());
            }
            self.paths.iter().position(|known| *known == path)
        })
    }

    fn place(&mut self, scope: Scope, line: u32) -> Option<Place> {
        if line == 0 {
            return None;
        }
        Some(Place { file: self.number(scope.file()?)?, line })
    }

    pub fn place_of_function(&mut self, function: Function) -> Option<Place> {
        let scope = function.scope()?;
        self.place(scope, scope.line())
    }

    /// The innermost line outside the libraries.
    pub fn line_of(&mut self, instruction: Value) -> Option<SourceLine> {
        let mut location = instruction.location()?;
        while location.line() != 0 {
            if let Some(place) = self.place(location.scope(), location.line()) {
                return Some(SourceLine { place, inlined_at: location.inlined_at() });
            }
            location = location.inlined_at()?;
        }
        None
    }
}

/// A type as the source declares it, or another node of debug information on the way to one.
///
/// LLVM's C interface has no getters for a type's parts, so we pick them from a node's operands by their kind.
#[derive(Clone, Copy)]
pub struct DeclaredType {
    node: LLVMMetadataRef,
    context: LLVMContextRef,
}

impl DeclaredType {
    /// The type of each argument. Only full debug information has them.
    pub fn of_arguments(function: Function) -> Option<Vec<Option<Self>>> {
        let scope = Self { node: function.scope()?.raw(), context: function.module().context() };
        let signature =
            scope.children().find(|child| matches!(child.kind(), NodeKind::LLVMDISubroutineTypeMetadataKind))?;
        // The result's type comes first.
        let types = signature.list()?.operands().get(1..)?.to_vec();
        (types.len() == function.parameters().len()).then_some(types)
    }

    /// Finds the scalar of `bits` at bit `offset` in this type. Returns its path, such as `.size[1]`, and its kind.
    pub fn scalar_at(self, offset: u64, bits: u64) -> Option<(String, Kind)> {
        let is_whole = offset == 0 && self.bits() == bits;
        if self.is_basic() {
            let name = self.name();
            let kind = if name.contains("unsigned") || name == "bool" { Kind::Unsigned } else { Kind::Signed };
            is_whole.then(|| (String::new(), kind))
        } else if self.is_derived() && self.own_bits() > 0 {
            is_whole.then(|| (String::new(), Kind::Pointer))
        } else if self.is_derived() {
            self.base()?.scalar_at(offset, bits)
        } else if self.tag() == TAG_ARRAY {
            let element = self.base()?;
            let index = offset.checked_div(element.bits())?;
            let (rest, kind) = element.scalar_at(offset % element.bits(), bits)?;
            Some((format!("[{index}]{rest}"), kind))
        } else if let Some(underlying) = self.underlying_type_of_enum() {
            underlying.scalar_at(offset, bits)
        } else {
            self.members().into_iter().find_map(|member| member.scalar_in_member(offset, bits))
        }
    }

    /// `offset` counts from the start of the structure that this is a member of.
    fn scalar_in_member(self, offset: u64, bits: u64) -> Option<(String, Kind)> {
        let within = offset.checked_sub(llvm!(LLVMDITypeGetOffsetInBits(self.node)))?;
        if within + bits > self.bits() {
            return None;
        }
        let (rest, kind) = self.base()?.scalar_at(within, bits)?;
        let name = self.name();
        Some((if name.is_empty() { rest } else { format!(".{name}{rest}") }, kind))
    }

    /// A class with virtual functions names itself as the holder of their table, which is no underlying type.
    fn underlying_type_of_enum(self) -> Option<Self> {
        self.base().filter(|base| base.node != self.node && self.members().is_empty())
    }

    fn kind(self) -> NodeKind {
        llvm!(LLVMGetMetadataKind(self.node))
    }

    fn tag(self) -> u16 {
        llvm!(LLVMGetDINodeTag(self.node))
    }

    fn name(self) -> String {
        string(|length| llvm!(LLVMDITypeGetName(self.node, length)))
    }

    fn is_basic(self) -> bool {
        matches!(self.kind(), NodeKind::LLVMDIBasicTypeMetadataKind)
    }

    /// Whether this is a pointer, a member, a typedef or a qualifier.
    fn is_derived(self) -> bool {
        matches!(self.kind(), NodeKind::LLVMDIDerivedTypeMetadataKind)
    }

    fn is_type(self) -> bool {
        self.is_basic() || self.is_derived() || matches!(self.kind(), NodeKind::LLVMDICompositeTypeMetadataKind)
    }

    fn operands(self) -> Vec<Option<Self>> {
        let node = llvm!(LLVMMetadataAsValue(self.context, self.node));
        let mut all = vec![std::ptr::null_mut(); llvm!(LLVMGetMDNodeNumOperands(node)) as usize];
        llvm!(LLVMGetMDNodeOperands(node, all.as_mut_ptr()));
        let as_node = |operand| Self { node: llvm!(LLVMValueAsMetadata(operand)), ..self };
        all.into_iter().map(|operand| (!operand.is_null()).then(|| as_node(operand))).collect()
    }

    /// The operands after the file and the enclosing scope.
    fn children(self) -> impl Iterator<Item = Self> {
        self.operands().into_iter().skip(2).flatten()
    }

    fn list(self) -> Option<Self> {
        self.children().find(|child| matches!(child.kind(), NodeKind::LLVMMDTupleMetadataKind))
    }

    fn base(self) -> Option<Self> {
        self.children().find(|child| child.is_type())
    }

    fn members(self) -> Vec<Self> {
        let all = self.list().map(Self::operands).unwrap_or_default().into_iter().flatten();
        all.filter(|entry| entry.is_derived() && [TAG_MEMBER, TAG_INHERITANCE].contains(&entry.tag())).collect()
    }

    /// Typedefs and qualifiers have no size of their own.
    fn own_bits(self) -> u64 {
        llvm!(LLVMDITypeGetSizeInBits(self.node))
    }

    fn bits(self) -> u64 {
        match self.own_bits() {
            0 => self.base().map_or(0, Self::bits),
            bits => bits,
        }
    }
}
