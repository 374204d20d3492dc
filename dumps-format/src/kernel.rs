//! CUDA kernels as the plugin hands them to `cere freq`: the blocks, and the values that their branches depend on.

use crate::record;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// Names the file in which the plugin finds a [`Request`].
pub const REQUEST_FILE: &str = "CERE_KERNEL_REQUEST";

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Where to write the [`DeviceCode`].
    pub output: PathBuf,
    /// Code from under these folders counts for the line that calls it.
    pub library_folders: Vec<PathBuf>,
}
record!(Request, b"CEREKREQ", "request for kernels");

#[derive(Serialize, Deserialize)]
pub struct DeviceCode {
    pub kernels: Vec<Kernel>,
}
record!(DeviceCode, b"CEREKRNL", "list of kernels");

pub type BlockId = usize;
pub type ValueId = usize;

/// A kernel with its device functions inlined and its local variables in registers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: String,
    pub files: Vec<PathBuf>,
    pub place: Option<Place>,
    /// The size in bytes of each declared argument.
    pub argument_sizes: Vec<u64>,
    pub parameters: Vec<Parameter>,
    /// The entry first.
    pub blocks: Vec<Block>,
    /// Each after its operands, but for phis.
    pub values: Vec<Value>,
    /// What makes the whole kernel uncountable.
    pub refusal: Option<(String, Option<Place>)>,
    /// Functions without a body, and inline assembly, whose flops and bytes are in no [`Work`].
    pub unseen_calls: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    /// In [`Kernel::files`].
    pub file: usize,
    pub line: u32,
}

/// A scalar that the launch gives: an argument, or a field of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub argument: usize,
    pub offset: u64,
    pub held: Type,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Signed,
    Unsigned,
    /// An integer whose sign the debug information does not give.
    Integer,
    Float,
    Pointer,
}

/// A value is its bits, with zeros above them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// Of 1 to 64 bits.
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
    /// Of the last instruction.
    pub place: Option<Place>,
}

/// A source line that has an instruction in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub place: Place,
    /// Tells apart the inlined copies of a function.
    pub copy: usize,
}

/// Goes to the case that equals `on`, or else to `default`. With no `default` the thread ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct End {
    pub on: Option<ValueId>,
    pub cases: Vec<(u64, BlockId)>,
    pub default: Option<BlockId>,
}

impl End {
    /// Each once.
    pub fn successors(&self) -> Vec<BlockId> {
        let mut seen = BTreeSet::new();
        self.cases.iter().map(|case| case.1).chain(self.default).filter(|&block| seen.insert(block)).collect()
    }
}

/// What one thread does in one run of a block.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    /// In any precision.
    pub flops: u64,
    pub double_flops: u64,
    pub math_calls: u64,
    /// Bytes, by [`Space`].
    pub loaded: [u64; Space::ALL.len()],
    pub stored: [u64; Space::ALL.len()],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    Global,
    Shared,
    Constant,
    Local,
    /// Through a pointer that was read from memory, or that may be into several of the others.
    Other,
}

impl Space {
    pub const ALL: [Self; 5] = [Self::Global, Self::Shared, Self::Constant, Self::Local, Self::Other];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Value {
    pub held: Type,
    /// Where it is computed. Those that a launch fixes are in the entry.
    pub block: BlockId,
    pub place: Option<Place>,
    pub source: Source,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    Constant(u64),
    Undefined,
    Parameter(usize),
    /// With its axis, 0 to 2.
    Register(Register, usize),
    /// Not known before the kernel runs. The text says what it is.
    Data(String),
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
    /// From some of the characters `<`, `=`, `>`, and `?` for unordered.
    pub fn of(outcomes: &str) -> Self {
        let [less, equal, greater, unordered] = ['<', '=', '>', '?'].map(|outcome| outcomes.contains(outcome));
        Self { less, equal, greater, unordered }
    }
}

/// LLVM's instructions and intrinsics of like names.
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
    /// Extends, truncates, or keeps the bits.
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
