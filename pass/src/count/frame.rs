//! The code that a function runs to find its slots, add to them, and keep track of its callers.

use super::snippets::Snippets;
use crate::llvm::Value;
use cere_count::abi::{CONTEXT_OFFSET, Hook};
use cere_count::options::Features;
use cere_count::table::FunctionId;

/// The words that a function's first instructions work out.
#[derive(Clone, Copy)]
pub struct Frame {
    pub slots: Value,
    /// Only where an option needs them.
    pub thread: Option<Value>,
    pub view: Option<Value>,
    /// The caller's context, and this call's.
    pub contexts: Option<(Value, Value)>,
}

/// The first slot, where sets of bytes are kept.
pub const VIEW_SLOTS: u32 = 1;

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

const ATTACHMENT: &str = "%place = call ptr @llvm.threadlocal.address.p0(ptr @__cere_count_attachment_1)\n";

fn context_field() -> String {
    word_at("field", "%thread", CONTEXT_OFFSET / 8)
}

impl Frame {
    pub fn open(code: &mut Snippets, before: Value, features: Features, id: FunctionId, slots: (u32, u32)) -> Self {
        let mut put = |arguments: &[(&str, Value)], body: &str| code.insert(before, arguments, body);
        let [first_slot, slot_count] = [slots.0, slots.1].map(|number| before.word(number.into()));
        let distance =
            put(&[], &(ATTACHMENT.to_owned() + &load_filled("call preserve_mostcc void @cere.count.attach()")));
        let calls_hooks = features.call_stack
            || features.unique_bytes
            || features.reuse()
            || features.strides
            || features.blocks_per_line.is_some();
        let thread = calls_hooks.then(|| {
            put(
                &[],
                &format!("{ATTACHMENT}%field = getelementptr i64, ptr %place, i64 1\n%result = load i64, ptr %field"),
            )
        });
        let in_section =
            "%own = getelementptr i64, ptr @cere.count.slots, i64 %first\n%home = ptrtoint ptr %own to i64\n";

        let (slots, contexts) = match thread.filter(|_| features.call_stack) {
            None => {
                let body = format!("{in_section}%result = add i64 %home, %distance");
                (put(&[("first", first_slot), ("distance", distance)], &body), None)
            }
            Some(thread) => {
                let current = context_field() + "%result = load i64, ptr %field";
                let caller = put(&[("thread", thread)], &current);
                let enter = call_hook("enter", Hook::Enter, ["%home", "%count", "%id"]);
                let arguments =
                    [("thread", thread), ("first", first_slot), ("count", slot_count), ("id", before.word(id.0))];
                let own = put(&arguments, &format!("{in_section}{enter}{current}"));
                let slots = put(&[("own", own)], &(word_at("field", "%own", 0) + "%result = load i64, ptr %field"));
                (slots, Some((caller, own)))
            }
        };
        let view = features.sets_of_bytes().then(|| {
            let fill = call_hook_rarely(Hook::View, ["%slots", "%id", if features.call_stack { "1" } else { "0" }]);
            let id = before.word(if features.by_func { id.0 } else { 0 });
            put(&[("slots", slots), ("id", id)], &(word_at("place", "%slots", 0) + &load_filled(&fill)))
        });
        Self { slots, thread, view, contexts }
    }

    fn on_slot(self, code: &mut Snippets, before: Value, slot: u32, other: (&str, Value), body: &str) {
        let arguments = [("slots", self.slots), ("slot", before.word(slot.into())), other];
        code.insert(before, &arguments, &(word_at("place", "%slots", "%slot") + body));
    }

    pub fn add(self, code: &mut Snippets, before: Value, slot: u32, more: Value) {
        let body = "%old = load i64, ptr %place\n%new = add i64 %old, %more\nstore i64 %new, ptr %place";
        self.on_slot(code, before, slot, ("more", more), body);
    }

    pub fn copy_to(self, code: &mut Snippets, before: Value, slot: u32, copy: Value) {
        self.on_slot(code, before, slot, ("copy", copy), "%old = load i64, ptr %place\nstore i64 %old, ptr %copy");
    }

    /// A turn of a loop then need not wait for the last turn's store. The slot is still written each time, so the count
    /// is right whenever the program ends.
    pub fn step_with(self, code: &mut Snippets, before: Value, slot: u32, copy: Value) {
        let body =
            "%old = load i64, ptr %copy\n%new = add i64 %old, 1\nstore i64 %new, ptr %copy\nstore i64 %new, ptr %place";
        self.on_slot(code, before, slot, ("copy", copy), body);
    }

    pub fn set_context(self, code: &mut Snippets, before: Value, context: Value) {
        if let Some(thread) = self.thread {
            code.insert(
                before,
                &[("thread", thread), ("context", context)],
                &(context_field() + "store i64 %context, ptr %field"),
            );
        }
    }
}
