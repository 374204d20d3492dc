//! Decides whether a jump to a probe can replace a function's first instructions.
//!
//! The probe takes the return address off the stack, and lends `rbx` to the function for the time of the call. So the code must be
//! entered as a function is, must give `rbx` back, must not read that address, and must not be entered in the bytes that the jump overwrites.

use crate::Elf;
use crate::table::{Function, FunctionTable, unwinding_table};
use cere_instructions::x86_64::entry::{self, BranchKind, Immovable, MovedEntry, StackRead};
use gimli::{CfaRule, RegisterRule, UnwindSection, X86_64};
use object::{Object, ObjectSection, SectionKind};
use std::collections::{BTreeMap, BTreeSet};

/// A function's first instructions, as they are and as they can stand elsewhere.
#[derive(Debug)]
pub struct Entry {
    pub original: Vec<u8>,
    pub moved: MovedEntry,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has no unwinding table and is not exported, so nothing shows how it is called")]
    NoUnwindingTable,
    #[error("it is not entered by a call: it starts a thread, or is a part of another function")]
    NotCalled,
    #[error("it does not keep to the usual calling convention")]
    OtherConvention,
    #[error("it reads its own return address, which a probe would change")]
    ReadsReturnAddress,
    #[error("a branch leads into its first five bytes, which the jump to a probe would overwrite")]
    BranchIntoEntry,
    #[error("it ends or jumps away within five bytes, so a jump to a probe has no room")]
    NoRoom,
    #[error("a call is among its first five bytes, and cannot be moved to make room for a probe")]
    CallInEntry,
    #[error("an instruction in its first five bytes cannot be moved to make room for a probe")]
    OtherInstruction,
}

/// A branch to one of the bytes that the jump would take.
struct Arrival {
    /// The start of the function that branches.
    from: u64,
    target: u64,
    kind: BranchKind,
}

/// The file's machine code, by the address of each section.
struct Code<'a>(BTreeMap<u64, &'a [u8]>);

impl<'a> Code<'a> {
    fn of_file(elf: &Elf<'a>) -> Self {
        let sections = elf.sections().filter(|section| section.kind() == SectionKind::Text);
        Self(sections.filter_map(|section| Some((section.address(), section.data().ok()?))).collect())
    }

    fn between(&self, start: u64, end: u64) -> &'a [u8] {
        let Some((&address, bytes)) = self.0.range(..=start).next_back() else { return &[] };
        bytes.get((start - address) as usize..end.saturating_sub(address) as usize).unwrap_or_default()
    }
}

impl Entry {
    fn of(function: &Function, code: &[u8], arrivals: &[Arrival]) -> Result<Self, Obstacle> {
        let moved = entry::move_entry(code, function.start).map_err(|immovable| match immovable {
            Immovable::NoRoom => Obstacle::NoRoom,
            Immovable::Instruction => Obstacle::OtherInstruction,
        })?;
        if arrivals.iter().any(|arrival| arrival.target != function.start) {
            return Err(Obstacle::BranchIntoEntry);
        }
        Ok(Self { original: code[..moved.original_bytes].into(), moved })
    }
}

impl FunctionTable {
    /// Returns the address of the call that returns to `return_address`, and what leads from there to its target. Only a call that
    /// names its target has that.
    pub fn call_before(&self, return_address: u64) -> Option<(u64, Entry)> {
        let start = return_address.checked_sub(entry::NEAR_CALL_BYTES as u64)?;
        let original = Code::of_file(&Elf::parse(&self.file).ok()?).between(start, return_address);
        Some((start, Entry { original: original.into(), moved: entry::call_as_jump(original, start)? }))
    }

    /// Returns the entry of each function that has room for a plain jump to other code. That asks less than a probe does.
    pub fn movable_entries(&self) -> BTreeMap<u64, Entry> {
        let Ok(elf) = Elf::parse(&self.file) else { return BTreeMap::new() };
        let code = Code::of_file(&elf);
        let arrivals = self.arrivals(&code, &self.by_start.keys().copied().collect());
        let entry = |function: &Function| {
            let arrivals = arrivals.get(&function.start).map_or(&[][..], Vec::as_slice);
            Some((function.start, Entry::of(function, code.between(function.start, function.end), arrivals).ok()?))
        };
        self.by_start.values().filter_map(entry).collect()
    }

    /// Judges the functions that have these `starts`. That takes one pass over all of the file's code.
    pub fn entries(&self, starts: &BTreeSet<u64>) -> BTreeMap<u64, Result<Entry, Obstacle>> {
        let Ok(elf) = Elf::parse(&self.file) else { return BTreeMap::new() };
        let code = Code::of_file(&elf);
        let arrivals = self.arrivals(&code, starts);
        let judge = |function: &Function| {
            let arrivals = arrivals.get(&function.start).map_or(&[][..], Vec::as_slice);
            self.entry(&elf, function, code.between(function.start, function.end), arrivals)
        };
        starts.iter().filter_map(|start| Some((*start, judge(self.by_start.get(start)?)))).collect()
    }

    fn arrivals(&self, code: &Code, starts: &BTreeSet<u64>) -> BTreeMap<u64, Vec<Arrival>> {
        let mut arrivals = BTreeMap::<u64, Vec<Arrival>>::new();
        // A label in assembly counts as a function to the end of its section, so each is read only as far as the next.
        let next_starts = self.by_start.keys().skip(1).chain([&u64::MAX]);
        for (function, &next) in self.by_start.values().zip(next_starts) {
            let from = function.start;
            for (target, kind) in entry::branches(code.between(from, function.end.min(next)), from) {
                for &start in starts.range(target.saturating_sub(entry::NEAR_JUMP_BYTES as u64 - 1)..=target) {
                    arrivals.entry(start).or_default().push(Arrival { from, target, kind });
                }
            }
        }
        arrivals
    }

    fn entry(&self, elf: &Elf, function: &Function, code: &[u8], arrivals: &[Arrival]) -> Result<Entry, Obstacle> {
        // Kernels in assembly often have no table. One that any other file may call has to keep to the convention.
        let usual =
            function.is_exported.then_some(Frame { starts_as_called: true, saves_rbx: true, tops: BTreeMap::new() });
        let frame = Frame::of(elf, function).or(usual).ok_or(Obstacle::NoUnwindingTable)?;
        if !frame.starts_as_called || self.is_part_of_another(function, code, arrivals) {
            return Err(Obstacle::NotCalled);
        }
        if !frame.saves_rbx && entry::uses_rbx(code) {
            return Err(Obstacle::OtherConvention);
        }
        if entry::stack_reads(code, function.start).any(|read| frame.is_return_address(&read)) {
            return Err(Obstacle::ReadsReturnAddress);
        }
        let entry = Entry::of(function, code, arrivals)?;
        if entry.moved.has_call { Err(Obstacle::CallInEntry) } else { Ok(entry) }
    }

    /// gcc gives a function's unlikely code an unwinding entry of its own. If the function has no frame, only the branches between the
    /// two tell that from a tail call.
    fn is_part_of_another(&self, function: &Function, code: &[u8], arrivals: &[Arrival]) -> bool {
        let from_outside =
            || arrivals.iter().filter(|arrival| arrival.target == function.start && arrival.from != function.start);
        let leads_back_into = |other: u64| {
            let is_inside = |target| target != other && self.function_at(target).is_some_and(|at| at.start == other);
            entry::branches(code, function.start).any(|(target, _)| is_inside(target))
        };
        from_outside().all(|arrival| arrival.kind != BranchKind::Call)
            && from_outside().any(|arrival| arrival.kind == BranchKind::Conditional || leads_back_into(arrival.from))
    }
}

/// What the unwinding table says of a function.
struct Frame {
    /// At its first instruction, the stack holds only a return address.
    starts_as_called: bool,
    saves_rbx: bool,
    /// From each of these instructions on, the rule gives the address just above the return address.
    tops: BTreeMap<u64, CfaRule<usize>>,
}

impl Frame {
    fn of(elf: &Elf, function: &Function) -> Option<Self> {
        let (frames, bases) = unwinding_table(elf)?;
        let offset = gimli::EhFrameOffset(function.unwinding_entry?);
        let entry = frames.fde_from_offset(&bases, offset, gimli::EhFrame::cie_from_offset).ok()?;
        let mut context = gimli::UnwindContext::new();
        let mut rows = entry.rows(&frames, &bases, &mut context).ok()?;
        let first = rows.next_row().ok()??;
        let starts_as_called = *first.cfa() == CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }
            && first.registers().eq([&(X86_64::RA, RegisterRule::Offset(-8))]);
        let mut tops = BTreeMap::from([(first.start_address(), first.cfa().clone())]);
        let mut saves_rbx = false;
        while let Some(row) = rows.next_row().ok()? {
            tops.insert(row.start_address(), row.cfa().clone());
            saves_rbx |= row.registers().any(|(register, _)| *register == X86_64::RBX);
        }
        Some(Self { starts_as_called, saves_rbx, tops })
    }

    fn is_return_address(&self, read: &StackRead) -> bool {
        let register = if read.is_from_frame_pointer { X86_64::RBP } else { X86_64::RSP };
        let just_above = CfaRule::RegisterAndOffset { register, offset: read.distance + 8 };
        self.tops.range(..=read.instruction).next_back().is_some_and(|(_, top)| *top == just_above)
    }
}
