//! Plans for functions that are given as text: a block is its calls, then `>` and its successors' positions.

use crate::code::{Block, Code, Freedom, Label, Value};
use crate::fork::Fork;
use crate::note::Note;
use crate::plan::{Ending, Plan, Step};
use crate::{Technique, plan};

/// The closest block without which no walk from `starts` along `next` reaches `label`.
fn closest_cut(count: usize, starts: &[Label], label: Label, next: &dyn Fn(Label) -> Vec<Label>) -> Option<Label> {
    let reached = |without: Label| {
        let (mut seen, mut stack) = (vec![false; count], starts.to_vec());
        while let Some(at) = stack.pop() {
            if at != without && !std::mem::replace(&mut seen[at], true) {
                stack.extend(next(at));
            }
        }
        seen
    };
    let cuts = (0..count).filter(|&cut| cut != label && !reached(cut)[label]);
    cuts.max_by_key(|&cut| reached(cut).into_iter().filter(|&seen| seen).count())
}

/// A letter is a call of ten bytes, and `+` a speculable instruction.
fn code(function: &str) -> Code {
    let (mut values, mut blocks) = (Vec::new(), Vec::new());
    for (label, text) in function.split(';').enumerate() {
        let (body, successors) = text.trim().split_once('>').unwrap();
        let successors: Vec<Label> = successors.split_whitespace().map(|word| word.parse().unwrap()).collect();
        let mut add = |class: u32, bytes| {
            let freedom = if class == u32::from('+') { Freedom::Speculable } else { Freedom::Pinned };
            values.push(Value { block: Some(label), class: Some(class), bytes, freedom, ..Value::default() });
            values.len() - 1
        };
        let body = body.chars().map(|letter| add(letter.into(), 10)).collect();
        let (end, is_conditional) = (add(successors.len() as u32, 2), successors.len() == 2);
        blocks.push(Block { body, end, is_conditional, successors, ..Block::default() });
    }
    let (edges, count) = (blocks.iter().map(|block| block.successors.clone()).collect::<Vec<_>>(), blocks.len());
    let exits: Vec<_> = (0..count).filter(|&label| edges[label].is_empty()).collect();
    for (label, block) in blocks.iter_mut().enumerate() {
        block.dominator = closest_cut(count, &[0], label, &|at| edges[at].clone());
        let before = |at| (0..count).filter(|&from| edges[from].contains(&at)).collect();
        block.post_dominator = closest_cut(count, &exits, label, &before);
    }
    Code::new(values, blocks)
}

fn first_plan(code: &Code, technique: Technique) -> Option<Plan> {
    plan(code, Fork::all(code).into_iter().find(|fork| fork.branch == Some(0))?, technique)
}

fn pairs(function: &str, technique: Technique) -> Vec<[Label; 2]> {
    first_plan(&code(function), technique).iter().flat_map(|plan| &plan.pairs).map(|pair| pair.blocks).collect()
}

#[test]
fn two_loops_of_one_shape_are_melded_whole() {
    let loops = "> 1 4; a> 2 7; bcd> 3 1; ef> 1; a> 5 7; bcd> 6 4; eg> 4; >";
    assert_eq!(pairs(loops, Technique::Cfm), [[1, 4], [2, 5], [3, 6]]);
}

#[test]
fn only_seme_fuses_sides_of_unlike_shapes_with_several_exits() {
    let sides = "> 1 4; abc> 2 3; defv>; x>; abc> 5 6; defw>; y> 6 7; z>";
    assert_eq!((pairs(sides, Technique::Seme), pairs(sides, Technique::Cfm)), (vec![[1, 4], [2, 5]], vec![]));
}

#[test]
fn a_lone_block_is_melded_with_its_like_in_a_region() {
    assert_eq!(pairs("> 1 2; abcdx> 5; y> 3 4; abcdw> 5; z> 5; >", Technique::Cfm), [[1, 3]]);
}

#[test]
fn what_one_side_lacks_is_guarded_unless_it_is_harmless() {
    let plan = first_plan(&code("> 1 2; axb+cy> 3; abcz> 3; >"), Technique::Seme).unwrap();
    let shape = |step: &Step| match step {
        Step::Shared(_) => "shared".into(),
        Step::Harmless(_) => "harmless".into(),
        Step::Apart { own, .. } => format!("{}|{}", own[0].len(), own[1].len()),
    };
    assert_eq!(
        plan.pairs[0].steps.iter().map(shape).collect::<Vec<_>>(),
        ["shared", "1|0", "shared", "harmless", "shared"]
    );
    assert!(matches!(&plan.pairs[0].ending, Ending::Apart(own) if own.iter().all(|own| own.len() == 1)));
}

#[test]
fn cases_of_a_switch_are_sides_and_a_block_is_no_twin_of_one_that_it_dominates() {
    assert_eq!(Fork::all(&code("> 1 2 3; abc> 4; x> 4; abd> 4; >")), [Fork { entries: [1, 3], branch: None }]);
    assert_eq!(Fork::all(&code("abc> 1; abc>")), []);
}

#[test]
fn a_side_that_runs_into_the_other_or_holds_a_rigid_block_is_no_side() {
    assert_eq!(Fork::all(&code("> 1 2; abc> 2; abc>")), []);
    let mut diamond = code("> 1 2; abc> 3; abc> 3; >");
    assert_eq!(Fork::all(&diamond).len(), 1);
    diamond.blocks[2].is_rigid = true;
    assert_eq!(Fork::all(&diamond), []);
}

#[test]
fn notes_are_read_back_and_half_a_note_is_refused() {
    let note =
        Note { technique: Technique::Cfm, symbol: "f".into(), is_local: true, instructions: 7, graph: "g".into() };
    assert_eq!(Note::read(b"cfm\0f\0true\x007\0g\0"), Some(vec![note]));
    assert_eq!(Note::read(b"cfm\0f\0true\0"), None);
}
