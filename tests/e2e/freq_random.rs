//! Writes random kernels. They all end, and do nothing undefined once signed overflow wraps.

use fastrand::Rng;

const TYPES: [&str; 8] = ["int", "int", "int", "unsigned", "long", "unsigned long", "short", "unsigned char"];
const BLOCKS: [&str; 9] = ["32", "64", "50", "7", "16, 4", "8, 3, 2", "32, 2", "10, 7", "4, 4, 4"];
const GRIDS: [&str; 5] = ["1", "3", "5", "2, 3", "2, 1, 2"];

struct Writer {
    random: Rng,
    lines: Vec<String>,
    /// The variables in scope. The first three may be assigned.
    variables: Vec<String>,
    loops: usize,
    reads_data: bool,
}

pub fn random_program(seed: u64, kernels: usize) -> String {
    let mut writer =
        Writer { random: Rng::with_seed(seed), lines: Vec::new(), variables: Vec::new(), loops: 0, reads_data: false };
    let mut launches = String::new();
    for number in 0..kernels {
        (writer.variables, writer.reads_data) = (Vec::new(), number % 6 == 0);
        writer.lines.push(format!("__global__ void k{number}(int n, long m, float s, int *data, float *out) {{"));
        for name in ["a", "b", "c"] {
            let line = format!("{} {name} = {};", writer.pick(&TYPES), writer.value(1));
            writer.lines.push(line);
            writer.variables.push(name.into());
        }
        writer.statements(3);
        writer.lines.push("out[1] = 1;\n}".into());
        let (grid, block) = (writer.pick(&GRIDS), writer.pick(&BLOCKS));
        let (n, m) = (writer.random.i32(-5..90), writer.pick(&["13", "-40", "2147483640", "4294967300"]));
        launches += &format!("LAUNCH(k{number}, ({grid}), ({block}), {n}, {m}, 0.37f, I, F);\n");
    }
    format!("#include \"harness.h\"\n{}\nint main() {{\n{launches}}}\n", writer.lines.join("\n"))
}

impl Writer {
    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.random.usize(..from.len())]
    }

    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return match self.random.u32(..10) {
                0..4 if !self.variables.is_empty() => self.variables[self.random.usize(..self.variables.len())].clone(),
                0..7 => {
                    self.pick(&["X", "X", "Y", "Z", "threadIdx.x", "blockIdx.x", "blockDim.x", "n", "n", "m"]).into()
                }
                _ => format!("({})", self.random.i32(-9..40)),
            };
        }
        let [left, right] = [(); 2].map(|()| {
            let depth = self.random.u32(..depth);
            self.value(depth)
        });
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

    /// From -10 to 99, whatever the indices.
    fn small(&mut self) -> String {
        match self.random.u32(..6) {
            0 | 1 if self.loops > 0 => self.variables[self.variables.len() - 1].clone(),
            0..5 => self.pick(&["0", "1", "9", "20", "n", "(int)threadIdx.x", "Y", "(int)blockIdx.x * 3"]).into(),
            _ => format!("int({}) % 11", self.value(1)),
        }
    }

    fn statements(&mut self, depth: u32) {
        for _ in 0..self.random.u32(1..3) + u32::from(depth == 3) {
            self.statement(depth);
        }
    }

    fn nested(&mut self, head: String, depth: u32) {
        self.lines.push(head + " {\nout[0] += 1;");
        self.statements(depth - 1);
        self.lines.push("}".into());
    }

    fn statement(&mut self, depth: u32) {
        let line = match self.random.u32(if depth == 0 { 8..12 } else { 0..12 }) {
            0..3 => {
                let head = format!("if ({})", self.condition(1));
                self.nested(head, depth);
                return if self.random.bool() {
                    self.nested("else".into(), depth)
                };
            }
            3..7 if self.loops < 2 => return self.repeat(depth),
            7 => {
                let head = format!("switch ((int)({}) % 4) {{ case 0: case -1:", self.value(1));
                self.nested(head, depth);
                let next = format!("{} case 2:", self.pick(&["break;", ""]));
                self.nested(next, depth);
                "break; default:\nout[2] += 1;\n}".into()
            }
            8 => {
                let leave =
                    if self.loops > 0 { self.pick(&["break", "continue", "continue", "return"]) } else { "return" };
                format!("if ({})\n{leave};", self.condition(0))
            }
            9 => format!("{} {} {};", self.pick(&["a", "b", "c"]), self.pick(&["=", "+=", "-="]), self.value(1)),
            _ => "out[3] += 1;".into(),
        };
        self.lines.push(line);
    }

    fn repeat(&mut self, depth: u32) {
        let (k, held, from, to) =
            (format!("i{}", self.loops), self.pick(&["int", "int", "long", "short"]), self.small(), self.small());
        let (step, extra) = (self.pick(&["1", "1", "2", "7", "Y + 1"]), self.condition(0));
        let head = match self.random.u32(..9) {
            0..3 => format!("for ({held} {k} = {from}; {k} < {to}; {k} += {step})"),
            3 => format!("for ({held} {k} = {from}; {k} >= {to}; {k} -= {step})"),
            4 => format!("for ({held} {k} = {from}; {k} <= {to} && {extra}; {k}++, a += 3)"),
            // A limit that the body changes could be stepped over.
            5 => format!("for ({held} {k} = -10; {k} != {}; {k}++)", self.pick(&["n", "Y", "(int)threadIdx.x"])),
            6 => format!("for ({held} {k} = {from}; {k} > 0; {k} {})", self.pick(&[">>= 1", "/= 3"])),
            7 => format!("for ({held} {k} = 1; {k} < {to}; {k} *= 2)"),
            _ => format!("for ({held} {k} = {from}; 2 * {k} + 1 < {to} && {k} < n; {k} += {step})"),
        };
        self.variables.push(k);
        self.loops += 1;
        self.nested(head, depth);
        self.loops -= 1;
        self.variables.pop();
    }
}
