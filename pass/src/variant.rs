//! Turns a module that holds only the probe function into the region's IR, as the compiler's flags would have made it.
//!
//! The flags count as following the application's own: what they do not mention stays.

use crate::convention::Border;
use crate::llvm::{CONTRACT, Function, Global, Module, Opcode};
use crate::target::OwnTarget;
use crate::{Outcome, stores};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::source::{COPY_PREFIX, PROBE, RECIPE, Recipe};
use std::collections::BTreeMap;
use std::path::Path;

/// What every x86-64 processor has, and so says nothing about the flags.
const BASE_FEATURES: [&str; 7] = ["+cmov", "+cx8", "+fxsr", "+mmx", "+sse", "+sse2", "+x87"];
/// Settings that follow from a function's code, or that have a rule of their own.
const NOT_COPIED: [&str; 4] = ["min-legal-vector-width", "target-cpu", "target-features", "tune-cpu"];
#[rustfmt::skip]
const SETS_ONLY_ERRNO: [&str; 27] = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "erfc", "exp", "exp10", "exp2", "expm1",
    "fma", "fmod", "hypot", "ldexp", "log", "log10", "log1p", "log2", "pow", "sin", "sinh", "sqrt", "tan",
];

/// What the flags did to the probe.
struct Effects {
    settings: BTreeMap<String, String>,
    attributes: Vec<&'static str>,
    alignment: u32,
    math_flags: u32,
    may_contract: bool,
    keeps_errno: bool,
}

impl Effects {
    fn on(probe: Function) -> Self {
        let division = probe.instructions().find(|one| one.opcode() == Opcode::LLVMFDiv);
        let math_flags = division.and_then(|one| one.math_flags()).unwrap_or_default();
        let calls = |name| probe.instructions().any(|one| one.calls(name));
        Self {
            settings: probe.settings(),
            attributes: ["optsize", "minsize", "optnone", "noinline"]
                .into_iter()
                .filter(|one| probe.has(one))
                .collect(),
            alignment: probe.alignment(),
            math_flags,
            may_contract: math_flags & CONTRACT != 0 || calls("llvm.fmuladd"),
            keeps_errno: calls("sqrt"),
        }
    }

    fn give_level(&self, module: Module, function: Function) {
        // `-O0` marks every function so. A published one stays a function of its own.
        if function.has("optnone") && function.name().starts_with(COPY_PREFIX) {
            function.remove("noinline");
        }
        ["optnone", "optsize", "minsize"].into_iter().for_each(|attribute| function.remove(attribute));
        if !function.has("alwaysinline") {
            self.attributes.iter().for_each(|attribute| function.add(module, attribute));
        }
        function.align(function.alignment().max(self.alignment));
    }

    fn give_target(&self, module: Module, function: Function, recipe: &Recipe) {
        let (own, get) = (function.settings(), |key| self.settings.get(key).map_or("", String::as_str));
        let attribute = OwnTarget::noted(function);
        let sets_processor = recipe.sets_processor && attribute.processor.is_none();
        let mut features = Vec::new();
        if sets_processor {
            function.set(module, "target-cpu", get("target-cpu"));
            features.push(get("target-features"));
        } else {
            features.extend(own.get("target-features").map(String::as_str));
            // The probe's features are those of a processor that this function has declined.
            if !recipe.sets_processor {
                features.extend(get("target-features").split(',').filter(|feature| !BASE_FEATURES.contains(feature)));
            }
        }
        // The last mention of a feature decides.
        features.extend(attribute.features.iter().map(String::as_str));
        function.set(module, "target-features", &features.join(","));
        if sets_processor || recipe.sets_tuning {
            function.unset("tune-cpu");
            self.settings.get("tune-cpu").into_iter().for_each(|name| function.set(module, "tune-cpu", name));
        }
        if recipe.restores_exact_math {
            own.keys().filter(|key| key.ends_with("-fp-math")).for_each(|key| function.unset(key));
        }
        let copied = self.settings.iter().filter(|(key, _)| !NOT_COPIED.contains(&key.as_str()));
        copied.for_each(|(key, value)| function.set(module, key, value));
    }

    fn give_math(&self, function: Function, recipe: &Recipe) {
        for instruction in function.instructions().collect::<Vec<_>>() {
            let Some(own) = instruction.math_flags() else { continue };
            let flags = if recipe.restores_exact_math { own & CONTRACT } else { own } | self.math_flags;
            instruction.set_math_flags(if self.may_contract { flags } else { flags & !CONTRACT });
            let is_plain_math = |callee: &Function| {
                let name = callee.name();
                [Some(&*name), name.strip_suffix(['f', 'l'])]
                    .into_iter()
                    .flatten()
                    .any(|stem| SETS_ONLY_ERRNO.contains(&stem))
            };
            if !self.keeps_errno {
                instruction.callee().filter(is_plain_math).into_iter().for_each(Function::claim_no_memory);
            }
            if !self.may_contract && instruction.calls("llvm.fmuladd") {
                instruction.split_multiply_add();
            }
        }
    }
}

pub fn is_wanted() -> bool {
    std::env::var_os(RECIPE).is_some()
}

pub fn prepare(module: Module, recipe: &Path) -> Outcome {
    let recipe = Recipe::load(recipe)?;
    let probe = module.global_named(PROBE).and_then(Global::function).ok_or("the flags removed the probe")?;
    let effects = Effects::on(probe);
    probe.delete();
    module.global_named("sqrt").and_then(Global::function).into_iter().for_each(Function::delete);
    if !module.link(&recipe.ir) {
        return Err("the IR is not valid".into());
    }
    let border = Border::of(module);
    for function in module.definitions() {
        effects.give_level(module, function);
        effects.give_target(module, function, &recipe);
    }
    border.require_unchanged()?;
    for function in module.definitions() {
        effects.give_math(function, &recipe);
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
