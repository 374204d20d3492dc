//! The code before an access that counts its stride. It calls no hook, so it also runs on a codelet.

use crate::frame::{Frame, word_at};
use crate::snippets::Snippets;
use cere_count::abi::{NO_STRIDE, STRIDE_BINS};
use cere_llvm::Value;

const OTHER: usize = STRIDE_BINS - 2;
const BACKWARD: usize = STRIDE_BINS - 1;
const LAST_ADDRESS: usize = STRIDE_BINS;
/// The longest stride that has a bin of its own.
const LONGEST: u64 = 1 << (OTHER - 2);

/// Counts an access of so many `bytes` in the slots from `first_slot` on. Returns its bin, or [`NO_STRIDE`] for the first access.
pub fn count(
    snippets: &mut Snippets,
    before: Value,
    frame: Frame,
    first_slot: u32,
    pointer: Value,
    bytes: u64,
) -> Value {
    let add = |name: &str, bin: &str, condition: &str| {
        format!(
            "%{name} = getelementptr i64, ptr %bins, i64 {bin}
             %{name}.old = load i64, ptr %{name}
             %{name}.more = zext i1 {condition} to i64
             %{name}.new = add i64 %{name}.old, %{name}.more
             store i64 %{name}.new, ptr %{name}"
        )
    };
    let body = format!(
        "{}%address = ptrtoint {} %pointer to i64
         %place = getelementptr i64, ptr %bins, i64 {LAST_ADDRESS}
         %last = load i64, ptr %place
         store i64 %address, ptr %place
         %has_stride = icmp ne i64 %last, 0
         %is_backward = icmp ult i64 %address, %last
         %difference = sub i64 %address, %last
         %distance = call i64 @llvm.abs.i64(i64 %difference, i1 false)
         %steps = udiv i64 %distance, {bytes}
         %rest = urem i64 %distance, {bytes}
         %fewer = add i64 %steps, -1
         %further_bits = and i64 %steps, %fewer
         %oddness = or i64 %further_bits, %rest
         %is_even = icmp eq i64 %oddness, 0
         %is_short = icmp ule i64 %steps, {LONGEST}
         %has_bin = and i1 %is_even, %is_short
         %zeros = call i64 @llvm.ctlz.i64(i64 %steps, i1 false)
         %width = sub i64 64, %zeros
         %bin = select i1 %has_bin, i64 %width, i64 {OTHER}
         {}
         {}
         %result = select i1 %has_stride, i64 %bin, i64 {NO_STRIDE}",
        word_at("bins", "%slots", "%first"),
        pointer.type_of().text(),
        add("own", "%bin", "%has_stride"),
        add("backward", &BACKWARD.to_string(), "%is_backward"),
    );
    let arguments = [("slots", frame.slots), ("first", snippets.word(first_slot.into())), ("pointer", pointer)];
    snippets.insert(before, &arguments, &body)
}
