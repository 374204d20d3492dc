//! The outcome of comparing two builds' results, or a part of them.

#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// Whether anything was left to compare, besides fixed text and the labels of what was passed over.
    pub has_evidence: bool,
    /// How many numbers and words change between the reference's own runs.
    pub passed_over: usize,
    /// The first place where the other build's results are not the reference's.
    pub difference: Option<String>,
}

impl Comparison {
    /// Says whether the results are the same, or returns `None` if there was nothing to compare.
    pub fn is_same(&self) -> Option<bool> {
        match self.difference {
            Some(_) => Some(false),
            None => self.has_evidence.then_some(true),
        }
    }

    /// Adds the outcome for the output with this name.
    pub(crate) fn add(&mut self, name: &str, part: Self) {
        self.has_evidence |= part.has_evidence;
        self.passed_over += part.passed_over;
        if self.difference.is_none() {
            self.difference = part.difference.map(|difference| format!("{name}: {difference}"));
        }
    }

    pub(crate) fn differing(difference: &str) -> Self {
        Self { difference: Some(difference.to_owned()), ..Self::default() }
    }
}
