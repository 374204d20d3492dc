//! Decides whether each region's replay matches the application, and says why not.

use super::capture::{Again, Captures, ONE_WORKER, Request};
use super::pairing::{Entrant, Measured};
use super::profile::Profile;
use super::replay::Representative;
use super::trace::{Trace, Traces};
use super::verdict::{Status, Verdict, error, hundredths};
use super::{Origin, Steps};
use crate::machine::TSC_HZ;
use crate::options::Matching;
use anyhow::Result;
use cere_cluster::fit::{Fit, Outlining};
use cere_cluster::hot;
use cere_cluster::pairs::{Estimate, estimate};
use cere_cluster::teams::Sites;
use cere_dumps_format::dump::Failure;
use cere_dumps_format::replay::{Replayed, Report, Warmup, WarmupChoice};
use cere_dumps_format::{Cycles, RegionId, record};
use cere_process::sys;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A region with fewer milliseconds of samples has too rough a share to compare with.
const MIN_SAMPLED_MILLISECONDS: f64 = 100.0;
const MAX_CACHE_RATIO: f64 = 10.0;

/// A region's pairs, and what they were taken from.
#[derive(Serialize, Deserialize)]
pub(super) struct Match {
    pub(super) origin: Origin,
    /// Identifies the trace and the dumps.
    pub(super) source: (Cycles, u64),
    warmup: WarmupChoice,
    runs: u32,
    measured: Measured,
}
record!(Match, b"CEREMTCH", "matching record");

impl Steps {
    /// The state in which the region's replay came closest to the application.
    pub fn matched_state(&self, region: RegionId) -> Result<Warmup> {
        let known = self.project.recall::<Match>(&format!("matches/{region}"))?;
        let measured = known
            .filter(|known| self.still_holds(&known.origin))
            .map(|known| known.measured)
            .filter(|one| one.fault.is_none());
        Ok(measured.map(|one| one.states[estimate(&one.clusters).state]).unwrap_or_default())
    }

    pub fn check_matching(&mut self, traces: &Traces, options: &Matching) -> Result<Vec<Verdict>> {
        let again = if options.force { Again::All } else { Again::Missing };
        let captures = self.capture(&Request::all(traces), traces, again, options.limit.max_dump_bytes)?;
        let source = |region: RegionId| (traces[&region].app_cycles, captures[&region].revision);

        let (mut verdicts, mut measured, mut entrants) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (&region, trace) in traces {
            let reusable = |known: &Match| {
                let same = (known.source, known.warmup) == (source(region), options.state.warmup);
                same && self.still_holds(&known.origin) && known.runs >= options.runs && known.measured.fault.is_none()
            };
            match (
                self.admit(region, trace, &captures[&region])?,
                self.project.recall::<Match>(&format!("matches/{region}"))?,
            ) {
                (Err(verdict), _) => verdicts.push(*verdict),
                (Ok(_), Some(known)) if reusable(&known) => drop(measured.insert(region, known.measured)),
                (Ok(mut representatives), _) => {
                    let codelet = self.assemble(region, &mut representatives, Warmup::default(), None)?;
                    entrants.push(Entrant::new(region, codelet, representatives));
                }
            }
        }
        if !entrants.is_empty() {
            self.pair(&mut entrants, traces, options)?;
        }
        for Entrant { region, result, .. } in entrants {
            let record = Match {
                origin: self.origin(),
                source: source(region),
                warmup: options.state.warmup,
                runs: options.runs,
                measured: result,
            };
            self.project.remember(&format!("matches/{region}"), &record)?;
            measured.insert(region, record.measured);
        }

        let profile = self.known_profile()?;
        for (region, measured) in measured {
            verdicts.push(self.judge(
                region,
                &traces[&region],
                &captures[&region],
                measured,
                profile.as_ref(),
                options.max_error,
            )?);
        }
        verdicts.sort_by(|a, b| a.name.cmp(&b.name));
        self.write_matching_files(&verdicts, traces)?;
        Ok(verdicts)
    }

    fn traced(&self, region: RegionId, trace: &Trace) -> Verdict {
        Verdict {
            invivo_cycles: Some(trace.total),
            ..self.refusal(region, trace.coverage(), Some(trace.invocations()), None)
        }
    }

    /// The region's representatives, or the verdict on one that has no codelet.
    fn admit(
        &self,
        region: RegionId,
        trace: &Trace,
        captures: &Captures,
    ) -> Result<Result<Vec<Representative>, Box<Verdict>>> {
        if trace.refusal.is_some() {
            return Ok(Err(Box::new(self.refusal(region, 0.0, None, trace.refusal.clone()))));
        }
        let (status, reason) = match (Representative::all(region, trace, captures), self.occasional_io(region)?) {
            (Err(failure), _) if failure.is_io() => (Status::Io, failure.to_string()),
            (_, Some(reason)) => (Status::Io, reason),
            (Err(failure @ Failure::NotRepeatable(_)), None) => (Status::Mismatch, failure.to_string()),
            (Err(failure), None) => (Status::Refused, failure.to_string()),
            (Ok(representatives), None) => return Ok(Ok(representatives)),
        };
        Ok(Err(Box::new(Verdict { status, reason: Some(reason), ..self.traced(region, trace) })))
    }

    fn judge(
        &self,
        region: RegionId,
        trace: &Trace,
        captures: &Captures,
        measured: Measured,
        plain: Option<&Profile>,
        max_error: f64,
    ) -> Result<Verdict> {
        let team = self.team(region, &measured.representatives);
        let traced = Verdict {
            representatives: measured.representatives.clone(),
            threads: team.as_ref().map(|team| team.threads),
            tolerance: team.and_then(|team| team.tolerance_with(team.threads)),
            ..self.traced(region, trace)
        };
        if let Some((invocation, fault)) = &measured.fault {
            let status = if fault.is_wrong() { Status::Mismatch } else { Status::Refused };
            return Ok(Verdict { status, reason: Some(fault.about(*invocation)), ..traced });
        }
        let found = estimate(&measured.clusters);
        let weighted = |side: fn(&(Cycles, Cycles)) -> Cycles| {
            let parts = measured
                .clusters
                .iter()
                .zip(&found.clusters)
                .map(|(cluster, times)| cluster.weight * side(times).float());
            Cycles(parts.sum::<f64>().round() as u64)
        };
        let (real, predicted) = (weighted(|times| times.0), weighted(|times| times.1));
        let outlining = plain.and_then(|plain| self.outlining(region, real, &found, trace, plain));
        let fit = Fit {
            error: error(predicted, real),
            noise: measured.paired.then(|| hundredths(found.noise)),
            outlining: outlining.as_ref().map_or(0.0, Outlining::least_change),
        };
        let mut verdict = Verdict {
            status: Status::Matching,
            verified: true,
            invivo_cycles: Some(real),
            predicted_cycles: Some(predicted),
            error: Some(fit.error),
            noise: fit.noise,
            pairs: found.pairs,
            warmup: Some(measured.states[found.state]),
            tried: measured.states.iter().copied().zip(found.tried.iter().copied().map(hundredths)).collect(),
            outlined_ratio: outlining.as_ref().map(|outlining| hundredths(outlining.ratio())),
            paired: found.clusters.clone(),
            fit: Some(fit),
            ..traced
        };
        if !fit.matches(max_error) {
            let unsteadiness = captures.unsteadiness(trace);
            let may_be_pool = verdict.threads.is_none() && trace.counts().len() > 1 && trace.clusters.len() > 1;
            let reason = match outlining.filter(|_| fit.outlining > max_error) {
                Some(outlining) => explain_outlining(outlining.ratio()),
                None if may_be_pool && unsteadiness.is_none() => {
                    let cause = explain(&verdict, fit, &measured, &found, None, max_error);
                    format!("{cause}. Several threads or processes run it: {ONE_WORKER}")
                }
                None => explain(&verdict, fit, &measured, &found, unsteadiness, max_error),
            };
            verdict.status = Status::Mismatch;
            verdict.reason = Some(reason);
        }
        self.write_replay_files(&replay_report(&verdict, &measured, &found), true)?;
        Ok(verdict)
    }

    /// `None` where the profile cannot tell. It has processor time, which says nothing of a team's waiting, and only an
    /// average over the team for what is inside a parallel region.
    fn outlining(
        &self,
        region: RegionId,
        paired: Cycles,
        found: &Estimate,
        trace: &Trace,
        plain: &Profile,
    ) -> Option<Outlining> {
        let has_team = |stack: &hot::Stack| {
            stack.regions.contains(&region) && stack.regions.iter().any(|&other| self.catalogue.is_parallel(other))
        };
        let share = *hot::inclusive_shares(&plain.stacks).get(&region)?;
        let milliseconds = share * plain.milliseconds as f64;
        if milliseconds < MIN_SAMPLED_MILLISECONDS || plain.gap.is_some() || plain.stacks.iter().any(has_team) {
            return None;
        }
        let samples = milliseconds / (1e3 * sys::tick().as_secs_f64());
        let ranks = (trace.on_all_ranks.float() / trace.total.float()).max(1.0);
        let in_cycles = |milliseconds: f64| milliseconds / (1.0 - plain.unseen) / 1e3 * *TSC_HZ as f64;
        let rest = plain.milliseconds as f64 - milliseconds;
        let traced_rest = ranks * (trace.app_cycles.float() - trace.elapsed.float());
        Some(Outlining {
            plain: in_cycles(milliseconds),
            delay_of_rest: (rest >= milliseconds && traced_rest > 0.0).then(|| in_cycles(rest) / traced_rest),
            // Each sample falls into the region or does not, and one more is lost or won at the run's ends.
            sampling_noise: 1.96 * ((1.0 - share).max(0.0) / samples).sqrt() + 1.0 / samples,
            outlined: [trace.on_all_ranks.float(), paired.float() * ranks],
            quiet_share: found.quiet_share,
        })
    }
}

fn explain_outlining(ratio: f64) -> String {
    let cause = if ratio > 1.0 { "made use of its caller's constants" } else { "makes worse code of it" };
    format!(
        "outlined, it takes {ratio:.2} times as long as in the plain build: the compiler probably {cause} there. \
         Take a region around the call, or measure again with `extract --force` if the machine's speed drifts"
    )
}

/// What was tried, and the likely cause.
fn explain(
    verdict: &Verdict,
    fit: Fit,
    measured: &Measured,
    found: &Estimate,
    unsteadiness: Option<String>,
    max_error: f64,
) -> String {
    let ratio =
        verdict.predicted_cycles.unwrap_or_default().float() / verdict.invivo_cycles.unwrap_or_default().float();
    let tried: Vec<_> = verdict.tried.iter().map(|(state, ratio)| format!("{} {ratio:.2}", state.name())).collect();
    let tried =
        if tried.is_empty() { "no other state was tried".into() } else { format!("tried {}", tried.join(", ")) };
    let straddles = found.tried.iter().any(|&tried| tried < 1.0) && found.tried.iter().any(|&tried| tried > 1.0);
    let cause = match (unsteadiness, fit.noise) {
        (Some(how), _) => format!("The program is not repeatable: it {how}"),
        (None, None) => "The matching run timed none of its invocations, so nothing was paired".into(),
        (None, Some(noise)) if fit.is_undecided(max_error) && found.unpaired > 0.05 => format!(
            "The noise of ±{noise:.1} points leaves open whether that is within {max_error}%: {:.0}% of its time got no \
             pair, and was compared with the trace",
            100.0 * found.unpaired
        ),
        (None, Some(noise)) if fit.is_undecided(max_error) => format!(
            "The noise of ±{noise:.1} points leaves open whether that is within {max_error}%: a larger `--runs` takes more pairs"
        ),
        _ if ratio.max(1.0 / ratio) > MAX_CACHE_RATIO => {
            "That is more than caches explain: each run may give that invocation other work".into()
        }
        _ if straddles => {
            "In the application its caches and branch history are partly warm, between these states".into()
        }
        _ if ratio < 1.0 => {
            "The application probably meets colder caches or less predictable branches than the replay".into()
        }
        _ => "The application probably has warmer caches or a luckier placement of pages than the replay".into(),
    };
    format!(
        "with {} warm-up the replay takes {ratio:.2} times the application's cycles ({tried}). {cause}",
        measured.states[found.state].name()
    )
}

fn replay_report(verdict: &Verdict, measured: &Measured, found: &Estimate) -> Report {
    let replayed = |member: usize| {
        let (one, pairs) = (measured.representatives[member], &measured.clusters[member].pairs);
        let total_cycles = pairs.iter().map(|pair| pair.replays[found.state]).sum();
        Replayed {
            invocation: one.invocation,
            weight: one.weight,
            cycles: found.clusters[member].1,
            repetitions: pairs.len() as u64,
            total_cycles,
        }
    };
    Report {
        region: verdict.name.clone(),
        verified: true,
        reason: None,
        warmup: measured.states[found.state],
        predicted_cycles: verdict.predicted_cycles,
        invocations: (0..measured.clusters.len()).map(replayed).collect(),
        tsc_hz: None,
        processor: None,
        application: None,
        parallel: None,
    }
}
