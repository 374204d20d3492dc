//! Numbers the call paths of `-bf-call-stack`, and follows each thread along them.

use crate::memory::{List, Words};
use cere_count::table::FunctionId;
use cere_count::tally::CallPath;
use std::collections::BTreeMap;

/// The number of what a row of the report is about: a call path, or without `-bf-call-stack` a function. All threads
/// share these numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope(usize);

impl Scope {
    /// This is also the caller of every path's outermost function.
    pub const WHOLE_PROGRAM: Self = Self(usize::MAX);
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ScopeDefinition {
    caller: Scope,
    function: FunctionId,
}

pub struct Scopes {
    definitions: Vec<ScopeDefinition>,
    numbers: BTreeMap<ScopeDefinition, Scope>,
}

impl Scopes {
    pub const fn new() -> Self {
        Self { definitions: Vec::new(), numbers: BTreeMap::new() }
    }

    pub fn find_or_add(&mut self, caller: Scope, function: FunctionId) -> Scope {
        let definition = ScopeDefinition { caller, function };
        *self.numbers.entry(definition).or_insert_with(|| {
            self.definitions.push(definition);
            Scope(self.definitions.len() - 1)
        })
    }

    pub fn path(&self, mut scope: Scope) -> CallPath {
        let mut path = CallPath::new();
        while let Some(definition) = self.definitions.get(scope.0) {
            path.push(definition.function);
            scope = definition.caller;
        }
        path
    }
}

/// One copy of a function's code. An inline function can have a copy in each object.
#[derive(Clone, Copy, PartialEq)]
pub struct FunctionCopy {
    /// The address of its slots in their section.
    pub slots: usize,
    pub slot_count: usize,
    pub function: FunctionId,
}

/// A call path in one thread. A thread's contexts form a tree, which only grows.
#[repr(C)]
pub struct Context {
    /// The address of the slots that the path's last function counts in. Instrumented code reads this.
    first_slot: usize,
    pub scope: Scope,
    /// Only the root has none.
    last_call: Option<Call>,
    callees: List<Callee>,
}

#[derive(Clone, Copy)]
struct Call {
    function: FunctionCopy,
    caller: &'static Context,
}

struct Callee {
    function: FunctionCopy,
    context: &'static Context,
}

impl Context {
    fn leak(slots: Words, scope: Scope, last_call: Option<Call>) -> &'static Self {
        Box::leak(Box::new(Self { first_slot: slots.as_ptr() as usize, scope, last_call, callees: List::default() }))
    }

    pub fn leak_root() -> &'static Self {
        Self::leak(&[], Scope::WHOLE_PROGRAM, None)
    }

    /// Returns the context of a call from this one. If that path is new, `add_path` must give its slots and its scope.
    #[inline]
    pub fn enter(&'static self, function: FunctionCopy, add_path: impl Fn() -> (Words, Scope)) -> &'static Self {
        let make = || {
            // A recursive call goes back to the path on which the function first appeared.
            let context = self.earlier_call_of(function).unwrap_or_else(|| {
                let (slots, scope) = add_path();
                Self::leak(slots, scope, Some(Call { function, caller: self }))
            });
            Callee { function, context }
        };
        self.callees.find_or_add(|callee| callee.function == function, make).context
    }

    fn earlier_call_of(&'static self, function: FunctionCopy) -> Option<&'static Self> {
        let mut context = self;
        loop {
            let call = context.last_call?;
            if call.function == function {
                return Some(context);
            }
            context = call.caller;
        }
    }
}
