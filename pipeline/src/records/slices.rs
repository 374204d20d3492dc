//! The slices of the run, and all that it takes to run them with units that are compiled again.

use crate::catalogue::Catalogue;
use crate::store::{Origin, RecordName, Slot, Store};
use crate::toolchain::Family;
use crate::wrapper::arguments::Call;
use cere_cluster::hot::Stack;
use cere_cluster::slice_steps::StepRegion;
use cere_dumps_format::patch::MovedStart;
use cere_dumps_format::plan::{Role, SliceBuild, Target};
use cere_dumps_format::unit::{Command, UnitFacts};
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Clone, Serialize, Deserialize)]
pub struct Slices {
    pub origin: Origin,
    /// No other capture of slices has this number.
    pub identity: u64,
    /// The plan of the build that was captured.
    pub plan: SliceBuild,
    /// The project's folder at that time.
    pub home: OsString,
    /// The profile that the slices were chosen by, and its regions.
    pub stacks: Vec<Stack>,
    pub catalogue: Catalogue,
    /// These are in the order in which they were compiled.
    pub units: Vec<SliceUnit>,
    /// These are in the order of the codelet's members.
    pub members: Vec<SliceMember>,
    /// The share of the run that lies in each region's steps, whether or not a slice stands for it.
    pub shares: BTreeMap<RegionId, f64>,
    /// Why the first slice that is missing could not be captured.
    pub failure: Option<String>,
    /// The symbols of the application's own executables and libraries, by their paths.
    pub symbols: BTreeMap<Vec<u8>, ObjectSymbols>,
}
record!(Slices, b"CERESLCS", "record of slices");

impl Slices {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Slices)
    }

    /// What messages call one of its regions.
    pub fn label(&self, region: RegionId) -> String {
        self.catalogue[region].label(self.home.as_ref())
    }
}

/// Slices that are yet to be captured. While there is such a plan, the regions' build also has probes for its steps.
#[derive(Serialize, Deserialize)]
pub struct SlicePlan {
    pub origin: Origin,
    /// These are in the order of their regions. Their shares are the profile's, until a run has timed them.
    pub steps: Vec<StepRegion>,
    /// The regions that the profile has seen.
    pub hot: BTreeSet<RegionId>,
    /// Where the slices lie is known once a run has timed the steps.
    pub slices: Option<Vec<PlannedSlice>>,
}
record!(SlicePlan, b"CERESLPL", "plan of slices");

impl SlicePlan {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::SlicePlan)
    }

    pub fn step_regions(&self) -> BTreeSet<RegionId> {
        self.steps.iter().map(|step| step.region).collect()
    }

    /// The plan of a build that also outlines `regions`.
    pub fn build(&self, regions: BTreeSet<RegionId>) -> SliceBuild {
        SliceBuild { steps: self.step_regions(), hot: self.hot.clone(), role: Role::Captured(regions), captured: None }
    }
}

#[derive(Serialize, Deserialize)]
pub struct PlannedSlice {
    pub target: Target,
    /// These are as in a [`SliceMember`].
    pub share: f64,
    pub share_error: f64,
}

/// The units of a finished build are kept until its slices are, so that a kill in between does not cost the build.
#[derive(Serialize, Deserialize)]
pub struct SliceUnits(pub Vec<SliceUnit>);
record!(SliceUnits, b"CERESLUN", "list of compiled units");

impl SliceUnits {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::SliceUnits)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SliceUnit {
    pub facts: UnitFacts,
    pub command: Command,
}

impl SliceUnit {
    pub fn source(&self) -> PathBuf {
        Path::new(&self.command.folder).join(&self.facts.typed_path)
    }

    /// The wrappers call clang and flang.
    pub fn family(&self) -> Family {
        self.command.stock_compiler().map_or(Family::Llvm, Family::of)
    }

    /// The build's command for this unit alone, without what names its outputs.
    pub fn call(&self) -> Call {
        Call::parse(&Call::parse(&self.command.arguments).words_for_one_source(self.facts.typed_path.as_ref()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SliceMember {
    /// The region that the slice starts with, and whose steps it times.
    pub region: RegionId,
    /// The share of the run that it stands for. A slice that has none is verified, but not timed.
    pub share: f64,
    /// The relative standard error of that share. The slices of one region have it in common.
    pub share_error: f64,
    /// The memory that its dump restores.
    pub bytes: u64,
    /// The path of each executable or library in its process, and the address of that one's first byte.
    pub objects: Vec<(Vec<u8>, u64)>,
}

/// A name that several local symbols of one file have is left out.
pub type ObjectSymbols = BTreeMap<String, Symbol>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Symbol {
    /// The distance from the file's first byte in memory, or from the thread pointer.
    pub offset: u64,
    pub bytes: u64,
    pub is_thread_local: bool,
    pub is_local: bool,
    /// A stock compiler leaves no room for a jump, so its functions need this to be replaced.
    pub start: Option<MovedStart>,
}
