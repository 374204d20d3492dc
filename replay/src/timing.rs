//! Times a codelet's invocations, with each number of threads that is asked for.

use crate::Options;
use crate::team::places::Binding;
use crate::turns::{self, Timed};
use anyhow::Result;
use cere_dumps_format::Cycles;
use cere_dumps_format::codelet::Member;
use cere_dumps_format::machine::CoreTime;
use cere_dumps_format::replay::{Application, Parallel, Replayed, Scaling, Warmup};
use cere_replay_protocol::Fault;

/// All invocations with one number of threads.
pub struct Row {
    /// `None` for the application's own.
    threads: Option<u32>,
    pub invocations: Vec<Replayed>,
    pub reason: Option<String>,
    /// The weighted cycles of the invocations that are only blemished. `None` once one is worse.
    blemished: Option<f64>,
    core_time: CoreTime,
    disturbed: bool,
    /// Of the weighted cycles, given those of the application's number of threads.
    variance: f64,
}

impl Row {
    pub fn predicted_cycles(&self) -> Option<Cycles> {
        self.unverified_cycles().filter(|_| self.reason.is_none())
    }

    fn unverified_cycles(&self) -> Option<Cycles> {
        let verified = self.invocations.iter().map(|one| one.weight * one.cycles.float()).sum::<f64>();
        Some(Cycles((verified + self.blemished?).round() as u64))
    }
}

pub struct Table {
    /// The application's number of threads first.
    rows: Vec<Row>,
    /// The row of the first number that was asked for.
    shown: usize,
}

fn captured_threads(members: &[(usize, &Member)]) -> Option<u32> {
    members.iter().filter_map(|(_, member)| Some(member.dump.team.as_ref()?.threads)).max()
}

impl Table {
    pub fn measure(members: &[(usize, &Member)], warmup: Warmup, options: &Options) -> Result<Self> {
        let is_captured = |&count: &u32| {
            members.iter().all(|(_, one)| one.dump.team.as_ref().is_none_or(|team| team.threads == count))
        };
        let (mut counts, asked) = (vec![None], options.threads.as_ref().map_or(&[][..], |counts| &counts.0));
        for count in asked.iter().filter(|count| !is_captured(count)).copied().map(Some) {
            counts.extend((!counts.contains(&count)).then_some(count));
        }
        let mut rows: Vec<_> = counts
            .iter()
            .map(|&threads| Row {
                threads,
                invocations: Vec::new(),
                reason: None,
                blemished: Some(0.0),
                core_time: CoreTime::default(),
                disturbed: false,
                variance: 0.0,
            })
            .collect();
        for &(position, &Member { invocation, weight, ref dump }) in members {
            let counts: Vec<_> = counts.iter().map(|count| count.filter(|_| dump.team.is_some())).collect();
            for (row, Timed { cycles, noise, disturbed, times, core_time, outcome }) in
                rows.iter_mut().zip(turns::time(position, &counts, warmup, options, members.len()))
            {
                row.core_time = row.core_time.plus(core_time);
                row.disturbed |= disturbed;
                row.variance += (weight * cycles.float() * noise).powi(2);
                match outcome {
                    Ok(()) => {
                        let (repetitions, total_cycles) = (times.len() as u64, times.into_iter().sum());
                        row.invocations.push(Replayed { invocation, weight, cycles, repetitions, total_cycles });
                    }
                    Err(fault @ Fault::Blemished(_)) => {
                        row.reason.get_or_insert(fault.about(invocation));
                        row.blemished = row.blemished.map(|sum| sum + weight * cycles.float());
                    }
                    Err(fault) if fault.is_wrong() || row.threads.is_some() => {
                        if row.blemished.take().is_some() {
                            row.reason = Some(fault.about(invocation));
                        }
                    }
                    Err(failed) => anyhow::bail!(failed.about(invocation)),
                }
            }
        }
        Ok(Self { rows, shown: usize::from(asked.first().is_some_and(|count| !is_captured(count))) })
    }

    pub fn shown(&self) -> &Row {
        &self.rows[self.shown]
    }

    /// Why some row is not verified.
    pub fn reason(&self) -> Option<String> {
        self.rows.iter().find_map(|row| {
            let with =
                row.threads.map(|threads| format!("with {threads} thread{}, ", if threads == 1 { "" } else { "s" }));
            row.reason.as_ref().map(|reason| with.unwrap_or_default() + reason)
        })
    }

    /// `None` for a serial region.
    pub fn parallel(
        &self,
        members: &[(usize, &Member)],
        application: Option<&Application>,
        options: &Options,
    ) -> Option<Parallel> {
        let team = members.iter().find_map(|(_, member)| member.dump.team.as_ref())?;
        let captured_threads = captured_threads(members)?;
        let row = |row: &Row| {
            let (predicted_cycles, own) = (row.predicted_cycles(), self.rows[0].predicted_cycles());
            let over_own = |cycles: Option<Cycles>| Some(cycles?.float() / own?.float());
            let (ratio, speedup) = (over_own(predicted_cycles), |ratio: f64| (1000.0 / ratio).round() / 1000.0);
            let whole =
                |(ratio, run): (f64, &Application)| run.cycles.float() * (1.0 + run.coverage() / 100.0 * (ratio - 1.0));
            Scaling {
                threads: row.threads.unwrap_or(captured_threads),
                verified: row.reason.is_none(),
                reason: row.reason.clone(),
                predicted_cycles,
                speedup: ratio.map(speedup),
                unverified_speedup: over_own(row.unverified_cycles()).filter(|_| ratio.is_none()).map(speedup),
                application_cycles: ratio.zip(application).map(|both| Cycles(whole(both).round() as u64)),
                noise: row
                    .unverified_cycles()
                    .filter(|_| row.variance.is_finite() && row.threads.is_some())
                    .map(|cycles| (1000.0 * row.variance.sqrt() / cycles.float()).ceil() / 10.0),
                waiting: row.core_time.share_waiting().map(|share| (1000.0 * share).round() / 10.0),
                disturbed: row.disturbed,
            }
        };
        let mut scaling: Vec<_> = self.rows.iter().map(row).collect();
        scaling.sort_by_key(|row| row.threads);
        let (most, leeway) = (scaling.last()?.threads, options.tolerance.filter(|_| scaling.len() > 1));
        let tolerance = members.iter().find_map(|(_, member)| member.dump.team.as_ref()?.tolerance_with(most));
        let parallel = Parallel {
            threads: self.shown().threads.unwrap_or(captured_threads),
            captured_threads,
            has_clause: members.iter().flat_map(|(_, member)| &member.dump.team).any(|team| team.has_clause),
            tolerance: tolerance.map(|own| own.at_least(leeway.unwrap_or(0.0))),
            cores: Binding::of_team(team, &options.binding()).map_or(0, |binding| binding.usable as u32),
            scaling,
        };
        Some(if options.allow_busy { parallel } else { parallel.withhold_spoilt() })
    }
}
