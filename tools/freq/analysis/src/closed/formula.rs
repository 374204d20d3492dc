//! Gives counts as formulas in the arguments that a launch leaves open, which are called symbols.
//!
//! The symbols are variables of every cell, and they stay when the other variables are summed. That leaves many
//! polynomials, each of which holds for some values of the symbols. `cases` tidies them into few, and `formula_text`
//! writes those as an expression of C.

use super::cases::Domain;
use super::formula_text::FormulaWriter;
use super::scopes::{Scope, Scopes};
use super::terms::FIRST_SYMBOL;
use super::unfold;
use crate::error::Error;
use crate::flow::{Dependence, Flow};
use crate::lattice::{Affine, Bounds, Polynomial, Result, Sum};
use crate::launch::Launch;
use cere_freq_kernel::Kind;
use std::time::{Duration, Instant};

pub struct Formulas {
    /// The name of each open argument, and the greatest value for which the formulas hold. The least is zero.
    pub symbols: Vec<(String, u64)>,
    /// Each block's count, as an expression of C over unbounded integers. An entry is `None` if there is no formula.
    pub blocks: Vec<Option<String>>,
    pub dependences: Vec<Dependence>,
    /// Why some block has no formula although it does not depend on data.
    pub obstacle: Option<String>,
}

pub fn formulas(flow: &Flow, launch: &Launch, time_limit: Duration) -> Result<Formulas, Error> {
    flow.require_arguments(launch, |parameter| matches!(parameter.kind, Kind::Float | Kind::Pointer))?;
    let mut symbols = Vec::new();
    for index in flow.open_parameters(launch) {
        let parameter = &flow.kernel.parameters[index];
        // A quarter of the type's range leaves room for a counter to step past the argument without wrapping.
        let greatest = 1 << parameter.held.bits().saturating_sub(2);
        symbols.push((parameter.name.clone(), greatest));
    }
    let outcomes = formula_of_each_block(flow, launch, &symbols, Instant::now() + time_limit);

    // A block without a formula may be reached, for all we know.
    let (is_unknown, dependences) = flow.data_dependent(|block| outcomes[block].as_deref() != Ok("0"));
    let mut blocks = vec![None; outcomes.len()];
    let mut obstacle = None;
    for (block, outcome) in outcomes.into_iter().enumerate().filter(|&(block, _)| !is_unknown[block]) {
        match outcome {
            Ok(formula) => blocks[block] = Some(formula),
            Err(reason) => {
                obstacle.get_or_insert_with(|| reason.to_string());
            }
        }
    }
    Ok(Formulas { symbols, blocks, dependences, obstacle })
}

fn formula_of_each_block(
    flow: &Flow,
    launch: &Launch,
    symbols: &[(String, u64)],
    deadline: Instant,
) -> Vec<Result<String>> {
    let bounds: Vec<_> = symbols.iter().map(|&(_, greatest)| Bounds::from_zero_to(greatest.into())).collect();
    let mut scopes = Scopes::new(launch.shape, &bounds, deadline);
    let visits = match unfold::visits(flow, launch, &mut scopes) {
        Ok(visits) => visits,
        Err(reason) => return vec![Err(reason); flow.ends.len()],
    };
    let mut visits_by_block = vec![Vec::new(); flow.ends.len()];
    for (visit, times) in visits {
        visits_by_block[visit.block].push((visit.scope, times));
    }
    let mut formula = |visits: &[(Scope, u64)]| {
        let sum = sum_of_visits(&mut scopes, visits, symbols.len())?;
        let cases = Domain::new(&sum, &bounds)?.cases()?;
        Ok(FormulaWriter { symbols, sum: &sum }.formula(&cases))
    };
    visits_by_block.iter().map(|visits| formula(visits)).collect()
}

/// Sums over all variables but the symbols. `visits` has each scope of one block, and how many times the block runs in
/// it.
fn sum_of_visits(scopes: &mut Scopes, visits: &[(Scope, u64)], symbol_count: usize) -> Result<Sum> {
    let mut systems = Vec::new();
    for &(scope, times) in visits {
        for cell in scopes.cells(scope)?.iter() {
            if scopes.is_loop(scope)
                && let Some(&iteration) = cell.iterations.last()
            {
                // The formula is simpler with a loop's first test apart from the later ones, which are as many as the
                // runs of its body.
                let is_later = Affine::new([(iteration, 1)], -1);
                systems.push((cell.system.with(is_later.opposite()?), times));
                systems.push((cell.system.with(is_later), times));
            } else {
                systems.push((cell.system.clone(), times));
            }
        }
    }
    let symbols = FIRST_SYMBOL..FIRST_SYMBOL + symbol_count;
    let first_floor = systems.iter().map(|(system, _)| system.bounds.len()).max().unwrap_or(symbols.end);
    let mut sum = Sum::new(symbols, first_floor, scopes.deadline);
    for (system, times) in systems {
        sum.add(system, Polynomial::constant(times))?;
    }
    Ok(sum)
}
