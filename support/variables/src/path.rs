//! Goes down from a value to the number that holds one of its bytes, and spells the way there.

use crate::{Dimension, Number, Type, TypeId, Variables};
use std::fmt::Write;

/// A number within a value.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub number: Number,
    /// How far before the byte in question it starts.
    pub before: u64,
    pub bytes: u64,
}

/// The text that follows a value's name. Most bytes need only their type, so spelling can be switched off.
pub struct Path(pub Option<String>);

impl Path {
    /// The fields of the C++ library's containers have reserved names, which would only hide the program's own.
    fn field(&mut self, name: &str) {
        let is_reserved = name.starts_with("_M_") || name.starts_with("__");
        if let Some(text) = self.0.as_mut().filter(|_| !name.is_empty() && !is_reserved) {
            let _ = write!(text, ".{name}");
        }
    }

    /// Spells the indices of the element at `position`. Past a dimension of unknown size, the rest becomes one index.
    pub fn indices(&mut self, mut position: u64, dimensions: &[Dimension], is_fortran: bool) {
        let Some(text) = &mut self.0 else { return };
        let mut fastest_first = dimensions.to_vec();
        if !is_fortran {
            fastest_first.reverse();
        }
        let mut indices = Vec::new();
        for (depth, Dimension { first_index, count }) in fastest_first.into_iter().enumerate() {
            let count = count.filter(|&count| count > 0 && depth + 1 < dimensions.len());
            indices.push((first_index + count.map_or(position, |count| position % count) as i64).to_string());
            let Some(count) = count else { break };
            position /= count;
        }
        if is_fortran {
            let _ = write!(text, "({})", indices.join(","));
        } else {
            indices.reverse();
            let _ = write!(text, "[{}]", indices.join("]["));
        }
    }

    /// Returns `None` for padding, and for a type that is not known.
    pub fn descend(&mut self, variables: &Variables, of: TypeId, offset: u64) -> Option<Leaf> {
        match &variables.types[of] {
            Type::Unknown => None,
            &Type::Number(number, bytes) => (offset < bytes).then_some(Leaf { number, before: offset, bytes }),
            Type::Pointer(_) | Type::Descriptor { .. } => {
                (offset < 8).then_some(Leaf { number: Number::Address, before: offset, bytes: 8 })
            }
            Type::Array { element, dimensions, is_fortran } => {
                let bytes = variables.bytes_of(*element)?;
                self.indices(offset / bytes, dimensions, *is_fortran);
                self.descend(variables, *element, offset % bytes)
            }
            Type::Record { fields, .. } => {
                // An empty base class has a byte, which it shares with the first real field.
                let is_empty =
                    |of: TypeId| matches!(&variables.types[of], Type::Record { fields, .. } if fields.is_empty());
                let field = fields.iter().rfind(|field| field.offset <= offset && !is_empty(field.of))?;
                self.field(&field.name);
                self.descend(variables, field.of, offset - field.offset)
            }
        }
    }
}
