//! Turns one thread's rows of SDE into its counts.
//!
//! SDE has *groups*, the rows `*elements_fp_…`, which count arithmetic in single and double precision by its number of
//! lanes. For masked work, the summary of the mask profile does the same. Both count one operation for each lane, so
//! they miss the second half of a fused multiply-add, and they miss the other precisions altogether.
//!
//! We start from the groups, and add what they miss mnemonic by mnemonic. That takes each mnemonic's lanes. They come
//! from the mask profile, or else from the registers in an iform. Failing both, the groups themselves may leave only one
//! width possible. If the lanes stay unknown, the file is refused.

use super::mask::{Detail, Profile};
use super::mix::Table;
use anyhow::{Result, bail, ensure};
use cere_instructions::x86_64::rules::{Rule, Shape, rule};
use cere_instructions::{Class, Precision, Tally};
use std::collections::BTreeMap;

pub fn tally(table: &Table, profile: Option<&Profile>) -> Result<Tally> {
    let mut sum = Sum::default();
    sum.tally.instructions = table.instructions();
    for (name, &count) in &table.rows {
        if count > 0 {
            sum.read_group_row(name, count, profile.is_some())?;
            sum.read_instruction_row(name, count)?;
        }
    }
    check_bytes(table, "*mem-read", sum.tally.bytes_read)?;
    check_bytes(table, "*mem-write", sum.tally.bytes_written)?;
    for (&(precision, lanes), count) in &sum.groups {
        sum.tally[precision].unmasked += lanes * count;
    }
    if let Some(profile) = profile {
        sum.add_profile(profile)?;
    }
    sum.add_undercounted()
}

#[derive(Default)]
struct Sum {
    tally: Tally,
    groups: Groups,
    /// The mnemonics that do more than the groups say.
    undercounted: BTreeMap<String, Undercounted>,
}

/// For each precision and number of lanes, the executions of unmasked arithmetic.
type Groups = BTreeMap<(Precision, u64), u64>;

/// The executions of one mnemonic that does more than the groups say.
struct Undercounted {
    rule: Rule,
    /// Those in VEX and older encodings.
    older: Measured,
    avx512: Measured,
    /// Those in rows that name no registers.
    of_unknown_width: u64,
}

#[derive(Default)]
struct Measured {
    executions: u64,
    lanes: u64,
}

/// Returns how many operations in a lane the groups miss.
fn missed_per_lane(rule: Rule) -> u64 {
    match (rule.precision, rule.class) {
        (Precision::Single | Precision::Double, Class::Fma) => u64::from(rule.flops) - 1,
        (Precision::Single | Precision::Double, _) => 0,
        _ => rule.flops.into(),
    }
}

fn rule_if_undercounted(mnemonic: &str) -> Option<Rule> {
    rule(mnemonic).filter(|&rule| missed_per_lane(rule) > 0)
}

/// Returns the lanes of an iform with these operands, such as `YMMqq_YMMqq_MEMqq`.
fn lanes_of_iform(rule: Rule, operands: &str) -> Option<u64> {
    if operands.is_empty() {
        return None;
    }
    let Shape::Lanes(width) = rule.shape else { return Some(1) };
    let (_, bytes) = [("ZMM", 64), ("YMM", 32), ("XMM", 16)].into_iter().find(|(name, _)| operands.contains(name))?;
    Some(bytes / u64::from(width))
}

/// The row `group` counts accesses, and the rows `group-SIZE`, which gave `bytes`, must account for all of them.
fn check_bytes(table: &Table, group: &str, bytes: u64) -> Result<()> {
    let accesses = table.rows.get(group).copied().unwrap_or(0);
    ensure!(bytes >= accesses, "the rows `{group}-SIZE` are missing, so the bytes of {accesses} accesses are unknown");
    ensure!(bytes < 1 << 60, "the rows `{group}-SIZE` are too large to be true");
    Ok(())
}

impl Sum {
    fn read_group_row(&mut self, name: &str, count: u64, has_profile: bool) -> Result<()> {
        let number_after = |prefix| name.strip_prefix(prefix)?.parse::<u16>().ok().map(u64::from);
        if let Some(bytes) = number_after("*mem-read-") {
            self.tally.bytes_read = self.tally.bytes_read.saturating_add(bytes.saturating_mul(count));
        } else if let Some(bytes) = number_after("*mem-write-") {
            self.tally.bytes_written = self.tally.bytes_written.saturating_add(bytes.saturating_mul(count));
        } else if let Some(lanes @ 1..=16) = number_after("*elements_fp_single_") {
            self.groups.insert((Precision::Single, lanes), count);
        } else if let Some(lanes @ 1..=8) = number_after("*elements_fp_double_") {
            self.groups.insert((Precision::Double, lanes), count);
        } else if name.starts_with("*elements_fp_") && name.ends_with("_masked") {
            ensure!(
                has_profile,
                "it has masked operations (`{name}`), and no mask profile: run SDE with -dyn_mask_profile, and name \
                 that file too"
            );
        }
        Ok(())
    }

    fn read_instruction_row(&mut self, name: &str, count: u64) -> Result<()> {
        let (mnemonic, operands) = name.split_once('_').unwrap_or((name, ""));
        let mnemonic = mnemonic.to_lowercase();
        let Some(rule) = rule_if_undercounted(&mnemonic) else { return Ok(()) };
        ensure!(rule.shape != Shape::Tiles, "it ran `{mnemonic}`, and SDE does not record the sizes of tiles");
        let undercounted = self.undercounted.entry(mnemonic).or_insert_with(|| Undercounted {
            rule,
            older: Measured::default(),
            avx512: Measured::default(),
            of_unknown_width: 0,
        });
        match lanes_of_iform(rule, operands) {
            Some(lanes) => {
                let measured =
                    if operands.contains("AVX512") { &mut undercounted.avx512 } else { &mut undercounted.older };
                measured.executions += count;
                measured.lanes += lanes * count;
            }
            None => undercounted.of_unknown_width += count,
        }
        Ok(())
    }

    /// Adds what the mask profile knows, and takes those executions out of `groups` and `undercounted`.
    fn add_profile(&mut self, profile: &Profile) -> Result<()> {
        for (&bits, &lanes) in &profile.masked_lanes {
            let precision = match bits {
                16 => Precision::Half,
                32 => Precision::Single,
                64 => Precision::Double,
                _ => bail!("the mask profile has floating-point lanes of {bits} bits"),
            };
            self.tally[precision].masked += lanes;
        }
        let mut executions_in_profile = BTreeMap::<&String, u64>::new();
        for detail in &profile.details {
            if let Some(rule) = rule_if_undercounted(&detail.mnemonic) {
                self.add_detail(detail, rule)?;
                *executions_in_profile.entry(&detail.mnemonic).or_default() += detail.executions;
            }
        }
        for (mnemonic, undercounted) in &mut self.undercounted {
            let in_profile = executions_in_profile.get(mnemonic).copied().unwrap_or(0);
            undercounted.of_unknown_width = undercounted.of_unknown_width.saturating_sub(in_profile);
            // If nothing at all was masked, the iforms' widths are right, and the profile need not repeat them.
            if in_profile > 0 || !profile.masked_lanes.is_empty() {
                let in_mix = std::mem::take(&mut undercounted.avx512).executions;
                ensure!(
                    in_profile >= in_mix,
                    "the mask profile has {in_profile} of the {in_mix} executions of `{mnemonic}`: a part is missing"
                );
            }
        }
        Ok(())
    }

    fn add_detail(&mut self, detail: &Detail, rule: Rule) -> Result<()> {
        let mnemonic = &detail.mnemonic;
        ensure!(
            rule.precision != Precision::Half || rule.flops <= 2,
            "it ran `{mnemonic}`, whose lanes SDE may count as halves or as pairs"
        );
        if detail.is_masked {
            // The summary has counted these lanes once, by their width. A pair of bfloat16 is as wide as a single.
            let by_width = if rule.precision == Precision::Bfloat16 { Precision::Single } else { rule.precision };
            let Some(others) = self.tally[by_width].masked.checked_sub(detail.lanes) else {
                bail!("the mask profile's summary lacks the lanes of its `{mnemonic}`")
            };
            self.tally[by_width].masked = others;
            self.tally[rule.precision].masked += detail.lanes * u64::from(rule.flops);
        } else {
            self.tally[rule.precision].unmasked += detail.lanes * missed_per_lane(rule);
            let lanes_each = detail.lanes / detail.executions.max(1);
            let group = self.groups.entry((rule.precision, lanes_each)).or_default();
            *group = group.saturating_sub(detail.executions);
        }
        if rule.class == Class::Fma {
            self.tally.fma_instructions += detail.executions;
        }
        Ok(())
    }

    /// Adds the operations that the groups miss, for the executions that the profile did not have.
    fn add_undercounted(self) -> Result<Tally> {
        let Self { mut tally, groups, undercounted } = self;
        let mut packed_fmas_of_unknown_width = BTreeMap::<Precision, u64>::new();
        for (mnemonic, Undercounted { rule, older, avx512, of_unknown_width }) in undercounted {
            let mut lanes = older.lanes + avx512.lanes;
            match (rule.shape, rule.precision) {
                (Shape::Scalar, _) => lanes += of_unknown_width,
                (_, Precision::Single | Precision::Double) if rule.flops == 2 => {
                    *packed_fmas_of_unknown_width.entry(rule.precision).or_default() += of_unknown_width;
                }
                _ => ensure!(of_unknown_width == 0, "the width of its `{mnemonic}` is unknown: run SDE with -iform"),
            }
            tally[rule.precision].unmasked += lanes * missed_per_lane(rule);
            if rule.class == Class::Fma {
                tally.fma_instructions += older.executions + avx512.executions + of_unknown_width;
            }
        }
        for (precision, executions) in packed_fmas_of_unknown_width {
            let lanes = deduce_lanes(&groups, precision, executions, tally[precision].total())?;
            tally[precision].unmasked += lanes;
        }
        Ok(tally)
    }
}

/// Returns the lanes of this many packed FMAs. The groups hold them among other instructions, so their lanes are certain
/// only if the narrowest and the widest choice agree. `other_flops` serves the message.
fn deduce_lanes(groups: &Groups, precision: Precision, executions: u64, other_flops: u64) -> Result<u64> {
    let name = precision.name();
    let packed = groups.range((precision, 2)..=(precision, u64::MAX)).map(|(&(_, lanes), &count)| (lanes, count));
    let (Some(least), Some(most)) =
        (lanes_of_first(executions, packed.clone()), lanes_of_first(executions, packed.rev()))
    else {
        bail!("it has {executions} packed FMAs, and fewer in the rows `*elements_fp_{name}_N`")
    };
    ensure!(
        least == most,
        "it has packed FMAs of unknown width, and so from {} to {} {name}-precision FLOPs: run SDE with -iform",
        other_flops + least,
        other_flops + most
    );
    Ok(least)
}

/// Sums the lanes of the first `executions` in groups of lanes and counts, or returns `None` if they hold fewer.
fn lanes_of_first(mut executions: u64, groups: impl Iterator<Item = (u64, u64)>) -> Option<u64> {
    let mut sum = 0;
    for (lanes, count) in groups {
        let taken = executions.min(count);
        executions -= taken;
        sum += lanes * taken;
    }
    (executions == 0).then_some(sum)
}
