//! Statistics that a few interrupted calls do not move.

/// Not a number for no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    if sorted.is_empty() { f64::NAN } else { sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]) }
}

/// A standard deviation, from the median absolute deviation.
pub fn scatter(values: &[f64]) -> f64 {
    let middle = median(values.iter().copied());
    1.4826 * median(values.iter().map(|value| (value - middle).abs()))
}

/// A median's standard error is 1.25 times a mean's, and a scatter from few values is itself uncertain.
pub fn standard_error(scatter: f64, count: usize) -> f64 {
    1.25 * scatter / (count as f64).sqrt() * (1.0 + 1.5 / count as f64)
}

/// How many of those standard errors a 95% interval reaches to either side, for five values or more. The median absolute
/// deviation has no Student's t, so the second term is fitted to simulated normal values.
pub fn errors_for_95_percent(count: f64) -> f64 {
    1.96 * (1.0 + 1.5 / (count - 3.0))
}
