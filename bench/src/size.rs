//! Measures what branch fusion saves over `-Oz` on Debian's programs, what it costs to compile, and whether they still work.

use crate::folder::Folder;
use crate::programs::Program;
use crate::summary::{self, Results, Score, geometric_mean, most};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// A small source in which fusion has much to save.
struct Kernel {
    file: &'static str,
    source: &'static str,
    measure: &'static str,
    target: f64,
}

const KERNELS: [Kernel; 2] = [
    Kernel {
        file: "substring.c",
        source: include_str!("../../tests/programs/fusion/substring.c"),
        measure: "Sides of unlike shapes (%)",
        target: 11.0,
    },
    Kernel {
        file: "cipher.c",
        source: include_str!("../../tests/programs/fusion/cipher.c"),
        measure: "Two whole loops (%)",
        target: 22.0,
    },
];

/// Both builds take turns on one core, so a drift in its speed slows them alike.
const ON_ONE_CORE: &str = "taskset -cp $(awk -F '[\t,-]' '/^Cpus_allowed_list/ { print $NF }' /proc/self/status) $$";

/// These follow the usual programs' run commands, so that all of each result is printed.
const PRINTING_RESULTS: [(&str, &str); 4] = [
    ("bzip2", "&& cksum packed && ./bzip2 -dc packed | cmp - input"),
    ("lame", "&& cksum output.mp3"),
    ("glpk", "-o solution > /dev/null && cksum solution"),
    ("minisat2", "&& build/release/bin/minisat input.cnf | grep -E '^(conflicts|decisions)' | cut -d'(' -f1"),
];

/// The command that follows this gets every object file of a build.
const ON_ALL_OBJECTS: &str = "find . -name '*.o' -o -name '*.or' -o -name '*.sho' | sort | xargs";

/// Each `run` fails, or prints something else, if the program goes wrong.
pub static MORE_PROGRAMS: [Program; 7] = [
    Program {
        name: "zlib",
        prepare: |folder| folder.run("CC=cerec ./configure --static"),
        build: "make -j2 static",
        clean: "make clean",
        run: "make teststatic && cat *.c | ./minigzip | cksum",
    },
    Program {
        name: "lua5.4",
        prepare: |folder| {
            folder.write("check.lua", include_str!("../programs/check.lua"))?;
            folder.write("src/lua5.4-deb-multiarch.h", "#define DEB_HOST_MULTIARCH \"x86_64-linux-gnu\"\n")
        },
        build: "cd src && for file in *.c; do cerec -DLUA_USE_POSIX -c $file || exit; done && cerec $(ls *.o | grep -v luac.o) -lm -o lua",
        clean: "rm -f src/*.o",
        run: "src/lua check.lua",
    },
    Program {
        name: "libgsm",
        prepare: |_| Ok(()),
        build: "cerec -Iinc -DSASR -DNeedFunctionPrototypes=1 -c src/*.c && cerec *.o -o toast",
        clean: "rm -f *.o",
        run: "for law in -l -u -a; do cat src/*.c | ./toast $law -c | tee packed | ./toast -d $law -c | cksum && cksum packed; done",
    },
    Program {
        name: "cjson",
        // The tests include the library's source. These need only its interface, and so can test its objects.
        prepare: |folder| {
            folder
                .run("sed -i 's|\"../cJSON.c\"|\"../cJSON.h\"|; s|global_hooks.deallocate|free|' tests/common.h")

        },
        build: "cerec -c cJSON.c cJSON_Utils.c",
        clean: "rm -f *.o",
        run: "cd tests && for test in json_patch_tests old_utils_tests parse_examples compare_tests minify_tests; do
                  cerec -w -include stdbool.h -include stdlib.h -include string.h $test.c unity/src/unity.c ../*.o -lm -o test &&
                      ./test || exit
              done",
    },
    Program {
        name: "tinyxml2",
        prepare: |folder| folder.run("mkdir -p resources/out"),
        build: "cerec++ -c tinyxml2.cpp xmltest.cpp && cerec++ *.o -o xmltest",
        clean: "rm -f *.o",
        run: "./xmltest > log && grep '^Pass' log",
    },
    Program {
        name: "mawk",
        prepare: |folder| folder.run("./configure CC=cerec CFLAGS="),
        build: "make -j2 mawk",
        clean: "rm -f *.o mawk",
        run: "make check 2>&1",
    },
    Program {
        name: "figlet",
        prepare: |_| Ok(()),
        build: "make -j2 CC=cerec LD=cerec CFLAGS= figlet",
        clean: "make clean",
        run: "./run-tests.sh fonts",
    },
];

#[derive(Serialize)]
struct Figures {
    name: &'static str,
    /// Each pair holds the figure without fusion, and the one with it.
    text_bytes: [u64; 2],
    compile_seconds: [f64; 2],
    functions_shrunk: usize,
    functions_grown: usize,
}

impl Figures {
    fn fraction_left(&self) -> f64 {
        let [plain, fused] = self.text_bytes;
        fused as f64 / plain as f64
    }

    fn percent_saved(&self) -> f64 {
        100.0 * (1.0 - self.fraction_left())
    }

    fn slowdown(&self) -> f64 {
        let [plain, fused] = self.compile_seconds;
        fused / plain
    }
}

struct Build {
    text_bytes: u64,
    /// The bytes of each function, by its object and its symbol.
    functions: BTreeMap<String, u64>,
    compile_seconds: f64,
    /// What the program printed.
    output: String,
}

pub fn measure(programs: &[&Program], root: &Folder) -> Result<Results> {
    let all = programs.iter().map(|program| measure_program(program, root)).collect::<Result<Vec<_>>>()?;
    let mut scores = scores(&all);
    let folder = root.fresh_child("kernels")?;
    for kernel in KERNELS {
        scores.push(measure_kernel(&kernel, &folder)?);
    }
    Results::new(&all, table(&all), scores)
}

fn measure_program(program: &Program, root: &Folder) -> Result<Figures> {
    let name = program.name;
    let plain_folder = program.lay_out(root)?;
    let fused_folder = plain_folder.copy("fused")?;
    let (plain, fused) = std::thread::scope(|scope| {
        let fusing = scope.spawn(|| build(program, &fused_folder, true));
        let plain = build(program, &plain_folder, false);
        (plain, fusing.join().expect("a build does not panic"))
    });
    let plain = plain?;
    let fused = fused?;
    ensure!(!plain.output.is_empty() && plain.output == fused.output, "{name} prints something else with fusion");
    ensure!(plain.functions.keys().eq(fused.functions.keys()), "{name} has other functions with fusion");
    let sizes = || plain.functions.values().zip(fused.functions.values());
    Ok(Figures {
        name,
        text_bytes: [plain.text_bytes, fused.text_bytes],
        compile_seconds: [plain.compile_seconds, fused.compile_seconds],
        functions_shrunk: sizes().filter(|(before, after)| after < before).count(),
        functions_grown: sizes().filter(|(before, after)| after > before).count(),
    })
}

/// The sizes come from binutils, and so check what the plugin believes.
fn build(program: &Program, folder: &Folder, is_fused: bool) -> Result<Build> {
    write_compilers(folder, is_fused)?;
    folder.run(&format!("{ON_ONE_CORE} && PATH=\"$PWD/flags:$PATH\" && {}", program.build))?;

    let sum_of_text = r"size -A | awk '/^\.text/ { sum += $2 } END { print sum }'";
    let text_bytes = folder.output(&format!("{ON_ALL_OBJECTS} {sum_of_text}"))?.trim().parse()?;
    let symbols = folder.output(&format!("{ON_ALL_OBJECTS} nm -A -P -t d"))?;
    let compile_seconds = compile_seconds(folder)?;

    let printing = PRINTING_RESULTS.iter().find(|(name, _)| *name == program.name).map_or("", |(_, printing)| printing);
    let output = folder.output(&format!("{} {printing}", program.run))?;
    Ok(Build {
        text_bytes,
        functions: symbols.lines().filter_map(function_size).collect(),
        compile_seconds,
        output: output.replace(&*folder.path.to_string_lossy(), ""),
    })
}

/// Puts scripts into `flags/` that stand in for the wrappers. They add the flags, and log each compilation's times.
fn write_compilers(folder: &Folder, is_fused: bool) -> Result<()> {
    folder.run("mkdir -p flags")?;
    let times = folder.path.join("flags/times");
    for wrapper in ["cerec", "cerec++", "ceref"] {
        let flags = match (is_fused, wrapper) {
            (true, _) => "-Oz --branch-fusion",
            // flang takes -Oz only together with the flag.
            (false, "ceref") => "-Oz --branch-fusion=none",
            (false, _) => "-Oz",
        };
        let real = folder.output(&format!("command -v {wrapper}"))?;
        let script = format!(
            "#!/bin/bash\n'{}' \"$@\" {flags} || exit\n[[ \" $* \" != *' -c '* ]] || times >> '{}'\n",
            real.trim(),
            times.display()
        );
        folder.write(&format!("flags/{wrapper}"), script)?;
    }
    folder.run("chmod +x flags/*")
}

/// Every second line of `times` has the user and the system time of the shell's children, such as `0m1.5s 0m0.1s`.
fn compile_seconds(folder: &Folder) -> Result<f64> {
    let times = folder.output("awk 'NR % 2 == 0' flags/times | tr , .")?;
    let seconds = |time: &str| {
        let (minutes, seconds) = time.trim_end_matches('s').split_once('m')?;
        Some(60.0 * minutes.parse::<f64>().ok()? + seconds.parse::<f64>().ok()?)
    };
    times.split_whitespace().map(seconds).sum::<Option<f64>>().context("`times` printed no times")
}

/// Reads one line of `nm`.
fn function_size(line: &str) -> Option<(String, u64)> {
    match line.split(' ').collect::<Vec<_>>()[..] {
        [object, symbol, "t" | "T" | "W", _address, bytes] => Some((format!("{object}{symbol}"), bytes.parse().ok()?)),
        _ => None,
    }
}

fn measure_kernel(kernel: &Kernel, folder: &Folder) -> Result<Score> {
    folder.write(kernel.file, kernel.source)?;
    let result: Value = folder.json(&format!("cere size --json {}", kernel.file))?;
    let bytes = |technique| result["programs"][0]["text_bytes"][technique].as_f64().context("no size");
    Ok(Score::at_least(kernel.measure, 100.0 * (1.0 - bytes("hybrid")? / bytes("none")?), kernel.target))
}

fn scores(all: &[Figures]) -> Vec<Score> {
    let shrunk = all.iter().filter(|program| program.fraction_left() < 1.0).count();
    let grown = all.iter().filter(|program| program.fraction_left() > 1.0).count();
    let functions_grown: usize = all.iter().map(|program| program.functions_grown).sum();
    let mean_left = geometric_mean(all.iter().map(Figures::fraction_left));
    let slowdowns = || all.iter().map(Figures::slowdown);
    vec![
        Score::at_least("Programs that shrink (%)", 100.0 * shrunk as f64 / all.len() as f64, 75.0),
        Score::at_most("Programs that grow", grown as f64, 0.0),
        Score::at_most("Functions that grow", functions_grown as f64, 0.0),
        Score::at_least("Best program (%)", most(all.iter().map(Figures::percent_saved)), 4.2),
        Score::at_least("Geometric mean (%)", 100.0 * (1.0 - mean_left), 1.0),
        Score::at_most("Compile time over -Oz, geometric mean", geometric_mean(slowdowns()), 1.5),
        Score::at_most("Compile time over -Oz, worst", most(slowdowns()), 1.5),
    ]
}

fn table(all: &[Figures]) -> String {
    let row = |program: &Figures| {
        let Figures { name, text_bytes: [plain, fused], functions_shrunk, .. } = program;
        let saved = program.percent_saved();
        format!("{name} | {plain} | {fused} | {saved:.2} | {functions_shrunk} | {:.2}", program.slowdown())
    };
    summary::table("Program | Text at -Oz | Fused | Saved (%) | Functions shrunk | Compile time", all.iter().map(row))
}
