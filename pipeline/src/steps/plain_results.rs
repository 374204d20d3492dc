//! Keeps what the plain run printed and wrote, which an outlined run must print and write too.

use crate::application::results::{Contents, Results};
use crate::context::Context;
use crate::store::{Freshness, Origin, RecordName, Slot};
use anyhow::Result;
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct PlainResults {
    origin: Origin,
    /// It is `None` for a run that its command cuts short, whose results depend on its speed.
    contents: Option<Contents>,
}
record!(PlainResults, b"CERERSLT", "record of the plain run's results");

impl PlainResults {
    fn slot(context: &Context) -> Slot<Self> {
        context.store().slot(RecordName::PlainResults)
    }

    pub fn keep(context: &Context, results: Option<&Results>) -> Result<()> {
        Self::slot(context).remove()?;
        let contents = results.map(|results| results.save(&context.store().plain_results())).transpose()?;
        Self::slot(context).save(&Self { origin: Origin::here(context.basis_of_all_ranks()), contents })
    }

    /// The C library picks its routines by the processor, so another processor's results may round differently.
    pub fn known(context: &Context) -> Result<Option<Self>> {
        let is_usable = |known: &Self| {
            let has_copy = known.contents.is_none() || context.store().plain_results().exists();
            has_copy && known.origin.freshness(context.basis_of_all_ranks()) == Freshness::Current
        };
        Ok(Self::slot(context).load()?.filter(is_usable))
    }

    /// Returns `None` if the run was cut short.
    pub fn open(self, context: &Context) -> Result<Option<Results>> {
        self.contents.map(|contents| Results::load(&context.store().plain_results(), contents)).transpose()
    }
}
