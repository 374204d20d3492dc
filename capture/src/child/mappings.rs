//! Reads the application's mappings with all their flags, at a cost that does not grow with its memory.
//!
//! Only `smaps` has those flags, and the kernel walks every page table to write it, which takes 10 ms for each gigabyte. So a large
//! program is described by a clone that lacks all but the *head* of each large mapping. A head has the flags of its whole mapping.
//! Where the clone cannot tell everything, we read the application's own `smaps` after all.

use super::{lent, originals};
use cere_process::maps::{self, Area};
use cere_process::sys::{self, Result};
use cere_process::{Span, heap, raw, signal};

/// For less memory than this, the walk costs no more than the clone.
const LEAST_RESIDENT_BYTES: u64 = 256 << 20;
/// A head of this size has room for a huge page, so the kernel says whether the mapping may get any.
const HEAD_BYTES: u64 = 4 << 20;

/// The application must have no thread that runs on meanwhile. A clone cannot do without the `needed` spans.
pub fn read_while_still(resident_bytes: u64, needed: &[Span]) -> Result<Vec<Area>> {
    if resident_bytes >= LEAST_RESIDENT_BYTES
        && let Some(areas) = read_through_clone(needed)?
    {
        return Ok(areas);
    }
    maps::read_in_detail()
}

fn read_through_clone(needed: &[Span]) -> Result<Option<Vec<Area>>> {
    let areas = maps::read()?;
    let parts = lent::large_parts(&areas, needed).into_iter().filter(|part| part.len() > 2 * HEAD_BYTES);
    let tails: Vec<_> = parts.map(|part| Span::new(part.start + HEAD_BYTES, part.end)).collect();
    for &tail in &tails {
        // SAFETY: the advice changes only what a clone gets, and it is lifted below.
        let _ = unsafe { raw::advise(tail, libc::MADV_DONTFORK) };
    }
    // The advice splits a mapping, unless the application has given the same itself. Only ours may be lifted.
    let after_advice = maps::read();
    let is_ours = |tail: &&Span| match &after_advice {
        Ok(areas) => areas.binary_search_by_key(&tail.start, |area| area.span.end).is_ok(),
        Err(_) => true,
    };
    let in_clone = mappings_of_clone();
    for &tail in tails.iter().filter(is_ours) {
        // SAFETY: this lifts our own advice.
        let _ = unsafe { raw::advise(tail, libc::MADV_DOFORK) };
    }
    Ok(in_clone.ok().and_then(|in_clone| with_flags(areas, &in_clone)))
}

fn mappings_of_clone() -> Result<Vec<Area>> {
    let parent = sys::process_id();
    // SAFETY: the clone gets a copy of this library's memory and of the stack, and it only waits for its end.
    let clone = unsafe { sys::call(libc::SYS_clone, []) }?;
    if clone == 0 {
        originals::end_with_parent(parent);
        loop {
            signal::wait_for(libc::SIGUSR1);
        }
    }
    let areas = maps::read_in_detail_of(clone);
    signal::send(clone, libc::SIGKILL);
    sys::wait_for(clone);
    areas
}

/// Gives each of the `areas` the flags that it has in the clone. Returns `None` if the clone lacks an area, or a part of one that
/// may lie in huge pages.
fn with_flags(areas: Vec<Area>, in_clone: &[Area]) -> Option<Vec<Area>> {
    let complete = |area: Area| {
        if heap::OWN.contains(area.span.start) {
            return Some(area);
        }
        let head = &in_clone[in_clone.binary_search_by_key(&area.span.start, |head| head.span.start).ok()?];
        let is_same = head.name == area.name && head.access == area.access;
        let is_told = head.span == area.span || head.has_only_small_pages;
        (is_same && is_told).then(|| Area { span: area.span, ..head.clone() })
    };
    areas.into_iter().map(complete).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &[u8] = b"1000000-9000000 rw-p 00000000 00:00 0 \n";

    fn described(clone: &str) -> Option<Vec<Area>> {
        with_flags(maps::parse(WHOLE), &maps::parse(clone.as_bytes()))
    }

    #[test]
    fn a_head_speaks_for_its_mapping_unless_that_may_have_huge_pages() {
        let head = "1000000-1400000 rw-p 00000000 00:00 0 \nVmFlags: rd wr wf\n";
        let areas = described(&format!("{head}THPeligible: 0\n")).unwrap();
        assert!(areas[0].wiped_in_child && areas[0].span == maps::parse(WHOLE)[0].span);
        assert_eq!(described(&format!("{head}THPeligible: 1\n")), None);
        assert_eq!(described(head), None);
        assert_eq!(described(""), None);
    }
}
