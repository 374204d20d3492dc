//! The bytes of code that a row of flags makes of a region.

use super::compile::{Compiler, Product};
use super::report::Tuned;
use super::subject::{Subject, Terms};
use anyhow::Result;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::source::Source;
use cere_tune::history::Status;
use object::{Object, ObjectSection, SectionKind};

pub struct Scale<'a> {
    pub subject: &'a Subject,
    pub terms: &'a Terms,
    pub compiler: &'a Compiler,
}

impl Scale<'_> {
    /// With the callees that its IR holds, and summed over the units that compile it. `None` if it does not compile.
    fn bytes(&self, cells: &Cells, edit: Option<&Vec<u8>>) -> Result<Option<u64>> {
        let mut sum = 0;
        for source in &self.subject.sources {
            let source = Source { ir: edit.unwrap_or(&source.ir).clone(), ..source.clone() };
            let Ok(object) = self.compiler.cached(&source, cells, Product::Object, &self.terms.cache)? else {
                return Ok(None);
            };
            let Ok(file) = object::File::parse(&*object) else { return Ok(None) };
            sum += file.sections().filter(|one| one.kind() == SectionKind::Text).map(|one| one.size()).sum::<u64>();
        }
        Ok(Some(sum))
    }

    /// The rows that make less code than the application's own flags, the least first.
    pub fn smaller(&self, rows: Vec<Cells>) -> Result<Vec<Cells>> {
        let (default, mut sized) = (self.bytes(&Cells::default(), None)?, Vec::new());
        for cells in rows {
            let bytes = self.bytes(&cells, self.terms.edit.as_ref())?.filter(|&bytes| Some(bytes) < default);
            sized.extend(bytes.map(|bytes| (bytes, cells)));
        }
        sized.sort_by_key(|one| one.0);
        Ok(sized.into_iter().map(|one| one.1).collect())
    }

    /// The variants have been compiled, so this takes them from the cache.
    pub fn fill(&self, tuned: &mut Tuned) -> Result<()> {
        tuned.default_text_bytes = self.bytes(&Cells::default(), None)?;
        for variant in tuned.variants.iter_mut().filter(|variant| variant.status != Status::CompileError) {
            variant.text_bytes = self.bytes(&variant.cells, self.terms.edit.as_ref())?;
        }
        Ok(())
    }
}
