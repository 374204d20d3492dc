//! The layout of a *frame*, in which a probe hands a region its arguments and takes back its result.

use crate::outline::Body;
use cere_dumps_format::region::Kind;
use cere_dumps_format::variables::Parameter;
use cere_llvm::{Function, Type, Value};

/// The arguments come first, and then the result.
pub fn fields(body: Function) -> Vec<Type> {
    body.parameters().into_iter().map(Value::type_of).chain(body.result_type()).collect()
}

/// Returns where each field lies.
pub fn offsets(body: Function) -> Vec<u64> {
    let module = body.module();
    let fields = fields(body);
    let frame_type = module.struct_type(&fields);
    (0..fields.len()).map(|position| module.field_offset(frame_type, position)).collect()
}

/// Returns the function that the region's arguments are values of, and those values. Nothing but that function may call an
/// outlined body yet.
pub fn arguments(body: Body) -> (Function, Vec<Value>) {
    let parameters = body.function.parameters();
    let call = body.function.value().users().find_map(|call| Some((call, call.block()?.function())));
    match call.filter(|_| body.kind != Kind::Function) {
        Some((call, host)) => (host, call.operands().take(parameters.len()).collect()),
        None => (body.function, parameters),
    }
}

/// Lists those of the [`arguments`] that are variables of the source.
pub fn parameters(body: Body) -> Vec<Parameter> {
    let (host, arguments) = arguments(body);
    let parameter = |(argument, offset)| {
        let (name, is_address) = host.variable_of(argument)?;
        Some(Parameter { function: body.written_in.name(), name, offset, is_address })
    };
    arguments.into_iter().zip(offsets(body.function)).filter_map(parameter).collect()
}
