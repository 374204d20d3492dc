//! The pass names of LLVM 3, which CERE's flags files use, in today's `opt`.

#[rustfmt::skip]
const UNCHANGED: [&str; 57] = [
    "adce", "aggressive-instcombine", "alignment-from-assumptions", "always-inline", "argpromotion", "bdce",
    "break-crit-edges", "called-value-propagation", "callsite-splitting", "constmerge", "correlated-propagation", "dce",
    "deadargelim", "div-rem-pairs", "dse", "early-cse", "elim-avail-extern", "float2int", "globaldce", "globalopt", "gvn",
    "gvn-hoist", "indvars", "inferattrs", "inline", "instsimplify", "ipsccp", "jump-threading", "lcssa",
    "libcalls-shrinkwrap", "loop-deletion", "loop-distribute", "loop-idiom", "loop-instsimplify", "loop-interchange",
    "loop-load-elim", "loop-reduce", "loop-rotate", "loop-simplify", "loop-sink", "loop-unroll", "loop-vectorize",
    "lower-expect", "mem2reg", "memcpyopt", "mergefunc", "mergereturn", "mldst-motion", "partial-inliner", "reassociate",
    "reg2mem", "sccp", "simplifycfg", "sink", "slp-vectorizer", "sroa", "tailcallelim",
];

#[rustfmt::skip]
const RENAMED: [(&str, &str); 19] = [
    ("bb-vectorize", "slp-vectorizer"), ("constprop", "instsimplify"), ("die", "dce"),
    ("early-cse-memssa", "early-cse<memssa>"), ("functionattrs", "function-attrs"), ("function-attrs", "function-attrs"),
    ("instcombine", INSTCOMBINE), ("ipconstprop", "ipsccp"), ("licm", "function(loop-mssa(licm))"),
    ("loop-unswitch", "function(loop-mssa(simple-loop-unswitch<nontrivial>))"), ("loweratomic", "lower-atomic"),
    ("lowerswitch", "lower-switch"), ("prune-eh", "function-attrs"), ("rpo-functionattrs", "rpo-function-attrs"),
    ("scalarrepl", "sroa"), ("scalarrepl-ssa", "sroa"), ("std-compile-opts", "default<O3>"),
    ("strip-dead-prototypes", "strip-dead-prototypes"), ("verify", "verify"),
];

/// Analyses, which now run when a pass needs them, and passes that are gone.
#[rustfmt::skip]
const SKIPPED: [&str; 42] = [
    "aa", "aa-eval", "assumption-cache-tracker", "barrier", "basic-aa", "basicaa", "basiccg", "block-freq", "branch-prob",
    "codegenprepare", "da", "datalayout", "demanded-bits", "domfrontier", "domtree", "forceattrs", "globals-aa",
    "globalsmodref-aa", "inline-cost", "internalize", "iv-users", "lazy-block-freq", "lazy-branch-prob", "lazy-value-info",
    "loop-accesses", "loop-reroll", "loops", "memdep", "memoryssa", "no-aa", "notti", "postdomtree", "preverify", "regions",
    "scalar-evolution", "scev-aa", "scoped-noalias", "simplify-libcalls", "targetdata", "targetlibinfo", "tbaa", "tti",
];

/// Alone, `instcombine` aborts if a second round would find more to do.
pub const INSTCOMBINE: &str = "instcombine<no-verify-fixpoint>";

/// `Some(None)` for a name that is known, and has no pass now.
pub fn today(name: &str) -> Option<Option<&'static str>> {
    let renamed = || RENAMED.iter().find(|(old, _)| *old == name).map(|&(_, new)| new);
    UNCHANGED
        .into_iter()
        .find(|&same| same == name)
        .or_else(renamed)
        .map(Some)
        .or(SKIPPED.contains(&name).then_some(None))
}

/// Every name that has a pass.
pub fn mapped() -> impl Iterator<Item = &'static str> {
    UNCHANGED.into_iter().chain(RENAMED.map(|(old, _)| old))
}
