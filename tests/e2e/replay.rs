//! An exported codelet replays its region and verifies the result. These tests check what it does, and what it refuses
//! to do.

use crate::checks::{assert_verified, list};
use crate::sandbox::Sandbox;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;

fn exported() -> Sandbox {
    let sandbox = Sandbox::with_program("nested.c", "");
    sandbox.ok("cere export --region nested.c:8 -o codelet");
    sandbox
}

#[test]
fn every_warm_up_verifies_and_options_are_checked() {
    let sandbox = exported();
    for mode in [
        "COLD",
        "WORKLOAD",
        "PAGETRACE",
        "DISTANT",
        "HALF_DISTANT",
        "MOSTLY_DISTANT",
        "HALF_EVICTED",
        "EVICTED",
        "SCRUBBED",
        "DISTANT_SCRUBBED",
    ] {
        for command in [
            format!("./codelet --json --warmup {}", mode.to_lowercase()),
            format!("CERE_WARMUP={mode} cere replay --json --region nested.c:8"),
        ] {
            let report = sandbox.json(&command);
            assert_verified(&report);
            assert_eq!(report["warmup"], mode, "{report:#}");
            assert_eq!(report["invocations"][0]["repetitions"], 10, "{report:#}");
        }
    }
    let first = sandbox.json("./codelet --json")["invocations"][0]["invocation"].clone();
    let only_first = sandbox.json(&format!("./codelet --json --threads 1 --invocation {first}"));
    assert_eq!(list(&only_first["invocations"]).len(), 1);
    sandbox.fails("./codelet --invocation 999", 1, &["holds only these invocations", &first.to_string()]);
    sandbox.fails("./codelet --warmup tepid", 2, &["use one of AUTO, WORKLOAD"]);
    sandbox.fails("./codelet --repetitions 0", 2, &["--repetitions"]);
}

#[test]
fn a_page_trace_lists_what_ran_since_the_previous_invocation() {
    // Between two invocations of the region, the second loop touches 40 pages.
    let source = "
        volatile char ours[8192], others[40][4096];
        int main(void) {
          for (int call = 0; call < 3; call++) {
            for (int i = 0; i < 8192; i++) // REGION ours
              ours[i]++;
            for (int i = 0; i < 40; i++)
              others[i * 7 % 40][0]++;
          }
        }
    ";
    let sandbox = Sandbox::with_main(source);
    let line = sandbox.line("main.c", "ours");
    sandbox.ok(&format!("cere capture --region main.c:{line} --invocation 1,3"));
    let dumps = sandbox.path(&format!(".cere/dumps/__cere__main_main_{line}"));

    let first = Dump::load(&dumps.join("1/dump")).unwrap();
    assert!(first.history.pages.is_empty());
    assert!(!first.history.complete);

    let third = Dump::load(&dumps.join("3/dump")).unwrap();
    let touched = third.history.pages.iter().flat_map(|span| span.pages());
    let other_pages = touched.filter(|page| !third.snapshot.working_set.contains(page.start)).count();
    assert!((38..60).contains(&other_pages), "{other_pages}");
}

#[test]
fn a_replay_that_strays_is_stopped_and_called_wrong() {
    let cases = [
        ("file", "system call `creat`"),
        ("socket", "system call `socket`"),
        ("page", "the captured call did not"),
        ("result", "other bytes than the application near `result`. 1 page differs"),
    ];
    let sandboxes = cases.map(|(misdeed, _)| {
        let sandbox = Sandbox::with_program("turns_bad.c", misdeed);
        sandbox.ok(&format!("cere replay --norun --region {}", sandbox.place("turns_bad.c", "turning")));
        sandbox
    });
    // The region behaves while it is captured, and turns bad once enough time has passed.
    std::thread::sleep(std::time::Duration::from_secs(3));
    for (sandbox, (_, complaint)) in sandboxes.iter().zip(cases) {
        let expected = [complaint, "\"verified\":false", "\"predicted_cycles\":null"];
        sandbox.fails(".cere/replays/*.codelet --json", 4, &expected);
        let region = sandbox.place("turns_bad.c", "turning");
        sandbox.fails(&format!("cere replay --region {region}"), 4, &[complaint]);
        sandbox.fails(&format!("cere export --region {region} -o codelet"), 4, &[complaint]);
        assert!(!sandbox.path("escaped").exists());
        assert!(!sandbox.path("codelet").exists());
    }
}

#[test]
fn a_codelet_runs_where_addresses_are_not_randomised() {
    let sandbox = Sandbox::with_program("nested.c", "");
    sandbox.ok("setarch -R cere export --region nested.c:8 -o codelet");
    assert_verified(&sandbox.json("setarch -R ./codelet --json"));
}

#[test]
fn a_damaged_codelet_says_so() {
    let sandbox = exported();
    let whole = std::fs::read(sandbox.path("codelet")).unwrap();
    // The index and the symbols are each followed by 16 bytes that begin with their offset.
    let start_of_part_before = |end: usize| u64::from_le_bytes(*whole[end - 16..].first_chunk().unwrap()) as usize;
    let index = start_of_part_before(whole.len());
    let symbols = start_of_part_before(index);
    // A compressed block with one other byte may still expand to the same pages, so we spoil a run of them.
    let spoilt_before = |end: usize| {
        let mut bytes = whole.clone();
        for byte in &mut bytes[end - 32..end] {
            *byte ^= 0xff;
        }
        bytes
    };
    for (bytes, complaint) in [
        (whole[..whole.len() - 100].to_vec(), "cut short"),
        (spoilt_before(index + 112), "checksum"),
        (spoilt_before(index - 16), "checksum"),
        (spoilt_before(symbols), "checksum"),
    ] {
        std::fs::write(sandbox.path("bytes"), bytes).unwrap();
        sandbox.fails("cat bytes > codelet && ./codelet", 1, &[complaint, "export it again"]);
    }
}
