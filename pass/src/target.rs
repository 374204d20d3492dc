//! What a function's own `target` or `target_clones` attribute asks for.
//!
//! The front end merges the attribute with the command line's processor and features. A variant replaces the command
//! line's part and must keep the attribute's, as the compiler does with source code. So the saved IR notes the
//! difference between the two on each function.

use crate::llvm::{Function, Module};

const PROCESSOR: &str = "cere-own-cpu";
const FEATURES: &str = "cere-own-features";

#[derive(Default)]
pub struct OwnTarget {
    pub processor: Option<String>,
    /// Such as `+avx2` and `-fma`.
    pub features: Vec<String>,
}

impl OwnTarget {
    /// For a function of the unit that is being compiled.
    pub fn in_application(module: Module, function: Function) -> Self {
        let usual_processor = module.default_processor();
        // Only clang states its command line's target, and only clang has the attribute.
        if usual_processor.is_empty() {
            return Self::default();
        }
        let usual_features = module.default_features();
        let is_own = |feature: &&str| !feature.is_empty() && usual_features.split(',').all(|usual| usual != *feature);
        let mut settings = function.settings();
        let features = settings.remove("target-features").unwrap_or_default();
        // An attribute that names the command line's own processor still shows: it takes the default tuning away.
        let is_tuned = |function: Function| function.settings().contains_key("tune-cpu");
        let names_processor = !is_tuned(function) && module.functions().any(is_tuned);
        Self {
            processor: settings
                .remove("target-cpu")
                .filter(|processor| names_processor || *processor != usual_processor),
            features: features.split(',').filter(is_own).map(String::from).collect(),
        }
    }

    /// Writes it into a function of the IR that is being saved.
    pub fn note(&self, module: Module, function: Function) {
        if let Some(processor) = &self.processor {
            function.set(module, PROCESSOR, processor);
        }
        if !self.features.is_empty() {
            function.set(module, FEATURES, &self.features.join(","));
        }
    }

    /// For a function of saved IR.
    pub fn noted(function: Function) -> Self {
        let mut settings = function.settings();
        let features = settings.remove(FEATURES);
        let features = features.iter().flat_map(|list| list.split(',')).map(String::from).collect();
        Self { processor: settings.remove(PROCESSOR), features }
    }
}

impl std::fmt::Display for OwnTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.processor.as_deref().unwrap_or_default(), self.features.join(","))
    }
}
