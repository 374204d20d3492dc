//! Says which ingredients a project's recipe may have, and spells them as flags.

use super::features::Features;
use super::own_build::OwnBuild;
use super::tuning::{Tuning, words};
use anyhow::{Result, bail};
use cere_dumps_format::plan::{AddedFlags, OtherCompiler};
use cere_pipeline::toolchain::Family;
use cere_search::recipes::Ingredient::{self, *};
use cere_search::recipes::Recipe;
use std::path::PathBuf;

/// Otherwise a profile knows a static function by its source's whole path, and loses it when the checkout moves.
pub const SHORT_NAMES_IN_PROFILE: &str = "-mllvm -static-func-full-module-prefix=false";
/// A makefile gives the same flags to compilations and links, and may make an error of a flag that one of them does not use.
pub const ALLOW_UNUSED: &str = "-Qunused-arguments";
const NO_FUSING: &str = "-ffp-contract=off";

pub struct Pantry {
    pub available: Recipe,
    /// The compiler that gets the flags.
    pub compiler: PathBuf,
    /// This is set if that is not the build's own.
    other_compiler: Option<OtherCompiler>,
    /// The name that `-march` gets.
    target: String,
    /// Whether the target would round differently from the user's own build, unless it is told not to.
    starts_fusing: bool,
    pub profile: Option<PathBuf>,
}

impl Pantry {
    pub fn new(
        own: &OwnBuild,
        other_compiler: Option<OtherCompiler>,
        target: Option<&str>,
        has_tolerance: bool,
    ) -> Result<Self> {
        let compiler = other_compiler.as_ref().map_or(&own.compiler, |other| &other.c).clone();
        let is_llvm = Family::of(&compiler) == Family::Llvm;
        let has_target = target.is_some();
        let target = target.unwrap_or("native").to_owned();
        let features = Features::of_flags(&compiler, &[&format!("-march={target}")])?;
        // The target's flag is dropped if it does not pay, so the build's own flags must suit the target too.
        if has_target
            && other_compiler.is_none()
            && let Some(feature) = own.features()?.first_beyond(&features)
        {
            bail!("your build's own flags ask for {feature}, which the --target {target} lacks: take those flags out");
        }
        let starts_fusing = features.has("__FMA__") && !own.features_of_hot_files()?.has("__FMA__");
        let lacks_lto = !own.has_flag_like("-flto");
        let conditions = [
            (Level, own.has_lower_level()),
            (Target, true),
            (Profile, !own.has_flag_like("-fprofile-")),
            (ThinLto, lacks_lto && is_llvm),
            (FullLto, lacks_lto),
            (Fusing, starts_fusing),
            (WideVectors, features.has("__AVX512F__")),
            (NarrowVectors, features.has("__AVX512F__")),
            (NoGathers, features.has("__AVX2__") && is_llvm),
            (FastMath, has_tolerance),
        ];
        let available = conditions.into_iter().filter(|&(_, holds)| holds).map(|(ingredient, _)| ingredient).collect();
        Ok(Self { available, compiler, other_compiler, target, starts_fusing, profile: None })
    }

    pub fn family(&self) -> Family {
        Family::of(&self.compiler)
    }

    /// What messages call an ingredient.
    pub fn name(&self, ingredient: Ingredient) -> String {
        match ingredient {
            Level => "-O3",
            Target => return format!("-march={}", self.target),
            Profile => "a profile",
            ThinLto => "-flto=thin",
            FullLto if self.family() == Family::Gnu => "-flto=auto",
            FullLto => "-flto",
            Fusing => "fused multiplications",
            WideVectors => "-mprefer-vector-width=512",
            NarrowVectors => "-mprefer-vector-width=256",
            NoGathers => "-mno-gather",
            FastMath if self.family() == Family::Gnu => "-ffast-math",
            FastMath => "-ffast-math -fveclib=libmvec",
        }
        .into()
    }

    pub fn describe(&self, recipe: &Recipe) -> String {
        let names: Vec<_> = recipe.iter().map(|&ingredient| self.name(ingredient)).collect();
        if names.is_empty() { "its own flags".into() } else { names.join(", ") }
    }

    pub fn describe_change(&self, from: &Recipe, to: &Recipe) -> String {
        let parts = [("with", to - from), ("without", from - to)].into_iter().filter(|(_, part)| !part.is_empty());
        Vec::from_iter(parts.map(|(word, part)| format!("{word} {}", self.describe(&part)))).join(", ")
    }

    /// Whether a build may round differently from the user's own, on an input that has not been compared.
    pub fn may_round_differently(&self, tuning: &Tuning) -> bool {
        let has = |flag: &str| tuning.flags.common.iter().any(|own| own == flag);
        has("-ffast-math") || (self.starts_fusing && has(&self.name(Target)) && !has(NO_FUSING))
    }

    pub fn tuning(&self, recipe: &Recipe) -> Tuning {
        let mut flags = AddedFlags { other_compiler: self.other_compiler.clone(), ..AddedFlags::default() };
        let is_llvm = self.family() == Family::Llvm;
        if self.other_compiler.is_some() {
            // The build's own flags may make errors of warnings, and those differ between compilers.
            flags.common.extend(self.family().quiet_flags().iter().map(|&flag| flag.into()));
        }
        for &ingredient in recipe {
            match ingredient {
                Level | Target | WideVectors | NarrowVectors | FastMath => {
                    flags.common.extend(words(&self.name(ingredient)))
                }
                FullLto if !is_llvm => flags.common.push(self.name(ingredient)),
                // Threads make the counts inexact, and neither a new function nor an edited one must stop a build.
                Profile if !is_llvm => flags
                    .common
                    .extend(words("-fprofile-correction -Wno-error=coverage-mismatch -Wno-error=missing-profile")),
                ThinLto | FullLto => flags.common.extend([self.name(ingredient), "-fuse-ld=lld".into()]),
                Profile => {
                    flags.common.extend(words(SHORT_NAMES_IN_PROFILE));
                    // An edited function loses its part of the profile, and that must not stop a build.
                    flags.c.push("-Wno-error=backend-plugin".into());
                }
                NoGathers => {
                    flags.c.push(self.name(ingredient));
                    flags.fortran.extend(words("-Xflang -target-feature -Xflang +prefer-no-gather"));
                }
                Fusing => {}
            }
        }
        if self.starts_fusing && recipe.contains(&Target) && recipe.is_disjoint(&[Fusing, FastMath].into()) {
            flags.common.push(NO_FUSING.into());
        }
        if is_llvm && !recipe.is_disjoint(&[Profile, ThinLto, FullLto, NoGathers].into()) {
            flags.common.push(ALLOW_UNUSED.into());
        }
        let profile = self.profile.clone().filter(|_| recipe.contains(&Profile));
        Tuning { flags, profile, ..Tuning::default() }
    }

    /// Slices hold the captured code's results and are linked in no way, and their steps are no functions of the profile. So they
    /// take only the ingredients that act on one unit, and that round as the captured code does.
    pub fn flags_for_slices(&self, recipe: &Recipe) -> AddedFlags {
        let mut flags = self.tuning(&(recipe & &[Level, Target, WideVectors, NarrowVectors, NoGathers].into())).flags;
        flags.common.push("-fno-lto".into());
        flags
    }
}
