//! CUDA kernels, as the compiler's plugin hands them to `cere freq`.
//!
//! `cere freq` writes a [`Request`] and runs clang, and the plugin answers with a [`DeviceCode`]. Both are temporary
//! files. A [`Kernel`] is much less than the IR that it comes from: it has the blocks, a summary of the work in each,
//! and only those values that some branch depends on.
#![forbid(unsafe_code)]

use cere_dumps_format::record;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// The environment variable that names the file in which the plugin finds a [`Request`].
pub const REQUEST_FILE: &str = "CERE_KERNEL_REQUEST";

/// Asks the plugin to describe the kernels of the file that is being compiled.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The file to which the plugin writes the [`DeviceCode`].
    pub output: PathBuf,
    /// Code from under these folders counts for the line that calls it.
    pub library_folders: Vec<PathBuf>,
}
record!(Request, b"CEREKREQ", "request for kernels");

/// The kernels of one source file.
#[derive(Serialize, Deserialize)]
pub struct DeviceCode {
    pub kernels: Vec<Kernel>,
}
record!(DeviceCode, b"CEREKRNL", "list of kernels");

/// A position in [`Kernel::blocks`].
pub type BlockId = usize;
/// A position in [`Kernel::values`].
pub type ValueId = usize;

/// A kernel with its device functions inlined and its local variables in registers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: String,
    /// The source files that its lines are in. The first is the kernel's own.
    pub files: Vec<PathBuf>,
    /// Where the kernel is defined.
    pub place: Option<Place>,
    /// The size in bytes of each declared argument.
    pub argument_sizes: Vec<u64>,
    pub parameters: Vec<Parameter>,
    /// The first block is the entry.
    pub blocks: Vec<Block>,
    /// Each value comes after its operands, unless it is a phi.
    pub values: Vec<Value>,
    /// What makes the whole kernel uncountable, such as recursion, and where that is.
    pub refusal: Option<(String, Option<Place>)>,
    /// The functions without a body, and the inline assembly, that it calls. Their flops and bytes are in no [`Work`].
    pub unseen_calls: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    /// A position in [`Kernel::files`].
    pub file: usize,
    pub line: u32,
}

/// A scalar that the launch gives: an argument, or a field of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// The position of the declared argument that holds it.
    pub argument: usize,
    /// Where it is within that argument, in bytes.
    pub offset: u64,
    pub held: Type,
    pub kind: Kind,
}

/// What the bits of a parameter mean in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Signed,
    Unsigned,
    /// An integer whose sign the debug information does not give.
    Integer,
    Float,
    Pointer,
}

/// The type of a value. Whatever the type, a value is kept as its bits in a `u64`, with zeros above them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// An integer of 1 to 64 bits.
    Int(u32),
    Float,
    Double,
}

impl Type {
    pub const BOOL: Self = Self::Int(1);

    pub fn bits(self) -> u32 {
        match self {
            Self::Int(bits) => bits,
            Self::Float => 32,
            Self::Double => 64,
        }
    }

    /// Returns the bits that a value of this type can have set.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    pub name: String,
    pub lines: Vec<Line>,
    pub work: Work,
    pub end: End,
    /// Whether it ends the thread with a trap or a failed assertion.
    pub traps: bool,
    /// Where the last instruction is.
    pub place: Option<Place>,
}

/// A source line that has an instruction in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub place: Place,
    /// This number tells apart the inlined copies of a function.
    pub copy: usize,
}

/// A block's terminator. A thread goes to the case that equals `on`, or else to `default`, or else it ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct End {
    pub on: Option<ValueId>,
    pub cases: Vec<(u64, BlockId)>,
    pub default: Option<BlockId>,
}

impl End {
    /// Returns the blocks that may come next, without repeats.
    pub fn successors(&self) -> Vec<BlockId> {
        let targets = self.cases.iter().map(|&(_, target)| target).chain(self.default);
        let mut seen = BTreeSet::new();
        targets.filter(|&target| seen.insert(target)).collect()
    }

    /// Whether more than one block may come next.
    pub fn is_branch(&self) -> bool {
        self.successors().len() > 1
    }
}

/// What one thread does in one run of a block.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    /// The floating-point operations, in any precision.
    pub flops: u64,
    pub double_flops: u64,
    pub math_calls: u64,
    /// The bytes that are loaded from each [`Space`].
    pub loaded: [u64; Space::ALL.len()],
    /// The bytes that are stored in each [`Space`].
    pub stored: [u64; Space::ALL.len()],
}

/// One of a GPU's kinds of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    Global,
    Shared,
    Constant,
    Local,
    /// The access is through a pointer that was read from memory, or that may point into several spaces.
    Other,
}

impl Space {
    pub const ALL: [Self; 5] = [Self::Global, Self::Shared, Self::Constant, Self::Local, Self::Other];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Value {
    pub held: Type,
    /// The block that computes it. The values that a launch fixes belong to the entry.
    pub block: BlockId,
    pub place: Option<Place>,
    pub source: Source,
}

/// Where a value comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    Constant(u64),
    Undefined,
    /// A position in [`Kernel::parameters`].
    Parameter(usize),
    /// A built-in variable, and its axis from 0 to 2.
    Register(Register, usize),
    /// Something that is not known before the kernel runs, such as a value from memory. The text says what it is.
    Data(String),
    /// Each predecessor of the value's block, with the value that it brings.
    Phi(Vec<(BlockId, ValueId)>),
    Apply(Operation, Vec<ValueId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Register {
    ThreadIdx,
    BlockIdx,
    BlockDim,
    GridDim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sign {
    Signed,
    Unsigned,
}

/// The outcomes for which a comparison holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Relation {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub unordered: bool,
}

impl Relation {
    /// Makes a relation from some of the characters `<`, `=` and `>`, and `?` for unordered.
    pub fn of(outcomes: &str) -> Self {
        let [less, equal, greater, unordered] = ['<', '=', '>', '?'].map(|outcome| outcomes.contains(outcome));
        Self { less, equal, greater, unordered }
    }
}

/// Each operation means what LLVM's instruction or intrinsic of a like name means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Add,
    Sub,
    Mul,
    /// The upper half of the full product.
    MulHigh(Sign),
    Div(Sign),
    Rem(Sign),
    Shl,
    Shr(Sign),
    And,
    Or,
    Xor,
    Min(Sign),
    Max(Sign),
    Abs,
    CountOnes,
    LeadingZeros,
    TrailingZeros,
    ReverseBits,
    Compare(Sign, Relation),
    Select,
    /// This extends or truncates an integer, or keeps a value's bits under another type.
    Resize(Sign),
    ToFloat(Sign),
    ToInt(Sign),
    FResize,
    FAdd,
    FSub,
    FMul,
    FDiv,
    FRem,
    FNeg,
    FAbs,
    FMin,
    FMax,
    Fma,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    Round,
    Rint,
    FCompare(Relation),
}
