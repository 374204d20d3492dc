//! Decides whether the application's own call left what the child's did.
//!
//! Usually every watched page is equal. With threads, some differences are no fault. A team adds its numbers in any order,
//! and leaves scraps that are no result. And other threads write beside the region's data meanwhile, so then only the
//! bytes count that the child changed.

use crate::freed;
use crate::report::Folder;
use cere_dumps_format::dump::{Capture, Failure, Snapshot};
use cere_process::sys::{self, Errno, File};
use cere_process::{Addr, PAGE, Span, SpanSet, maps};

/// What depends on the order of a team's threads: the dynamic linker's count of bindings, which they raise without a
/// lock, and freed memory.
fn scraps(snapshot: &Snapshot, with_freed: bool) -> SpanSet {
    let linker = snapshot.mappings.iter().filter(|one| {
        one.access.writable()
            && one.name.rsplit(|&letter| letter == b'/').next().is_some_and(|name| name.starts_with(b"ld-"))
    });
    let mut scraps: SpanSet = linker.map(|one| one.span).collect();
    if with_freed {
        let areas = maps::read().unwrap_or_default();
        let main_heap = areas.iter().filter(|area| area.name == b"[heap]").map(|area| area.span);
        let main_heap = main_heap.reduce(|first, last| Span::new(first.start, last.end));
        let watched = snapshot.watched.existing.iter().chain(snapshot.watched.fresh.iter()).collect();
        scraps.extend(freed::bytes(main_heap, &watched).iter());
    }
    scraps
}

/// Also masks a team's scraps. Its replay is compared with the stored bytes, and not with the fingerprint.
pub fn objection(capture: &mut Capture, folder: &Folder, target: usize) -> Option<Failure> {
    let own = capture.snapshot.watched.fingerprint();
    if let Some(team) = &capture.team {
        let has_company = folder.has(&format!("{target}.entry"));
        let scraps = scraps(&capture.snapshot, !team.workers.is_empty() && !has_company);
        capture.snapshot.watched.masked.extend(scraps.iter());
    }
    let snapshot = &capture.snapshot;
    let difference = own.and_then(|own| match own.difference(&snapshot.result) {
        Some(_) if capture.result.span_count() > 0 => first_excess(capture, folder, target),
        page => Ok(page.map(|page| page.start)),
    });
    let unmapped = |_| Some("memory that only one of them left mapped".into());
    difference.map_or_else(unmapped, |at| at.map(|at| snapshot.describe(at))).map(Failure::NotRepeatable)
}

fn first_excess(
    Capture { snapshot, team, result, .. }: &Capture,
    folder: &Folder,
    target: usize,
) -> sys::Result<Option<Addr>> {
    let open = |extension| File::open(&folder.path(&format!("{target}.{extension}")), libc::O_RDONLY);
    let (results, entries) = (open("result")?, open("entry").ok());
    let tolerance =
        team.iter().find(|team| !team.workers.is_empty()).map(|team| team.tolerance.half()).unwrap_or_default();
    let read = |file: &File, into: &mut [u8]| (file.read(into)? == into.len()).then_some(()).ok_or(Errno::EIO);
    let [mut expected, mut before, mut found] = [[0; PAGE as usize]; 3];
    let mut pages = snapshot.watched.pages()?;
    pages.extend(result.iter());
    for page in pages.iter().flat_map(Span::pages) {
        if result.contains(page.start) {
            read(&results, &mut expected)?;
            entries.iter().try_for_each(|entries| read(entries, &mut before))?;
        } else {
            [expected, before] = [[0; PAGE as usize]; 2];
        }
        sys::peek(page.start, &mut found)?;
        let is_ours = |offset: usize| entries.is_none() || expected[offset] != before[offset];
        for offset in (0..found.len()).filter(|&offset| !is_ours(offset)) {
            found[offset] = expected[offset];
        }
        snapshot.watched.masked.blot(page, &expected, &mut found);
        if let Some((offset, _)) = tolerance.excesses(&expected, &found, |word| snapshot.holds(word)).next() {
            return Ok(Some(page.start + offset as u64));
        }
    }
    Ok(None)
}
