//! Counts as formulas in the arguments that a launch leaves open.
//!
//! The arguments are variables of every cell, and stay when the others are summed. That gives polynomials, each for a
//! set of arguments; those that continue each other are joined.

use super::scopes::{FIRST_SYMBOL, Scope, Scopes};
use super::unfold::visits;
use crate::lattice::{Affine, Floor, GiveUp, Piece, Polynomial, Result, Sum, System, Variable, check_time, count};
use crate::{Dependence, Error, Flow, Launch};
use cere_dumps_format::kernel::Kind;
use num_bigint::{BigInt, Sign};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A formula with more cases tells a reader nothing.
const MAX_CASES: usize = 64;
const MAX_PARTS: usize = 4096;

pub struct Formulas {
    /// Each open argument, and the greatest value for which the formulas hold. The least is zero.
    pub symbols: Vec<(String, u64)>,
    /// Expressions of C over unbounded integers. `None` where there is no formula.
    pub blocks: Vec<Option<String>>,
    /// Which blocks depend on data.
    pub is_unknown: Vec<bool>,
    pub dependences: Vec<Dependence>,
    /// Why some other block has no formula.
    pub obstacle: Option<String>,
}

/// The polynomial holds where the arguments are within these bounds, and the rows hold.
type Cases = BTreeMap<(Vec<(i128, i128)>, Vec<Affine>), Polynomial>;

struct Writer<'a> {
    symbols: &'a [(String, u64)],
    sum: Sum,
    /// Every choice of the arguments, with its floors.
    domain: System,
}

pub fn formulas(flow: &Flow, launch: &Launch, time_limit: Duration) -> Result<Formulas, Error> {
    flow.require(launch, |parameter| matches!(parameter.kind, Kind::Float | Kind::Pointer))?;
    let open = flow.parameters().into_iter().filter(|&index| launch.arguments[index].is_none());
    // A quarter of the type's range leaves room for a counter to step past the argument without wrapping.
    let symbols: Vec<_> = open
        .map(|index| &flow.kernel.parameters[index])
        .map(|parameter| (parameter.name.clone(), 1 << parameter.held.bits().saturating_sub(2)))
        .collect();
    let bounds: Vec<_> = symbols.iter().map(|&(_, most): &(_, u64)| (0, most.into())).collect();
    let mut scopes = Scopes::new(launch.shape, &bounds, Instant::now() + time_limit);
    let visits = visits(flow, launch, &mut scopes);
    let mut by_block = vec![Vec::new(); flow.ends.len()];
    visits.iter().flatten().for_each(|(visit, &times)| by_block[visit.block].push((visit.scope, times)));
    let written: Vec<_> = by_block
        .iter()
        .map(|own| visits.as_ref().map_err(|&reason| reason).and_then(|_| formula(&mut scopes, own, &symbols)))
        .collect();
    let (is_unknown, dependences) = flow.data_dependent(|block| written[block].as_deref() != Ok("0"));
    let known = || written.iter().zip(&is_unknown).map(|(formula, &is_unknown)| (!is_unknown).then_some(formula));
    let obstacle = known().flatten().find_map(|formula| formula.as_ref().err()).map(GiveUp::to_string);
    let blocks = known().map(|formula| formula?.clone().ok()).collect();
    Ok(Formulas { symbols, blocks, is_unknown, dependences, obstacle })
}

fn formula(scopes: &mut Scopes, visits: &[(Scope, u64)], symbols: &[(String, u64)]) -> Result<String> {
    let mut all = Vec::new();
    for &(scope, times) in visits {
        for cell in scopes.cells(scope)?.iter() {
            // A loop's first test apart from the later ones, which are as many as the runs of its body.
            let is_later =
                cell.iterations.last().filter(|_| scopes.is_loop(scope)).map(|&last| Affine::new([(last, 1)], -1));
            match is_later {
                Some(row) => all.extend([row.opposite()?, row].map(|row| (cell.system.with(row), times))),
                None => all.push((cell.system.clone(), times)),
            }
        }
    }
    let open = FIRST_SYMBOL..FIRST_SYMBOL + symbols.len();
    let first_floor = all.iter().map(|(system, _)| system.bounds.len()).max().unwrap_or(open.end);
    let mut sum = Sum::new(open.clone(), first_floor, scopes.deadline);
    for (system, times) in all {
        sum.add(system, Polynomial::constant(times), &[])?;
    }
    let mut domain = System { bounds: vec![(0, 0); first_floor + sum.floors.len()], rows: Vec::new() };
    open.zip(symbols).for_each(|(variable, &(_, most))| domain.bounds[variable] = (0, most.into()));
    for (Floor { of, by }, quotient) in sum.floors.iter().zip(first_floor..) {
        domain.define_floor(quotient, of, *by)?;
    }
    let writer = Writer { symbols, sum, domain };
    let cases = writer.joined(writer.cases()?)?;
    if cases.len() > MAX_CASES {
        return Err(GiveUp::Beyond("a count with so many cases"));
    }
    let terms: Vec<_> =
        cases.iter().map(|((bounds, rows), polynomial)| writer.case(bounds, rows, polynomial)).collect();
    Ok(if terms.is_empty() { "0".into() } else { terms.join(" + ") })
}

impl Writer<'_> {
    fn size(&self, bounds: &[(i128, i128)], rows: &[Affine]) -> Result<BigInt> {
        let mut system = self.domain.clone();
        system.bounds[self.sum.symbols.clone()].copy_from_slice(bounds);
        system.rows.extend_from_slice(rows);
        count(system, self.sum.deadline)
    }

    /// The pieces, cut wherever any has a bound so that they can be added, and without the rows that say nothing.
    fn cases(&self) -> Result<Cases> {
        let mut cases = Cases::new();
        for Piece { system, floors, polynomial } in &self.sum.pieces {
            let mut parts = vec![Vec::new()];
            for variable in self.sum.symbols.clone() {
                let (least, most) = system.bounds[variable];
                let ends = self
                    .sum
                    .pieces
                    .iter()
                    .map(|other| other.system.bounds[variable])
                    .flat_map(|(low, high)| [low, high + 1]);
                let cuts: Vec<_> = ends
                    .filter(|cut| (least..=most + 1).contains(cut))
                    .collect::<std::collections::BTreeSet<_>>()
                    .into_iter()
                    .collect();
                let longer = |start: &Vec<_>| {
                    cuts.windows(2).map(|pair| [&start[..], &[(pair[0], pair[1] - 1)]].concat()).collect::<Vec<_>>()
                };
                parts = parts.iter().flat_map(longer).collect();
                if parts.len() + cases.len() > MAX_PARTS {
                    return Err(GiveUp::Beyond("a count with so many cases"));
                }
            }
            let floors = floors.iter().flat_map(|&floor| system.bound_rows(floor));
            let all_rows: Vec<_> = floors.chain(system.rows.iter().cloned()).collect();
            for bounds in parts {
                let (size, mut rows) = (self.size(&bounds, &all_rows)?, all_rows.clone());
                for index in (0..if size == BigInt::ZERO { 0 } else { rows.len() }).rev() {
                    let row = rows.remove(index);
                    if self.size(&bounds, &rows)? != size {
                        rows.push(row);
                    }
                }
                if size != BigInt::ZERO {
                    rows.sort();
                    let total = cases.entry((bounds, rows)).or_insert_with(|| Polynomial::constant(0));
                    *total = total.plus(1, polynomial);
                }
            }
        }
        Ok(cases)
    }

    /// The polynomial with the value of each argument and floor that `bounds` fix.
    fn within(&self, bounds: &[(i128, i128)], polynomial: &Polynomial) -> Result<Polynomial> {
        let mut all = self.domain.bounds.clone();
        all[self.sum.symbols.clone()].copy_from_slice(bounds);
        for (Floor { of, by }, quotient) in self.sum.floors.iter().zip(self.sum.first_floor..) {
            let (least, most) = of.range(&all)?;
            all[quotient] = (least.div_euclid(*by), most.div_euclid(*by));
        }
        let fixed = all.into_iter().enumerate().filter(|(_, (least, most))| least == most);
        Ok(fixed.fold(polynomial.clone(), |rest, (variable, (value, _))| rest.substitute(variable, &value.into())))
    }

    /// Joins neighbours for which one polynomial serves, and takes in an argument of zero where that gives zero.
    fn joined(&self, mut cases: Cases) -> Result<Cases> {
        cases.retain(|(bounds, _), polynomial| !self.within(bounds, polynomial).is_ok_and(|value| value.is_zero()));
        for axis in 0..self.symbols.len() {
            let mut joined = Cases::new();
            while let Some(((mut bounds, rows), mut polynomial)) = cases.pop_first() {
                check_time(self.sum.deadline)?;
                while let Some(next) =
                    cases.keys().find(|(next, same)| *same == rows && follows(&bounds, next, axis)).cloned()
                {
                    let gap = polynomial.plus(-1, &cases[&next]);
                    match (self.within(&next.0, &gap)?.is_zero(), self.within(&bounds, &gap)?.is_zero()) {
                        (true, _) => _ = cases.remove(&next),
                        (false, true) => polynomial = cases.remove(&next).expect("it was just found"),
                        (false, false) => break,
                    }
                    bounds[axis].1 = next.0[axis].1;
                }
                let mut at_zero = bounds.clone();
                at_zero[axis] = (0, 0);
                if bounds[axis].0 == 1 && self.within(&at_zero, &polynomial)?.is_zero() {
                    bounds[axis].0 = 0;
                }
                let total = joined.entry((bounds, rows)).or_insert_with(|| Polynomial::constant(0));
                *total = total.plus(1, &polynomial);
            }
            cases = joined;
        }
        Ok(cases)
    }

    fn name(&self, variable: Variable) -> String {
        match variable.checked_sub(self.sum.first_floor).map(|floor| &self.sum.floors[floor]) {
            Some(Floor { of, by }) => format!("({} / {by})", self.factor(&of.into())),
            None => self.symbols[variable - FIRST_SYMBOL].0.clone(),
        }
    }

    fn polynomial(&self, polynomial: &Polynomial) -> String {
        let mut terms: Vec<_> = polynomial.terms.iter().collect();
        terms.sort_by_key(|(product, _)| std::cmp::Reverse(product.len()));
        let mut text = String::new();
        for (product, factor) in terms {
            let size = (factor.bits() > 1 || product.is_empty()).then(|| factor.magnitude().to_string());
            let factors: Vec<_> = size.into_iter().chain(product.iter().map(|&variable| self.name(variable))).collect();
            text +=
                [["", "-"], [" + ", " - "]][usize::from(!text.is_empty())][usize::from(factor.sign() == Sign::Minus)];
            text += &factors.join(" * ");
        }
        match (text.is_empty(), polynomial.denominator.bits()) {
            (true, _) => "0".into(),
            (false, 1) => text,
            (false, _) => format!("({text}) / {}", polynomial.denominator),
        }
    }

    /// In brackets, unless it is a plain product.
    fn factor(&self, polynomial: &Polynomial) -> String {
        let text = self.polynomial(polynomial);
        let is_product = polynomial.terms.len() < 2 && polynomial.denominator.bits() == 1 && !text.starts_with('-');
        if is_product { text } else { format!("({text})") }
    }

    fn case(&self, bounds: &[(i128, i128)], rows: &[Affine], polynomial: &Polynomial) -> String {
        let mut tests = Vec::new();
        for (&(least, most), (name, greatest)) in bounds.iter().zip(self.symbols) {
            tests.extend((least == most).then(|| format!("{name} == {least}")));
            tests.extend((least < most && least > 0).then(|| format!("{name} >= {least}")));
            tests.extend((least < most && most < (*greatest).into()).then(|| format!("{name} <= {most}")));
        }
        for row in rows {
            let side = |sign: i128| {
                let terms = row.terms.iter().map(|&(variable, factor)| (variable, (factor * sign).max(0)));
                self.polynomial(&(&Affine::new(terms, (row.constant * sign).max(0))).into())
            };
            tests.push(format!("{} >= {}", side(1), side(-1)));
        }
        match tests.is_empty() {
            true => self.polynomial(polynomial),
            false => format!("({}) * {}", tests.join(" && "), self.factor(polynomial)),
        }
    }
}

fn follows(bounds: &[(i128, i128)], next: &[(i128, i128)], axis: usize) -> bool {
    let mut pairs = bounds.iter().zip(next).enumerate();
    pairs.all(|(along, (own, other))| if along == axis { own.1 + 1 == other.0 } else { own == other })
}
