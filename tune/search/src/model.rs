//! Guesses how well a row will do, from the rows that have been tried.
//!
//! The model is additive: each setting of each knob adds its own effect to the logarithm of the speed-up. Real flags
//! interact, but the model only has to say which of a few candidates to try first.

/// A setting that was never tried is hoped to gain this much.
const CURIOSITY: f64 = 0.03;
/// The fit passes over all knobs this often.
const SWEEPS: usize = 8;

/// A row that has been tried.
pub struct Observation<'a> {
    pub settings: &'a [u8],
    /// The logarithm of its speed-up.
    pub score: f64,
}

#[derive(Clone, Copy, Default)]
struct Setting {
    effect: f64,
    trials: f64,
}

pub struct Model {
    knobs: Vec<Vec<Setting>>,
}

impl Model {
    /// Fits the effects by ridge regression, one knob at a time. `sizes` says how many settings each knob has.
    pub fn fit(sizes: &[u8], observations: Vec<Observation>) -> Self {
        let mut model = Self { knobs: sizes.iter().map(|&size| vec![Setting::default(); size.into()]).collect() };
        for observation in &observations {
            model.count_trial(observation.settings);
        }
        // From here on, a score is the part that the effects do not explain yet.
        let mut residuals = observations;
        for _ in 0..SWEEPS {
            for knob in 0..sizes.len() {
                model.refit(knob, &mut residuals);
            }
        }
        model
    }

    fn refit(&mut self, knob: usize, residuals: &mut [Observation]) {
        // A knob's first setting is the application's own, which adds nothing.
        for (number, setting) in self.knobs[knob].iter_mut().enumerate().skip(1) {
            let has_setting = |row: &Observation| usize::from(row.settings[knob]) == number;
            let unexplained: f64 = residuals.iter().filter(|row| has_setting(row)).map(|row| row.score).sum();
            // The ridge acts as one more trial, in which the setting did nothing.
            let step = (unexplained - setting.effect) / (setting.trials + 1.0);
            setting.effect += step;
            for row in residuals.iter_mut().filter(|row| has_setting(row)) {
                row.score -= step;
            }
        }
    }

    /// Notes that a row is tried, which makes its settings less interesting.
    pub fn count_trial(&mut self, settings: &[u8]) {
        for (knob, &setting) in self.knobs.iter_mut().zip(settings) {
            knob[usize::from(setting)].trials += 1.0;
        }
    }

    /// Returns the expected score of a row, with a bonus for the settings that have rarely been tried.
    pub fn promise(&self, settings: &[u8]) -> f64 {
        let chosen = self.knobs.iter().zip(settings).map(|(knob, &setting)| knob[usize::from(setting)]);
        chosen.map(|setting| setting.effect + CURIOSITY / (1.0 + setting.trials)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;

    fn fit(sizes: &[u8], trials: &[(&[u8], f64)]) -> Model {
        Model::fit(sizes, trials.iter().map(|&(settings, score)| Observation { settings, score }).collect())
    }

    #[test]
    fn an_effect_is_shrunk_as_by_one_more_trial_and_the_first_setting_has_none() {
        let model = fit(&[3], &[(&[1], 0.4), (&[1], 0.5), (&[0], 0.7)]);
        assert_near(model.promise(&[0]), CURIOSITY / 2.0);
        assert_near(model.promise(&[1]), 0.3 + CURIOSITY / 3.0);
        assert_near(model.promise(&[2]), CURIOSITY);
    }

    #[test]
    fn a_gain_is_credited_to_the_setting_that_comes_with_it() {
        // The effects solve 3a + b = 1.2 and a + 2b = 0.6.
        let model = fit(&[2, 2], &[(&[1, 0], 0.6), (&[1, 1], 0.6)]);
        assert_near(model.knobs[0][1].effect, 0.36);
        assert_near(model.knobs[1][1].effect, 0.12);
    }

    #[test]
    fn a_row_promises_less_once_it_is_tried() {
        let mut model = fit(&[2, 2], &[]);
        model.count_trial(&[1, 0]);
        assert_near(model.promise(&[1, 0]), CURIOSITY);
        assert_near(model.promise(&[0, 1]), 2.0 * CURIOSITY);
    }
}
