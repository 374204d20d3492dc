//! What instrumented code and the runtime agree on. A change here needs a new [`UNITS_SECTION`] and a new name for the
//! runtime's entry points, so that older objects fail to link instead of miscounting.

/// Holds a [`UnitEntry`] for each compiled file. Every such file has this section.
pub const UNITS_SECTION: &str = "cere_count_units_1";
/// Never written: it only lets the linker lay out the units' slots. Each thread has a block of the same shape.
pub const SLOTS_SECTION: &str = "cere_count_slots_1";

/// The runtime's function that fills an [`Attachment`], and each object's variable of that type.
pub const ATTACH: &str = "__cere_count_attach_1";
pub const ATTACHMENT: &str = "__cere_count_attachment_1";

#[repr(C)]
pub struct UnitEntry {
    /// A sealed [`crate::table::Unit`].
    pub table: *const u8,
    pub table_bytes: usize,
    pub slots: usize,
}

/// One for each executable and shared library.
#[repr(C)]
pub struct ObjectEntry {
    pub units: *const UnitEntry,
    pub units_end: *const UnitEntry,
    pub slots: usize,
    pub slots_end: usize,
    /// Zero until the runtime has seen the object.
    pub number: usize,
}

/// An object's thread-local variable. It is zero until the thread first runs that object's code.
#[derive(Default)]
#[repr(C)]
pub struct Attachment {
    /// From a slot in [`SLOTS_SECTION`] to this thread's copy.
    pub distance: usize,
    /// Starts with the [`Hook`]s, then has a word at [`CONTEXT_OFFSET`] and the caches at [`TALLY_CACHES_OFFSET`].
    pub thread: usize,
}

/// The runtime's functions that instrumented code calls. Each takes the thread, and three words.
#[derive(Clone, Copy)]
pub enum Hook {
    /// Slots, their number, function: makes the call path that ends in this function the thread's context.
    Enter,
    /// A slot, function or zero: stores there the view of that function's set of bytes, or the whole program's.
    View,
    /// Address, bytes, view: adds to a set of bytes.
    Mark,
    /// Address, bytes, plane: adds to the footprint.
    Tally,
    /// Address, bytes.
    Reuse,
    /// Address, bytes, the instruction's [`STRIDE_SLOTS`].
    Stride,
    /// A [`crate::cost::BlockLine`] followed by how many blocks make a line; further bytes loaded; and stored.
    Block,
}
pub const HOOKS: usize = Hook::Block as usize + 1;

/// Points to the current call path, whose first word points to its slots.
pub const CONTEXT_OFFSET: usize = 8 * HOOKS;
/// One cache for each plane. A view is a cache too.
pub const TALLY_CACHES_OFFSET: usize = CONTEXT_OFFSET + 8;

/// Memory is shadowed in chunks of this many address bits.
pub const CHUNK_BITS: u32 = 18;
/// A cache is indexed by the low bits of a chunk's number. An entry has the chunk's last address, and where the
/// shadow of address zero would be if the chunk's shadow reached back that far.
pub const CACHE_ENTRIES: usize = 1024;
pub const CACHE_ENTRY_BYTES: usize = 16;
/// Plane `n` of the footprint has a 64-bit count for each aligned group of `2^n` bytes.
pub const PLANES: usize = 4;

/// Strides of 0, 1, 2, 4, 8, 16, 32 and 64, any other, and all backward ones.
pub const STRIDE_BINS: usize = 10;
/// The bins, and the last address.
pub const STRIDE_SLOTS: usize = STRIDE_BINS + 1;
