//! Exports one codelet, and examines it with other tools: perf, gdb, the kernel's counters, and a timing library.

use crate::sandbox::{Sandbox, program};
use serde_json::json;

const REGION: &str = "__cere__fresh_pages_main_13";
/// One invocation of the region maps this many new pages, and reads each of their bytes.
const PAGES: u64 = 48;
const PAGE_BYTES: u64 = 4096;

/// One extraction serves all of the checks.
#[test]
fn a_codelet_is_open_to_other_tools() {
    let sandbox = Sandbox::with_program("fresh_pages.c", "");
    sandbox.ok(&format!("cere export --region {REGION} -o codelet"));
    the_original_file_gives_the_symbols_while_it_is_unchanged(&sandbox);
    a_timing_library_gets_each_call(&sandbox);

    // From here on, the codelet has only the symbols that it carries.
    sandbox.ok("rm -r .cere ../.cache && echo 'int main() {}' | cc -x c - -o app");
    gdb_stops_at_a_line_of_the_region(&sandbox);
    a_refused_counter_is_no_zero(&sandbox);

    // A container or a kernel may deny performance events to every user.
    if sandbox.run("perf stat -e task-clock true").code == Some(0) {
        perf_names_the_lines_of_the_region(&sandbox);
        events_are_those_of_one_call(&sandbox);
    }
}

fn the_original_file_gives_the_symbols_while_it_is_unchanged(sandbox: &Sandbox) {
    // The codelet has no need to unpack its own copy into the cache.
    sandbox.ok("XDG_CACHE_HOME=$HOME/unused ./codelet && test ! -e ../unused");
    assert!(sandbox.ok("./codelet --debug").stdout.starts_with(&format!("{REGION}: verified")));
}

fn a_timing_library_gets_each_call(sandbox: &Sandbox) {
    sandbox.write("timer.c", &program("timing_library.c"));
    sandbox.ok("cc -fPIC -c timer.c && cc -shared timer.o -o timer.so");
    sandbox.ok("mkdir 'my lib' && ar rcs 'my lib/libtimer.a' timer.o");
    let replay = format!("cere replay --json --region {REGION} --invocation 2 --invitro-callcount 2");

    // The library may be an archive. It notes each call in the file `seen`, and what it prints stays out of the JSON.
    let done = sandbox.ok(&format!("NOTES=seen {replay} --plugin-instr \"-L'my lib' -ltimer\""));
    let call = format!("start {REGION} 0 0 0\nstop {REGION} 0 0 0\n");
    assert_eq!(sandbox.read("seen"), format!("init {PAGE_BYTES}\n{call}{call}close\n"));
    assert!(done.stderr.contains("\nmeasured 2\n"), "{done:?}");
    assert!(done.stdout.starts_with('{'), "{done:?}");

    // An exported codelet loads a shared library, even when addresses are not randomised.
    let exported = sandbox.ok("setarch -R ./codelet --plugin-instr timer.so --repetitions 3");
    assert!(exported.stdout.starts_with("measured 3\n"), "{exported:?}");

    // A codelet that was built with the library carries it, and makes ten calls when it is run by hand.
    let later = sandbox.ok(&format!("{replay} --norun --plugin-instr timer.o && .cere/replays/{REGION}.codelet"));
    assert!(later.stdout.contains("measured 10\n"), "{later:?}");

    // A library that cannot be used is an error that says why.
    sandbox.fails("CRASH=1 ./codelet --plugin-instr timer.so", 1, &["the timing library crashed"]);
    sandbox.fails(&format!("{replay} --plugin-instr -lm"), 1, &["has no `cere_markerInit`"]);
    sandbox.fails(&format!("{replay} --plugin-instr timer.c"), 1, &["is a source file"]);
    sandbox.ok("cc -c timer.c -fno-pic -o fixed.o");
    sandbox.fails(&format!("{replay} --plugin-instr fixed.o"), 1, &["compiled with -fPIC"]);

    // Without a library, the replay writes CERE's table of cycles.
    sandbox.ok(&format!("{replay} --static"));
    assert!(sandbox.read(&format!("{REGION}.csv")).contains(&format!("CORE\n{REGION},2,")));

    // Without instrumentation, the region is verified but nothing times it.
    let untimed = sandbox.ok(&format!("{replay} --noinstrumentation --plugin-instr timer.o"));
    assert!(untimed.stdout.contains("\"verified\":true"), "{untimed:?}");
    assert!(!untimed.stdout.contains("cycles"), "{untimed:?}");
    assert!(!untimed.stderr.contains("measured"), "{untimed:?}");
}

/// Line 8 of the program is the body of `stir`, which the region calls on line 15.
fn gdb_stops_at_a_line_of_the_region(sandbox: &Sandbox) {
    let commands = [
        "set breakpoint pending on",
        "handle SIGSYS nostop noprint",
        "break fresh_pages.c:8",
        "run",
        "backtrace",
        "delete",
        "continue",
    ];
    let options = commands.map(|command| format!("-ex '{command}'")).join(" ");
    let said = sandbox.ok(&format!("gdb -batch -nx {options} ./codelet")).stdout;

    let has_frame = |start: &str, end: &str| said.lines().any(|line| line.starts_with(start) && line.ends_with(end));
    assert!(has_frame("#0  stir ", "fresh_pages.c:8"), "{said}");
    assert!(has_frame("#1 ", "fresh_pages.c:15"), "{said}");
    assert!(!has_frame("#5", ""), "the backtrace should end soon after the region:\n{said}");
    assert!(said.contains("total = total * 31"), "{said}");
    assert!(said.contains(": verified"), "{said}");
}

fn a_refused_counter_is_no_zero(sandbox: &Sandbox) {
    // `--counters` without a list asks for this many events.
    const DEFAULT_EVENTS: usize = 7;

    sandbox.write("deny.c", &program("no_counters.c"));
    let result = sandbox.json("cc deny.c -o deny && ./deny ./codelet --json --counters");
    assert_eq!(result["verified"], true, "{result:#}");
    let counters = result["counters"].as_array().unwrap();
    assert_eq!(counters.len(), DEFAULT_EVENTS, "{result:#}");
    for counter in counters {
        assert!(counter["reason"].as_str().unwrap().contains("perf_event_paranoid"), "{counter:#}");
        assert_eq!(counter["invocations"], json!([]), "{counter:#}");
    }

    // A misspelt event is a mistake in usage, and the message has the right name.
    sandbox.fails("./codelet --counters cache-mises", 2, &["cache-misses"]);
}

fn perf_names_the_lines_of_the_region(sandbox: &Sandbox) {
    sandbox.ok("perf record -q -e cpu-clock -o samples ./codelet --repetitions 1000000 --budget 200");
    let said = sandbox.ok("perf report -i samples --stdio -q --dsos app --sort symbol,srcline").stdout;
    let hottest = said.lines().next().unwrap_or_default();
    assert!(hottest.contains(" stir "), "{said}");
    assert!(hottest.contains("fresh_pages.c:8"), "{said}");
}

fn events_are_those_of_one_call(sandbox: &Sandbox) {
    let result = sandbox.json("./codelet --json --counters page-faults,instructions");

    let faults = &result["counters"][0];
    assert_eq!(faults["event"], "page-faults", "{result:#}");
    let invocations = faults["invocations"].as_array().unwrap();
    assert!(!invocations.is_empty(), "{result:#}");
    for invocation in invocations {
        assert_eq!(invocation["count"], PAGES, "{result:#}");
    }

    // Each byte takes from one to twenty instructions. A virtual machine may have no counter for them.
    let instructions = &result["counters"][1];
    let bytes = PAGES * PAGE_BYTES;
    match instructions["invocations"][0]["count"].as_u64() {
        Some(count) => assert!((bytes..20 * bytes).contains(&count), "{result:#}"),
        None => assert!(instructions["reason"].as_str().unwrap().contains("counter"), "{result:#}"),
    }
}
