//! Refuses a variant whose flags change how values cross its border.
//!
//! The registers that carry an argument depend on the processor that a function is compiled for. With AVX, four `double`s
//! travel in one register, and without it in two. The rest of the application keeps its own flags, so such a variant
//! computes nonsense. Verification cannot be relied on to show that, because the captured invocations may never reach
//! the call. So we ask the code generator, for every call in the IR, which registers it uses before and after the flags.

use crate::Outcome;
use crate::llvm::{Function, Module, Registers, Value};
use cere_dumps_format::source::COPY_PREFIX;

/// Starts the names of vector functions, such as those of `libmvec`.
const VECTOR_FUNCTION: &str = "_ZGV";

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

impl Crossing {
    /// What must stay as it is. A call within the variant may change, as long as both of its sides agree.
    fn registers(&self) -> Vec<Registers> {
        let of_call = |side: Function, call: Value| -> Vec<_> {
            call.types().flat_map(|held| side.registers_for(held)).collect()
        };
        match *self {
            Self::Entry(function) => function.registers_for(function.signature()),
            Self::Call { caller, call } => {
                let passed = of_call(caller, call);
                let agrees = |callee: Function| callee.has("alwaysinline") || of_call(callee, call) == passed;
                let copied = call.callee().filter(|callee| callee.global().is_emitted_here());
                if copied.is_some_and(agrees) { Vec::new() } else { passed }
            }
            Self::Arithmetic { function, operation } => {
                let scalars = operation.types().filter(|&held| !Value::is_vector(held));
                scalars.flat_map(|held| function.registers_for(held)).collect()
            }
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Entry(_) => "between the region and its caller".into(),
            Self::Call { call, .. } => match call.callee() {
                Some(callee) => format!("in the call of `{}`", callee.name().trim_start_matches(COPY_PREFIX)),
                None => "in a call through a pointer".into(),
            },
            Self::Arithmetic { .. } => "in calls of the mathematical library".into(),
        }
    }
}

/// How a region's IR passes values under the application's own flags.
pub struct Border(Vec<(Crossing, Vec<Registers>)>);

impl Border {
    pub fn of(module: Module) -> Self {
        let mut crossings = Vec::new();
        for function in module.definitions() {
            if function.global().is_sole_definition() {
                crossings.push(Crossing::Entry(function));
            }
            for instruction in function.instructions() {
                if instruction.is_real_call() {
                    crossings.push(Crossing::Call { caller: function, call: instruction });
                } else if instruction.math_flags().is_some() {
                    crossings.push(Crossing::Arithmetic { function, operation: instruction });
                }
            }
        }
        let with_registers = |crossing: Crossing| {
            let registers = crossing.registers();
            (crossing, registers)
        };
        Self(crossings.into_iter().map(with_registers).collect())
    }

    /// The functions have got the variant's target by now, and no instruction has been replaced.
    pub fn require_unchanged(self) -> Outcome {
        match self.0.iter().find(|(crossing, before)| crossing.registers() != *before) {
            Some((crossing, _)) => Err(changed(&crossing.describe())),
            None => Ok(()),
        }
    }
}

fn changed(place: &str) -> Box<dyn std::error::Error> {
    format!("these flags change the calling convention {place}: vectors or floating-point numbers would travel in other registers")
        .into()
}

/// After optimisation. The vectoriser calls a vector function of any width that it is told to use, even if the
/// processor has no register of that width, and the function expects each vector in a single register.
pub fn require_whole_vectors(module: Module) -> Outcome {
    for caller in module.definitions() {
        for call in caller.instructions().filter(|call| call.calls(VECTOR_FUNCTION)) {
            if call.types().flat_map(|held| caller.registers_for(held)).any(|registers| registers.count > 1) {
                return Err(changed(&Crossing::Call { caller, call }.describe()));
            }
        }
    }
    Ok(())
}
