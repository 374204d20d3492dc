//! Writes random C and C++ programs whose branches are near twins, for branch fusion to work on. The programs all end,
//! do nothing undefined, and print a checksum of all that they did.
//!
//! Each piece of code is a function of a seed, from which its parts' seeds follow. A twin is written from the same
//! seed, but now and then a part takes another. A choice is more likely if it has a wider range in a `match`, or is
//! repeated in a list. Tests rely on the programs of certain seeds, so the order of the random draws matters.

use fastrand::Rng;

/// A program has this many random functions, named `f0`, `f1` and so on.
pub const FUNCTIONS: usize = 4;

const PRELUDE: &str = r#"#ifdef __cplusplus
extern "C"
#endif
int printf(const char *, ...);

#define APART __attribute__((noinline))

typedef unsigned long wide;
struct record {
  unsigned field[6];
};

unsigned g[8];
unsigned h[8];
unsigned count;
unsigned char bytes[8];
volatile unsigned port[2];
struct record records[2];
double real = 1;

// This is a checksum of the arguments of every call to `note` and `other`, in their order.
wide trace;

APART unsigned note(unsigned x, unsigned y) {
  trace = trace * 1000003 + x + 31ul * y;
  return trace >> 20;
}

APART unsigned other(unsigned x, unsigned y) {
  trace = trace * 998244353 + (x ^ y);
  return trace >> 9;
}

APART void say(const char *text, unsigned x) {
  note(text[0], x);
}

APART void fill(unsigned *to, unsigned x) {
  to[0] = note(x, 1);
  to[1] = x;
}

#ifdef __cplusplus
struct Guard {
  unsigned x;
  ~Guard() {
    note(x, 77);
  }
};

APART unsigned risk(unsigned x) {
  if (note(x, 5) % 4 == 0)
    throw x;
  if (x % 8 == 1)
    throw 2.0;
  return x + 1;
}
#endif
"#;

struct Writer {
    /// This decides where twins differ. Unlike the other generators, it is not started again for each twin.
    drift: Rng,
    /// One part in this many differs between twins. Outside twins it is 0, and none does.
    rarity: u32,
    throws: bool,
    open_loops: usize,
}

/// Returns a program in C, or with `throws` one in C++ that uses exceptions.
pub fn random_program(seed: u64, throws: bool) -> String {
    let mut random = Rng::with_seed(seed);
    let mut writer = Writer { drift: random.fork(), rarity: 0, throws, open_loops: 0 };
    let mut text = PRELUDE.to_owned();
    for number in 0..FUNCTIONS {
        let mut body = writer.twins(&mut random, 2);
        if random.bool() {
            body = format!("for (unsigned round = 0; round < (c & 3) + 1 && round < 4; round++) {{\n{body}}}\n");
        }
        text += &function(number, &body);
    }
    text + &main_function(throws)
}

fn function(number: usize, body: &str) -> String {
    format!(
        r"
APART unsigned f{number}(unsigned a, unsigned b, unsigned c, unsigned *p, wide w) {{
  unsigned d = a ^ 5;
  unsigned e = 3;
{body}
  e += note(a, d);
out:
  return a + 3 * b + 5 * e + (w >> 7);
}}
"
    )
}

/// Returns a `main` that calls each function with many arguments, and adds the global variables to the checksum.
fn main_function(throws: bool) -> String {
    let mut calls = String::new();
    for number in 0..FUNCTIONS {
        let arguments = "note(i, 1), i % 3 ? note(i, 2) : i, i * 7, i & 4 ? 0 : h + i % 8, trace";
        let call = format!("note(f{number}({arguments}), 0);");
        if throws {
            calls += &format!("try {{ {call} }} catch (...) {{ note(9, 9); }}\n");
        } else {
            calls += &format!("{call}\n");
        }
    }
    format!(
        r#"
int main(void) {{
  for (unsigned i = 0; i < 200; i++) {{
{calls}
    for (int k = 0; k < 8; k++)
      note(g[k] + bytes[k] + port[k & 1], h[k] + records[k & 1].field[k % 6] + count);
    if (i % 50 == 49)
      printf("%lx %a\n", trace, real);
  }}
  return 0;
}}
"#
    )
}

impl Writer {
    /// Says whether this twin goes its own way here, which it does `times` in `rarity`.
    fn drifts(&mut self, times: u32) -> bool {
        self.rarity > 0 && self.drift.u32(..self.rarity) < times
    }

    /// Returns the generator for one part of the code. The parent moves on by one step whether or not the part drifts,
    /// so twins are alike again afterwards.
    fn part(&mut self, parent: &mut Rng) -> Rng {
        let shared = parent.fork();
        if self.drifts(1) { self.drift.fork() } else { shared }
    }

    fn pick(&mut self, parent: &mut Rng, from: &[&'static str]) -> &'static str {
        from[self.part(parent).usize(..from.len())]
    }

    /// Returns an unsigned expression whose operators are nested at most `depth` deep.
    fn value(&mut self, parent: &mut Rng, depth: u32) -> String {
        let random = &mut self.part(parent);
        if depth == 0 || random.u32(..4) == 0 {
            let simple_values = ["a", "b", "c", "d", "e", "a", "d", "1u", "7u", "4000000000u", "count", "g[2]"];
            return self.pick(random, &simple_values).into();
        }
        let x = self.value(random, depth - 1);
        let y = self.value(random, depth - 1);
        match random.u32(..12) {
            0..5 => format!("({x} {} {y})", self.pick(random, &["+", "-", "*", "^", "|", "&"])),
            5 => format!("({x} {} ({y} & 15))", self.pick(random, &["<<", ">>"])),
            6 => format!("{}[{x} & 7]", self.pick(random, &["g", "h", "bytes"])),
            // The compiler may assume that the signed sum does not overflow, but not that its unsigned twin does not.
            7 if self.part(random).bool() => format!("(unsigned)((int)({x} >> 2) + (int)({y} >> 2))"),
            7 => format!("({x} + {y})"),
            // These two would fault if they were moved out from under their conditions.
            8 => format!("({y} ? {x} {} {y} : 9)", self.pick(random, &["/", "%"])),
            9 => format!("(p ? *p : {x})"),
            10 => format!("(unsigned)({})({x})", self.pick(random, &["short", "signed char", "unsigned short"])),
            _ => format!("(unsigned)((w * {x}) >> 24)"),
        }
    }

    fn condition(&mut self, random: &mut Rng) -> String {
        let x = self.value(random, 1);
        let y = self.value(random, 1);
        match random.u32(..3) {
            0 => format!("({x} + trace) & {}", self.pick(random, &["1", "2", "12"])),
            _ => format!("({x} & 7) {} ({y} + a) % 8", self.pick(random, &["<", ">", "<=", "!=", "=="])),
        }
    }

    /// Returns two or three twins, under a branch of some kind.
    fn twins(&mut self, random: &mut Rng, depth: u32) -> String {
        let outer_rarity = self.rarity;
        let seed = random.u64(..);
        self.rarity = [12, 30, 30, 80][random.usize(..4)];
        let first = self.block(&mut Rng::with_seed(seed), depth);
        let second = self.block(&mut Rng::with_seed(seed), depth);
        let third = self.block(&mut Rng::with_seed(seed), depth);
        self.rarity = outer_rarity;

        let test = self.condition(random);
        let next_test = self.condition(random);
        match random.u32(..8) {
            0..4 => format!("if ({test}) {first} else {second}"),
            4 => format!("if ({test}) {first} else if ({next_test}) {second} else {third}"),
            5 => format!("if ({test}) {first} d += other(a, e);\nif ({next_test}) {second}"),
            6 => format!("if ({test}) {{ e = other(b, 2); if ({next_test}) {first} b += e; }} else {second}"),
            _ => format!(
                "switch ((a + trace) % 5) {{
                 case 0: {first} break;
                 case 1: case 3: {second} break;
                 case 2: {third}}}\n"
            ),
        }
    }

    /// Returns statements in braces. Now and then a twin gets a statement that the others lack.
    fn block(&mut self, random: &mut Rng, depth: u32) -> String {
        let mut text = String::from("{\n");
        for _ in 0..random.u32(1..=2 + depth) {
            text += &self.statement(random, depth);
            if self.drifts(3) {
                let own_random = &mut self.drift.fork();
                text += &self.statement(own_random, depth.min(1));
            }
        }
        text + "}\n"
    }

    fn statement(&mut self, parent: &mut Rng, depth: u32) -> String {
        let random = &mut self.part(parent);
        let target = self.pick(random, &["a", "b", "d", "e"]);
        let x = self.value(random, 2);
        let y = self.value(random, 1);
        let bit = self.pick(random, &["0", "1"]);
        // The choices from 14 on hold further statements.
        let choices = if depth == 0 { 14 } else { 24 };
        match random.u32(..choices) {
            0 | 1 => format!("{target} = {x};\n"),
            2..5 => format!("{target} += {}({x}, {y});\n", self.pick(random, &["note", "note", "other"])),
            5 => format!("say({}, {y});\n", self.pick(random, &["\"a\"", "\"b\"", "\"c\""])),
            6 => format!("{}[{y} & 7] = {x};\n", self.pick(random, &["g", "h", "bytes"])),
            7 => format!("port[{bit}] = {y}; {target} ^= port[0];\n"),
            8 => {
                let ordering = self.pick(random, &["__ATOMIC_RELAXED", "__ATOMIC_SEQ_CST"]);
                format!("{target} += __atomic_fetch_add(&count, {y}, {ordering});\n")
            }
            9 => format!("real = real * 0.5 + {y}; w += {x};\n"),
            10 => {
                let length = self.pick(random, &["2", "40"]);
                format!("{{ unsigned local[{length}]; fill(local, {y}); {target} += local[{bit}]; }}\n")
            }
            11 => format!("records[{bit}].field[{y} % 6] = {x}; records[1 - {bit}] = records[{bit}];\n"),
            12 | 13 if self.throws => format!("{target} += risk({y});\n"),
            12 => format!("{{ unsigned held = a; a = {target}; {target} = b; b = held; }}\n"),
            13 => format!("if (p) *p += {y};\n"),
            14 => format!("if ({}) {}", self.condition(random), self.block(random, depth - 1)),
            15 => {
                let condition = self.condition(random);
                let then = self.block(random, depth - 1);
                let otherwise = self.block(random, 0);
                format!("if ({condition}) {then} else {otherwise}")
            }
            16 | 17 => self.short_loop(random, depth, &y),
            18 | 19 => self.early_exit(random, &y),
            20 if depth == 1 => self.twins(random, 0),
            21 if self.throws => {
                let body = self.block(random, depth - 1);
                format!("{{ Guard guard = {{{y}}}; {target} += risk({x}); {body}}}\n")
            }
            22 if self.throws => {
                let body = self.block(random, depth - 1);
                let handler = self.block(random, 0);
                format!("try {{ {target} += risk({y}); {body}}} catch (unsigned thrown) {{ e += thrown; {handler}}}\n")
            }
            _ => {
                let first = self.block(random, 0);
                let second = self.block(random, 0);
                let last_case = self.pick(random, &["5", "6"]);
                format!(
                    "switch ({y} & 7) {{ case 1: {first} case 4: {second} break; case {last_case}: {target}++; }}\n"
                )
            }
        }
    }

    /// Returns a loop of one to four iterations, as `value` decides.
    fn short_loop(&mut self, random: &mut Rng, depth: u32, value: &str) -> String {
        self.open_loops += 1;
        let index = format!("i{}", self.open_loops);
        let body = self.block(random, depth - 1);
        self.open_loops -= 1;
        match self.part(random).u32(..4) {
            0 => format!("{{ unsigned {index} = {value} & 3; do {body} while ({index}--); }}\n"),
            _ => format!("for (unsigned {index} = {value} & 3; {index} < 4; {index}++) {{ e += {index}; {body}}}\n"),
        }
    }

    fn early_exit(&mut self, random: &mut Rng, value: &str) -> String {
        let mut exits = vec!["return e;", "goto out;", "return 4;"];
        if self.open_loops > 0 {
            exits.extend(["break;", "continue;"]);
        }
        let exit = self.pick(random, &exits);
        let condition = self.condition(random);
        format!("if ({condition}) {{ note({value}, 3); {exit} }}\n")
    }
}
