//! What an exported codelet does, and refuses to do.

use crate::sandbox::Sandbox;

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
            assert!(
                report["verified"] == true && report["warmup"] == mode && report["invocations"][0]["repetitions"] == 10,
                "{report:#}"
            );
        }
    }
    let first = sandbox.json("./codelet --json")["invocations"][0]["invocation"].clone();
    assert_eq!(
        sandbox.json(&format!("./codelet --json --threads 1 --invocation {first}"))["invocations"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    sandbox.fails("./codelet --invocation 999", 1, &["holds only these invocations", &first.to_string()]);
    sandbox.fails("./codelet --warmup tepid", 2, &["use one of AUTO, WORKLOAD"]);
    sandbox.fails("./codelet --repetitions 0", 2, &["--repetitions"]);
}

#[test]
fn a_page_trace_lists_what_ran_since_the_previous_invocation() {
    use cere_dumps_format::{dump::Dump, envelope::Record};
    let sandbox = Sandbox::new();
    let source = "volatile char ours[8192], others[40][4096];\nint main(void) {\n  for (int call = 0; call < 3; call++) {\n    \
                  for (int i = 0; i < 8192; i++) ours[i]++;\n    for (int i = 0; i < 40; i++) others[i * 7 % 40][0]++;\n  }\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    sandbox.ok("cere capture --region main.c:4 --invocation 1,3");
    let dump =
        |number: u32| Dump::load(&sandbox.path(&format!(".cere/dumps/__cere__main_main_4/{number}/dump"))).unwrap();
    let (first, third) = (dump(1), dump(3));
    let foreign = third
        .history
        .pages
        .iter()
        .flat_map(|span| span.pages())
        .filter(|page| !third.snapshot.working_set.contains(page.start));
    assert!((38..60).contains(&foreign.count()) && first.history.pages.is_empty() && !first.history.complete);
}

#[test]
fn a_replay_that_strays_is_stopped_and_called_wrong() {
    let cases = [
        ("file", "system call `creat`"),
        ("socket", "system call `socket`"),
        ("page", "the captured call did not"),
        ("result", "other bytes"),
    ];
    let sandboxes = cases.map(|(misdeed, _)| {
        let sandbox = Sandbox::with_program("turns_bad.c", misdeed);
        sandbox.ok("cere replay --norun --region turns_bad.c:15");
        sandbox
    });
    std::thread::sleep(std::time::Duration::from_secs(3));
    for (sandbox, (_, complaint)) in sandboxes.iter().zip(cases) {
        sandbox.fails(
            ".cere/replays/*.codelet --json",
            4,
            &[complaint, "\"verified\":false", "\"predicted_cycles\":null"],
        );
        sandbox.fails("cere replay --region turns_bad.c:15", 4, &[complaint]);
        sandbox.fails("cere export --region turns_bad.c:15 -o codelet", 4, &[complaint]);
        assert!(!sandbox.path("escaped").exists() && !sandbox.path("codelet").exists());
    }
}

#[test]
fn a_codelet_runs_where_addresses_are_not_randomised() {
    let sandbox = Sandbox::with_program("nested.c", "");
    sandbox.ok("setarch -R cere export --region nested.c:8 -o codelet");
    assert_eq!(sandbox.json("setarch -R ./codelet --json")["verified"], true);
}

#[test]
fn a_damaged_codelet_says_so() {
    let sandbox = exported();
    let whole = std::fs::read(sandbox.path("codelet")).unwrap();
    let index = u64::from_le_bytes(*whole[whole.len() - 16..].first_chunk().unwrap()) as usize;
    let symbols = u64::from_le_bytes(*whole[index - 16..].first_chunk().unwrap()) as usize;
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for (bytes, complaint) in [
        (whole[..whole.len() - 100].to_vec(), "cut short"),
        (flipped(index + 80), "checksum"),
        (flipped(index - 20), "checksum"),
        (flipped(symbols - 20), "checksum"),
    ] {
        std::fs::write(sandbox.path("bytes"), bytes).unwrap();
        sandbox.fails("cat bytes > codelet && ./codelet", 1, &[complaint, "export it again"]);
    }
}
