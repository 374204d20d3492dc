//! Translates the pass names of LLVM 3, which CERE's flags files use, into those of today's `opt`.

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

/// These are analyses, which now run when a pass needs them, and passes that are gone.
#[rustfmt::skip]
const SKIPPED: [&str; 42] = [
    "aa", "aa-eval", "assumption-cache-tracker", "barrier", "basic-aa", "basicaa", "basiccg", "block-freq", "branch-prob",
    "codegenprepare", "da", "datalayout", "demanded-bits", "domfrontier", "domtree", "forceattrs", "globals-aa",
    "globalsmodref-aa", "inline-cost", "internalize", "iv-users", "lazy-block-freq", "lazy-branch-prob", "lazy-value-info",
    "loop-accesses", "loop-reroll", "loops", "memdep", "memoryssa", "no-aa", "notti", "postdomtree", "preverify", "regions",
    "scalar-evolution", "scev-aa", "scoped-noalias", "simplify-libcalls", "targetdata", "targetlibinfo", "tbaa", "tti",
];

/// Without this parameter, `instcombine` aborts if a second round would find more to do.
pub const INSTCOMBINE: &str = "instcombine<no-verify-fixpoint>";

/// What an old name stands for today.
#[derive(Debug, PartialEq)]
pub enum Meaning {
    Pass(&'static str),
    Nothing,
}

/// Returns `None` if LLVM 3 had no such name.
pub fn meaning(name: &str) -> Option<Meaning> {
    if let Some(pass) = UNCHANGED.into_iter().find(|&same| same == name) {
        return Some(Meaning::Pass(pass));
    }
    if let Some((_, pass)) = RENAMED.into_iter().find(|&(old, _)| old == name) {
        return Some(Meaning::Pass(pass));
    }
    SKIPPED.contains(&name).then_some(Meaning::Nothing)
}

/// Lists every old name that still has a pass.
pub fn old_pass_names() -> impl Iterator<Item = &'static str> {
    UNCHANGED.into_iter().chain(RENAMED.map(|(old, _)| old))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_name_is_kept_renamed_or_skipped() {
        assert_eq!(meaning("gvn"), Some(Meaning::Pass("gvn")));
        assert_eq!(meaning("scalarrepl"), Some(Meaning::Pass("sroa")));
        assert_eq!(meaning("tbaa"), Some(Meaning::Nothing));
        assert_eq!(meaning("fvectorize"), None);
    }

    #[test]
    fn the_listed_names_are_those_that_have_a_pass() {
        assert_eq!(old_pass_names().count(), UNCHANGED.len() + RENAMED.len());
        assert!(old_pass_names().all(|name| matches!(meaning(name), Some(Meaning::Pass(_)))));
    }
}
