//! The section on the stages of tuning: what the recipe gave, what each file added, and what the real builds showed.

use crate::stages::{Figure, Stages};
use maud::{Markup, html};

pub fn render(stages: &Stages) -> Markup {
    html! {
        section #stages {
            h2 { "Tuning the whole program" }
            p { "Each part of the recipe, and each flag of a file, has the speed-up of the whole run that it adds to the others." }
            p { "A file's flags are predicted on slices, which have no profile and no link-time optimisation. The real build decides." }
            .scrolls {
                table {
                    tr { th { "Stage" } th { "Flags" } th.number { "Predicted" } th.number { "Measured" } }
                    @for gain in &stages.recipe { (row("Recipe", &gain.flags, html! {}, figure(&gain.figure))) }
                    @for file in &stages.files {
                        @for gain in &file.gains {
                            // Without a prediction, whole builds have timed the flags.
                            @if file.prediction.is_some() {
                                (row(&file.file, &gain.flags, figure(&gain.figure), html! {}))
                            } @else {
                                (row(&file.file, &gain.flags, html! {}, figure(&gain.figure)))
                            }
                        }
                        @if file.gains.is_empty() {
                            (row(&file.file, "no gain was found", html! {}, html! {}))
                        }
                        @if let Some(measured) = &file.measured {
                            @let predicted = file.prediction.as_ref().map(figure).unwrap_or_default();
                            @let verdict = if file.kept { "all of these, kept" } else { "all of these, dropped" };
                            @let scope = if file.shared.is_some() { " for every file of its language" } else { "" };
                            (row(&file.file, &format!("{verdict}{scope}"), predicted, figure(measured)))
                        }
                    }
                    @for finalist in &stages.finalists {
                        @let verdict = if finalist.confirmed { "Confirmed" } else { "Not confirmed" };
                        (row(&format!("{verdict}, over the plain build"), &finalist.name, html! {}, figure(&finalist.figure)))
                        @if let Some(check) = &finalist.check { (row("The same on the second workload", "", html! {}, figure(check))) }
                    }
                }
            }
            @for file in &stages.files {
                @if let Some(reason) = &file.reason { p { "The slices have timed no variant of " (file.file) ": " (reason) "." } }
            }
            @if let Some(reason) = &stages.no_files { p { "No file has flags of its own, since " (reason) "." } }
            @if !stages.finalists.iter().any(|finalist| finalist.confirmed) { p { "No build was confirmed to beat the plain one." } }
        }
    }
}

fn row(stage: &str, flags: &str, predicted: Markup, measured: Markup) -> Markup {
    html! { tr { td { (stage) } td { (flags) } td.number { (predicted) } td.number { (measured) } } }
}

fn figure(figure: &Figure) -> Markup {
    let Some(speedup) = figure.speedup else { return html! { span title=[&figure.reason] { "none" } } };
    html! {
        (format!("{speedup:.3}×"))
        @if let Some([low, high]) = figure.interval { (format!(" ({low:.3} to {high:.3})")) }
    }
}
