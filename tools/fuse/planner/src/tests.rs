//! Tests of the planner, on functions that are given as text.
//!
//! Semicolons separate the blocks. A block is its instructions, then `>`, and then the positions of its successors.
//! Each instruction has ten bytes: a letter is a call, and `+` is a speculable instruction.

use crate::code::{Block, Code, Freedom, Label, Value};
use crate::fork::Fork;
use crate::note::Note;
use crate::plan::{Ending, Plan, Step};
use crate::planner::plan;
use crate::technique::Technique;

/// Says which blocks the walks from `starts` along `edges` reach, if they may not enter `avoided`.
fn reached_without(avoided: Label, starts: &[Label], edges: &[Vec<Label>]) -> Vec<bool> {
    let mut is_reached = vec![false; edges.len()];
    let mut stack = starts.to_vec();
    while let Some(label) = stack.pop() {
        if label != avoided && !is_reached[label] {
            is_reached[label] = true;
            stack.extend(&edges[label]);
        }
    }
    is_reached
}

/// Returns the closest block without which no walk from `starts` along `edges` reaches `label`.
fn immediate_dominator(label: Label, starts: &[Label], edges: &[Vec<Label>]) -> Option<Label> {
    let dominators = (0..edges.len()).filter(|&other| other != label && !reached_without(other, starts, edges)[label]);
    dominators
        .max_by_key(|&other| reached_without(other, starts, edges).into_iter().filter(|&is_reached| is_reached).count())
}

fn add_dominators(blocks: &mut [Block]) {
    let labels = 0..blocks.len();
    let forwards: Vec<_> = blocks.iter().map(|block| block.successors.clone()).collect();
    let predecessors = |to| labels.clone().filter(|&from| forwards[from].contains(&to)).collect();
    let backwards: Vec<Vec<_>> = labels.clone().map(predecessors).collect();
    let exits: Vec<_> = labels.filter(|&label| forwards[label].is_empty()).collect();
    for (label, block) in blocks.iter_mut().enumerate() {
        block.dominator = immediate_dominator(label, &[0], &forwards);
        block.post_dominator = immediate_dominator(label, &exits, &backwards);
    }
}

fn code(function: &str) -> Code {
    let mut values = Vec::new();
    let mut blocks = Vec::new();
    for (label, text) in function.split(';').enumerate() {
        let (body, successors) = text.trim().split_once('>').unwrap();
        let successors: Vec<Label> = successors.split_whitespace().map(|word| word.parse().unwrap()).collect();
        let mut add_instruction = |class: u32, bytes| {
            let freedom = if class == u32::from('+') { Freedom::Speculable } else { Freedom::Pinned };
            values.push(Value { block: Some(label), class: Some(class), bytes, freedom, ..Value::default() });
            values.len() - 1
        };
        let body = body.chars().map(|letter| add_instruction(letter.into(), 10)).collect();
        let end = add_instruction(successors.len() as u32, 2);
        blocks.push(Block { body, end, is_conditional: successors.len() == 2, successors, ..Block::default() });
    }
    add_dominators(&mut blocks);
    Code::new(values, blocks)
}

/// Plans the branch that ends the function's first block.
fn first_plan(code: &Code, technique: Technique) -> Option<Plan> {
    let fork = Fork::all(code).into_iter().find(|fork| fork.branch == Some(0))?;
    plan(code, fork, technique)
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
    assert_eq!(pairs(sides, Technique::Seme), [[1, 4], [2, 5]]);
    assert!(pairs(sides, Technique::Cfm).is_empty());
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
