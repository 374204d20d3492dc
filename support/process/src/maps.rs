//! What the kernel says about this process's memory: its list of mappings, and the state of single pages.

use crate::sys::{self, Errno, File, Result};
use crate::{Access, Addr, PAGE, Span, SpanSet};
use alloc::vec::Vec;

/// One line of `/proc/self/maps`, with what `smaps` adds to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub span: Span,
    pub access: Access,
    pub shared: bool,
    pub offset: u64,
    /// This is zero for anonymous memory.
    pub inode: u64,
    /// A path, a label such as `[stack]`, or nothing.
    pub name: Vec<u8>,
    /// Some page differs from the file behind it.
    pub modified: bool,
    /// Some of it lies in huge pages.
    pub huge_pages: bool,
    /// The kernel has said that it gives it no transparent huge pages.
    pub has_only_small_pages: bool,
    /// A child would lack it, because of `MADV_DONTFORK`.
    pub not_inherited: bool,
    /// A child would find zeros in it, because of `MADV_WIPEONFORK`.
    pub wiped_in_child: bool,
    /// It is memory of a device, or a ring that the kernel shares with the process. A copy of it would not behave like it.
    pub device: bool,
    /// Nothing can unmap it or change its protection, because of `mseal`.
    pub sealed: bool,
}

/// Returns the mappings. Their flags from `modified` on are all false.
pub fn read() -> Result<Vec<Area>> {
    Ok(parse(&File::read_whole(b"/proc/self/maps")?))
}

/// Returns the mappings with every flag. The kernel walks all page tables for this.
pub fn read_in_detail() -> Result<Vec<Area>> {
    Ok(parse(&File::read_whole(b"/proc/self/smaps")?))
}

/// Returns the same of another process.
pub fn read_in_detail_of(process: u64) -> Result<Vec<Area>> {
    Ok(parse(&File::read_whole(alloc::format!("/proc/{process}/smaps").as_bytes())?))
}

/// The page table of the process that opened it, even when a clone reads it.
pub struct PageTable(File);

/// What `/proc/self/pagemap` says of one page.
#[derive(Clone, Copy)]
pub struct PageEntry(u64);

impl PageEntry {
    const PRESENT: u64 = 1 << 63;
    /// Guard pages have this bit too.
    const SWAPPED: u64 = 1 << 62;

    fn is_present(self) -> bool {
        self.0 & Self::PRESENT != 0
    }

    /// Whether the page is neither in memory nor swapped out.
    pub fn is_absent(self) -> bool {
        self.0 & (Self::PRESENT | Self::SWAPPED) == 0
    }
}

impl PageTable {
    pub fn open() -> Result<Self> {
        File::open(b"/proc/self/pagemap", libc::O_RDONLY).map(Self)
    }

    /// Calls `action` with every page of `span` and its entry.
    pub fn each(&self, span: Span, mut action: impl FnMut(Span, PageEntry)) -> Result<()> {
        let mut entries = [[0; 8]; 512];
        for piece in span.pieces(entries.len() as u64 * PAGE) {
            let entries = &mut entries[..(piece.len() / PAGE) as usize];
            self.0.read_at(piece.start.0 / PAGE * 8, entries.as_flattened_mut())?;
            for (page, &mut entry) in piece.pages().zip(entries) {
                action(page, PageEntry(u64::from_ne_bytes(entry)));
            }
        }
        Ok(())
    }
}

/// Returns those of `pages` that are the kernel's shared page of zeros, because they have only ever been read. All of `pages`
/// must be mapped.
///
/// Their bytes cannot tell: a page that was filled with zeros and is shared with a forked process looks the same. The kernel
/// answers directly from Linux 6.7 on. The older way is one that containers often forbid.
pub fn zero_pages(pages: &SpanSet) -> Result<SpanSet> {
    scan_for_zero_pages(pages).or_else(|_| pages_on_no_node(pages))
}

fn scan_for_zero_pages(pages: &SpanSet) -> Result<SpanSet> {
    const PAGEMAP_SCAN: u64 = 0xc060_6610;
    const PAGE_IS_PFNZERO: u64 = 1 << 5;
    const SHORT_GAP: u64 = 16 * PAGE;
    /// The kernel's `pm_scan_arg`.
    #[derive(Default)]
    #[repr(C)]
    struct Scan {
        size: u64,
        flags: u64,
        start: u64,
        end: u64,
        reached: u64,
        runs: u64,
        most_runs: u64,
        most_pages: u64,
        inverted: u64,
        required: u64,
        any_of: u64,
        reported: u64,
    }
    let table = PageTable::open()?;
    let mut found = SpanSet::default();
    let mut runs = [[0u64; 3]; 256];
    // Scanning a short gap costs less than another call.
    let bridged: SpanSet = pages.iter().map(|span| Span::new(span.start, span.end + SHORT_GAP)).collect();
    let stretches = bridged.iter().map(|span| Span::new(span.start, span.end - SHORT_GAP));
    // No piece has more runs than fit, so one call scans all of it.
    for piece in stretches.flat_map(|span| span.pieces(256 * PAGE)) {
        let mut scan = Scan {
            size: size_of::<Scan>() as u64,
            start: piece.start.0,
            end: piece.end.0,
            runs: runs.as_mut_ptr() as u64,
            most_runs: runs.len() as u64,
            required: PAGE_IS_PFNZERO,
            reported: PAGE_IS_PFNZERO,
            ..Scan::default()
        };
        // SAFETY: the kernel writes only `scan`, and no more of `runs` than there are.
        let count = unsafe { sys::call(libc::SYS_ioctl, [table.0.descriptor(), PAGEMAP_SCAN, &raw mut scan as u64]) }?;
        for &[start, end, _] in &runs[..count as usize] {
            found.extend(pages.within(Span::new(Addr(start), Addr(end))));
        }
    }
    Ok(found)
}

/// Asked which NUMA node a page is on, the kernel answers `EFAULT` for the page of zeros. Some versions do so for an absent
/// page too.
fn pages_on_no_node(pages: &SpanSet) -> Result<SpanSet> {
    let mut present = Vec::new();
    let table = PageTable::open()?;
    for span in pages.iter() {
        table.each(span, |page, entry| {
            if entry.is_present() {
                present.push(page.start);
            }
        })?;
    }
    let mut nodes = alloc::vec![0i32; present.len()];
    let arguments = [0, present.len() as u64, present.as_ptr() as u64, 0, nodes.as_mut_ptr() as u64];
    // SAFETY: without a list of nodes nothing is moved, and the kernel writes one integer for each page.
    unsafe { sys::call(libc::SYS_move_pages, arguments) }?;
    let on_none = present.into_iter().zip(nodes).filter(|&(_, node)| node == -Errno::EFAULT.into_raw());
    Ok(on_none.map(|(start, _)| Span::page_of(start)).collect())
}

/// Reads the text of any process's `maps` or `smaps`.
pub fn parse(text: &[u8]) -> Vec<Area> {
    let mut areas: Vec<Area> = Vec::with_capacity(256);
    for line in text.split(|&byte| byte == b'\n') {
        let mut words = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        match (words.next(), areas.last_mut()) {
            (Some(b"Anonymous:" | b"Swap:"), Some(area)) => area.modified |= words.next() != Some(b"0"),
            (Some(b"AnonHugePages:"), Some(area)) => area.huge_pages = words.next() != Some(b"0"),
            (Some(b"THPeligible:"), Some(area)) => area.has_only_small_pages = words.next() == Some(b"0"),
            (Some(b"VmFlags:"), Some(area)) => note_flags(area, &words.collect::<Vec<_>>()),
            (Some(first), _) if !first.ends_with(b":") => areas.extend(parse_heading(line)),
            _ => {}
        }
    }
    areas
}

fn note_flags(area: &mut Area, flags: &[&[u8]]) {
    let has = |flag: &[u8]| flags.contains(&flag);
    area.not_inherited = has(b"dc");
    area.wiped_in_child = has(b"wf");
    area.sealed = has(b"sl");
    area.huge_pages |= has(b"ht");
    // A driver forbids growing its mapping, or inserts pages of its own. hugetlbfs does the first too, and is plain memory.
    let belongs_to_driver = area.shared && (has(b"de") || has(b"mm")) && !has(b"ht");
    area.device = has(b"io") || has(b"pf") || belongs_to_driver;
}

/// Parses a line such as `1000-3000 r-xp 00002000 fe:00 42 /path`.
fn parse_heading(line: &[u8]) -> Option<Area> {
    let number = |digits: &[u8], radix| u64::from_str_radix(core::str::from_utf8(digits).ok()?, radix).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut bounds = fields.next()?.split(|&byte| byte == b'-');
    let span = Span::new(Addr(number(bounds.next()?, 16)?), Addr(number(bounds.next()?, 16)?));
    let &[read, write, execute, sharing] = fields.next()? else { return None };
    Some(Area {
        span,
        access: Access::new(read == b'r', write == b'w', execute == b'x'),
        shared: sharing == b's',
        offset: number(fields.next()?, 16)?,
        inode: number(fields.nth(1)?, 10)?,
        name: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        modified: false,
        huge_pages: false,
        has_only_small_pages: false,
        not_inherited: false,
        wiped_in_child: false,
        device: false,
        sealed: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_that_was_never_written_is_the_zero_page_even_while_a_child_shares_them() {
        let span = crate::heap::pages(3 * PAGE).unwrap();
        // SAFETY: the range is this test's alone.
        let memory = unsafe { crate::ForeignMemory::claim(&[]) };
        let read = Span::page_of(span.start + PAGE);
        memory.write(span.start, &[0]);
        memory.touch(read);
        // SAFETY: the child only waits for its end.
        let child = unsafe { libc::fork() };
        assert!(child >= 0);
        if child == 0 {
            // SAFETY: the call takes no memory.
            unsafe { libc::pause() };
            sys::exit(0);
        }
        let pages = SpanSet::from_iter([span]);
        let answers = [zero_pages(&pages), pages_on_no_node(&pages)];
        // SAFETY: the call takes no memory.
        unsafe { libc::kill(child, libc::SIGKILL) };
        sys::wait_for(child as u64);

        let expected = Ok(SpanSet::from_iter([read]));
        assert_eq!(answers[0], expected);
        assert!(answers[1] == expected || matches!(answers[1], Err(Errno::EPERM | Errno::ENOSYS)), "{answers:?}");
    }

    #[test]
    fn a_path_keeps_its_spaces_and_flags_go_to_their_own_area() {
        let areas = parse(
            b"1000-3000 r-xp 00002000 fe:00 42     /my app/a: b\nAnonymous:  0 kB\nVmFlags: rd ex\n\
              5000-6000 rw-s 00000000 00:00 0 \nAnonymous:  4 kB\nVmFlags: rd wr dc wf\n",
        );
        let [text, data] = &areas[..] else { panic!("{areas:?}") };
        assert_eq!((text.span, text.access, text.offset), (Span::at(Addr(0x1000), 0x2000), Access(5), 0x2000));
        assert_eq!((&text.name[..], text.inode, text.modified), (&b"/my app/a: b"[..], 42, false));
        assert!(data.name.is_empty() && data.shared && data.modified && data.not_inherited && data.wiped_in_child);
    }
}
