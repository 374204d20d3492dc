//! The application's memory as it was at the region's entry.
//!
//! The tracker empties the application's mappings, so their bytes must wait somewhere else. Moving them to other
//! addresses would need twice the address space, which `ulimit -v` may not allow, and the kernel refuses to move some
//! kinds of mapping. So the child clones itself once more. The first of the two processes keeps the memory and only waits.
//! The second lacks those mappings, runs the region, and reads the first one's pages through `/proc`. A page that nobody can
//! read, such as a guard page or one past the end of its file, is then an error and not a fault.

use cere_process::maps::PageTable;
use cere_process::sys::{self, Errno, File, Result};
use cere_process::{Addr, ForeignMemory, PAGE, Span};

/// A shell's way of reporting a signal as an exit code, which the waiting process uses too.
pub const SIGNAL_EXIT_BASE: i32 = 128;

pub struct Originals {
    bytes: File,
    table: PageTable,
}

/// Makes this process end with `parent`, even if that has already gone.
pub fn end_with_parent(memory: ForeignMemory, parent: u64) {
    let _ = memory.call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as u64, libc::SIGKILL as u64]);
    if memory.call(libc::SYS_getppid, []) != Ok(parent) {
        sys::exit(1);
    }
}

impl Originals {
    /// Returns in a new process, whose caller must map something at each of `spans`.
    pub fn leave_behind(memory: ForeignMemory, spans: impl Iterator<Item = Span>) -> Result<Self> {
        let originals = Self { bytes: File::open(b"/proc/self/mem", libc::O_RDONLY)?, table: PageTable::open()? };
        for span in spans {
            // This fails for a device's mapping that the first clone did not inherit either.
            let _ = memory.advise(span, libc::MADV_DONTFORK);
        }
        let keeper = sys::process_id();
        // SAFETY: the new process gets a copy of all of this library's memory, and goes on from here as after `fork`.
        let runner = unsafe { sys::call(libc::SYS_clone, []) }?;
        if runner == 0 {
            end_with_parent(memory, keeper);
            return Ok(originals);
        }
        let status = sys::wait_for(runner);
        sys::exit(if libc::WIFSIGNALED(status) { (SIGNAL_EXIT_BASE + libc::WTERMSIG(status)) as u8 } else { 0 })
    }

    /// Fails unless every byte can be read.
    pub fn read(&self, start: Addr, into: &mut [u8]) -> Result<()> {
        if self.bytes.read_at(start.0, into)? == into.len() { Ok(()) } else { Err(Errno::EIO) }
    }

    pub fn is_readable(&self, page: Span) -> bool {
        self.read(page.start, &mut [0]).is_ok()
    }

    /// Reads private memory that has no file. Returns the pages that nothing had touched yet, which are zeros.
    pub fn read_anonymous(&self, span: Span, into: &mut [u8]) -> Result<Vec<Span>> {
        let mut absent = Vec::new();
        self.table.each(span, |page, entry| absent.extend(entry.is_absent().then_some(page)))?;
        let offset = |address: Addr| (address - span.start) as usize;
        let mut next = span.start;
        for gap in absent.iter().copied().chain([Span::at(span.end, 0)]) {
            if next < gap.start {
                self.read(next, &mut into[offset(next)..offset(gap.start)])?;
            }
            into[offset(gap.start)..offset(gap.end)].fill(0);
            next = gap.end;
        }
        Ok(absent)
    }

    /// Hands `action` the bytes of `spans`, a piece at a time.
    pub fn each_piece(
        &self,
        spans: impl Iterator<Item = Span>,
        mut action: impl FnMut(Addr, &[u8]) -> Result<()>,
    ) -> Result<()> {
        const PIECE_BYTES: u64 = 64 * PAGE;
        let mut buffer = vec![0; PIECE_BYTES as usize];
        for piece in spans.flat_map(|span| span.pieces(PIECE_BYTES)) {
            let bytes = &mut buffer[..piece.len() as usize];
            self.read(piece.start, bytes)?;
            action(piece.start, bytes)?;
        }
        Ok(())
    }
}
