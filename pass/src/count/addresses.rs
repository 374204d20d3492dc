//! The code before an access: how many of its lanes are active, and the probes that follow its addresses.

use super::access::{Access, Extent, Places};
use super::frame::{Frame, call_hook, call_hook_rarely, word_at};
use super::snippets::Snippets;
use crate::llvm::Value;
use cere_count::abi::{CACHE_ENTRIES, CACHE_ENTRY_BYTES, CHUNK_BITS, Hook, PLANES, TALLY_CACHES_OFFSET};
use cere_count::cost::Direction;
use cere_count::options::Features;
use std::collections::HashSet;

/// Wider accesses go to the runtime every time.
const MAX_INLINE_BYTES: u64 = 64;

/// Defines `%active`, a vector of `lanes` booleans, from `%mask`.
fn active_lanes(instruction: Value, mask: Value, lanes: u64) -> String {
    let shape = instruction.shape_of(mask);
    let (integers, all) = (format!("<{} x i{}>", shape.lanes, shape.element_bits), shape.lanes);
    let first: Vec<_> = (0..lanes).map(|lane| format!("i32 {lane}")).collect();
    format!(
        "%signed = bitcast {} %mask to {integers}
         %tops = icmp slt {integers} %signed, zeroinitializer
         %active = shufflevector <{all} x i1> %tops, <{all} x i1> poison, <{lanes} x i32> <{}>\n",
        mask.type_as_text(),
        first.join(", ")
    )
}

/// The bytes that a masked access moves.
pub fn active_bytes(code: &mut Snippets, instruction: Value, access: Access) -> Option<Value> {
    let Extent::Masked { mask, lanes, .. } = access.extent else { return None };
    let body = format!(
        "{}%bits = bitcast <{lanes} x i1> %active to i{lanes}
         %ones = call i{lanes} @llvm.ctpop.i{lanes}(i{lanes} %bits)
         %count = {} i{lanes} %ones to i64
         %result = mul i64 %count, {}",
        active_lanes(instruction, mask, lanes),
        conversion("zext", lanes),
        access.lane_bytes()
    );
    Some(code.insert(instruction, &[("mask", mask)], &body))
}

/// The instruction that makes a word of an integer.
fn conversion(widening: &'static str, bits: u64) -> &'static str {
    match bits {
        ..64 => widening,
        64 => "bitcast",
        _ => "trunc",
    }
}

pub fn as_word(code: &mut Snippets, before: Value, integer: Value) -> Value {
    let bits = before.shape_of(integer).element_bits;
    code.insert(
        before,
        &[("integer", integer)],
        &format!("%result = {} i{bits} %integer to i64", conversion("zext", bits)),
    )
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

/// Calls the runtime only if some byte is new.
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

/// The probes of one segment.
pub struct Probes {
    frame: Frame,
    features: Features,
    /// Pointers and sizes that are in the set already.
    marked: HashSet<(Value, u64)>,
}

impl Probes {
    pub fn new(frame: Frame, features: Features) -> Self {
        Self { frame, features, marked: HashSet::new() }
    }

    fn reuses(&self, access: Access) -> usize {
        let Features { reuse_of_loads, reuse_of_stores, .. } = self.features;
        access
            .moves()
            .iter()
            .filter(|&&one| if one == Direction::Load { reuse_of_loads } else { reuse_of_stores })
            .count()
    }

    fn tallies(&self, access: Access) -> usize {
        if self.features.footprint { access.moves().len() } else { 0 }
    }

    pub fn follow(&mut self, code: &mut Snippets, instruction: Value, access: Access, stride_slot: Option<u32>) {
        let (Some(thread), bytes @ 1..) = (self.frame.thread, access.shape.bytes) else { return };
        let (pointer, alignment) = match access.extent {
            Extent::Whole { pointer, alignment } => (pointer, alignment),
            Extent::Masked { mask, lanes, places } => {
                return self.follow_lanes(code, instruction, access, (thread, mask), lanes, places);
            }
        };
        let mut put = |others: &[(&str, Value)], body: &str| {
            let body = format!("%address = ptrtoint {} %pointer to i64\n{body}", pointer.type_as_text());
            code.insert(instruction, &[&[("pointer", pointer), ("thread", thread)], others].concat(), &body);
        };
        let (unit, size) = (1 << (alignment | bytes).trailing_zeros().min(PLANES as u32 - 1), bytes.to_string());
        if let Some(view) = self.frame.view.filter(|_| self.marked.insert((pointer, bytes))) {
            put(&[("view", view)], &mark(bytes, unit));
        }
        (0..self.tallies(access)).for_each(|_| put(&[], &tally(bytes, unit)));
        (0..self.reuses(access)).for_each(|_| put(&[], &call_hook("reuse", Hook::Reuse, ["%address", &size, "0"])));
        if let Some(slot) = stride_slot {
            let hook = call_hook("stride", Hook::Stride, ["%address", &size, "%bins"]);
            let offset = instruction.word(8 * u64::from(slot));
            put(
                &[("slots", self.frame.slots), ("offset", offset)],
                &format!("%bins = add i64 %slots, %offset\n{hook}"),
            );
        }
    }

    /// Each lane goes to the runtime, with a size of zero if it is off.
    fn follow_lanes(
        &self,
        code: &mut Snippets,
        instruction: Value,
        access: Access,
        (thread, mask): (Value, Value),
        lanes: u64,
        places: Places,
    ) {
        let widest = (PLANES - 1).to_string();
        let hooks: Vec<_> = (self.frame.view.map(|_| (Hook::Mark, "%view")).into_iter())
            .chain(std::iter::repeat_n((Hook::Tally, &*widest), self.tallies(access)))
            .chain(std::iter::repeat_n((Hook::Reuse, "0"), self.reuses(access)))
            .collect();
        if hooks.is_empty() {
            return;
        }
        let (Places::Consecutive(base) | Places::Packed(base) | Places::Each(base) | Places::Indexed { base, .. }) =
            places;
        let mut arguments = vec![("thread", thread), ("mask", mask), ("base", base)];
        arguments.extend(self.frame.view.map(|view| ("view", view)));
        let (size, mut body) = (access.lane_bytes(), active_lanes(instruction, mask, lanes));
        let words = if matches!(places, Places::Each(_)) { format!("<{lanes} x i64>") } else { "i64".into() };
        body += &format!("%first = ptrtoint {} %base to {words}\n", base.type_as_text());
        if let Places::Indexed { indices, .. } = places {
            arguments.push(("indices", indices));
        }
        for lane in 0..lanes {
            let (address, bytes) = (format!("%address.{lane}"), format!("%bytes.{lane}"));
            body += &match places {
                Places::Packed(_) if lane > 0 => format!("{address} = add i64 %address.{0}, %bytes.{0}\n", lane - 1),
                Places::Packed(_) | Places::Consecutive(_) => format!("{address} = add i64 %first, {}\n", lane * size),
                Places::Each(_) => format!("{address} = extractelement {words} %first, i32 {lane}\n"),
                Places::Indexed { indices, scale, .. } => {
                    let bits = instruction.shape_of(indices).element_bits;
                    format!(
                        "%index.{lane} = extractelement {} %indices, i32 {lane}
                         %wide.{lane} = {} i{bits} %index.{lane} to i64
                         %offset.{lane} = mul i64 %wide.{lane}, {scale}
                         {address} = add i64 %first, %offset.{lane}\n",
                        indices.type_as_text(),
                        conversion("sext", bits)
                    )
                }
            };
            body += &format!(
                "%is_on.{lane} = extractelement <{lanes} x i1> %active, i32 {lane}
                 {bytes} = select i1 %is_on.{lane}, i64 {size}, i64 0\n"
            );
            for (number, &(hook, third)) in hooks.iter().enumerate() {
                body += &call_hook(&format!("call.{lane}.{number}"), hook, [&address, &bytes, third]);
            }
        }
        code.insert(instruction, &arguments, &body);
    }
}
