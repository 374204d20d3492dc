//! The code before an access, which counts its active lanes and follows its addresses.
//!
//! The runtime keeps shadow memory in chunks, and each thread has small caches of the chunks that it used last. The code
//! here looks in such a cache itself, and calls the runtime only if that fails.

use crate::access::{Access, Extent, Lanes, Places};
use crate::frame::{Frame, call_hook, call_hook_rarely, word_at};
use crate::rules::Priced;
use crate::shim::Shape;
use crate::snippets::Snippets;
use crate::strides;
use cere_count::abi::{CACHE_ENTRIES, CACHE_ENTRY_BYTES, CHUNK_BITS, Hook, NO_STRIDE, PLANES, TALLY_CACHES_OFFSET};
use cere_count::cost::Direction;
use cere_count::options::Features;
use cere_llvm::Value;
use std::collections::HashSet;

/// Wider accesses go to the runtime every time.
const MAX_INLINE_BYTES: u64 = 64;

/// Defines `%active`, a vector of `lanes` booleans, from `%mask`.
fn active_lanes(instruction: Value, mask: Value, lanes: u64) -> String {
    let shape = Shape::of(mask, instruction);
    let all = shape.lanes;
    let integers = format!("<{all} x i{}>", shape.element_bits);
    let first: Vec<_> = (0..lanes).map(|lane| format!("i32 {lane}")).collect();
    format!(
        "%signed = bitcast {} %mask to {integers}
         %tops = icmp slt {integers} %signed, zeroinitializer
         %active = shufflevector <{all} x i1> %tops, <{all} x i1> poison, <{lanes} x i32> <{}>\n",
        mask.type_of().text(),
        first.join(", ")
    )
}

/// Adds code that works out how many bytes a masked access moves.
pub fn active_bytes(snippets: &mut Snippets, instruction: Value, access: Access) -> Option<Value> {
    let Extent::Masked(Lanes { mask, count: lanes, .. }) = access.extent else { return None };
    let body = format!(
        "{}%bits = bitcast <{lanes} x i1> %active to i{lanes}
         %ones = call i{lanes} @llvm.ctpop.i{lanes}(i{lanes} %bits)
         %count = {} i{lanes} %ones to i64
         %result = mul i64 %count, {}",
        active_lanes(instruction, mask, lanes),
        conversion("zext", lanes),
        access.lane_bytes()
    );
    Some(snippets.insert(instruction, &[("mask", mask)], &body))
}

/// The instruction that makes a 64-bit word of an integer.
fn conversion(widening: &'static str, bits: u64) -> &'static str {
    match bits {
        ..64 => widening,
        64 => "bitcast",
        _ => "trunc",
    }
}

pub fn as_word(snippets: &mut Snippets, before: Value, integer: Value) -> Value {
    let bits = Shape::of(integer, before).element_bits;
    let body = format!("%result = {} i{bits} %integer to i64", conversion("zext", bits));
    snippets.insert(before, &[("integer", integer)], &body)
}

/// Looks `%address` up in the cache at `%cache`, and goes on to `hit` with `%origin`, or else runs `miss`. An access
/// that ends in another chunk, or is not aligned to `unit`, does not match the chunk's last address.
fn through_cache(bytes: u64, unit: u64, hit: &str, miss: &str) -> String {
    format!(
        "%chunk = lshr i64 %address, {CHUNK_BITS}
         %index = and i64 %chunk, {}
         %entry = getelementptr [{CACHE_ENTRY_BYTES} x i8], ptr %cache, i64 %index
         %cached = load i64, ptr %entry
         %end = add i64 %address, {}
         %last = or i64 %end, {}
         %is_cached = icmp eq i64 %last, %cached
         br i1 %is_cached, label %hit, label %miss, !prof !0
         hit:
         %second = getelementptr i64, ptr %entry, i64 1
         %origin = load ptr, ptr %second
         {hit}
         miss:
         {miss}
         br label %done
         done:",
        CACHE_ENTRIES - 1,
        bytes - 1,
        (1 << CHUNK_BITS) - unit,
    )
}

/// Puts the bytes at `%address` into the set at `%view`. It calls the runtime only if some byte is new.
fn mark(bytes: u64, unit: u64) -> String {
    let miss = call_hook_rarely(Hook::Mark, ["%address", &bytes.to_string(), "%view"]);
    // Whole bytes of the set can be tested as they lie.
    let is_whole = unit == 8 && bytes.is_power_of_two();
    let read = match bytes {
        _ if is_whole => format!("%bits = load i{bytes}, ptr %place, align 1"),
        ..=56 => format!(
            "%word = load i64, ptr %place, align 1
             %skipped = and i64 %address, 7
             %shifted = lshr i64 %word, %skipped
             %bits = trunc i64 %shifted to i{bytes}"
        ),
        _ => return miss,
    };
    let hit = format!(
        "%byte = lshr i64 %address, 3
         %place = getelementptr i8, ptr %origin, i64 %byte
         {read}
         %is_known = icmp eq i{bytes} %bits, -1
         br i1 %is_known, label %done, label %miss, !prof !0"
    );
    word_at("cache", "%view", 0) + &through_cache(bytes, if is_whole { 8 } else { 1 }, &hit, &miss)
}

/// Adds one to the footprint's count for each group of `unit` bytes at `%address`.
fn tally(bytes: u64, unit: u64) -> String {
    let plane = unit.ilog2() as usize;
    let miss = call_hook_rarely(Hook::Tally, ["%address", &bytes.to_string(), &plane.to_string()]);
    if bytes > MAX_INLINE_BYTES {
        return miss;
    }
    let counts = format!("<{} x i64>", bytes / unit);
    let hit = format!(
        "%group = lshr i64 %address, {plane}
         %place = getelementptr i64, ptr %origin, i64 %group
         %old = load {counts}, ptr %place, align 8
         %new = add {counts} %old, splat (i64 1)
         store {counts} %new, ptr %place, align 8
         br label %done"
    );
    let cache = (TALLY_CACHES_OFFSET + plane * CACHE_ENTRIES * CACHE_ENTRY_BYTES) / 8;
    word_at("cache", "%thread", cache) + &through_cache(bytes, unit, &hit, &miss)
}

/// Says what becomes of an access that lies in no data structure which the runtime knows.
#[derive(Clone, Copy)]
pub enum Outsider {
    /// It counts for the structure with this label.
    Labelled(Value),
    /// A codelet has its own names for everything, and wants the access's stride instead.
    LeftToCodelet,
}

/// The probes of one segment.
pub struct Probes {
    frame: Frame,
    features: Features,
    /// This is `None` without `-bf-data-structs`.
    outsider: Option<Outsider>,
    /// The segment has put these pointers and sizes into the set of bytes already.
    marked: HashSet<(Value, u64)>,
}

impl Probes {
    pub fn new(frame: Frame, features: Features, outsider: Option<Outsider>) -> Self {
        Self { frame, features, outsider, marked: HashSet::new() }
    }

    /// How many times the access counts for reuse distances.
    fn reuses(&self, access: Access) -> usize {
        let is_followed = |direction: &&Direction| match direction {
            Direction::Load => self.features.reuse_of_loads,
            _ => self.features.reuse_of_stores,
        };
        access.moves().iter().filter(is_followed).count()
    }

    /// How many times the access counts for the footprint.
    fn tallies(&self, access: Access) -> usize {
        if self.features.footprint { access.moves().len() } else { 0 }
    }

    /// Lists the hooks that hear of the whole access each time, each with its third argument. That may be `%note`.
    fn plain_hooks(&self, access: Access) -> Vec<(Hook, String)> {
        let mut hooks = vec![(Hook::Reuse, "0".into()); self.reuses(access)];
        for &direction in access.moves() {
            hooks.extend(self.features.cache.map(|shape| (Hook::Cache, shape.to_word().to_string())));
            let hook = if direction == Direction::Load { Hook::Load } else { Hook::Store };
            hooks.extend(self.outsider.map(|_| (hook, "%note".into())));
        }
        hooks
    }

    /// Returns the third argument of the hooks for data structures.
    fn note(&self, snippets: &mut Snippets, before: Value, stride_bin: Option<Value>) -> Value {
        match self.outsider {
            Some(Outsider::Labelled(label)) => {
                snippets.insert(before, &[("label", label)], "%result = ptrtoint ptr %label to i64")
            }
            _ => stride_bin.unwrap_or_else(|| snippets.word(NO_STRIDE as u64)),
        }
    }

    pub fn follow(&mut self, snippets: &mut Snippets, instruction: Value, access: Access, stride_slot: Option<u32>) {
        let bytes = access.shape.bytes;
        if bytes == 0 {
            return;
        }
        let (pointer, alignment) = match access.extent {
            Extent::Whole { pointer, alignment } => (pointer, alignment),
            Extent::Masked(lanes) => return self.follow_lanes(snippets, instruction, access, lanes),
        };
        let stride_bin =
            stride_slot.map(|slot| strides::count(snippets, instruction, self.frame, slot, pointer, bytes));
        let Some(thread) = self.frame.thread else { return };
        let note = self.note(snippets, instruction, stride_bin);
        let mut insert = |others: &[(&str, Value)], body: &str| {
            let body = format!("%address = ptrtoint {} %pointer to i64\n{body}", pointer.type_of().text());
            snippets.insert(instruction, &[&[("pointer", pointer), ("thread", thread)], others].concat(), &body);
        };
        // This is the widest group of bytes that the access is sure to cover only as a whole.
        let unit = 1 << (alignment | bytes).trailing_zeros().min(PLANES as u32 - 1);
        let size = bytes.to_string();
        if let Some(view) = self.frame.view
            && self.marked.insert((pointer, bytes))
        {
            insert(&[("view", view)], &mark(bytes, unit));
        }
        for _ in 0..self.tallies(access) {
            insert(&[], &tally(bytes, unit));
        }
        for (hook, third) in self.plain_hooks(access) {
            insert(&[("note", note)], &call_hook("call", hook, ["%address", &size, &third]));
        }
    }

    /// A `memset`, `memcpy` or `memmove` goes through the caches like the loop that it often was. The source comes first.
    pub fn follow_bulk(&self, snippets: &mut Snippets, priced: &Priced) {
        let Some((thread, shape)) = self.frame.thread.zip(self.features.cache) else { return };
        let call = priced.instruction;
        let source = (priced.counts.memcpy_calls > 0).then(|| call.operand(1));
        let destination = (source.is_some() || priced.counts.memset_calls > 0).then(|| call.operand(0));
        for pointer in source.into_iter().chain(destination) {
            let bytes = as_word(snippets, call, call.operand(2));
            let hook = call_hook("call", Hook::Cache, ["%address", "%bytes", &shape.to_word().to_string()]);
            let body = format!("%address = ptrtoint {} %pointer to i64\n{hook}", pointer.type_of().text());
            snippets.insert(call, &[("pointer", pointer), ("bytes", bytes), ("thread", thread)], &body);
        }
    }

    /// Each lane goes to the runtime, with a size of zero if it is off.
    fn follow_lanes(&self, snippets: &mut Snippets, instruction: Value, access: Access, lanes: Lanes) {
        let Some(thread) = self.frame.thread else { return };
        let Lanes { mask, count, places } = lanes;
        let mut arguments = vec![("thread", thread), ("mask", mask), ("base", places.base())];
        arguments.push(("note", self.note(snippets, instruction, None)));
        let widest_plane = (PLANES - 1).to_string();
        // Each hook comes with its third argument.
        let mut hooks = Vec::new();
        if let Some(view) = self.frame.view {
            arguments.push(("view", view));
            hooks.push((Hook::Mark, "%view".into()));
        }
        hooks.extend(std::iter::repeat_n((Hook::Tally, widest_plane), self.tallies(access)));
        hooks.extend(self.plain_hooks(access));
        if hooks.is_empty() {
            return;
        }
        if let Places::Indexed { indices, .. } = places {
            arguments.push(("indices", indices));
        }

        let size = access.lane_bytes();
        let words = if matches!(places, Places::Each(_)) { format!("<{count} x i64>") } else { "i64".into() };
        let mut body = active_lanes(instruction, mask, count);
        body += &format!("%first = ptrtoint {} %base to {words}\n", places.base().type_of().text());
        for lane in 0..count {
            let address = format!("%address.{lane}");
            let bytes = format!("%bytes.{lane}");
            body += &lane_address(instruction, lanes, lane, size);
            body += &format!(
                "%is_on.{lane} = extractelement <{count} x i1> %active, i32 {lane}
                 {bytes} = select i1 %is_on.{lane}, i64 {size}, i64 0\n"
            );
            for (number, (hook, third)) in hooks.iter().enumerate() {
                body += &call_hook(&format!("call.{lane}.{number}"), *hook, [&address, &bytes, third]);
            }
        }
        snippets.insert(instruction, &arguments, &body);
    }
}

/// Defines `%address.{lane}` from `%first`, or from the lane before. Each lane has `size` bytes.
fn lane_address(instruction: Value, lanes: Lanes, lane: u64, size: u64) -> String {
    let address = format!("%address.{lane}");
    match lanes.places {
        Places::Packed(_) if lane > 0 => format!("{address} = add i64 %address.{0}, %bytes.{0}\n", lane - 1),
        Places::Packed(_) | Places::Consecutive(_) => format!("{address} = add i64 %first, {}\n", lane * size),
        Places::Each(_) => format!("{address} = extractelement <{} x i64> %first, i32 {lane}\n", lanes.count),
        Places::Indexed { indices, scale, .. } => {
            let bits = Shape::of(indices, instruction).element_bits;
            format!(
                "%index.{lane} = extractelement {} %indices, i32 {lane}
                 %wide.{lane} = {} i{bits} %index.{lane} to i64
                 %offset.{lane} = mul i64 %wide.{lane}, {scale}
                 {address} = add i64 %first, %offset.{lane}\n",
                indices.type_of().text(),
                conversion("sext", bits)
            )
        }
    }
}
