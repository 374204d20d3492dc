//! What the timed loops work on.

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Single,
    Double,
}

/// The part of an array that one round of a bandwidth loop handles. It is aligned for the widest vectors.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Block(pub [f64; 32]);
