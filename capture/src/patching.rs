//! Puts probes into the loaded code of a program that we have not built. No file is changed.
//!
//! A library may be loaded at any time. The dynamic linker calls an empty function whenever its list of objects has changed, for a
//! debugger to put a breakpoint on. We lead that function to ours, and so patch a library before any of its code has run. Standing
//! in front of `dlopen` would come too late for its constructors, and would change where it looks for files.

use crate::arch::probe::{self, Stub, ThreadPlaces};
use crate::thread_state::{self, ThreadState};
use crate::{objects, process};
use cere_dumps_format::RegionId;
use cere_dumps_format::patch::{Patch, Patches};
use cere_dumps_format::plan::{ALL_NUMBER_SIZES, Switch};
use cere_process::maps::{self, Area};
use cere_process::sys::{self, Errno, Result};
use cere_process::{Access, Addr, Span, raw};
use std::mem::offset_of;
use std::sync::OnceLock;

/// The kernel maps nothing below this by default.
const LOWEST_ADDRESS: Addr = Addr(0x1_0000);

/// The start of the dynamic linker's `r_debug`.
#[repr(C)]
struct LinkerNotice {
    version: i32,
    first_object: Addr,
    empty_function: Addr,
}

struct Patcher {
    patches: Patches,
    /// The regions of the run's plan.
    regions: &'static [RegionId],
    hook: Addr,
}

static PATCHER: OnceLock<Patcher> = OnceLock::new();

/// Whether this process's probes are patched in, and not compiled in.
pub fn is_used() -> bool {
    PATCHER.get().is_some()
}

/// Patches what is loaded, and from now on what is loaded later.
///
/// # Safety
/// The patches must be right for their files, and `hook` must be a function with the signature that probes call.
pub unsafe fn start(patches: Patches, regions: &'static [RegionId], hook: Addr) {
    let patcher = PATCHER.get_or_init(|| Patcher { patches, regions, hook });
    let patched = patcher.patch_loaded_code();
    let has_all = patched.is_ok_and(|count| count == patcher.patches.all.len());
    report(patched.and_then(|_| if has_all { Ok(()) } else { follow_dynamic_linker() }));
}

fn report(outcome: Result<()>) {
    if outcome.is_err() {
        process::fail(Errno::ENOEXEC);
    }
}

fn follow_dynamic_linker() -> Result<()> {
    let notice = objects::find(c"_r_debug").ok_or(Errno::ENOEXEC)?;
    let function = Addr(sys::peek_word(notice + offset_of!(LinkerNotice, empty_function) as u64)?);
    let mut code = [0; _];
    sys::peek(function, &mut code)?;
    let jump = probe::diverted_empty_function(&code, Addr::of(on_objects_changed as *const ()));
    // SAFETY: the jump lies in the function and its padding, and leads to a function with the same signature.
    unsafe { overwrite(function, &jump.ok_or(Errno::ENOEXEC)?, Access::READ_EXECUTE) }
}

extern "C" fn on_objects_changed() {
    if let Some(patcher) = PATCHER.get() {
        report(patcher.patch_loaded_code().map(drop));
    }
}

/// A function that is loaded and has no probe yet.
struct Site<'a> {
    /// Its position among the patches.
    number: usize,
    region: RegionId,
    patch: &'a Patch,
    function: Addr,
}

impl Patcher {
    /// Returns how many functions it has patched.
    fn patch_loaded_code(&self) -> Result<usize> {
        let mut count = 0;
        for area in maps::read()?.iter().filter(|area| area.access.executable() && !area.shared) {
            let sites = self.sites_in(area);
            if sites.is_empty() {
                continue;
            }
            let room = map_near(area.span.start, (sites.len() * size_of::<Stub>()) as u64)?;
            let place_of = |position: usize| room.start + (position * size_of::<Stub>()) as u64;
            for (position, site) in sites.iter().enumerate() {
                let stub = self.stub(site, place_of(position)).ok_or(Errno::ENOEXEC)?;
                // SAFETY: the room is new, writable and aligned, and has a place for each site.
                unsafe { place_of(position).pointer::<Stub>().write(stub) };
            }
            // SAFETY: nothing writes to the stubs again.
            unsafe { raw::protect(room, Access::READ_EXECUTE) }?;
            for (position, site) in sites.iter().enumerate() {
                let jump =
                    probe::way_to_stub(site.function, place_of(position), site.patch.is_call).ok_or(Errno::ENOEXEC)?;
                // SAFETY: the caller of `start` has vouched for the patch, whose stub does what these bytes did.
                unsafe { overwrite(site.function, &jump, area.access) }?;
            }
            count += sites.len();
        }
        Ok(count)
    }

    fn sites_in(&self, area: &Area) -> Vec<Site<'_>> {
        let mut sites = Vec::new();
        for (number, (region, patch)) in self.patches.all.iter().enumerate() {
            if patch.file != area.name || !(area.offset..area.offset + area.span.len()).contains(&patch.offset) {
                continue;
            }
            let function = area.span.start + (patch.offset - area.offset);
            let mut present = vec![0; patch.start.original.len()];
            if sys::peek(function, &mut present).is_ok() && present == patch.start.original {
                sites.push(Site { number, region: *region, patch, function });
            }
        }
        sites
    }

    fn stub(&self, site: &Site, at: Addr) -> Option<Stub> {
        let index = self.regions.iter().position(|&region| region == site.region)?;
        let cell = thread_state::cell_offset(index);
        let switch = Switch {
            cell,
            hook: self.hook.0,
            region: site.region,
            index: index as u64,
            number_sizes: ALL_NUMBER_SIZES,
        };
        let call = thread_state::call_offset(site.number)?;
        let busy = thread_state::from_thread_pointer(offset_of!(ThreadState, busy));
        Stub::new(at, site.function, site.patch, switch, ThreadPlaces { call, cell, busy })
    }
}

/// Maps pages just below another mapping, where they keep neither the heap nor the stack from growing.
fn map_near(code: Addr, bytes: u64) -> Result<Span> {
    let bytes = Addr(bytes).page_up().0;
    let mut free = Vec::new();
    let mut last_end = LOWEST_ADDRESS;
    for area in maps::read()? {
        if last_end + bytes <= area.span.start && area.name != b"[stack]" {
            free.push(Span::at(area.span.start - bytes, bytes));
        }
        last_end = area.span.end;
    }
    free.sort_by_key(|span| span.start.0.abs_diff(code.0));
    // Another thread may have taken a place meanwhile.
    free.into_iter().find(|&span| raw::occupy(span, Access::READ_WRITE).is_ok()).ok_or(Errno::ENOMEM)
}

/// # Safety
/// The code must work as well with the new bytes, and its pages must have had this `access`.
unsafe fn overwrite(code: Addr, bytes: &[u8], access: Access) -> Result<()> {
    let pages = Span::at(code, bytes.len() as u64).whole_pages();
    // SAFETY: the pages can be executed all the time, and the caller vouches for the bytes.
    unsafe {
        raw::protect(pages, Access::ALL)?;
        code.pointer::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        raw::protect(pages, access)
    }
}
