//! What `cere flops` counts, and how it says so.

#[path = "../../bench/src/flops/callgrind.rs"]
mod callgrind;

use crate::sandbox::{Sandbox, program};
use serde_json::{Value, json};
use std::io::Write;

/// Holds the markers, and `file` from `tests/programs/flops`, built under its name without the extension.
pub fn built(file: &str, flags: &str) -> Sandbox {
    let (sandbox, (name, extension)) = (Sandbox::new(), file.split_once('.').unwrap());
    sandbox.write(file, &program(&format!("flops/{file}")));
    let compiler = if extension == "cpp" { "clang++-22" } else { "clang-22" };
    sandbox.ok(&format!("cere flops --write-markers . && {compiler} -w -O2 {file} -o {name} {flags}"));
    sandbox
}

/// The program's output, and the report.
#[track_caller]
pub fn counted(sandbox: &Sandbox, arguments: &str) -> (String, Value) {
    let output = sandbox.ok(&format!("cere flops --json -o report.json {arguments}")).stdout;
    (output, serde_json::from_str(&sandbox.read("report.json")).unwrap())
}

#[track_caller]
pub fn numbers<const N: usize>(tally: &Value, paths: [&str; N]) -> [u64; N] {
    paths.map(|path| tally.pointer(&format!("/{path}")).and_then(Value::as_u64).unwrap())
}

/// Writes past the test harness, which shows nothing of a test that passes.
pub fn skipped_without(features: &[&str], test: &str) -> bool {
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let missing = features.iter().find(|feature| processor.split_whitespace().all(|word| word != **feature));
    missing
        .inspect(|feature| _ = writeln!(std::io::stderr(), "SKIPPED {test}: this processor has no {feature}"))
        .is_some()
}

#[test]
fn a_stripped_program_gives_its_known_answer_in_the_format_of_the_script() {
    if skipped_without(&["avx2", "fma"], "the known answer") {
        return;
    }
    for flags in ["-s", "-s -static", "-s -no-pie", "-s -static-pie"] {
        let text = built("marked.c", flags).ok("cere flops --markers -- ./marked").stdout;
        let lines: Vec<_> = text.lines().collect();
        assert!(lines[1].starts_with("TID: 0 (OS-TID: ") && lines[1].ends_with("):"), "{text}");
        let instructions = lines[6].strip_prefix("\tInstructions executed: ").unwrap();
        assert!((7000..10_000).contains(&instructions.parse().unwrap()), "{text}");
        let expected = format!(
            "Version: 1.1\n{}\n\tUnmasked single prec. FLOPs: 16000\n\tMasked single prec. FLOPs: 0\n\
             \tUnmasked double prec. FLOPs: 6000\n\tMasked double prec. FLOPs: 0\n\tInstructions executed: {instructions}\n\
             \tFMA instructions executed: 1000\n\tTotal bytes written: 0\n\tTotal bytes read: 0\n\
             \tArithmetic intensity (approx.): inf (EXPERIMENTAL)\n=============================================\nSum:\n\
             \tSingle prec. FLOPs: 16000\n\tDouble prec. FLOPs: 6000\n\tTotal instructions executed: {instructions}\n\
             \tTotal FMA instructions executed: 1000\n\tTotal bytes written: 0\n\tTotal bytes read: 0\n\
             \tTotal arithmetic intensity (approx.): inf (EXPERIMENTAL)\n",
            lines[1]
        );
        assert_eq!(text, expected);
    }
}

#[test]
fn classes_and_functions_add_up_to_the_sum_even_without_symbols() {
    if skipped_without(&["avx2", "fma"], "the breakdown") {
        return;
    }
    let sandbox = built("marked.c", "&& strip marked -o stripped");
    for (name, function) in [("marked", json!("main")), ("stripped", Value::Null)] {
        let report = counted(&sandbox, &format!("./{name}")).1;
        for list in ["threads", "classes", "functions"] {
            for field in ["flops", "instructions", "bytes_read", "bytes_written"] {
                let sum: u64 = report[list].as_array().unwrap().iter().map(|one| numbers(one, [field])[0]).sum();
                assert_eq!(report["sum"][field], sum, "{list} {field}");
            }
        }
        let top = &report["functions"][0];
        assert!(top["name"] == function && top["flops"] == 66_000 && top["address"].is_u64(), "{top}");
        let class = |name| report["classes"].as_array().unwrap().iter().find(|class| class["class"] == name).unwrap();
        assert_eq!(
            ["fma", "add", "sqrt", "compare", "convert"].map(|name| numbers(class(name), ["flops"])[0]),
            [48_000, 12_000, 3000, 3000, 0]
        );
    }
    let text = sandbox.ok("cere flops --breakdown ./marked").stdout;
    let has = |first, last| text.lines().any(|line| line.trim_start().starts_with(first) && line.ends_with(last));
    assert!(has("48000 ", " fma") && has("66000 ", " main in marked"), "{text}");
}

#[test]
fn bytes_are_those_that_instructions_really_access() {
    if skipped_without(&["avx2"], "the bytes") {
        return;
    }
    let sandbox = built("kinds.c", "");
    let fields = ["bytes_read", "bytes_written", "flops", "instructions"];
    // Every section ends in a move and a marker.
    for (kind, expected) in [
        ("sizes", [69, 14, 9, 14]),
        ("strings", [312, 1100, 0, 14]),
        ("vector-masks", [88, 20, 0, 13]),
        ("x87", [0, 10, 3, 9]),
        ("flags", [8, 10, 0, 17]),
    ] {
        assert_eq!(
            numbers(&counted(&sandbox, &format!("--markers ./kinds {kind}")).1["sum"], fields),
            expected,
            "{kind}"
        );
    }
    assert!(sandbox.ok("cere flops --markers ./kinds x87").stdout.contains("\tExtended prec. FLOPs: 3\n"));
}

#[test]
fn avx512_masks_are_counted_on_the_processor() {
    if skipped_without(&["avx512f"], "AVX-512 masks") {
        return;
    }
    let report = counted(&built("kinds.c", ""), "--markers ./kinds avx512").1;
    let fields =
        ["single/unmasked", "single/masked", "double/masked", "fma_instructions", "bytes_read", "bytes_written"];
    assert_eq!(numbers(&report["sum"], fields), [32, 16, 3, 2, 24, 32]);
}

#[test]
fn counts_equal_those_of_callgrind() {
    if skipped_without(&["avx2", "fma"], "the comparison with callgrind") {
        return;
    }
    for flags in ["-lm", "-lm -O3 -mavx2 -mfma -ffast-math"] {
        let sandbox = built("mixed.c", flags);
        let (output, report) = counted(&sandbox, "./mixed");
        assert_eq!(sandbox.ok(&format!("{} ./mixed", callgrind::PREFIX)).stdout, output);
        let wanted = |object: &str| object.ends_with("/mixed") || object.contains("/libm.so");
        let comparisons = callgrind::compare(&sandbox.path(""), &report, wanted).unwrap();
        let [program, libm] = &comparisons[..] else { panic!("{comparisons:?}") };
        assert!(program.theirs.single > 100_000 && libm.theirs.double > 10_000, "{comparisons:?}");
        assert_eq!(program.theirs, program.ours, "{}", program.object);
        // The library is stripped, so its start-up code is in no function, and `compare` leaves it out of our count.
        assert_eq!(callgrind::Counts { instructions: libm.ours.instructions, ..libm.theirs }, libm.ours);
    }
}

#[test]
fn openblas_on_two_threads_does_twice_the_cube() {
    let sandbox = built("dgemm.c", "-l:libopenblas.so.0");
    let (output, report) = counted(&sandbox, "env OPENBLAS_NUM_THREADS=2 ./dgemm 1000");
    let [flops] = numbers(&report["sum"], ["double/total"]);
    assert!(output == "4000\n" && (2_000_000_000..2_040_000_000).contains(&flops), "{output} {flops}");
    if std::thread::available_parallelism().unwrap().get() > 1 {
        let busy =
            report["threads"].as_array().unwrap().iter().filter(|thread| numbers(thread, ["flops"])[0] > flops / 4);
        assert_eq!(busy.count(), 2);
    }
}

#[test]
fn the_markers_for_fortran_and_python_work() {
    let sandbox = Sandbox::new();
    sandbox.write("marked.f90", &program("flops/marked.f90"));
    sandbox.ok("cere flops --write-markers . && clang-22 -c cere_markers.c -o mark.o && flang-22 -O2 cere_markers.f90 marked.f90 mark.o -o marked && ./marked");
    let fields = ["single/total", "double/total", "fma_instructions"];
    assert_eq!(numbers(&counted(&sandbox, "--markers ./marked").1["sum"], fields), [1, 1, 0]);

    sandbox.write(
        "marked.py",
        "import cere_markers\nx = 1.5\nwith cere_markers.section():\n  for _ in range(100):\n    x += x\nx *= x\n",
    );
    assert_eq!(numbers(&counted(&sandbox, "--markers python3 marked.py").1["sum"], fields), [0, 100, 0]);
    sandbox.ok("python3 marked.py && mypy --strict cere_markers.py");
    sandbox.fails("echo mine > cere_markers.h && cere flops --write-markers .", 1, &["cere_markers.h exists"]);
    assert_eq!(sandbox.read("cere_markers.h"), "mine\n");
}

#[test]
fn each_mpi_rank_writes_its_own_file() {
    let sandbox = built("family.c", "");
    let done = sandbox
        .ok("mpirun.mpich -n 1 cere flops ./family again : -n 1 cere flops --json -o out/all.json ./family none");
    assert!(
        done.stdout.is_empty() && sandbox.read("cere-flops.0.txt").contains("\tDouble prec. FLOPs: 300\n"),
        "{done:?}"
    );
    assert_eq!(numbers(&sandbox.json("cat out/all.1.json"), ["rank", "sum/flops"]), [1, 0]);
    sandbox.ok("OMPI_COMM_WORLD_RANK=5 cere flops true && SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=8 cere flops true && cat cere-flops.5.txt cere-flops.6.txt");
    assert!(sandbox.ok("SLURM_PROCID=0 cere flops true").stdout.contains("Sum:"));
}

#[test]
fn the_files_of_sde_are_found_in_the_working_folder() {
    let sandbox = Sandbox::new();
    sandbox.fails("cere flops --from-sde", 1, &["cannot read sde-mix-out.txt"]);
    // Both files are synthetic.
    let rows = "*mem-read-8 10\n*mem-read 10\n*elements_fp_double_4 5\n*elements_fp_double_8_masked 1\n*total 30\n";
    let table = format!(
        "# Mix output version 10\n# EMIT_DYNAMIC_STATS FOR TID 0  OS-TID 12 EMIT #1\n{rows}# END_DYNAMIC_STATS\n"
    );
    sandbox.write("sde-mix-out.txt", &format!("{table}# $global-dynamic-counts\n{rows}# END_GLOBAL_DYNAMIC_STATS\n"));
    sandbox.fails("cere flops --from-sde", 1, &["-dyn_mask_profile"]);
    let summary = "<summarytable>\n masked mask 512b 8elem 64b fp | 1 4 50.0\n</summarytable>";
    sandbox.write(
        "sde-dyn-mask-profile.txt",
        &format!("<thread>\n<thread-number> 0 </thread-number>\n{summary}\n</thread>\n"),
    );
    let text = sandbox.ok("cere flops --from-sde").stdout;
    assert!(text.contains("TID: 0 (OS-TID: 12):") && text.contains("\tMasked double prec. FLOPs: 4\n"), "{text}");
    assert!(
        text.ends_with("\tTotal bytes read: 80\n\tTotal arithmetic intensity (approx.): 0.300000 (EXPERIMENTAL)\n"),
        "{text}"
    );
    let saved =
        "sed 's/$/\\r/' sde-mix-out.txt | gzip > mix.gz && cere flops --from-sde mix.gz sde-dyn-mask-profile.txt";
    assert_eq!(sandbox.ok(saved).stdout, text);
    sandbox.fails("head -n 4 sde-mix-out.txt > cut && cere flops --from-sde cut", 1, &["cut", "truncated", "TID 0"]);
    sandbox.fails("cere flops --from-sde -o sde-mix-out.txt", 1, &["would overwrite"]);
}

#[test]
fn wrong_usage_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    for arguments in [
        "",
        "--all-threads touch ran",
        "--markers --start-marker xyz touch ran",
        "--markers --stop-marker 0xface touch ran",
        "--from-sde a -- touch ran",
    ] {
        sandbox.fails(&format!("cere flops {arguments}"), 2, &["error"]);
    }
    sandbox.fails("cere flops -o /proc/counts touch ran", 1, &["cannot write /proc/counts"]);
    sandbox.fails("cere flops ./absent", 1, &["cannot start ./absent", "No such file"]);
    assert!(!sandbox.path("ran").exists());
    sandbox.fails("cere flops --markers true", 0, &["met no marker 0xFACE"]);
}
