//! Writes random CUDA kernels for `freq_oracle.rs`. They all end, and do nothing undefined once signed overflow wraps.
//!
//! A choice is more likely if it has a wider range in a `match`, or is repeated in a list. Each store to `out` has a
//! line of its own, so that its count can be compared with gcc's coverage. `harness.h` defines `X`, `Y` and `Z`, which
//! are a thread's indices in the grid.

use fastrand::Rng;

const TYPES: [&str; 8] = ["int", "int", "int", "unsigned", "long", "unsigned long", "short", "unsigned char"];
const BLOCKS: [&str; 9] = ["32", "64", "50", "7", "16, 4", "8, 3, 2", "32, 2", "10, 7", "4, 4, 4"];
const GRIDS: [&str; 5] = ["1", "3", "5", "2, 3", "2, 1, 2"];
/// Every kernel declares these variables, and assigns to no others.
const ASSIGNABLE: [&str; 3] = ["a", "b", "c"];
const STATEMENT_DEPTH: u32 = 3;
const MAX_NESTED_LOOPS: usize = 2;

struct Writer {
    random: Rng,
    lines: Vec<String>,
    /// The variables in scope: the assignable ones, and then the counters of the open loops.
    variables: Vec<String>,
    open_loops: usize,
    /// Whether the current kernel may branch on a value in memory.
    reads_data: bool,
}

/// Returns a program with that many kernels, and a `main` that launches each of them once.
pub fn random_program(seed: u64, kernels: usize) -> String {
    let random = Rng::with_seed(seed);
    let mut writer = Writer { random, lines: Vec::new(), variables: Vec::new(), open_loops: 0, reads_data: false };
    let mut launches = String::new();
    for number in 0..kernels {
        writer.write_kernel(number);
        launches += &writer.launch(number);
    }
    let definitions = writer.lines.join("\n");
    format!(
        r#"#include "harness.h"
{definitions}
int main() {{
{launches}}}
"#
    )
}

impl Writer {
    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.random.usize(..from.len())]
    }

    fn write(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn write_kernel(&mut self, number: usize) {
        self.variables.clear();
        self.reads_data = number.is_multiple_of(6);
        self.write(format!("__global__ void k{number}(int n, long m, float s, int *data, float *out) {{"));
        for name in ASSIGNABLE {
            let type_name = self.pick(&TYPES);
            let value = self.value(1);
            self.write(format!("{type_name} {name} = {value};"));
            self.variables.push(name.into());
        }
        self.write_statements(STATEMENT_DEPTH);
        self.write("out[1] = 1;");
        self.write("}");
    }

    fn launch(&mut self, number: usize) -> String {
        let grid = self.pick(&GRIDS);
        let block = self.pick(&BLOCKS);
        let n = self.random.i32(-5..90);
        // The two large values lie just below 2^31 and just above 2^32, where narrower types wrap.
        let m = self.pick(&["13", "-40", "2147483640", "4294967300"]);
        format!("LAUNCH(k{number}, ({grid}), ({block}), {n}, {m}, 0.37f, I, F);\n")
    }

    /// Returns a variable, an index, an argument or a constant.
    fn simple_value(&mut self) -> String {
        match self.random.u32(..10) {
            0..4 if !self.variables.is_empty() => self.variables[self.random.usize(..self.variables.len())].clone(),
            0..7 => self.pick(&["X", "X", "Y", "Z", "threadIdx.x", "blockIdx.x", "blockDim.x", "n", "n", "m"]).into(),
            _ => format!("({})", self.random.i32(-9..40)),
        }
    }

    /// Returns an integer expression whose operators are nested at most `depth` deep.
    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return self.simple_value();
        }
        let left = self.value_shallower_than(depth);
        let right = self.value_shallower_than(depth);
        match self.random.u32(..24) {
            0..9 => format!("({left} {} {right})", self.pick(&["+", "-"])),
            9..12 => format!("({left} * {})", self.pick(&["2", "3", "-5", "16", "0x10000001"])),
            12..16 => format!("({left} {} {})", self.pick(&["/", "%"]), self.pick(&["2", "3", "8", "-6", "10u"])),
            16 => format!("({left} {} {})", self.pick(&["<<", ">>"]), self.random.u32(..6)),
            17 | 18 => {
                format!("({left} {} {})", self.pick(&["&", "|", "^"]), self.pick(&["1", "6", "31", "~7", "0x55"]))
            }
            19 => format!("({left} {} {right})", self.pick(&["*", "&", "^"])),
            20 => format!("{}(int({left}), int({right}))", self.pick(&["min", "max"])),
            21 => format!("({} ? {left} : {right})", self.condition(0)),
            _ => format!("({}){left}", self.pick(&TYPES)),
        }
    }

    fn value_shallower_than(&mut self, limit: u32) -> String {
        let depth = self.random.u32(..limit);
        self.value(depth)
    }

    fn condition(&mut self, depth: u32) -> String {
        let relation = self.pick(&["<", "<", "<=", ">", ">=", "==", "!="]);
        match self.random.u32(..12) {
            0..3 if depth > 0 => {
                format!("({} {} {})", self.condition(depth - 1), self.pick(&["&&", "||"]), self.condition(0))
            }
            3 | 4 if self.reads_data => format!("data[{} & 255] {relation} 8", self.value(0)),
            5 => format!("{} * s {relation} 9.5f", self.value(0)),
            _ => format!("{} {relation} {}", self.value(depth + 1), self.value(0)),
        }
    }

    /// Returns a value from -10 to 99, whatever the thread's indices are, so that loops stay short.
    fn loop_bound(&mut self) -> String {
        match self.random.u32(..6) {
            0 | 1 if self.open_loops > 0 => self.variables.last().unwrap().clone(),
            0..5 => self.pick(&["0", "1", "9", "20", "n", "(int)threadIdx.x", "Y", "(int)blockIdx.x * 3"]).into(),
            _ => format!("int({}) % 11", self.value(1)),
        }
    }

    fn write_statements(&mut self, depth: u32) {
        let mut count = self.random.u32(1..3);
        if depth == STATEMENT_DEPTH {
            count += 1;
        }
        for _ in 0..count {
            self.write_statement(depth);
        }
    }

    /// Writes `head`, and then statements in braces.
    fn write_block(&mut self, head: &str, depth: u32) {
        self.write(format!("{head} {{"));
        self.write("out[0] += 1;");
        self.write_statements(depth - 1);
        self.write("}");
    }

    fn write_statement(&mut self, depth: u32) {
        // The choices below 8 hold further statements.
        let choices = if depth == 0 { 8..12 } else { 0..12 };
        match self.random.u32(choices) {
            0..3 => self.write_if(depth),
            3..7 if self.open_loops < MAX_NESTED_LOOPS => self.write_loop(depth),
            7 => self.write_switch(depth),
            8 => self.write_early_exit(),
            9 => self.write_assignment(),
            _ => self.write("out[3] += 1;"),
        }
    }

    fn write_if(&mut self, depth: u32) {
        let condition = self.condition(1);
        self.write_block(&format!("if ({condition})"), depth);
        if self.random.bool() {
            self.write_block("else", depth);
        }
    }

    fn write_switch(&mut self, depth: u32) {
        let value = self.value(1);
        self.write_block(&format!("switch ((int)({value}) % 4) {{ case 0: case -1:"), depth);
        let break_or_fall_through = self.pick(&["break;", ""]);
        self.write_block(&format!("{break_or_fall_through} case 2:"), depth);
        self.write("break; default:");
        self.write("out[2] += 1;");
        self.write("}");
    }

    fn write_early_exit(&mut self) {
        let is_in_loop = self.open_loops > 0;
        let exit = if is_in_loop { self.pick(&["break", "continue", "continue", "return"]) } else { "return" };
        let condition = self.condition(0);
        self.write(format!("if ({condition})"));
        self.write(format!("{exit};"));
    }

    fn write_assignment(&mut self) {
        let variable = self.pick(&ASSIGNABLE);
        let operator = self.pick(&["=", "+=", "-="]);
        let value = self.value(1);
        self.write(format!("{variable} {operator} {value};"));
    }

    fn write_loop(&mut self, depth: u32) {
        let i = format!("i{}", self.open_loops);
        let type_name = self.pick(&["int", "int", "long", "short"]);
        let from = self.loop_bound();
        let to = self.loop_bound();
        let step = self.pick(&["1", "1", "2", "7", "Y + 1"]);
        let condition = self.condition(0);
        let head = match self.random.u32(..9) {
            0..3 => format!("for ({type_name} {i} = {from}; {i} < {to}; {i} += {step})"),
            3 => format!("for ({type_name} {i} = {from}; {i} >= {to}; {i} -= {step})"),
            4 => format!("for ({type_name} {i} = {from}; {i} <= {to} && {condition}; {i}++, a += 3)"),
            // This limit must not change in the body, or the counter could step over it.
            5 => format!("for ({type_name} {i} = -10; {i} != {}; {i}++)", self.pick(&["n", "Y", "(int)threadIdx.x"])),
            6 => format!("for ({type_name} {i} = {from}; {i} > 0; {i} {})", self.pick(&[">>= 1", "/= 3"])),
            7 => format!("for ({type_name} {i} = 1; {i} < {to}; {i} *= 2)"),
            _ => format!("for ({type_name} {i} = {from}; 2 * {i} + 1 < {to} && {i} < n; {i} += {step})"),
        };
        self.variables.push(i);
        self.open_loops += 1;
        self.write_block(&head, depth);
        self.open_loops -= 1;
        self.variables.pop();
    }
}
