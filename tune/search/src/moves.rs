//! The changes that one file may get, and what in its hot code makes each of them promising.
//!
//! A *move* is a flag for the file, or a pragma for one of its loops. Moves that have the same knob exclude each other.
//! No move gives the compiler leave to round differently. `-fstack-arrays` is no move, since a larger input could overflow the stack.

/// Something that the profile or the compiler's remarks say of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cue {
    AnyCode,
    Loop,
    /// The loop lies in another, or holds one.
    Nest,
    Vectorised,
    /// The vectoriser could have taken it, and expects no gain.
    Declined,
    /// A dependence between its iterations keeps the vectoriser away.
    Dependent,
    /// The vectoriser would have to compare too many pointers.
    MayOverlap,
    /// It calls a function that is too large to inline.
    CostlyCall,
}

const CUES_IN_REMARKS: [(&str, Cue); 11] = [
    // These are gcc's words, and the rest are LLVM's.
    ("loop vectorized", Cue::Vectorised),
    ("not profitable", Cue::Declined),
    ("possible dependence", Cue::Dependent),
    ("possible aliasing", Cue::MayOverlap),
    ("alias checks", Cue::MayOverlap),
    ("limit reached", Cue::CostlyCall),
    ("vectorized loop", Cue::Vectorised),
    ("vectorization is not beneficial", Cue::Declined),
    ("unsafe dependent memory", Cue::Dependent),
    ("reorder memory operations", Cue::MayOverlap),
    ("too costly to inline", Cue::CostlyCall),
];

impl Cue {
    pub fn of_remark(remark: &str) -> Option<Self> {
        CUES_IN_REMARKS.iter().find(|(words, _)| remark.contains(words)).map(|&(_, cue)| cue)
    }

    /// The more a cue says, the earlier its moves are tried.
    pub fn weight(self) -> f64 {
        match self {
            Self::AnyCode => 1.0,
            Self::Loop | Self::Nest => 2.0,
            _ => 3.0,
        }
    }
}

pub struct Move {
    pub cue: Cue,
    pub knob: &'static str,
    pub text: &'static str,
}

const fn when(cue: Cue, knob: &'static str, text: &'static str) -> Move {
    Move { cue, knob, text }
}

/// The vectoriser takes a forced width, and any pragma that asks for vectors, as leave to reorder a sum. This flag forbids that.
pub const KEEPS_ORDER: &str = "-mllvm -hints-allow-reordering=false";

/// Only this level takes a condition out of a nest, without which LLVM does not unroll and jam it.
pub const HIGHEST_LEVEL: &str = "-O3";

/// A flag that only one of clang and flang knows is refused by the other at once.
pub const LLVM_FLAGS: [Move; 40] = [
    // Otherwise one check for overlap covers a whole nest, and it fails for the neighbouring columns of one matrix.
    when(Cue::Vectorised, "hoisted checks", "-mllvm -hoist-runtime-checks=false"),
    when(Cue::Vectorised, "interleave", "-mllvm -force-vector-interleave=1"),
    when(Cue::Vectorised, "interleave", "-mllvm -force-vector-interleave=2"),
    when(Cue::Vectorised, "interleave", "-mllvm -force-vector-interleave=8"),
    when(Cue::Vectorised, "width", "-mprefer-vector-width=128"),
    when(Cue::Vectorised, "width", "-mprefer-vector-width=256"),
    when(Cue::Vectorised, "width", "-mprefer-vector-width=512"),
    when(Cue::Vectorised, "width", "-fno-vectorize"),
    when(Cue::Vectorised, "width", "-mllvm -vectorizer-maximize-bandwidth"),
    when(Cue::Vectorised, "gathers", "-mno-gather"),
    when(Cue::Vectorised, "gathers", "-Xflang -target-feature -Xflang +prefer-no-gather"),
    when(Cue::Vectorised, "tail", "-mllvm -enable-epilogue-vectorization=false"),
    when(Cue::Vectorised, "tail", "-mllvm -prefer-predicate-over-epilogue=predicate-else-scalar-epilogue"),
    when(Cue::Declined, "width", "-mllvm -force-vector-width=4 -mllvm -hints-allow-reordering=false"),
    when(Cue::Dependent, "distribution", "-mllvm -enable-loop-distribute"),
    when(Cue::MayOverlap, "checks", "-mllvm -vectorize-memory-check-threshold=1024"),
    when(Cue::CostlyCall, "inlining", "-mllvm -inline-threshold=1000"),
    when(Cue::CostlyCall, "inlining", "-mllvm -inline-threshold=4000"),
    when(Cue::Loop, "short loops", "-mllvm -vectorizer-min-trip-count=2"),
    when(Cue::Loop, "unrolling", "-fno-unroll-loops"),
    when(Cue::Loop, "unrolling", "-mllvm -unroll-count=4"),
    when(Cue::Loop, "unrolling", "-mllvm -unroll-runtime -mllvm -unroll-partial-threshold=200"),
    when(Cue::Loop, "conditional moves", "-mllvm -x86-cmov-converter=false"),
    when(Cue::Loop, "conditional moves", "-mllvm -x86-cmov-converter-force-all"),
    when(Cue::Loop, "selects", "-mllvm -two-entry-phi-node-folding-threshold=16 -mllvm -phi-node-folding-threshold=8"),
    when(Cue::Loop, "loop alignment", "-mllvm -x86-experimental-pref-innermost-loop-alignment=6"),
    when(Cue::Loop, "addresses", "-mllvm -disable-lsr"),
    when(Cue::Loop, "hoisting", "-mllvm -enable-loop-versioning-licm"),
    when(Cue::Nest, "nests", "-floop-interchange"),
    when(Cue::Nest, "nests", "-mllvm -enable-unroll-and-jam -mllvm -allow-unroll-and-jam"),
    when(Cue::Nest, "nests", "-mllvm -enable-loop-flatten"),
    when(Cue::Nest, "strides", "-fversion-loops-for-stride"),
    when(Cue::AnyCode, "level", HIGHEST_LEVEL),
    when(Cue::AnyCode, "level", "-O2"),
    when(Cue::AnyCode, "level", "-Os"),
    when(Cue::AnyCode, "tuning", "-mtune=generic"),
    when(Cue::AnyCode, "straight vectors", "-fno-slp-vectorize"),
    when(Cue::AnyCode, "straight vectors", "-mllvm -slp-threshold=-4"),
    when(Cue::AnyCode, "scheduling", "-mllvm -enable-misched=false"),
    when(Cue::AnyCode, "function alignment", "-mllvm -align-all-functions=6"),
];

pub const GNU_FLAGS: [Move; 30] = [
    when(Cue::Vectorised, "width", "-mprefer-vector-width=128"),
    when(Cue::Vectorised, "width", "-mprefer-vector-width=256"),
    when(Cue::Vectorised, "width", "-mprefer-vector-width=512"),
    when(Cue::Vectorised, "width", "-fno-tree-loop-vectorize"),
    when(Cue::Vectorised, "tail", "--param vect-epilogues-nomask=0"),
    when(Cue::Declined, "cost model", "-fvect-cost-model=unlimited"),
    when(Cue::Dependent, "distribution", "-ftree-loop-distribution"),
    when(Cue::MayOverlap, "checks", "--param vect-max-version-for-alias-checks=60"),
    when(Cue::CostlyCall, "inlining", "-finline-limit=1000"),
    when(Cue::CostlyCall, "inlining", "-finline-limit=4000 --param inline-unit-growth=200"),
    when(Cue::Loop, "cost model", "-ftree-vectorize -fvect-cost-model=dynamic"),
    when(Cue::Loop, "unrolling", "-funroll-loops"),
    when(Cue::Loop, "unrolling", "-funroll-loops --param max-unroll-times=2"),
    when(Cue::Loop, "unrolling", "-funroll-all-loops --param max-unroll-times=4"),
    when(Cue::Loop, "conditional moves", "-fno-if-conversion -fno-if-conversion2"),
    when(Cue::Loop, "conditional moves", "--param max-rtl-if-conversion-unpredictable-cost=200 -fno-split-paths"),
    when(Cue::Loop, "loop alignment", "-falign-loops=64"),
    when(Cue::Loop, "addresses", "-fno-ivopts"),
    when(Cue::Loop, "library calls", "-fno-tree-loop-distribute-patterns"),
    when(Cue::Loop, "prefetching", "-fprefetch-loop-arrays"),
    when(Cue::Nest, "nests", "-floop-interchange -floop-unroll-and-jam"),
    when(Cue::AnyCode, "level", HIGHEST_LEVEL),
    when(Cue::AnyCode, "level", "-O2"),
    when(Cue::AnyCode, "level", "-Os"),
    when(Cue::AnyCode, "tuning", "-mtune=generic"),
    when(Cue::AnyCode, "straight vectors", "-fno-tree-slp-vectorize"),
    when(Cue::AnyCode, "scheduling", "-fschedule-insns -fsched-pressure"),
    when(Cue::AnyCode, "redundancy", "-fno-tree-pre -fno-code-hoisting"),
    when(Cue::AnyCode, "paths", "-ftracer"),
    when(Cue::AnyCode, "function alignment", "-falign-functions=64"),
];

/// Each of these follows `#pragma clang loop`.
pub const PRAGMAS: [Move; 7] = [
    when(Cue::Vectorised, "vectors", "interleave_count(1)"),
    when(Cue::Vectorised, "vectors", "interleave_count(8)"),
    when(Cue::Vectorised, "vectors", "vectorize(disable)"),
    when(Cue::Declined, "vectors", "vectorize(enable)"),
    when(Cue::Dependent, "distribution", "distribute(enable)"),
    when(Cue::Loop, "unrolling", "unroll(disable)"),
    when(Cue::Loop, "unrolling", "unroll_count(4)"),
];
