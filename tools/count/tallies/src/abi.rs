//! The names and layouts that instrumented code and the runtime agree on.
//!
//! A change here needs a new [`UNITS_SECTION`] and new names for the runtime's entry points, so that older objects fail
//! to link instead of miscounting.

/// This section holds a [`UnitEntry`] for each compiled file, so every file with counters has it.
pub const UNITS_SECTION: &str = "cere_count_units_2";
/// This section is never written: it only lets the linker lay out the units' slots. Each thread has a block
/// of the same shape.
pub const SLOTS_SECTION: &str = "cere_count_slots_2";

/// The runtime's function that fills an [`Attachment`].
pub const ATTACH: &str = "__cere_count_attach_2";
/// Each object's thread-local [`Attachment`].
pub const ATTACHMENT: &str = "__cere_count_attachment_2";

/// Describes one compiled file.
#[repr(C)]
pub struct UnitEntry {
    /// A sealed [`crate::table::Unit`].
    pub table: *const u8,
    pub table_bytes: usize,
    /// The address of the file's first slot in [`SLOTS_SECTION`].
    pub slots: usize,
    /// With `-bf-data-structs`, these are the file's variables.
    pub variables: *const VariableEntry,
    pub variable_count: usize,
    /// This is not zero if the slots hold addresses, which no later thread may carry on with.
    pub has_history: usize,
    pub categorize: Option<Categorize>,
}

/// The program's `bf_categorize_counters`.
pub type Categorize = extern "C" fn() -> *const std::ffi::c_char;

#[repr(C)]
pub struct VariableEntry {
    pub address: usize,
    pub bytes: usize,
    pub label: *const Label,
}

/// Describes a data structure. So many bytes of a sealed [`crate::structures::Structure`] follow.
#[repr(C)]
pub struct Label {
    pub bytes: usize,
}

/// Describes a basic block, for `-bf-every-bb`.
#[repr(C)]
pub struct BlockEntry {
    pub counts: crate::cost::Counts,
    pub blocks_per_line: u64,
    pub function: u64,
    pub line: u64,
    pub categorize: Option<Categorize>,
}

/// Describes one executable or shared library, by the bounds of its two sections.
#[repr(C)]
pub struct ObjectEntry {
    pub units: *const UnitEntry,
    pub units_end: *const UnitEntry,
    pub slots: usize,
    pub slots_end: usize,
    /// This is zero until the runtime has seen the object.
    pub number: usize,
}

/// An object's thread-local variable. It is zero until the thread first runs that object's code.
#[derive(Default)]
#[repr(C)]
pub struct Attachment {
    /// The distance from a slot in [`SLOTS_SECTION`] to this thread's copy of it.
    pub distance: usize,
    /// The address of the runtime's record of the thread. That starts with the addresses of the [`Hook`]s, and then has
    /// a word at [`CONTEXT_OFFSET`] and the caches at [`TALLY_CACHES_OFFSET`].
    pub thread: usize,
}

/// The runtime's functions that instrumented code calls. Each takes the thread's record, and three more words.
#[derive(Clone, Copy)]
pub enum Hook {
    /// `(slots, slot_count, function)` makes the call path that ends in this function the thread's context.
    Enter,
    /// `(slot, function, has_context)` stores in the slot the view of the set of bytes that the function has touched.
    /// Function zero stands for the whole program. With `has_context`, each call path has a set of its own.
    View,
    /// `(address, bytes, view)` adds an access to a set of bytes.
    Mark,
    /// `(address, bytes, plane)` adds an access to the footprint.
    Tally,
    /// `(address, bytes, unused)` measures an access's reuse distance.
    Reuse,
    /// `(address, bytes, shape)` runs an access through the model of the caches.
    Cache,
    /// `(address, bytes, label)` adds a load to the data structure at that address, or else to the one with that [`Label`]. On a
    /// codelet, the last word is instead the bin of the load's stride, or [`NO_STRIDE`].
    Load,
    /// This does the same for a store.
    Store,
    /// `(address, bytes, label)` adds a block to a data structure.
    Allocate,
    /// This does the same, but keeps the structure of the block that the thread has just released, if that had one.
    Reallocate,
    /// `(descriptor, unused, label)` does the same for the array that a Fortran descriptor describes.
    AllocateArray,
    /// `(address, unused, unused)` takes the block that starts there from its data structure.
    Release,
    /// `(entry, more_loaded, more_stored)` records that the block with that [`BlockEntry`] has run. The other two are the
    /// bytes that only the run can tell.
    Block,
}
pub const HOOKS: usize = Hook::Block as usize + 1;

/// The word at this offset points to the current call path, whose first word points to its slots.
pub const CONTEXT_OFFSET: usize = 8 * HOOKS;
/// From this offset on, there is one cache for each plane of the footprint. A view starts with such a cache too.
pub const TALLY_CACHES_OFFSET: usize = CONTEXT_OFFSET + 8;

/// Memory is shadowed in chunks of this many address bits.
pub const CHUNK_BITS: u32 = 18;
/// A cache is indexed by the low bits of a chunk's number. An entry has the chunk's last address, and where the
/// shadow of address zero would be if the chunk's shadow reached back that far.
pub const CACHE_ENTRIES: usize = 1024;
pub const CACHE_ENTRY_BYTES: usize = 16;
/// Plane `n` of the footprint has a 64-bit count for each aligned group of `2^n` bytes.
pub const PLANES: usize = 4;

/// There is a bin for each stride of 0, 1, 2, 4, 8, 16, 32 and 64, one for any other, and one for all backward strides.
pub const STRIDE_BINS: usize = 10;
/// An instruction's slots hold its bins, and then the address that it last accessed.
pub const STRIDE_SLOTS: usize = STRIDE_BINS + 1;
/// This stands in for the bin of an access that has no stride, such as an instruction's first.
pub const NO_STRIDE: usize = STRIDE_BINS - 1;
