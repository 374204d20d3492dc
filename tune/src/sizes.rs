//! Measures the bytes of code that a row of flags makes of a region.

use crate::compile::{Compiler, Product};
use crate::executor::Conditions;
use crate::findings::RegionFindings;
use crate::subject::Subject;
use anyhow::Result;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::source::Source;
use cere_search::history::Status;
use object::{Object, ObjectSection, SectionKind};

pub struct Sizes<'a> {
    pub subject: &'a Subject,
    pub conditions: &'a Conditions,
    pub compiler: &'a Compiler,
}

impl Sizes<'_> {
    /// Keeps the rows that make less code than the application's own flags, and puts the smallest first.
    pub fn smaller_rows(&self, rows: Vec<Cells>) -> Result<Vec<Cells>> {
        let baseline = self.of_baseline()?;
        let mut smaller = Vec::new();
        for cells in rows {
            if let Some(bytes) = self.of_variant(&cells)?
                && baseline.is_some_and(|baseline| bytes < baseline)
            {
                smaller.push((bytes, cells));
            }
        }
        smaller.sort_by_key(|&(bytes, _)| bytes);
        Ok(smaller.into_iter().map(|(_, cells)| cells).collect())
    }

    /// Adds every size to the findings. The variants have been compiled, so they come from the cache.
    pub fn add_to(&self, findings: &mut RegionFindings) -> Result<()> {
        findings.default_text_bytes = self.of_baseline()?;
        for variant in &mut findings.variants {
            if variant.status != Status::CompileError {
                variant.text_bytes = self.of_variant(&variant.cells)?;
            }
        }
        Ok(())
    }

    fn of_baseline(&self) -> Result<Option<u64>> {
        self.text_bytes(&Cells::default(), None)
    }

    fn of_variant(&self, cells: &Cells) -> Result<Option<u64>> {
        self.text_bytes(cells, self.conditions.edited_ir.as_ref())
    }

    /// The size includes the callees that the IR holds, and is summed over the units that compile the region. A row that
    /// does not compile has none.
    fn text_bytes(&self, cells: &Cells, edited_ir: Option<&Vec<u8>>) -> Result<Option<u64>> {
        let mut sum = 0;
        for source in &self.subject.sources {
            let source = Source { ir: edited_ir.unwrap_or(&source.ir).clone(), ..source.clone() };
            let compiled = self.compiler.cached(&source, cells, Product::Object, &self.conditions.cache)?;
            let Ok(object) = compiled else { return Ok(None) };
            let Ok(file) = object::File::parse(&*object) else { return Ok(None) };
            let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
            sum += code.map(|section| section.size()).sum::<u64>();
        }
        Ok(Some(sum))
    }
}
