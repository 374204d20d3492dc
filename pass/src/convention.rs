//! Refuses a variant whose flags change how values cross its border.
//!
//! The registers that carry an argument depend on the processor that a function is compiled for. With AVX, four `double`s
//! travel in one register, and without it in two. The rest of the application keeps its own flags, so such a variant
//! computes nonsense. Verification cannot be relied on to show that, because the captured invocations may never reach
//! the call. So we ask the code generator, for every call in the IR, which registers it uses before and after the flags.

use cere_dumps_format::source::COPY_PREFIX;
use cere_llvm::{Function, Module, Outcome, Registers, Type, Value};

/// The names of vector functions, such as those of `libmvec`, start with this.
const VECTOR_FUNCTION: &str = "_ZGV";

/// A place where values may pass between the variant and code that keeps the application's flags.
enum Crossing {
    /// The application calls this function.
    Entry(Function),
    Call {
        caller: Function,
        call: Value,
    },
    /// The code generator may turn any floating-point operation into a call of a library.
    Arithmetic {
        function: Function,
        operation: Value,
    },
}

/// The types of an instruction's result and operands.
fn types(instruction: Value) -> impl Iterator<Item = Type> {
    std::iter::once(instruction).chain(instruction.operands()).map(Value::type_of)
}

/// The registers that a call takes, in the view of the function on one of its sides.
fn registers_of_call(side: Function, call: Value) -> Vec<Registers> {
    types(call).flat_map(|of| side.registers_for(of)).collect()
}

/// Whether this calls a function, by name or by pointer, and is neither an intrinsic nor inline assembly.
fn is_real_call(instruction: Value) -> bool {
    instruction.is_call() && instruction.called_assembly().is_none() && !instruction.calls_intrinsic()
}

impl Crossing {
    /// The registers that must stay as they are. A call within the variant may change, as long as its two sides agree.
    fn registers(&self) -> Vec<Registers> {
        match *self {
            Self::Entry(function) => function.registers_for(function.signature()),
            Self::Call { caller, call } => {
                let passed = registers_of_call(caller, call);
                let sides_agree = call.callee().is_some_and(|callee| {
                    callee.global().is_emitted_here()
                        && (callee.has_attribute("alwaysinline") || registers_of_call(callee, call) == passed)
                });
                if sides_agree { Vec::new() } else { passed }
            }
            Self::Arithmetic { function, operation } => {
                let scalars = types(operation).filter(|of| !of.is_vector());
                scalars.flat_map(|of| function.registers_for(of)).collect()
            }
        }
    }

    fn refusal(&self) -> Box<dyn std::error::Error> {
        let place = match self {
            Self::Entry(_) => "between the region and its caller".into(),
            Self::Call { call, .. } => match call.callee() {
                Some(callee) => format!("in the call of `{}`", callee.name().trim_start_matches(COPY_PREFIX)),
                None => "in a call through a pointer".into(),
            },
            Self::Arithmetic { .. } => "in calls of the mathematical library".into(),
        };
        let reason = "vectors or floating-point numbers would travel in other registers";
        format!("these flags change the calling convention {place}: {reason}").into()
    }
}

/// How a region's IR passes values under the application's own flags.
pub struct Border(Vec<(Crossing, Vec<Registers>)>);

impl Border {
    pub fn of(module: Module) -> Self {
        let mut crossings = Vec::new();
        let mut add = |crossing: Crossing| {
            let registers = crossing.registers();
            crossings.push((crossing, registers));
        };
        for function in module.definitions() {
            if function.global().is_sole_definition() {
                add(Crossing::Entry(function));
            }
            for instruction in function.instructions() {
                if is_real_call(instruction) {
                    add(Crossing::Call { caller: function, call: instruction });
                } else if instruction.math_flags().is_some() {
                    add(Crossing::Arithmetic { function, operation: instruction });
                }
            }
        }
        Self(crossings)
    }

    /// Call this when the functions have got the variant's target, and before any instruction is replaced.
    pub fn require_unchanged(self) -> Outcome {
        match self.0.iter().find(|(crossing, before)| crossing.registers() != *before) {
            Some((crossing, _)) => Err(crossing.refusal()),
            None => Ok(()),
        }
    }
}

/// Checks the optimised code. The vectoriser calls a vector function of any width that it is told to use, even if the
/// processor has no register of that width, and the function expects each vector in a single register.
pub fn require_whole_vectors(module: Module) -> Outcome {
    for caller in module.definitions() {
        for call in caller.instructions().filter(|call| call.calls(VECTOR_FUNCTION)) {
            if registers_of_call(caller, call).iter().any(|registers| registers.count > 1) {
                return Err(Crossing::Call { caller, call }.refusal());
            }
        }
    }
    Ok(())
}
