//! Walks a stack from inside a signal handler, by the `.eh_frame` tables that every x86-64 object carries.
//!
//! It takes no lock of the dynamic loader, and reads the application's memory only through the kernel, so a corrupt
//! stack or an unloaded library ends the walk and not the program.

use cere_dumps_format::journal::{LoadedObject, LoadedObjects};
use cere_process::arch::Context;
use cere_process::{Addr, PAGE, Span, SpanSet, maps, sys};
use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, Module, MustNotAllocateDuringUnwind, Unwinder as _,
    UnwinderNative,
};
use object::NativeEndian as Native;
use object::elf::{FileHeader64, PF_X, PT_GNU_EH_FRAME, PT_LOAD, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

/// Deeper stacks lose their outermost frames.
const MAX_DEPTH: usize = 20_000;
/// Frames kept of one stack, after dropping the repeats of a recursion.
const MAX_FRAMES: usize = 512;
/// A wrong guess at a return address costs a reading of the memory map. After so many, only the first frame may.
const MAX_WASTED_SEARCHES: u32 = 100;

pub struct Unwinder {
    tables: UnwinderNative<Vec<u8>, MustNotAllocateDuringUnwind>,
    cache: CacheNative<MustNotAllocateDuringUnwind>,
    known_code: SpanSet,
    objects: LoadedObjects,
    wasted_searches: u32,
    frames: Vec<Addr>,
    stack_page: Vec<u8>,
}

fn copy_of(span: Span) -> Option<Vec<u8>> {
    let mut bytes = vec![0; span.len() as usize];
    sys::peek(span.start, &mut bytes).ok().map(|()| bytes)
}

impl Unwinder {
    pub fn new() -> Self {
        Self {
            tables: UnwinderNative::new(),
            cache: CacheNative::new_in(),
            known_code: SpanSet::default(),
            objects: LoadedObjects::default(),
            wasted_searches: 0,
            frames: Vec::with_capacity(MAX_FRAMES),
            stack_page: vec![0; PAGE as usize],
        }
    }

    /// The objects that stacks have passed through so far.
    pub fn objects(&self) -> &LoadedObjects {
        &self.objects
    }

    /// An address within the running instruction of each frame, innermost first.
    pub fn stack(&mut self, context: &Context) -> &[Addr] {
        let mut registers = crate::arch::unwind_registers(context);
        let (mut frame, mut page_at) = (FrameAddress::InstructionPointer(context.instruction().0), None);
        self.frames.clear();
        for depth in 0..MAX_DEPTH {
            let address = Addr(frame.address_for_lookup());
            let may_search = depth == 0 || self.wasted_searches < MAX_WASTED_SEARCHES;
            if !(self.known_code.contains(address) || may_search && self.discover(address).is_some()) {
                self.wasted_searches += u32::from(may_search);
                break;
            }
            // A recursion keeps the outermost copy of each frame.
            self.frames.retain(|&inner| inner != address);
            self.frames.push(address);
            let mut read = |at: u64| {
                let page = Addr(at).page_down();
                if page_at != Some(page) {
                    page_at = None;
                    sys::peek(page, &mut self.stack_page).map_err(drop)?;
                    page_at = Some(page);
                }
                self.stack_page[(at - page.0) as usize..].first_chunk().map(|&word| u64::from_ne_bytes(word)).ok_or(())
            };
            let caller = self.tables.unwind_frame(frame, &mut registers, &mut self.cache, &mut read);
            match caller.ok().flatten().and_then(FrameAddress::from_return_address) {
                Some(caller) if self.frames.len() < MAX_FRAMES => frame = caller,
                _ => break,
            }
        }
        &self.frames
    }

    /// Learns the code around `address`. Fails when that is not code.
    fn discover(&mut self, address: Addr) -> Option<()> {
        let areas = maps::read().ok()?;
        let code = areas.iter().find(|area| area.span.contains(address) && area.access.executable())?;
        self.known_code.insert(code.span);
        let has_header = |area: &&maps::Area| area.span.start <= address && area.offset == 0 && area.name == code.name;
        if let Some(header) = areas.iter().rfind(has_header) {
            self.add_object(header.span.start, code);
        }
        Some(())
    }

    /// `header` is any mapping of the file's first page. lld puts several segments into that page, and each maps it again, so
    /// only the code's own mapping tells where the object is loaded.
    fn add_object(&mut self, header: Addr, code: &maps::Area) -> Option<()> {
        let page = copy_of(Span::page_of(header))?;
        let segments = FileHeader64::<Native>::parse(&page[..]).ok()?.program_headers(Native, &page[..]).ok()?;
        let of_type = |wanted| {
            let matching = segments.iter().filter(move |segment| segment.p_type(Native) == wanted);
            matching.map(|segment| Span::at(Addr(segment.p_vaddr(Native)), segment.p_memsz(Native)))
        };
        let holds_code = |segment: &&ProgramHeader64<Native>| {
            let in_file = Span::at(Addr(segment.p_offset(Native)), segment.p_filesz(Native)).whole_pages();
            let is_code = segment.p_type(Native) == PT_LOAD && segment.p_flags(Native).0 & PF_X.0 != 0;
            is_code && in_file.contains(Addr(code.offset))
        };
        let text = segments.iter().find(holds_code)?;
        let linked_at = (text.p_vaddr(Native) + code.offset).wrapping_sub(text.p_offset(Native));
        let bias = code.span.start.0.checked_sub(linked_at)?;
        let loaded = |span: Span| Span::at(span.start + bias, span.len());
        let span = loaded(Span::new(of_type(PT_LOAD).next()?.start.page_down(), of_type(PT_LOAD).next_back()?.end));
        self.known_code.insert(span);
        self.objects.0.push(LoadedObject { path: code.name.clone(), span, bias: Addr(bias) });

        // The index says where the table starts, as four signed bytes from their own address. It ends with its segment.
        let index = of_type(PT_GNU_EH_FRAME).next()?;
        let index_bytes = copy_of(loaded(index))?;
        let &[1, 0x1b, _, _, a, b, c, d, ..] = &index_bytes[..] else { return None };
        let start = Addr((index.start.0 + 4).wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]).into()));
        let table = Span::new(start, of_type(PT_LOAD).find(|segment| segment.contains(start))?.end);
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(table.start.0..table.end.0),
            eh_frame: copy_of(loaded(table)),
            eh_frame_hdr_svma: Some(index.start.0..index.end.0),
            eh_frame_hdr: Some(index_bytes),
            ..Default::default()
        };
        self.tables.add_module(Module::new(String::new(), span.start.0..span.end.0, bias, sections));
        Some(())
    }
}
