//! Reads places and the names of fields from debug information.

use super::ir::{Item, llvm};
use crate::llvm::string;
use cere_freq_kernel::{Kind, Place};
use llvm_sys::core::*;
use llvm_sys::debuginfo::{LLVMMetadataKind as MetadataKind, *};
use llvm_sys::prelude::*;
use std::collections::HashMap;
use std::path::PathBuf;

const TAG_ARRAY: u16 = 0x01;
const TAG_MEMBER: u16 = 0x0d;
const TAG_INHERITANCE: u16 = 0x1c;

/// Numbers the user's source files as they are met.
pub struct Files<'a> {
    pub paths: Vec<PathBuf>,
    library_folders: &'a [PathBuf],
    known: HashMap<LLVMMetadataRef, Option<usize>>,
}

impl<'a> Files<'a> {
    pub fn new(library_folders: &'a [PathBuf]) -> Self {
        Self { paths: Vec::new(), library_folders, known: HashMap::new() }
    }

    fn place(&mut self, scope: LLVMMetadataRef, line: u32) -> Option<Place> {
        let file = Some(llvm!(LLVMDIScopeGetFile(scope))).filter(|file| !file.is_null() && line > 0)?;
        let number = self.known.entry(file).or_insert_with(|| {
            let folder = string(|length| llvm!(LLVMDIFileGetDirectory(file, length)));
            let name = string(|length| llvm!(LLVMDIFileGetFilename(file, length)));
            let path = PathBuf::from(folder).join(name);
            let path = path.canonicalize().unwrap_or(path);
            if self.library_folders.iter().any(|folder| path.starts_with(folder)) {
                return None;
            }
            if !self.paths.contains(&path) {
                self.paths.push(path.clone());
            }
            self.paths.iter().position(|known| *known == path)
        });
        Some(Place { file: (*number)?, line })
    }

    pub fn of_function(&mut self, function: Item) -> Option<Place> {
        let scope = Some(llvm!(LLVMGetSubprogram(function.0))).filter(|scope| !scope.is_null())?;
        self.place(scope, llvm!(LLVMDISubprogramGetLine(scope)))
    }

    /// The innermost place outside the libraries, and the call through which it was inlined.
    pub fn of_instruction(&mut self, instruction: Item) -> Option<(Place, LLVMMetadataRef)> {
        let mut location = llvm!(LLVMInstructionGetDebugLoc(instruction.0));
        while !location.is_null() {
            let (line, call) = (llvm!(LLVMDILocationGetLine(location)), llvm!(LLVMDILocationGetInlinedAt(location)));
            match self.place(llvm!(LLVMDILocationGetScope(location)), line) {
                Some(place) => return Some((place, call)),
                None if line == 0 => break,
                None => location = call,
            }
        }
        None
    }
}

/// A node of debug information.
#[derive(Clone, Copy)]
pub struct Node(LLVMMetadataRef, LLVMContextRef);

impl Node {
    /// The declared type of each argument, where full debug information has them.
    pub fn argument_types(function: Item) -> Option<Vec<Option<Self>>> {
        let scope = Some(llvm!(LLVMGetSubprogram(function.0))).filter(|scope| !scope.is_null())?;
        let scope = Self(scope, llvm!(LLVMGetTypeContext(function.held())));
        let signature =
            scope.children().find(|child| matches!(child.kind(), MetadataKind::LLVMDISubroutineTypeMetadataKind))?;
        let types = signature.list()?.operands().get(1..)?.to_vec();
        (types.len() == llvm!(LLVMCountParams(function.0)) as usize).then_some(types)
    }

    fn kind(self) -> MetadataKind {
        llvm!(LLVMGetMetadataKind(self.0))
    }

    fn operands(self) -> Vec<Option<Self>> {
        let node = llvm!(LLVMMetadataAsValue(self.1, self.0));
        let mut all = vec![std::ptr::null_mut(); llvm!(LLVMGetMDNodeNumOperands(node)) as usize];
        llvm!(LLVMGetMDNodeOperands(node, all.as_mut_ptr()));
        all.into_iter().map(|one| (!one.is_null()).then(|| Self(llvm!(LLVMValueAsMetadata(one)), self.1))).collect()
    }

    /// The operands after the file and the enclosing scope.
    fn children(self) -> impl Iterator<Item = Self> {
        self.operands().into_iter().skip(2).flatten()
    }

    fn list(self) -> Option<Self> {
        self.children().find(|child| matches!(child.kind(), MetadataKind::LLVMMDTupleMetadataKind))
    }

    fn is_derived(self) -> bool {
        matches!(self.kind(), MetadataKind::LLVMDIDerivedTypeMetadataKind)
    }

    fn is_basic(self) -> bool {
        matches!(self.kind(), MetadataKind::LLVMDIBasicTypeMetadataKind)
    }

    fn base(self) -> Option<Self> {
        self.children().find(|child| {
            child.is_basic()
                || child.is_derived()
                || matches!(child.kind(), MetadataKind::LLVMDICompositeTypeMetadataKind)
        })
    }

    fn name(self) -> String {
        string(|length| llvm!(LLVMDITypeGetName(self.0, length)))
    }

    /// Through typedefs and qualifiers, which have no size of their own.
    fn bits(self) -> u64 {
        match llvm!(LLVMDITypeGetSizeInBits(self.0)) {
            0 => self.base().map_or(0, Self::bits),
            bits => bits,
        }
    }

    /// The scalar of `bits` at bit `offset` in this type: its path, such as `.size[1]`, and its sign if an integer.
    pub fn scalar_at(self, offset: u64, bits: u64) -> Option<(String, Kind)> {
        let is_whole = offset == 0 && self.bits() == bits;
        if self.is_basic() {
            let name = self.name();
            let kind = if name.contains("unsigned") || name == "bool" { Kind::Unsigned } else { Kind::Signed };
            return is_whole.then(|| (String::new(), kind));
        }
        if self.is_derived() {
            let is_pointer = llvm!(LLVMDITypeGetSizeInBits(self.0)) > 0;
            return if is_pointer {
                is_whole.then(|| (String::new(), Kind::Pointer))
            } else {
                self.base()?.scalar_at(offset, bits)
            };
        }
        if llvm!(LLVMGetDINodeTag(self.0)) == TAG_ARRAY {
            let each = Some(self.base()?.bits()).filter(|&each| each > 0)?;
            let (rest, kind) = self.base()?.scalar_at(offset % each, bits)?;
            return Some((format!("[{}]{rest}", offset / each), kind));
        }
        if let Some(enumerated) = self.base().filter(|base| base.0 != self.0 && self.members().is_empty()) {
            return enumerated.scalar_at(offset, bits);
        }
        self.members().into_iter().find_map(|member| {
            let within = offset.checked_sub(llvm!(LLVMDITypeGetOffsetInBits(member.0)))?;
            let (rest, kind) = member.base().filter(|_| within + bits <= member.bits())?.scalar_at(within, bits)?;
            let name = member.name();
            Some((if name.is_empty() { rest } else { format!(".{name}{rest}") }, kind))
        })
    }

    fn members(self) -> Vec<Self> {
        let all = self.list().map(Self::operands).unwrap_or_default().into_iter().flatten();
        all.filter(|one| one.is_derived() && [TAG_MEMBER, TAG_INHERITANCE].contains(&llvm!(LLVMGetDINodeTag(one.0))))
            .collect()
    }
}
