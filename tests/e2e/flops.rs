//! Checks what `cere flops` counts, and how it reports it. The programs are in `tests/programs/flops`, and their
//! comments give the expected counts.

#[path = "../../bench/src/flops/callgrind.rs"]
mod callgrind;

use crate::sandbox::{Sandbox, program};
use serde_json::{Value, json};
use std::io::Write;

/// Makes a sandbox with the markers, and with `file` from `tests/programs/flops` built under its name without the
/// extension.
pub fn built(file: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let (name, extension) = file.split_once('.').unwrap();
    sandbox.write(file, &program(&format!("flops/{file}")));
    let compiler = if extension == "cpp" { "clang++-22" } else { "clang-22" };
    sandbox.ok(&format!("cere flops --write-markers . && {compiler} -w -O2 {file} -o {name} {flags}"));
    sandbox
}

/// Runs `cere flops` with these arguments, and returns the program's output and the report.
#[track_caller]
pub fn output_and_report(sandbox: &Sandbox, arguments: &str) -> (String, Value) {
    let output = sandbox.ok(&format!("cere flops --json -o report.json {arguments}")).stdout;
    let report = serde_json::from_str(&sandbox.read("report.json")).unwrap();
    (output, report)
}

/// Runs `cere flops` with these arguments, and returns the counts of all threads together.
#[track_caller]
fn sum_of(sandbox: &Sandbox, arguments: &str) -> Value {
    let (_, report) = output_and_report(sandbox, arguments);
    report["sum"].clone()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// Returns true if the processor lacks one of `features`, and then says that `test` is skipped.
pub fn skipped_without(features: &[&str], test: &str) -> bool {
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    for feature in features {
        if !processor.split_whitespace().any(|word| word == *feature) {
            // The test harness would swallow an `eprintln!`, since it shows nothing of a test that passes.
            _ = writeln!(std::io::stderr(), "SKIPPED {test}: this processor has no {feature}");
            return true;
        }
    }
    false
}

/// Returns the text for the marked section of `marked.c`. The arguments are the two parts that may vary.
fn text_for_marked_section(thread_heading: &str, instructions: &str) -> String {
    format!(
        "Version: 1.1
{thread_heading}
\tUnmasked single prec. FLOPs: 16000
\tMasked single prec. FLOPs: 0
\tUnmasked double prec. FLOPs: 6000
\tMasked double prec. FLOPs: 0
\tInstructions executed: {instructions}
\tFMA instructions executed: 1000
\tTotal bytes written: 0
\tTotal bytes read: 0
\tArithmetic intensity (approx.): inf (EXPERIMENTAL)
=============================================
Sum:
\tSingle prec. FLOPs: 16000
\tDouble prec. FLOPs: 6000
\tTotal instructions executed: {instructions}
\tTotal FMA instructions executed: 1000
\tTotal bytes written: 0
\tTotal bytes read: 0
\tTotal arithmetic intensity (approx.): inf (EXPERIMENTAL)
"
    )
}

#[test]
fn a_stripped_program_gives_its_known_answer_in_the_format_of_intel_sde_flops() {
    if skipped_without(&["avx2", "fma"], "the known answer") {
        return;
    }
    for flags in ["-s", "-s -static", "-s -no-pie", "-s -static-pie"] {
        let text = built("marked.c", flags).ok("cere flops --markers -- ./marked").stdout;
        let lines: Vec<_> = text.lines().collect();

        let thread_heading = lines[1];
        assert!(thread_heading.starts_with("TID: 0 (OS-TID: "), "{text}");
        assert!(thread_heading.ends_with("):"), "{text}");

        // Each of the 1,000 iterations has seven instructions, and the compiler adds a few for the loop.
        let instructions = lines[6].strip_prefix("\tInstructions executed: ").unwrap();
        assert!((7000..10_000).contains(&instructions.parse().unwrap()), "{text}");

        assert_eq!(text, text_for_marked_section(thread_heading, instructions));
    }
}

/// Without `--markers`, all three calls of `work` count. Each has 22,000 FLOPs, and they are inlined into `main`.
#[test]
fn classes_and_functions_have_their_known_flops_and_add_up_to_the_sum_even_without_symbols() {
    if skipped_without(&["avx2", "fma"], "the breakdown") {
        return;
    }
    let sandbox = built("marked.c", "");
    sandbox.ok("strip marked -o stripped");
    for (executable, function_name) in [("./marked", json!("main")), ("./stripped", Value::Null)] {
        let (_, report) = output_and_report(&sandbox, executable);
        for list in ["threads", "classes", "functions"] {
            for field in ["flops", "instructions", "bytes_read", "bytes_written"] {
                let sum: u64 = report[list].as_array().unwrap().iter().map(|row| number(&row[field])).sum();
                assert_eq!(report["sum"][field], sum, "{list} {field}");
            }
        }

        let busiest = &report["functions"][0];
        assert_eq!(busiest["name"], function_name, "{busiest}");
        assert_eq!(busiest["flops"], 66_000, "{busiest}");
        assert!(busiest["address"].is_u64(), "{busiest}");

        for (class, flops) in [("fma", 48_000), ("add", 12_000), ("sqrt", 3000), ("compare", 3000), ("convert", 0)] {
            let row = report["classes"].as_array().unwrap().iter().find(|row| row["class"] == class).unwrap();
            assert_eq!(row["flops"], flops, "{class}");
        }
    }

    // The text has the same figures.
    let text = sandbox.ok("cere flops --breakdown ./marked").stdout;
    let has_row = |flops, label| text.lines().any(|line| line.trim_start().starts_with(flops) && line.ends_with(label));
    assert!(has_row("48000 ", " fma"), "{text}");
    assert!(has_row("66000 ", " main in marked"), "{text}");
}

#[test]
fn each_kind_of_instruction_counts_its_flops_and_the_bytes_that_it_really_accesses() {
    if skipped_without(&["avx2"], "the bytes") {
        return;
    }
    let sandbox = built("kinds.c", "");
    // The instructions include the move and the marker that end every section.
    for (kind, bytes_read, bytes_written, flops, instructions) in [
        ("sizes", 69, 14, 9, 14),
        ("strings", 312, 1100, 0, 14),
        ("vector-masks", 88, 20, 0, 13),
        ("x87", 0, 10, 3, 9),
        ("flags", 8, 10, 0, 17),
    ] {
        let sum = sum_of(&sandbox, &format!("--markers ./kinds {kind}"));
        assert_eq!(sum["bytes_read"], bytes_read, "{kind}");
        assert_eq!(sum["bytes_written"], bytes_written, "{kind}");
        assert_eq!(sum["flops"], flops, "{kind}");
        assert_eq!(sum["instructions"], instructions, "{kind}");
    }
    assert!(sandbox.ok("cere flops --markers ./kinds x87").stdout.contains("\tExtended prec. FLOPs: 3\n"));
}

#[test]
fn avx512_masks_are_counted_on_the_processor() {
    if skipped_without(&["avx512f"], "AVX-512 masks") {
        return;
    }
    let sum = sum_of(&built("kinds.c", ""), "--markers ./kinds avx512");
    assert_eq!(sum["single"]["unmasked"], 32);
    assert_eq!(sum["single"]["masked"], 16);
    assert_eq!(sum["double"]["masked"], 3);
    assert_eq!(sum["fma_instructions"], 2);
    assert_eq!(sum["bytes_read"], 3 * 8);
    assert_eq!(sum["bytes_written"], 8 * 4);
}

#[test]
fn counts_equal_those_of_callgrind() {
    if skipped_without(&["avx2", "fma"], "the comparison with callgrind") {
        return;
    }
    for flags in ["-lm", "-lm -O3 -mavx2 -mfma -ffast-math"] {
        let sandbox = built("mixed.c", flags);
        let (output, report) = output_and_report(&sandbox, "./mixed");
        assert_eq!(sandbox.ok(&format!("{} ./mixed", callgrind::PREFIX)).stdout, output);

        let is_compared = |object: &str| object.ends_with("/mixed") || object.contains("/libm.so");
        let comparisons = callgrind::compare(&sandbox.path(""), &report, is_compared).unwrap();
        let [program, libm] = &comparisons[..] else { panic!("{comparisons:?}") };

        // Agreement would mean little if there were hardly any work.
        assert!(program.theirs.single > 100_000, "{comparisons:?}");
        assert!(libm.theirs.double > 10_000, "{comparisons:?}");

        assert_eq!(program.theirs, program.ours, "{}", program.object);
        // The library is stripped, so its start-up code is in no function, and `compare` leaves it out of our count.
        assert_eq!(callgrind::Counts { instructions: libm.ours.instructions, ..libm.theirs }, libm.ours);
    }
}

#[test]
fn openblas_on_two_threads_does_twice_the_cube_of_the_order() {
    const ORDER: u64 = 1000;
    const LEAST_FLOPS: u64 = 2 * ORDER.pow(3);
    // Scaling and the edges of the library's tiles may add up to 2%.
    const TOO_MANY_FLOPS: u64 = LEAST_FLOPS + LEAST_FLOPS / 50;

    let sandbox = built("dgemm.c", "-l:libopenblas.so.0");
    let (output, report) = output_and_report(&sandbox, &format!("env OPENBLAS_NUM_THREADS=2 ./dgemm {ORDER}"));
    // The program squares a matrix of twos, and prints one element.
    assert_eq!(output, "4000\n");
    let flops = number(&report["sum"]["double"]["total"]);
    assert!((LEAST_FLOPS..TOO_MANY_FLOPS).contains(&flops), "{flops}");

    // OpenBLAS starts no more threads than there are cores.
    if std::thread::available_parallelism().unwrap().get() > 1 {
        let threads = report["threads"].as_array().unwrap();
        let busy_threads = threads.iter().filter(|thread| number(&thread["flops"]) > flops / 4);
        assert_eq!(busy_threads.count(), 2);
    }
}

#[test]
fn the_markers_for_fortran_and_python_work_and_replace_no_file_of_the_users() {
    const PYTHON: &str = r"import cere_markers
x = 1.5
with cere_markers.section():
  for _ in range(100):
    x += x
x *= x
";
    let sandbox = Sandbox::new();
    sandbox.ok("cere flops --write-markers .");

    // The Fortran program has one single and one double operation between its markers, and also runs without `cere`.
    sandbox.write("marked.f90", &program("flops/marked.f90"));
    sandbox.ok("clang-22 -c cere_markers.c -o mark.o && flang-22 -O2 cere_markers.f90 marked.f90 mark.o -o marked");
    sandbox.ok("./marked");
    let fortran = sum_of(&sandbox, "--markers ./marked");
    assert_eq!(fortran["single"]["total"], 1);
    assert_eq!(fortran["double"]["total"], 1);
    assert_eq!(fortran["fma_instructions"], 0);

    // Only the script's additions count. It too runs without `cere`, and the module's types are right.
    sandbox.write("marked.py", PYTHON);
    let python = sum_of(&sandbox, "--markers python3 marked.py");
    assert_eq!(python["single"]["total"], 0);
    assert_eq!(python["double"]["total"], 100);
    assert_eq!(python["fma_instructions"], 0);
    sandbox.ok("python3 marked.py && mypy --strict cere_markers.py");

    // A file that the user has changed is kept.
    sandbox.fails("echo mine > cere_markers.h && cere flops --write-markers .", 1, &["cere_markers.h exists"]);
    assert_eq!(sandbox.read("cere_markers.h"), "mine\n");
}

#[test]
fn each_mpi_rank_writes_its_own_file_and_a_batch_script_is_no_rank() {
    let sandbox = built("family.c", "");

    // Rank 0 does 300 operations, and rank 1 does none.
    let first_rank = "cere flops ./family again";
    let second_rank = "cere flops --json -o out/all.json ./family none";
    let done = sandbox.ok(&format!("mpirun.mpich -n 1 {first_rank} : -n 1 {second_rank}"));
    assert_eq!(done.stdout, "");
    assert!(sandbox.read("cere-flops.0.txt").contains("\tDouble prec. FLOPs: 300\n"), "{done:?}");
    let second_report = sandbox.json("cat out/all.1.json");
    assert_eq!(second_report["rank"], 1);
    assert_eq!(second_report["sum"]["flops"], 0);

    // Open MPI and Slurm give the rank in other variables.
    sandbox.ok("OMPI_COMM_WORLD_RANK=5 cere flops true && cat cere-flops.5.txt");
    sandbox.ok("OMPI_COMM_WORLD_RANK=5 cere flops --json -o /dev/stdout true | grep -q '\"rank\":5'");
    sandbox.ok("SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=8 cere flops true && cat cere-flops.6.txt");

    // Slurm numbers a batch script too, but that is not one of several tasks.
    assert!(sandbox.ok("SLURM_PROCID=0 cere flops true").stdout.contains("Sum:"));
}

/// A synthetic mix file, with 80 bytes read, 20 unmasked FLOPs, and one masked instruction.
const SDE_MIX: &str = r"# Mix output version 10
# EMIT_DYNAMIC_STATS FOR TID 0  OS-TID 12 EMIT #1
*mem-read-8 10
*mem-read 10
*elements_fp_double_4 5
*elements_fp_double_8_masked 1
*total 30
# END_DYNAMIC_STATS
# $global-dynamic-counts
*mem-read-8 10
*mem-read 10
*elements_fp_double_4 5
*elements_fp_double_8_masked 1
*total 30
# END_GLOBAL_DYNAMIC_STATS
";

/// A synthetic mask profile, which says that the masked instruction had four active lanes.
const SDE_MASK_PROFILE: &str = r"<thread>
<thread-number> 0 </thread-number>
<summarytable>
 masked mask 512b 8elem 64b fp | 1 4 50.0
</summarytable>
</thread>
";

#[test]
fn the_files_of_sde_are_read_if_they_are_complete_and_are_never_overwritten() {
    let sandbox = Sandbox::new();

    // Both files are looked for in the working folder.
    sandbox.fails("cere flops --from-sde", 1, &["cannot read sde-mix-out.txt"]);
    sandbox.write("sde-mix-out.txt", SDE_MIX);
    sandbox.fails("cere flops --from-sde", 1, &["-dyn_mask_profile"]);
    sandbox.write("sde-dyn-mask-profile.txt", SDE_MASK_PROFILE);
    let text = sandbox.ok("cere flops --from-sde").stdout;
    assert!(text.contains("TID: 0 (OS-TID: 12):"), "{text}");
    assert!(text.contains("\tMasked double prec. FLOPs: 4\n"), "{text}");
    let ending = "\tTotal bytes read: 80\n\tTotal arithmetic intensity (approx.): 0.300000 (EXPERIMENTAL)\n";
    assert!(text.ends_with(ending), "{text}");

    // A compressed copy with Windows' line ends gives the same counts.
    sandbox.ok(r"sed 's/$/\r/' sde-mix-out.txt | gzip > mix.gz");
    assert_eq!(sandbox.ok("cere flops --from-sde mix.gz sde-dyn-mask-profile.txt").stdout, text);

    sandbox.fails("head -n 4 sde-mix-out.txt > cut && cere flops --from-sde cut", 1, &["cut", "truncated", "TID 0"]);
    sandbox.fails("cere flops --from-sde -o sde-mix-out.txt", 1, &["would overwrite"]);
}

#[test]
fn wrong_usage_is_refused_before_anything_runs_and_a_missing_marker_gets_a_warning() {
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

    // The warning does not change the program's exit status.
    sandbox.fails("cere flops --markers true", 0, &["met no marker 0xFACE"]);
}
