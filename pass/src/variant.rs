//! Compiles a region's saved IR as if its source had been given the compiler's flags.
//!
//! clang ignores most flags when it compiles IR, because its front end applies them. So clang compiles a one-line C
//! function, the *sample*, with the flags. We note what they did to the sample, put the region's IR in its place, and do
//! the same to that. The flags count as following the application's own, so what they do not mention stays.

use crate::convention::Border;
use crate::stores;
use crate::target::OwnTarget;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::source::{COPY_PREFIX, PROBE, Recipe};
use cere_llvm::{ALLOW_CONTRACT, Function, Module, Opcode, Outcome, Value};
use std::collections::BTreeMap;
use std::path::Path;

/// Every x86-64 processor has these, so they say nothing about the flags.
const BASE_FEATURES: [&str; 7] = ["+cmov", "+cx8", "+fxsr", "+mmx", "+sse", "+sse2", "+x87"];
/// These attributes follow from a function's code, or have a rule of their own.
const NOT_COPIED: [&str; 4] = ["min-legal-vector-width", "target-cpu", "target-features", "tune-cpu"];
/// The only effect of these functions is to set `errno`.
#[rustfmt::skip]
const SETS_ONLY_ERRNO: [&str; 27] = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "erfc", "exp", "exp10", "exp2", "expm1",
    "fma", "fmod", "hypot", "ldexp", "log", "log10", "log1p", "log2", "pow", "sin", "sinh", "sqrt", "tan",
];

/// Turns a module that holds only the sample into the region's IR.
pub fn prepare(module: Module, recipe: &Path) -> Outcome {
    let recipe = Recipe::load(recipe)?;
    let sample = module.function_named(PROBE).ok_or("the flags removed the probe")?;
    let effects = FlagEffects::on(sample);
    sample.delete();
    if let Some(sqrt) = module.function_named("sqrt") {
        sqrt.delete();
    }
    if !module.link(&recipe.ir) {
        return Err("the IR is not valid".into());
    }

    let border = Border::of(module);
    for function in module.definitions() {
        effects.apply_level(function);
        effects.apply_target(function, &recipe);
        effects.apply_other_attributes(function, &recipe);
    }
    border.require_unchanged()?;
    for function in module.definitions() {
        let instructions: Vec<_> = function.instructions().collect();
        for instruction in instructions {
            effects.apply_math(instruction, &recipe);
        }
    }

    if recipe.reports_stores {
        stores::report(module);
    }
    if let Some(path) = recipe.stop_at {
        std::fs::write(path, module.bitcode())?;
        std::process::exit(0);
    }
    Ok(())
}

/// What the flags did to the sample.
struct FlagEffects {
    string_attributes: BTreeMap<String, String>,
    /// The attributes that stand for the optimisation level.
    level_attributes: Vec<&'static str>,
    alignment: u32,
    math_flags: u32,
    may_contract: bool,
    keeps_errno: bool,
}

impl FlagEffects {
    fn on(sample: Function) -> Self {
        let division = sample.instructions().find(|instruction| instruction.is(Opcode::LLVMFDiv));
        let math_flags = division.and_then(Value::math_flags).unwrap_or_default();
        let calls = |name| sample.instructions().any(|instruction| instruction.calls(name));
        let mut level_attributes = vec!["optsize", "minsize", "optnone", "noinline"];
        level_attributes.retain(|name| sample.has_attribute(name));
        Self {
            string_attributes: sample.string_attributes(),
            level_attributes,
            alignment: sample.value().alignment(),
            math_flags,
            may_contract: math_flags & ALLOW_CONTRACT != 0 || calls("llvm.fmuladd"),
            keeps_errno: calls("sqrt"),
        }
    }

    fn apply_level(&self, function: Function) {
        // `-O0` marks every function `noinline`. A function that the loader calls must keep that.
        if function.has_attribute("optnone") && function.name().starts_with(COPY_PREFIX) {
            function.remove_attribute("noinline");
        }
        for name in ["optnone", "optsize", "minsize"] {
            function.remove_attribute(name);
        }
        if !function.has_attribute("alwaysinline") {
            for name in &self.level_attributes {
                function.add_attribute(name);
            }
        }
        function.value().set_alignment(function.value().alignment().max(self.alignment));
    }

    fn apply_target(&self, function: Function, recipe: &Recipe) {
        let of_sample = |key| self.string_attributes.get(key).map_or("", String::as_str);
        let present = function.string_attributes();
        let own_target = OwnTarget::noted(function);
        let sets_processor = recipe.sets_processor && own_target.processor.is_none();

        let mut features = Vec::new();
        if sets_processor {
            function.set_string_attribute("target-cpu", of_sample("target-cpu"));
            features.push(of_sample("target-features"));
        } else {
            features.extend(present.get("target-features").map(String::as_str));
            // Otherwise the sample's features are those of a processor that this function has declined.
            if !recipe.sets_processor {
                features.extend(of_sample("target-features").split(',').filter(|name| !BASE_FEATURES.contains(name)));
            }
        }
        // The last mention of a feature decides.
        features.extend(own_target.features.iter().map(String::as_str));
        function.set_string_attribute("target-features", &features.join(","));

        if sets_processor || recipe.sets_tuning {
            function.remove_string_attribute("tune-cpu");
            if let Some(processor) = self.string_attributes.get("tune-cpu") {
                function.set_string_attribute("tune-cpu", processor);
            }
        }
    }

    fn apply_other_attributes(&self, function: Function, recipe: &Recipe) {
        if recipe.restores_exact_math {
            for key in function.string_attributes().keys().filter(|key| key.ends_with("-fp-math")) {
                function.remove_string_attribute(key);
            }
        }
        for (key, value) in &self.string_attributes {
            if !NOT_COPIED.contains(&key.as_str()) {
                function.set_string_attribute(key, value);
            }
        }
    }

    /// The instruction may be replaced.
    fn apply_math(&self, instruction: Value, recipe: &Recipe) {
        let Some(mut flags) = instruction.math_flags() else { return };
        if recipe.restores_exact_math {
            flags &= ALLOW_CONTRACT;
        }
        flags |= self.math_flags;
        if !self.may_contract {
            flags &= !ALLOW_CONTRACT;
        }
        instruction.set_math_flags(flags);

        if !self.keeps_errno
            && let Some(callee) = instruction.callee()
            && sets_only_errno(&callee.name())
        {
            callee.claim_no_memory();
        }
        if !self.may_contract && instruction.calls("llvm.fmuladd") {
            instruction.split_multiply_add();
        }
    }
}

/// The versions for `float` and `long double` count too.
fn sets_only_errno(name: &str) -> bool {
    SETS_ONLY_ERRNO.contains(&name) || name.strip_suffix(['f', 'l']).is_some_and(|stem| SETS_ONLY_ERRNO.contains(&stem))
}
