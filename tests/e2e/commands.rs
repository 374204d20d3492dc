//! `cere` takes the commands and options of the original CERE, and writes the same files. These tests run those
//! commands one by one.

use crate::checks::{assert_contains, assert_near, assert_starts_with, list};
use crate::sandbox::{CYCLES_HEADER, Sandbox};
use std::os::unix::fs::PermissionsExt;

/// `simulation.c` enters this loop once in each time step. Its argument is the number of steps.
const REGION: &str = "__cere__simulation_main_19";
const STEPS: usize = 400;

/// One line of a region's `.invocations` file.
struct Representative {
    invocation: f64,
    weight: f64,
    cycles: f64,
}

/// Each step needs the results of those before it, so they share one project.
#[test]
fn each_step_from_profile_to_matching_writes_cere_s_files() {
    let sandbox = Sandbox::with_program("simulation.c", &STEPS.to_string());
    check_profile(&sandbox);
    let total_cycles = check_trace(&sandbox);
    let representatives = check_clusters(&sandbox, total_cycles);
    check_capture_and_replay(&sandbox, representatives[0].invocation);

    // The steps share their builds and runs.
    assert_eq!(sandbox.builds(), 2);
    assert_eq!(sandbox.runs(), 3);

    check_matching(&sandbox, &representatives);
}

fn check_profile(sandbox: &Sandbox) {
    sandbox.ok("cere profile --app && cere profile --regions && cere regions --estimate-cycles");
    assert_starts_with(&sandbox.read(".cere/profile/app_cycles.csv"), &format!("{CYCLES_HEADER}main,1,"));
    let regions = sandbox.read("regions.csv");
    let header =
        "Region Name,File Name,Original Location,Function Name,Line,Coverage (self),Coverage,Cycles Estimation\r\n";
    assert_starts_with(&regions, header);
    // The loop over the time steps comes first.
    assert_starts_with(regions.lines().nth(1).unwrap(), "__cere__simulation_main_18,");
    assert_contains(&regions, "simulation.c,main,19,");
}

/// Returns the cycles of all invocations together.
fn check_trace(sandbox: &Sandbox) -> f64 {
    sandbox.ok(&format!("cere trace --region={REGION} && cere selectinv --region={REGION} --dump-clusters"));

    // A trace has two doubles for each invocation: its cycles, and its number.
    let bytes = std::fs::read(sandbox.path(&format!(".cere/traces/{REGION}.bin"))).unwrap();
    let doubles: Vec<_> = bytes.as_chunks().0.iter().map(|&word| f64::from_ne_bytes(word)).collect();
    assert_eq!(doubles.len(), 2 * STEPS);
    let (cycles, numbers): (Vec<f64>, Vec<f64>) = doubles.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
    assert_eq!(numbers[0], 1.0);
    assert_eq!(numbers[STEPS - 1], STEPS as f64);

    let total: f64 = cycles.iter().sum();
    assert_eq!(
        sandbox.read(&format!(".cere/traces/{REGION}.csv")),
        format!("{CYCLES_HEADER}{REGION},{STEPS},{total}\n")
    );
    let seventh = sandbox.ok(&format!("cere trace --region {REGION} --read 7")).stdout;
    assert_eq!(seventh, format!("{}\n", cycles[6]));
    total
}

fn check_clusters(sandbox: &Sandbox, total_cycles: f64) -> Vec<Representative> {
    let mut representatives = Vec::new();
    for line in sandbox.read(&format!(".cere/traces/{REGION}.invocations")).lines() {
        let fields: Vec<f64> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        representatives.push(Representative { invocation: fields[0], weight: fields[1], cycles: fields[2] });
    }
    let weighted_cycles: f64 = representatives.iter().map(|one| one.weight * one.cycles).sum();
    assert_near(weighted_cycles / total_cycles, 1.0, 1e-9);
    assert_eq!(members_of_clusters(sandbox, &representatives), STEPS);
    representatives
}

fn members_of_clusters(sandbox: &Sandbox, representatives: &[Representative]) -> usize {
    let files =
        representatives.iter().map(|one| format!(".cere/traces/{REGION}_cluster{}.invocations", one.invocation));
    files.map(|file| sandbox.read(&file).lines().count()).sum()
}

fn check_capture_and_replay(sandbox: &Sandbox, representative: f64) {
    // The second capture has nothing left to do, which the count of runs shows.
    sandbox.ok(&format!("cere capture --region={REGION} && cere capture --region={REGION}"));
    for invocation in [1.0, representative] {
        let dump = sandbox.path(&format!(".cere/dumps/{REGION}/{invocation}/dump"));
        assert_eq!(dump.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    let log = sandbox.ok(&format!("cere replay --region={REGION} --static --plugin-instr -lcere_rdtsc")).stderr;
    let predicted = sandbox.read(&format!(".cere/replays/{REGION}"));
    assert_contains(&log, &format!("Replay : Overall predicted cycles = {predicted}"));
    assert_eq!(sandbox.read("cere.log"), log);
    // A replay has ten repetitions by default.
    let times = sandbox.read(&format!(".cere/replays/{REGION}_{representative}.csv"));
    assert_starts_with(&times, &format!("{CYCLES_HEADER}{REGION},10,"));
}

fn check_matching(sandbox: &Sandbox, representatives: &[Representative]) {
    sandbox.ok("rm .cere/traces/*_cluster*");
    let log = sandbox.ok(&format!("cere check-matching --region={REGION} --max-error 100 --dump-clusters")).stderr;
    assert_eq!(members_of_clusters(sandbox, representatives), STEPS);
    assert_contains(&log, " : MATCHING: In vitro = ");
    assert_contains(&log, &format!("Invocation {}: In vitro cycles = ", representatives[0].invocation));
    let errors = sandbox.read(".cere/replays/matching_error.csv");
    assert_starts_with(&errors, &format!("Codelet Name,Invivo,Invitro,Error,Exec Time\r\n{REGION},"));
    assert_eq!(sandbox.read(".cere/replays/invocations_error.csv").lines().count(), 1 + representatives.len());

    // The loop on line 22 prints.
    assert_contains(&sandbox.ok("cere check-matching --region simulation.c:22").stderr, "NOT MATCHING: ");
    assert_eq!(sandbox.read(".cere/replays/invalid_regions"), "__cere__simulation_main_22 IO not replayable\n");
}

#[test]
fn several_regions_take_one_list_of_invocations_each() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok("cere capture --region 'main_19;tree' --invocation '1,2;5'");
    let dumps = sandbox.ok("cd .cere/dumps && echo */*").stdout;
    assert_eq!(dumps, format!("{REGION}/1 {REGION}/2 __cere__simulation_tree_12/5\n"));
    assert_eq!(sandbox.runs(), 3, "a plain run, a traced one, and one for all dumps");
}

#[test]
fn a_list_of_regions_may_come_from_an_editor_or_a_spreadsheet() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    let from_editor = format!("\u{feff}# hot\r\n\r\n  {REGION} \r\ntree # too");
    let from_spreadsheet = format!("region name;Line\n\"{REGION}\";20\n;\nsimulation.c:12;12\n");
    for text in [from_editor, from_spreadsheet] {
        sandbox.write("list", &text);
        let result = sandbox.json("cere trace --json --regions-file list");
        assert_eq!(list(&result["regions"]).len(), 2);
    }

    // An unknown name is reported with its line.
    sandbox.write("list", "tree\nshrub\n");
    sandbox.fails("cere trace --regions-file list", 1, &["list, line 2", "`shrub`"]);
}

#[test]
fn doctor_names_what_is_missing_and_its_remedy() {
    let mut sandbox = Sandbox::new();
    assert_eq!(sandbox.json("cere doctor --json")["ready"], true);
    sandbox.deny_userfaultfd = true;
    let remedies = ["apt-get install clang-", "apt-get install flang-", "captures use mprotect"];
    sandbox.fails("CERE_LLVM_BIN=/nowhere cere doctor", 1, &remedies);
}

#[test]
fn every_option_of_cere_is_accepted() {
    let sandbox = Sandbox::new();
    sandbox.write("flags.csv", "id,mid_end,back_end\n1,-O2,\n");
    for line in [
        "profile --app --regions -f",
        "regions --static",
        "regions --estimate-cycles",
        "trace --region a;b --norun --force",
        "trace --regions-file list -r 3 -f",
        "selectinv --region a --dump-clusters -f",
        "capture --region a;b --invocation 1,2;5 --norun -f",
        "replay --region a --invocation 2 --invitro-callcount 3 --plugin-instr=-lx --static --noinstrumentation --norun -f",
        "check-matching --regions-file list --dump-clusters --max-error 15.0 -f",
        "check-matching --region a --max_error=9",
        "select-max-cov --max-error 15.0 --min-coverage 1.0 -f",
        "select-ilp --max-error 15 --min-coverage 1.0 -f",
        "instrument --region a --plugin-instr -lx --invocation 0 --norun -f",
        "instrument --regions-file list",
        "flag flags.csv --region a --invitro-callcount 10 -f",
        "hybrid --regions-file list --extraction-lvl function --instrumentation",
        "check --region a --max-error 15.0 --path . --diff-asm",
        "io-checker --regions-file list --invocation 1 -f",
    ] {
        // A command that misses the configuration has got past its options.
        let words = shlex::try_join(line.split(' ')).unwrap();
        sandbox.fails(&format!("cere {words}"), 1, &["has no cere.json"]);
    }
    sandbox.ok("cere --version");
    sandbox.ok("cere configure --build-cmd b --run-cmd r --clean-cmd c --multiple-trace --omp --regions-infos i");
}

#[test]
fn the_table_of_regions_goes_where_configure_says() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok(
        "cere configure --build-cmd 'cerec -O2 simulation.c -o app -lm' --run-cmd './app 9' --regions-infos own.csv",
    );
    sandbox.ok("cere regions --static");
    assert!(!sandbox.path("regions.csv").exists());
    assert_contains(&sandbox.read("own.csv"), REGION);
}
