//! A codelet is made to be passed on, and the environment may hold secrets. So a codelet holds only the variables that
//! its region reads.

use crate::checks::{assert_contains, text};
use crate::sandbox::{Sandbox, marked, program};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use memchr::memmem;
use serde::{Deserialize, Serialize};

const TOKEN: &str = "tok-9d41c07be25a36f8-5e7b20c4a1d9f3e6-end";
const SALT: &str = "salt-that-is-read";
const ARGUMENT: &str = "an-argument-that-is-read";

/// The run command sets the variables itself, so `cere` never has them in its own environment.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", &program("variables.c"));
    sandbox.write("../settings", &format!("export TOKEN={TOKEN} SALT={SALT} PACE=slowly-does-it PIN=7731\n"));
    let run = format!(". ../settings; KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 ./app {ARGUMENT}");
    sandbox.configure("cerec -O2 -fopenmp main.c -o app", &run);
    sandbox
}

fn place(marker: &str) -> String {
    format!("main.c:{}", marked(&program("variables.c"), marker))
}

/// Returns the file's bytes, and those of every compressed frame in it, whether a dump refers to them or not.
pub fn contents(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    let mut all = std::fs::read(sandbox.path(name)).unwrap();
    // `tail` counts bytes from 1.
    let starts: Vec<_> = memmem::find_iter(&all, &ZSTD_MAGIC).map(|start| (start + 1).to_string()).collect();
    let starts = starts.join(" ");
    sandbox.ok(&format!(
        "for at in {starts}; do tail -c +$at {name} | head -c 1100000 | zstd -dcq; done > ../expanded; true"
    ));
    all.extend(std::fs::read(sandbox.path("../expanded")).unwrap());
    all
}

/// Requires that the codelet `name` holds the wanted texts and none of the other variables, and that it still runs.
#[track_caller]
fn assert_holds_only(sandbox: &Sandbox, name: &str, wanted: &[&str]) {
    let all = contents(sandbox, name);
    let holds = |text: &[u8]| memmem::find(&all, text).is_some();
    assert!(!TOKEN.as_bytes().windows(8).any(holds), "{name} holds a part of the token");
    for text in [SALT, "slowly-does-it", "PIN=7731"] {
        assert_eq!(holds(text.as_bytes()), wanted.contains(&text), "{text} in {name}");
    }
    assert!(wanted.iter().all(|text| holds(text.as_bytes())), "{wanted:?} in {name}");
    sandbox.ok(&format!("./{name} --repetitions 2"));
}

#[test]
fn a_codelet_holds_the_variables_that_its_region_reads_and_no_copy_of_another() {
    let sandbox = project();
    let cases = [
        // The argument ends as the salt does, which keeps no more of the salt than that.
        ("argument", &[ARGUMENT][..], "reads: text that equals"),
        ("pointer", &[SALT], "reads: SALT"),
        ("getenv", &["slowly-does-it"], "reads: PACE"),
        ("team", &[], "it holds no variable"),
    ];
    let places = cases.map(|case| place(case.0)).join(";");
    sandbox.ok(&format!("cere trace --region '{places}' && cere capture --region '{places}'"));
    for (marker, wanted, words) in cases {
        let said = sandbox.ok(&format!("cere export --region {} -o {marker}", place(marker))).stderr;
        assert_contains(&said, words);
        assert_contains(&said, "needs glibc 2.");
        assert_holds_only(&sandbox, marker, wanted);
    }
    sandbox.ok("./team --repetitions 1 --threads 1,3");
}

#[test]
fn a_variable_is_kept_for_a_region_with_little_room_left_on_its_stack_s_page() {
    let source = program("variable_near_page_end.c");
    let sandbox = Sandbox::with_file("main.c", &source, "cerec -O2 main.c -o app", "PACE=slowly-does-it ./app");
    let region = sandbox.place("main.c", "getenv");
    for invocation in [2, 4] {
        let said = sandbox.ok(&format!("cere export --region {region} --invocation {invocation} -o codelet")).stderr;
        assert_contains(&said, "reads: PACE");
        sandbox.ok("./codelet --repetitions 1");
    }
}

#[test]
fn a_codelet_from_a_dump_of_version_2_holds_only_the_variables_that_it_reads() {
    #[derive(Serialize, Deserialize)]
    struct Version2<T>(T);
    impl<T: Serialize + serde::de::DeserializeOwned> Record for Version2<T> {
        const MAGIC: [u8; 8] = Dump::MAGIC;
        const NOUN: &'static str = Dump::NOUN;
        const VERSION: u32 = 2;
    }
    let sandbox = project();
    sandbox.ok(&format!("TOKEN={TOKEN} cere capture --region {} --invocation 2", place("pointer")));
    let path = sandbox.path(sandbox.ok("ls .cere/dumps/*/2/dump").stdout.trim());
    let Dump { snapshot, history, blocks, pages, team, .. } = Dump::load(&path).unwrap();
    std::fs::write(&path, Version2((snapshot, history, blocks, pages, team)).seal()).unwrap();
    assert_eq!(Dump::load(&path).unwrap().environment, None);

    let runs = sandbox.runs();
    sandbox.ok(&format!("TOKEN={TOKEN} cere export --region {} --invocation 2 -o codelet", place("pointer")));
    assert_eq!(sandbox.runs(), runs);
    assert_holds_only(&sandbox, "codelet", &[SALT]);
    let codelet = Codelet::open(&sandbox.path("codelet")).unwrap();
    assert!(codelet.index.members[0].dump.environment.is_some());
}

#[test]
fn a_codelet_from_the_program_s_first_run_holds_only_the_variables_that_it_reads() {
    let sandbox = project();
    let region = format!("--region {} --invocation 2", place("getenv"));
    sandbox.ok(&format!("cere capture --stop-early {region} && cere export {region} -o codelet"));
    assert_holds_only(&sandbox, "codelet", &["slowly-does-it"]);
}

#[test]
fn the_glibc_that_export_names_is_the_newest_that_the_codelet_asks_for() {
    let sandbox = project();
    let exported = sandbox.json(&format!("cere export --json --region {} -o codelet", place("argument")));
    let newest = sandbox.ok("readelf -V codelet | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1").stdout;
    assert_eq!(newest.trim(), format!("GLIBC_{}", text(&exported["glibc"])));
}

#[test]
fn a_copy_is_left_out_even_if_the_program_has_wiped_the_original() {
    let source = r#"
        #include <stdlib.h>
        #include <string.h>
        struct { char token[64]; unsigned cells[900]; } state;
        int main(void) {
          char *token = getenv("TOKEN");
          strcpy(state.token, token);
          memset(token, 0, strlen(token));
          for (int i = 0; i < 900; i++) // REGION cells
            state.cells[i] += i;
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O1 main.c -o app", &format!("TOKEN={TOKEN} ./app"));
    let region = sandbox.place("main.c", "cells");
    sandbox.ok(&format!("cere export --region {region} -o codelet && ./codelet"));
    assert!(memmem::find(&contents(&sandbox, "codelet"), &TOKEN.as_bytes()[4..20]).is_none());
}
