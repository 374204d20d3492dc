//! What a function's own `target` or `target_clones` attribute asks for.
//!
//! The front end merges the attribute with the command line's processor and features. A variant replaces the command
//! line's part and must keep the attribute's, as the compiler does with source code. So the saved IR notes the
//! difference between the two on each function.

use cere_llvm::{Function, Module};

const PROCESSOR: &str = "cere-own-cpu";
const FEATURES: &str = "cere-own-features";

#[derive(Default)]
pub struct OwnTarget {
    pub processor: Option<String>,
    /// Each feature has its sign, as in `+avx2` and `-fma`.
    pub features: Vec<String>,
}

impl OwnTarget {
    /// Works it out for a function of the unit that is being compiled.
    pub fn in_application(function: Function) -> Self {
        Self::of_function_from(function.module(), function)
    }

    /// Works it out for a function of `unit`, or for a copy of one.
    pub fn of_function_from(unit: Module, function: Function) -> Self {
        let usual_processor = unit.default_processor();
        // Only clang states its command line's target, and only clang has the attribute.
        if usual_processor.is_empty() {
            return Self::default();
        }
        let mut attributes = function.string_attributes();

        // An attribute that names the command line's own processor still shows: it takes the default tuning away.
        let is_tuned = |function: Function| function.string_attributes().contains_key("tune-cpu");
        let names_processor = !is_tuned(function) && unit.functions().any(is_tuned);
        let processor = attributes.remove("target-cpu").filter(|name| names_processor || *name != usual_processor);

        let usual_features = unit.default_features();
        let is_own = |feature: &&str| !feature.is_empty() && usual_features.split(',').all(|usual| usual != *feature);
        let features = attributes.remove("target-features").unwrap_or_default();
        Self { processor, features: features.split(',').filter(is_own).map(String::from).collect() }
    }

    /// Writes it into a function of the IR that is being saved.
    pub fn note(&self, function: Function) {
        if let Some(processor) = &self.processor {
            function.set_string_attribute(PROCESSOR, processor);
        }
        if !self.features.is_empty() {
            function.set_string_attribute(FEATURES, &self.features.join(","));
        }
    }

    /// Reads it from a function of saved IR.
    pub fn noted(function: Function) -> Self {
        let mut attributes = function.string_attributes();
        let features = attributes.get(FEATURES).map(|list| list.split(',').map(String::from).collect());
        Self { processor: attributes.remove(PROCESSOR), features: features.unwrap_or_default() }
    }
}

/// This text goes into fingerprints, which are stored.
impl std::fmt::Display for OwnTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.processor.as_deref().unwrap_or_default(), self.features.join(","))
    }
}
