//! Decides whether the application's own call left the same result as the child's.
//!
//! Usually every watched page is equal, and the fingerprints show it. With threads, some differences are no fault, and then we
//! compare with the bytes that the child has written out. A team adds its numbers in any order, and leaves scraps that are no
//! result. And if the process has other threads, they write beside the region's data meanwhile, so only the bytes that the child
//! changed can count.

use crate::folder::Folder;
use crate::freed;
use cere_dumps_format::dump::{Capture, Dispute, Failure, Mapping, Snapshot};
use cere_process::fingerprint::Fingerprint;
use cere_process::rounding::Tolerance;
use cere_process::sys::{self, Errno, File};
use cere_process::{PAGE, Span, SpanSet, maps};

type Page = [u8; PAGE as usize];

/// Compares this process's memory with the result in `capture`, and returns the first place where they differ.
///
/// It also masks a team's scraps in `capture`. That leaves the fingerprint out of date, which does no harm, because a team's replay
/// is compared with the stored bytes.
pub fn check(capture: &mut Capture, folder: &Folder, target: usize) -> Result<Option<Dispute>, Failure> {
    let own = capture.snapshot.watched.fingerprint();
    if let Some(team) = &capture.team {
        let has_other_threads = folder.has(&format!("{target}.entry"));
        let may_read_heaps = !team.workers.is_empty() && !has_other_threads;
        let scraps = scraps(&capture.snapshot, may_read_heaps);
        capture.snapshot.watched.masked.extend(scraps.iter());
    }
    let difference = own.and_then(|own| first_difference(&own, capture, folder, target));
    let dispute = difference.and_then(|span| span.map(dispute_over).transpose());
    dispute.map_err(|_| Failure::NotRepeatable("memory that only one of them left mapped".into()))
}

fn dispute_over(span: Span) -> sys::Result<Dispute> {
    let mut bytes = vec![0; span.len() as usize];
    sys::peek(span.start, &mut bytes)?;
    Ok(Dispute { start: span.start, bytes })
}

/// Returns the bytes that depend on the order of a team's threads. Those are the dynamic linker's data, where they raise a count of
/// bindings without a lock, and freed memory.
fn scraps(snapshot: &Snapshot, with_freed: bool) -> SpanSet {
    let mut scraps: SpanSet =
        snapshot.mappings.iter().filter(|mapping| is_linker_data(mapping)).map(|mapping| mapping.span).collect();
    if with_freed {
        let watched = snapshot.watched.existing.iter().chain(snapshot.watched.fresh.iter()).collect();
        scraps.extend(freed::bytes(main_heap(), &watched).iter());
    }
    scraps
}

fn is_linker_data(mapping: &Mapping) -> bool {
    let file_name = mapping.name.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    mapping.access.writable() && file_name.starts_with(b"ld-")
}

fn main_heap() -> Option<Span> {
    let areas = maps::read().ok()?;
    let parts = areas.iter().filter(|area| area.name == b"[heap]").map(|area| area.span);
    parts.reduce(|first, last| Span::new(first.start, last.end))
}

fn first_difference(own: &Fingerprint, capture: &Capture, folder: &Folder, target: usize) -> sys::Result<Option<Span>> {
    let Some(&page) = own.differences(&capture.snapshot.result).first() else { return Ok(None) };
    let has_stored_bytes = capture.result.span_count() > 0;
    if has_stored_bytes { first_excess(capture, folder, target) } else { Ok(Some(page)) }
}

/// Compares byte by byte with the child's files, and returns the first difference that nothing excuses.
fn first_excess(capture: &Capture, folder: &Folder, target: usize) -> sys::Result<Option<Span>> {
    let snapshot = &capture.snapshot;
    let results = folder.open(&format!("{target}.result"), libc::O_RDONLY)?;
    // The child writes the pages as they were at entry only if the process has other threads.
    let entries = folder.open(&format!("{target}.entry"), libc::O_RDONLY).ok();
    let tolerance = match &capture.team {
        Some(team) if !team.workers.is_empty() => team.tolerance.half(),
        _ => Tolerance::default(),
    };
    let mut expected: Page = [0; _];
    let mut at_entry: Page = [0; _];
    let mut found: Page = [0; _];
    let mut pages = snapshot.watched.pages()?;
    pages.extend(capture.result.iter());
    for page in pages.iter().flat_map(Span::pages) {
        if capture.result.contains(page.start) {
            read_page(&results, &mut expected)?;
            if let Some(entries) = &entries {
                read_page(entries, &mut at_entry)?;
            }
        } else {
            // The child never touched this page, which the call has mapped or which was not in memory.
            expected.fill(0);
            at_entry.fill(0);
        }
        sys::peek(page.start, &mut found)?;
        if entries.is_some() {
            ignore_unchanged(&at_entry, &expected, &mut found);
        }
        snapshot.watched.masked.blot(page, &expected, &mut found);
        if let Some(offset) = tolerance.excesses(&expected, &found, |word| snapshot.holds(word)).next() {
            return Ok(Some(Span::at(page.start + offset as u64, 1)));
        }
    }
    Ok(None)
}

fn read_page(file: &File, into: &mut Page) -> sys::Result<()> {
    if file.read(into)? == into.len() { Ok(()) } else { Err(Errno::EIO) }
}

/// Makes `found` agree with `expected` in each byte that the child left as it was, since another thread may have written it.
fn ignore_unchanged(at_entry: &Page, expected: &Page, found: &mut Page) {
    for offset in 0..found.len() {
        if expected[offset] == at_entry[offset] {
            found[offset] = expected[offset];
        }
    }
}
