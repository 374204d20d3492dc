//! From one thread's rows to its counts.
//!
//! SDE's `*elements_fp_…` groups, and for masked work the profile's summary, hold one operation for each lane in single
//! and double precision. What our rules count beyond that is added instruction by instruction, which takes its lanes:
//! from the profile, from the registers in an iform, or failing both from the widths that the groups leave possible.

use super::mask::Profile;
use super::mix::Table;
use crate::arch::rules::{Rule, Shape, rule};
use crate::tally::{Class, Precision, Tally};
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;

/// The executions of one mnemonic whose lanes are wanted.
#[derive(Default)]
struct Executions {
    /// Of VEX and older forms.
    plain: Known,
    evex: Known,
    /// Of rows that name no registers.
    unknown: u64,
}

#[derive(Clone, Copy, Default)]
struct Known {
    executions: u64,
    lanes: u64,
}

/// For each precision and number of lanes, the executions of unmasked arithmetic.
type Groups = BTreeMap<(Precision, u64), u64>;

/// The operations in a lane that SDE's groups leave out.
fn beyond_groups(rule: Rule) -> u64 {
    match (rule.precision, rule.class) {
        (Precision::Single | Precision::Double, Class::Fma) => u64::from(rule.flops) - 1,
        (Precision::Single | Precision::Double, _) => 0,
        _ => rule.flops.into(),
    }
}

fn lanes_of_form(rule: Rule, operands: &str) -> Option<u64> {
    let Shape::Lanes(width) = rule.shape else { return Some(1) };
    let register = [("ZMM", 64), ("YMM", 32), ("XMM", 16)].into_iter().find(|(name, _)| operands.contains(name));
    register.map(|(_, bytes)| bytes / u64::from(width))
}

pub fn tally(table: &Table, profile: Option<&Profile>) -> Result<Tally> {
    let (mut tally, mut groups, mut wanted) =
        (Tally::default(), Groups::new(), BTreeMap::<_, (Rule, Executions)>::new());
    tally.instructions = table.instructions();
    for (name, &count) in table.rows.iter().filter(|(_, count)| **count > 0) {
        let size = |prefix| name.strip_prefix(prefix)?.parse::<u16>().ok().map(u64::from);
        if let Some(bytes) = size("*mem-read-") {
            tally.bytes_read = tally.bytes_read.saturating_add(bytes.saturating_mul(count));
        } else if let Some(bytes) = size("*mem-write-") {
            tally.bytes_written = tally.bytes_written.saturating_add(bytes.saturating_mul(count));
        } else if let Some(lanes @ 1..=16) = size("*elements_fp_single_") {
            groups.insert((Precision::Single, lanes), count);
        } else if let Some(lanes @ 1..=8) = size("*elements_fp_double_") {
            groups.insert((Precision::Double, lanes), count);
        } else if name.starts_with("*elements_fp_") && name.ends_with("_masked") {
            ensure!(
                profile.is_some(),
                "it has masked operations (`{name}`), and no mask profile: run SDE with -dyn_mask_profile, and name that file too"
            );
        }
        let (mnemonic, operands) = name.split_once('_').unwrap_or((name, ""));
        let mnemonic = mnemonic.to_lowercase();
        let Some(rule) = rule(&mnemonic).filter(|&rule| beyond_groups(rule) > 0) else { continue };
        ensure!(rule.shape != Shape::Tiles, "it ran `{mnemonic}`, and SDE does not record the sizes of tiles");
        let executions = &mut wanted.entry(mnemonic).or_insert_with(|| (rule, Executions::default())).1;
        match lanes_of_form(rule, operands).filter(|_| !operands.is_empty()) {
            Some(lanes) => {
                let known = if operands.contains("AVX512") { &mut executions.evex } else { &mut executions.plain };
                *known = Known { executions: known.executions + count, lanes: known.lanes + lanes * count };
            }
            None => executions.unknown += count,
        }
    }
    for (group, bytes) in [("*mem-read", tally.bytes_read), ("*mem-write", tally.bytes_written)] {
        let accesses = table.rows.get(group).copied().unwrap_or(0);
        ensure!(
            bytes >= accesses,
            "the rows `{group}-SIZE` are missing, so the bytes of {accesses} accesses are unknown"
        );
        ensure!(bytes < 1 << 60, "the rows `{group}-SIZE` are too large to be true");
    }
    groups.iter().for_each(|(&(precision, lanes), count)| tally[precision].unmasked += lanes * count);
    if let Some(profile) = profile {
        add_profile(&mut tally, profile, &mut groups, &mut wanted)?;
    }

    let mut open = BTreeMap::<_, u64>::new();
    for (mnemonic, (rule, Executions { plain, evex, unknown })) in wanted {
        let mut lanes = plain.lanes + evex.lanes;
        match (rule.shape, rule.precision) {
            (Shape::Scalar, _) => lanes += unknown,
            (_, Precision::Single | Precision::Double) if rule.flops == 2 => {
                *open.entry(rule.precision).or_default() += unknown
            }
            _ => ensure!(unknown == 0, "the width of its `{mnemonic}` is unknown: run SDE with -iform"),
        }
        tally[rule.precision].unmasked += lanes * beyond_groups(rule);
        tally.fma_instructions += u64::from(rule.class == Class::Fma) * (plain.executions + evex.executions + unknown);
    }
    for (precision, executions) in open {
        tally[precision].unmasked += deduce_lanes(&groups, precision, executions, tally[precision].total())?;
    }
    Ok(tally)
}

/// Adds what the profile knows, and takes that out of `groups` and `wanted`.
fn add_profile(
    tally: &mut Tally,
    profile: &Profile,
    groups: &mut Groups,
    wanted: &mut BTreeMap<String, (Rule, Executions)>,
) -> Result<()> {
    for (&bits, &lanes) in &profile.masked_lanes {
        match bits {
            16 => tally[Precision::Half].masked += lanes,
            32 => tally[Precision::Single].masked += lanes,
            64 => tally[Precision::Double].masked += lanes,
            _ => bail!("the mask profile has floating-point lanes of {bits} bits"),
        }
    }
    let mut detailed = BTreeMap::<_, u64>::new();
    for detail in &profile.details {
        let (mnemonic, Some(rule)) = (&detail.mnemonic, rule(&detail.mnemonic).filter(|&rule| beyond_groups(rule) > 0))
        else {
            continue;
        };
        ensure!(
            rule.precision != Precision::Half || rule.flops <= 2,
            "it ran `{mnemonic}`, whose lanes SDE may count as halves or as pairs"
        );
        if detail.is_masked {
            // The summary has these lanes once, under their width.
            let summary = &mut tally
                [if rule.precision == Precision::Bfloat16 { Precision::Single } else { rule.precision }]
            .masked;
            let Some(rest) = summary.checked_sub(detail.lanes) else {
                bail!("the mask profile's summary lacks the lanes of its `{mnemonic}`")
            };
            *summary = rest;
            tally[rule.precision].masked += detail.lanes * u64::from(rule.flops);
        } else {
            tally[rule.precision].unmasked += detail.lanes * beyond_groups(rule);
            let group = groups.entry((rule.precision, detail.lanes / detail.executions.max(1))).or_default();
            *group = group.saturating_sub(detail.executions);
        }
        tally.fma_instructions += u64::from(rule.class == Class::Fma) * detail.executions;
        *detailed.entry(mnemonic).or_default() += detail.executions;
    }
    for (mnemonic, (_, executions)) in wanted {
        let detailed = detailed.get(mnemonic).copied().unwrap_or(0);
        executions.unknown = executions.unknown.saturating_sub(detailed);
        if detailed > 0 || !profile.masked_lanes.is_empty() {
            let evex = std::mem::take(&mut executions.evex).executions;
            ensure!(
                detailed >= evex,
                "the mask profile has {detailed} of the {evex} executions of `{mnemonic}`: a part is missing"
            );
        }
    }
    Ok(())
}

/// The lanes of this many packed FMAs, if all the ways to find them among the groups agree.
fn deduce_lanes(groups: &Groups, precision: Precision, executions: u64, others: u64) -> Result<u64> {
    let packed = groups.range((precision, 2)..=(precision, u64::MAX)).map(|(&(_, lanes), &count)| (lanes, count));
    let fill =
        |(left, sum): (u64, u64), (lanes, count): (u64, u64)| (left - left.min(count), sum + lanes * left.min(count));
    let ((left, least), (_, most)) =
        (packed.clone().fold((executions, 0), fill), packed.rev().fold((executions, 0), fill));
    let name = precision.name();
    ensure!(left == 0, "it has {executions} packed FMAs, and fewer in the rows `*elements_fp_{name}_N`");
    ensure!(
        least == most,
        "it has packed FMAs of unknown width, and so from {} to {} {name}-precision FLOPs: run SDE with -iform",
        others + least,
        others + most
    );
    Ok(least)
}
