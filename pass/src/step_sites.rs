//! Finds the steps of a captured unit again in a replacement, whose source may have been edited.
//!
//! The code around a step is always the captured one. It packs the step's arguments into a frame, so a replacement must find both
//! the region that stands where the old one did, and the place in the old frame of each value that this region needs.

use crate::frame;
use crate::outline::Body;
use crate::sites::Found;
use cere_dumps_format::region::{Kind, digest};
use cere_dumps_format::unit::{FrameField, StepFacts, UnitFacts};
use cere_llvm::{Function, Opcode, Value};

/// A value's identity covers the instructions that compute it, this many deep.
const IDENTITY_DEPTH: u32 = 3;

fn depth_of(found: &Found, all: &[Found]) -> usize {
    let of_function = || all.iter().filter(|other| other.function == found.function);
    let parent = |inner: &&Found| of_function().find(|outer| Some(outer.id()) == inner.site.parent);
    std::iter::successors(Some(found), parent).count() - 1
}

fn alike(all: &[Found], function: Function, kind: Kind, depth: usize) -> Vec<&Found> {
    let of_kind = all.iter().filter(|found| found.function == function && found.site.place.kind == kind);
    of_kind.filter(|found| depth_of(found, all) == depth).collect()
}

/// Says where a site stands among `all` of its unit. The frame is known only once it has been outlined.
pub fn describe(found: &Found, all: &[Found]) -> StepFacts {
    let place = &found.site.place;
    let depth = depth_of(found, all);
    let siblings = alike(all, found.function, place.kind, depth);
    StepFacts {
        region: found.id(),
        function: place.function.clone(),
        kind: place.kind,
        depth,
        position: (siblings.iter().take_while(|other| other.id() != found.id()).count(), siblings.len()),
        function_line: found.function.scope().map_or(0, |scope| scope.line()),
        lines: (place.line, found.site.end_line),
        frame: Vec::new(),
        parameters: Vec::new(),
        is_guess: false,
    }
}

/// Returns the site that stands for a captured step, and whether that is a guess.
pub fn find_again<'a>(step: &StepFacts, captured: &UnitFacts, all: &'a [Found]) -> Option<(&'a Found, bool)> {
    let functions = || all.iter().filter(|found| found.site.place.kind == Kind::Function);
    let is_new = |found: &&Found| !captured.function_names.contains(&digest(found.site.place.function.as_bytes()));
    let fits =
        |found: &&Found| step.kind != Kind::Function || offsets(step, &frame_of_function(found.function)).is_some();
    let (host, is_guess) = match functions().find(|found| found.site.place.function == step.function) {
        Some(same) => (same, false),
        None => {
            let renamed: Vec<_> = functions().filter(is_new).filter(fits).collect();
            // A new helper may have the same parameters, but then the step calls it.
            let calls = |caller: &Found, callee: &Found| {
                caller.function != callee.function
                    && caller.function.instructions().any(|call| call.callee() == Some(callee.function))
            };
            let outermost = renamed.iter().filter(|found| !renamed.iter().any(|other| calls(other, found)));
            (*outermost.min_by_key(|found| found.site.place.line.abs_diff(step.function_line))?, true)
        }
    };
    let siblings = alike(all, host.function, step.kind, step.depth);
    let (position, count) = step.position;
    if siblings.len() == count {
        return Some((siblings[position], is_guess));
    }
    let expected_line = (host.site.place.line + step.lines.0).saturating_sub(step.function_line);
    Some((siblings.into_iter().min_by_key(|found| found.site.place.line.abs_diff(expected_line))?, true))
}

/// Returns a hash of how a value is computed.
fn derivation(value: Value, host: Function, depth: u32) -> u64 {
    let text = if let Some(position) = host.parameters().iter().position(|&parameter| parameter == value) {
        format!("parameter {position}")
    } else if let Some(global) = value.as_global() {
        global.name()
    } else if value.is_constant() {
        value.text()
    } else if value.is(Opcode::LLVMAlloca) {
        value.allocated_type().text()
    } else if value.is_instruction() && depth > 0 {
        let operands: Vec<_> = value.operands().map(|operand| derivation(operand, host, depth - 1)).collect();
        format!("{:?} {operands:?}", value.opcode())
    } else {
        String::new()
    };
    digest(format!("{text} {}", value.type_of().text()).as_bytes())
}

/// Two calls of `malloc` are computed alike, so their order tells them apart.
fn identity(value: Value, host: Function) -> u64 {
    let own = derivation(value, host, IDENTITY_DEPTH);
    let earlier = host.instructions().take_while(|&other| value.is_instruction() && other != value);
    let alike =
        earlier.filter(|&other| other.opcode() == value.opcode() && derivation(other, host, IDENTITY_DEPTH) == own);
    own.wrapping_add(alike.count() as u64)
}

fn frame_of_function(function: Function) -> Vec<FrameField> {
    describe_frame(function, function, &function.parameters())
}

/// `arguments` are the values of `host` that the parameters of `body` stand for.
fn describe_frame(body: Function, host: Function, arguments: &[Value]) -> Vec<FrameField> {
    let of_arguments = arguments.iter().map(|&value| identity(value, host));
    let of_result = body.result_type().map(|result| digest(result.text().as_bytes()));
    let identities = of_arguments.chain(of_result);
    identities.zip(frame::offsets(body)).map(|(identity, offset)| FrameField { identity, offset }).collect()
}

/// Completes a step's facts with the frame that a probe would make for `body`.
pub fn with_frame(step: &StepFacts, body: Body) -> StepFacts {
    let (host, arguments) = frame::arguments(body);
    let frame = describe_frame(body.function, host, &arguments);
    StepFacts { frame, parameters: frame::parameters(body), ..step.clone() }
}

/// Returns where the captured frame has each of the `needed` fields, unless it lacks one.
pub fn offsets(captured: &StepFacts, needed: &[FrameField]) -> Option<Vec<u64>> {
    let offset = |field: &FrameField| Some(captured.frame.iter().find(|old| old.identity == field.identity)?.offset);
    needed.iter().map(offset).collect()
}
