//! The kernel's list of this process's mappings.

use crate::fingerprint::is_zero;
use crate::sys::{self, File, Result};
use crate::{Access, Addr, PAGE, Span, SpanSet};
use alloc::vec::Vec;

/// One line of `/proc/self/maps`, with what `smaps` adds to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub span: Span,
    pub access: Access,
    pub shared: bool,
    pub offset: u64,
    /// Zero for anonymous memory.
    pub inode: u64,
    /// A path, a label such as `[stack]`, or nothing.
    pub name: Vec<u8>,
    /// Some page differs from the file behind it.
    pub modified: bool,
    pub huge_pages: bool,
    /// Under `MADV_DONTFORK`.
    pub not_inherited: bool,
    /// Under `MADV_WIPEONFORK`.
    pub wiped_in_child: bool,
    /// Device memory, which cannot be copied.
    pub device: bool,
}

/// The mappings, without the flags from `modified` on.
pub fn read() -> Result<Vec<Area>> {
    Ok(parse(&File::read_whole(b"/proc/self/maps")?))
}

/// The mappings with every flag. The kernel walks all page tables for this.
pub fn read_in_detail() -> Result<Vec<Area>> {
    Ok(parse(&File::read_whole(b"/proc/self/smaps")?))
}

/// Those of `pages` that are the kernel's shared page of zeros: present, of no file, not ours alone, and zero.
/// A child of this process shares every page, so there must be none.
pub fn zero_pages(pages: &SpanSet) -> Result<SpanSet> {
    const PRESENT: u64 = 1 << 63;
    const OF_A_FILE: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    let (table, mut found) = (File::open(b"/proc/self/pagemap", libc::O_RDONLY)?, SpanSet::default());
    let (mut entries, mut bytes) = ([[0; 8]; 512], [0; PAGE as usize]);
    for piece in pages.iter().flat_map(|span| span.pieces(512 * PAGE)) {
        let entries = &mut entries[..(piece.len() / PAGE) as usize];
        table.read_at(piece.start.0 / PAGE * 8, entries.as_flattened_mut())?;
        for (page, &mut entry) in piece.pages().zip(entries) {
            let is_shared = u64::from_ne_bytes(entry) & (PRESENT | OF_A_FILE | EXCLUSIVE) == PRESENT;
            found.extend((is_shared && sys::peek(page.start, &mut bytes).is_ok() && is_zero(&bytes)).then_some(page));
        }
    }
    Ok(found)
}

/// Reads the text of any process's `maps` or `smaps`.
pub fn parse(text: &[u8]) -> Vec<Area> {
    let mut areas: Vec<Area> = Vec::with_capacity(256);
    for line in text.split(|&byte| byte == b'\n') {
        let mut words = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        match (words.next(), areas.last_mut()) {
            (Some(b"Anonymous:" | b"Swap:"), Some(area)) => area.modified |= words.next() != Some(b"0"),
            (Some(b"AnonHugePages:"), Some(area)) => area.huge_pages = words.next() != Some(b"0"),
            (Some(b"VmFlags:"), Some(area)) => words.for_each(|flag| match flag {
                b"dc" => area.not_inherited = true,
                b"wf" => area.wiped_in_child = true,
                b"io" | b"pf" => area.device = true,
                _ => {}
            }),
            (Some(first), _) if !first.ends_with(b":") => areas.extend(heading(line)),
            _ => {}
        }
    }
    areas
}

fn heading(line: &[u8]) -> Option<Area> {
    let number = |digits: &[u8], radix| u64::from_str_radix(core::str::from_utf8(digits).ok()?, radix).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut bounds = fields.next()?.split(|&byte| byte == b'-');
    let span = Span::new(Addr(number(bounds.next()?, 16)?), Addr(number(bounds.next()?, 16)?));
    let &[read, write, execute, sharing] = fields.next()? else { return None };
    Some(Area {
        span,
        access: Access(u8::from(read == b'r') | u8::from(write == b'w') << 1 | u8::from(execute == b'x') << 2),
        shared: sharing == b's',
        offset: number(fields.next()?, 16)?,
        inode: number(fields.nth(1)?, 10)?,
        name: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        modified: false,
        huge_pages: false,
        not_inherited: false,
        wiped_in_child: false,
        device: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_was_only_read_is_the_zero_page() {
        let span = crate::heap::pages(3 * PAGE).unwrap();
        // SAFETY: the range is this test's alone.
        let memory = unsafe { crate::ForeignMemory::claim() };
        let read = Span::page_of(span.start + PAGE);
        memory.write(span.start, &[0]);
        memory.touch(read);
        assert_eq!(zero_pages(&[span].into_iter().collect()).unwrap().iter().collect::<Vec<_>>(), [read]);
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
