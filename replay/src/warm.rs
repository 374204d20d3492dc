//! Puts the caches in the state that a timed call starts from.

use anyhow::Result;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::replay::Warmup;
use cere_process::{ForeignMemory, Span, heap};

pub struct Warmer {
    evicted: Vec<Span>,
    read: Vec<Span>,
}

impl Warmer {
    pub fn new(mode: Warmup, Dump { snapshot, history, .. }: &Dump, memory: ForeignMemory) -> Result<Self> {
        let everything = || snapshot.working_set.iter().chain(snapshot.images().map(|image| image.span)).collect();
        Ok(match mode {
            Warmup::Workload => Self { evicted: Vec::new(), read: snapshot.working_set.iter().collect() },
            Warmup::Cold => Self { evicted: everything(), read: Vec::new() },
            Warmup::Pagetrace => {
                // The pages that are not in the dump only push others out, and any page can do that.
                let bytes = history.pages.iter().map(|span| span.len()).sum::<u64>();
                let stand_ins = heap::pages(bytes.max(1)).map_err(anyhow::Error::msg)?;
                let mut stand_ins = stand_ins.pages().inspect(|page| memory.write(page.start, &[1]));
                let pages = history.pages.iter().flat_map(|span| span.pages());
                let or_stand_in =
                    |page: Span| if snapshot.working_set.contains(page.start) { Some(page) } else { stand_ins.next() };
                Self { evicted: everything(), read: pages.filter_map(or_stand_in).collect() }
            }
        })
    }

    pub fn warm(&self, memory: ForeignMemory) {
        self.evicted.iter().for_each(|&span| memory.evict(span));
        self.read.iter().for_each(|&span| memory.touch(span));
    }
}
