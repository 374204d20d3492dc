//! The code that a function runs to find its slots, add to them, and keep track of its callers.
//!
//! A slot is one 64-bit counter. Each thread has its own copy of all slots, at a fixed distance from the section that
//! holds the originals. With `-bf-call-stack`, a function has a set of slots for each calling context instead.

use crate::snippets::Snippets;
use cere_count::abi::{CONTEXT_OFFSET, Hook};
use cere_count::options::Features;
use cere_count::table::FunctionId;
use cere_llvm::Value;

/// Where sets of bytes are kept, a function's first slot leads to its set.
pub const VIEW_SLOTS: u32 = 1;

/// Defines `%place` as the address of this thread's attachment to the runtime.
const ATTACHMENT: &str = "%place = call ptr @llvm.threadlocal.address.p0(ptr @__cere_count_attachment_2)\n";
/// Defines `%home` as the address of slot `%first` in the section.
const HOME: &str = "%own = getelementptr i64, ptr @cere.count.slots, i64 %first\n%home = ptrtoint ptr %own to i64\n";

/// The words that a function's first instructions work out. Each optional one is there only if an option needs it.
#[derive(Clone, Copy)]
pub struct Frame {
    /// The address of this call's slots.
    pub slots: Value,
    /// The runtime's record of this thread, which starts with the hooks.
    pub thread: Option<Value>,
    /// The set of the bytes that the function has touched.
    pub view: Option<Value>,
    pub contexts: Option<Contexts>,
}

#[derive(Clone, Copy)]
pub struct Contexts {
    pub caller: Value,
    pub own: Value,
}

/// Where a function's slots lie among its unit's.
#[derive(Clone, Copy)]
pub struct SlotRange {
    pub first: u32,
    pub count: u32,
}

/// Defines `%{name}` as the address of word `index` from the integer `base`.
pub fn word_at(name: &str, base: &str, index: impl std::fmt::Display) -> String {
    format!("%{name}.base = inttoptr i64 {base} to ptr\n%{name} = getelementptr i64, ptr %{name}.base, i64 {index}\n")
}

/// Calls a hook of `%thread`, for code that does so every time. `name` is for its temporaries.
pub fn call_hook(name: &str, hook: Hook, [first, second, third]: [&str; 3]) -> String {
    let entry = word_at(&format!("{name}.entry"), "%thread", hook as usize);
    format!(
        "{entry}%{name}.hook = load ptr, ptr %{name}.entry
         call void %{name}.hook(ptr %{name}.entry.base, i64 {first}, i64 {second}, i64 {third}) nounwind\n"
    )
}

/// Calls a hook in a way that saves the registers itself, so that the usual path around the call need not.
pub fn call_hook_rarely(hook: Hook, [first, second, third]: [&str; 3]) -> String {
    format!(
        "call preserve_mostcc void @cere.count.rarely(i64 {}, i64 {first}, i64 {second}, i64 {third})",
        hook as usize
    )
}

/// Makes `%result` the word at `%place`, once `fill` has seen to it that it is not zero.
fn load_filled(fill: &str) -> String {
    format!(
        "%known = load i64, ptr %place
         %is_filled = icmp ne i64 %known, 0
         br i1 %is_filled, label %done, label %fill, !prof !0
         fill:
         {fill}
         %fresh = load i64, ptr %place
         br label %done
         done:
         %result = phi i64 [%known, %start], [%fresh, %fill]"
    )
}

/// Defines `%field` as the address of the thread's current context.
fn context_field() -> String {
    word_at("field", "%thread", CONTEXT_OFFSET / 8)
}

fn calls_hooks(features: Features) -> bool {
    features.call_stack
        || features.unique_bytes
        || features.reuse()
        || features.data_structs
        || features.cache.is_some()
        || features.blocks_per_line.is_some()
}

/// Tells the runtime of the call, and gets the context that it makes for it.
fn enter_context(snippets: &mut Snippets, before: Value, thread: Value, id: FunctionId, range: SlotRange) -> Contexts {
    let current = context_field() + "%result = load i64, ptr %field";
    let caller = snippets.insert(before, &[("thread", thread)], &current);
    let enter = call_hook("enter", Hook::Enter, ["%home", "%count", "%id"]);
    let arguments = [
        ("thread", thread),
        ("first", snippets.word(range.first.into())),
        ("count", snippets.word(range.count.into())),
        ("id", snippets.word(id.0)),
    ];
    Contexts { caller, own: snippets.insert(before, &arguments, &format!("{HOME}{enter}{current}")) }
}

impl Frame {
    /// Adds the function's first instructions.
    pub fn open(snippets: &mut Snippets, before: Value, features: Features, id: FunctionId, range: SlotRange) -> Self {
        let attach = ATTACHMENT.to_owned() + &load_filled("call preserve_mostcc void @cere.count.attach()");
        let distance = snippets.insert(before, &[], &attach);
        let thread = calls_hooks(features).then(|| {
            let body =
                format!("{ATTACHMENT}%field = getelementptr i64, ptr %place, i64 1\n%result = load i64, ptr %field");
            snippets.insert(before, &[], &body)
        });
        let contexts = match thread {
            Some(thread) if features.call_stack => Some(enter_context(snippets, before, thread, id, range)),
            _ => None,
        };
        let slots = match contexts {
            Some(Contexts { own, .. }) => {
                let body = word_at("field", "%own", 0) + "%result = load i64, ptr %field";
                snippets.insert(before, &[("own", own)], &body)
            }
            None => {
                let arguments = [("first", snippets.word(range.first.into())), ("distance", distance)];
                snippets.insert(before, &arguments, &format!("{HOME}%result = add i64 %home, %distance"))
            }
        };
        let view = features.sets_of_bytes().then(|| {
            let fill = call_hook_rarely(Hook::View, ["%slots", "%id", if features.call_stack { "1" } else { "0" }]);
            let id = snippets.word(if features.by_func { id.0 } else { 0 });
            let body = word_at("place", "%slots", 0) + &load_filled(&fill);
            snippets.insert(before, &[("slots", slots), ("id", id)], &body)
        });
        Self { slots, thread, view, contexts }
    }

    /// `body` knows the slot's address as `%place`.
    fn on_slot(self, snippets: &mut Snippets, before: Value, slot: u32, other: (&str, Value), body: &str) {
        let arguments = [("slots", self.slots), ("slot", snippets.word(slot.into())), other];
        snippets.insert(before, &arguments, &(word_at("place", "%slots", "%slot") + body));
    }

    pub fn add(self, snippets: &mut Snippets, before: Value, slot: u32, more: Value) {
        let body = "%old = load i64, ptr %place\n%new = add i64 %old, %more\nstore i64 %new, ptr %place";
        self.on_slot(snippets, before, slot, ("more", more), body);
    }

    /// Copies a slot into the variable `copy`.
    pub fn copy_to(self, snippets: &mut Snippets, before: Value, slot: u32, copy: Value) {
        self.on_slot(snippets, before, slot, ("copy", copy), "%old = load i64, ptr %place\nstore i64 %old, ptr %copy");
    }

    /// Adds one to a slot by way of its copy, so that a turn of a loop need not wait for the last turn's store. The slot
    /// is still written each time, so the count is right whenever the program ends.
    pub fn step_with(self, snippets: &mut Snippets, before: Value, slot: u32, copy: Value) {
        let body =
            "%old = load i64, ptr %copy\n%new = add i64 %old, 1\nstore i64 %new, ptr %copy\nstore i64 %new, ptr %place";
        self.on_slot(snippets, before, slot, ("copy", copy), body);
    }

    pub fn set_context(self, snippets: &mut Snippets, before: Value, context: Value) {
        if let Some(thread) = self.thread {
            let body = context_field() + "store i64 %context, ptr %field";
            snippets.insert(before, &[("thread", thread), ("context", context)], &body);
        }
    }
}
