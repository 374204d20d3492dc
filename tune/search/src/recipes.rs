//! Chooses the flags that the whole program gets.
//!
//! A *recipe* is a set of *ingredients*, such as a profile. Each that is tried costs a build and some runs, so we cannot try all
//! sets. We first add each flag that pays. A profile and link-time optimisation both decide what is inlined, and one can undo the
//! other's gain, so we then try every combination of those. At last we take out each ingredient that does not pay, which also tells
//! what every remaining one gains.

use crate::climb::LEAST_GAIN;
use Ingredient::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ingredient {
    Level,
    Target,
    Profile,
    ThinLto,
    FullLto,
    /// Multiplications may be fused with additions, which rounds differently.
    Fusing,
    /// Of these two, the one that the compiler takes anyway changes no code, and so costs no run.
    WideVectors,
    NarrowVectors,
    NoGathers,
    FastMath,
}

pub type Recipe = BTreeSet<Ingredient>;

/// These adjust the target's code, which may pay only with them. They are tried in this order.
const OF_TARGET: [Ingredient; 4] = [Fusing, WideVectors, NarrowVectors, NoGathers];
const ACROSS_FILES: [&[Ingredient]; 5] = [&[ThinLto], &[FullLto], &[Profile], &[Profile, ThinLto], &[Profile, FullLto]];

/// The best recipe, with the speed-up that each of its ingredients adds to the others. That is `None` if it fails without one.
pub type Gains = BTreeMap<Ingredient, Option<f64>>;

/// `duel` returns the second recipe's speed-up over the first, or `None` if the second cannot be used.
pub fn choose<E>(
    available: &Recipe,
    mut duel: impl FnMut(&Recipe, &Recipe) -> Result<Option<f64>, E>,
) -> Result<Gains, E> {
    let pays = |speedup: Option<f64>| speedup.is_some_and(|speedup| speedup >= LEAST_GAIN);
    let mut better = |best: Recipe, mut other: Recipe| {
        other.retain(|ingredient| available.contains(ingredient));
        Ok(if other != best && pays(duel(&best, &other)?) { other } else { best })
    };
    let with = |recipe: &Recipe, more: &[Ingredient]| recipe.iter().chain(more).copied().collect::<Recipe>();

    let mut best = better(Recipe::new(), [Level].into())?;
    // The level may pay only beside the others, so all of them are tried with it.
    best = better(best.clone(), with(&best, &[Level, Target]))?;
    for ingredient in OF_TARGET.into_iter().filter(|ingredient| available.contains(ingredient)) {
        let mut more = with(&best, &[Level, Target, ingredient]);
        more.retain(|&other| (ingredient, other) != (NarrowVectors, WideVectors));
        best = better(best, more)?;
    }
    let flags = with(&best, &[Level]);
    for more in ACROSS_FILES.into_iter().filter(|more| more.iter().all(|ingredient| available.contains(ingredient))) {
        best = better(best, with(&flags, more))?;
    }
    for ingredient in [Target, FastMath] {
        best = better(best.clone(), with(&best, &[ingredient]))?;
    }

    let mut gains = Gains::new();
    for ingredient in best.clone() {
        let fewer = &best - &[ingredient].into();
        let gain = duel(&best, &fewer)?.map(f64::recip);
        if gain.is_none() || pays(gain) {
            gains.insert(ingredient, gain);
        } else {
            best = fewer;
        }
    }
    Ok(gains)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;

    /// Each ingredient multiplies the speed by its effect. One whose effect is 0 breaks the build.
    fn choose_among(effects: &[(Ingredient, f64)]) -> Gains {
        let effects = BTreeMap::from_iter(effects.iter().copied());
        let speed = |recipe: &Recipe| recipe.iter().map(|ingredient| effects[ingredient]).product::<f64>();
        let duel =
            |best: &Recipe, other: &Recipe| Ok::<_, ()>(Some(speed(other) / speed(best)).filter(|&one| one > 0.0));
        choose(&effects.keys().copied().collect(), duel).unwrap()
    }

    #[test]
    fn only_ingredients_that_pay_stay_and_each_has_its_gain() {
        let gains = choose_among(&[(Level, 1.002), (Target, 0.95), (Profile, 1.2), (ThinLto, 1.1), (NoGathers, 1.3)]);
        assert_eq!(Vec::from_iter(gains.keys().copied()), [Profile, ThinLto, NoGathers]);
        assert_near(gains[&Profile].unwrap(), 1.2);
    }

    #[test]
    fn an_ingredient_that_breaks_the_build_costs_none_of_the_others() {
        let gains = choose_among(&[(Level, 1.1), (Target, 0.0), (Profile, 1.2), (ThinLto, 0.0), (FullLto, 1.1)]);
        assert_eq!(Vec::from_iter(gains.into_keys()), [Level, Profile, FullLto]);
    }

    #[test]
    fn a_target_that_pays_only_without_gathers_is_found() {
        let speed = |recipe: &Recipe| match (recipe.contains(&Target), recipe.contains(&NoGathers)) {
            (true, true) => 1.4,
            (true, false) => 0.9,
            (false, _) => 1.0,
        };
        let gains = choose(&[Target, NoGathers].into(), |best, other| Ok::<_, ()>(Some(speed(other) / speed(best))));
        assert_eq!(Vec::from_iter(gains.unwrap().into_keys()), [Target, NoGathers]);
    }

    #[test]
    fn a_gain_that_a_profile_would_undo_is_found() {
        let speed = |recipe: &Recipe| match (recipe.contains(&Profile), recipe.contains(&ThinLto)) {
            (true, _) => 1.1,
            (false, true) => 1.5,
            (false, false) => 1.0,
        };
        let available = [Profile, ThinLto, FullLto].into();
        let gains = choose(&available, |best, other| Ok::<_, ()>(Some(speed(other) / speed(best))));
        assert_eq!(Vec::from_iter(gains.unwrap().into_keys()), [ThinLto]);
    }

    #[test]
    fn one_kind_of_link_time_optimisation_replaces_the_other() {
        assert_eq!(Vec::from_iter(choose_among(&[(ThinLto, 1.1), (FullLto, 1.2)]).into_keys()), [FullLto]);
        assert_eq!(Vec::from_iter(choose_among(&[(ThinLto, 1.2), (FullLto, 1.1)]).into_keys()), [ThinLto]);
    }
}
