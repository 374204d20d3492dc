//! The result for one launch. The names of the fields are those of the JSON, and a count that is not known is `None`.

use crate::kernels;
use cere_freq::{Error, Method};
use cere_freq_kernel::{BlockId, Kernel, Space};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Exact,
    /// Some blocks have no count, because they depend on data. The other counts are exact.
    DataDependent,
    /// The launch could not be counted. Only `--run` reports this, so that one launch's error does not hide the others.
    #[default]
    Refused,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub name: String,
    pub symbol: String,
    pub status: Status,
    /// Why the status is not `Exact`.
    pub reason: Option<String>,
    pub grid: [u64; 3],
    pub block: [u64; 3],
    pub threads: u128,
    /// The arguments that the counts depend on, by name.
    pub arguments: BTreeMap<String, String>,
    /// Under `--run`, how many launches this report stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launches: Option<u64>,
    pub blocks: Vec<Block>,
    #[serde(flatten)]
    pub own_file: File,
    /// The files of device functions that are defined elsewhere.
    pub other_files: Vec<File>,
    pub branches: Vec<Branch>,
    pub flops: Option<u128>,
    pub double_flops: Option<u128>,
    pub math_calls: Option<u128>,
    pub bytes_loaded: Option<u128>,
    pub bytes_stored: Option<u128>,
    pub bytes_by_space: BTreeMap<Space, Bytes>,
    /// The greatest value of each argument for which the formulas hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbols: Option<BTreeMap<String, u64>>,
    /// Whether arguments were left out, so that there are formulas but no numbers.
    #[serde(skip)]
    pub has_only_formulas: bool,
    pub notes: Vec<String>,
    pub method: Option<Method>,
    pub analysis_seconds: f64,
}

impl Report {
    /// Makes a report that names the launch and has no counts. Its status is `Refused`.
    pub fn without_counts(kernel: &Kernel, grid: [u64; 3], block: [u64; 3], reason: Option<String>) -> Self {
        Self { name: kernels::name(kernel), symbol: kernel.symbol.clone(), grid, block, reason, ..Self::default() }
    }

    pub fn branch_of(&self, block: BlockId) -> Option<&Branch> {
        self.branches.iter().find(|branch| branch.block == block)
    }
}

#[derive(Serialize)]
pub struct Block {
    pub id: BlockId,
    pub name: String,
    pub count: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub formula: Option<String>,
    /// The block's first line in the kernel's own file.
    pub line: Option<u32>,
    pub successors: Vec<BlockId>,
}

impl Block {
    /// Whether the block has a count or a formula.
    pub fn is_known(&self) -> bool {
        self.count.is_some() || self.formula.is_some()
    }
}

/// The counts of one source file's lines.
#[derive(Default, Serialize)]
pub struct File {
    #[serde(skip)]
    pub path: PathBuf,
    /// The path as text, which JSON can hold even if it is not UTF-8.
    pub file: Option<String>,
    pub lines: BTreeMap<u32, Option<u128>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub line_formulas: BTreeMap<u32, String>,
}

#[derive(Serialize)]
pub struct Branch {
    pub block: BlockId,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub data_dependent: bool,
    pub warps: Option<u128>,
    pub divergent_warps: Option<u128>,
    /// The share from 0 to 1. A branch that no warp reaches has none.
    pub divergent_share: Option<f64>,
}

#[derive(Serialize)]
pub struct Bytes {
    pub loaded: Option<u128>,
    pub stored: Option<u128>,
}

/// Sums counts times their weights. An unknown count makes the sum unknown, unless its weight is zero.
pub fn weighted_sum(terms: impl Iterator<Item = (Option<u128>, u64)>) -> Result<Option<u128>, Error> {
    let mut sum = 0u128;
    for (count, weight) in terms.filter(|&(_, weight)| weight > 0) {
        let Some(count) = count else { return Ok(None) };
        sum = count.checked_mul(weight.into()).and_then(|term| sum.checked_add(term)).ok_or(Error::TooLarge)?;
    }
    Ok(Some(sum))
}
