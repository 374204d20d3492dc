//! What an exported codelet holds of the environment.

use crate::sandbox::{Sandbox, marked, program};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use memchr::memmem;
use serde::{Deserialize, Serialize};

const TOKEN: &str = "tok-9d41c07be25a36f8-5e7b20c4a1d9f3e6-end";
const SALT: &str = "salt-that-is-read";
const ARGUMENT: &str = "an-argument-that-is-read";

/// The variables are the run command's own, so `cere` never has them.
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

/// The file's bytes, and those of every compressed frame in it, whether a dump refers to them or not.
fn contents(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    let mut all = std::fs::read(sandbox.path(name)).unwrap();
    let starts: Vec<_> =
        memmem::find_iter(&all, &[0x28, 0xb5, 0x2f, 0xfd]).map(|start| (start + 1).to_string()).collect();
    let starts = starts.join(" ");
    sandbox.ok(&format!(
        "for at in {starts}; do tail -c +$at {name} | head -c 1100000 | zstd -dcq; done > ../expanded; true"
    ));
    all.extend(std::fs::read(sandbox.path("../expanded")).unwrap());
    all
}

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
        assert!(said.contains(words) && said.contains("needs glibc 2."), "{said}");
        assert_holds_only(&sandbox, marker, wanted);
    }
    sandbox.ok("./team --repetitions 1 --threads 1,3");
}

#[test]
fn so_does_one_whose_region_has_little_room_left_on_its_stack_s_page() {
    let sandbox = Sandbox::new();
    let source = program("variable_near_page_end.c");
    sandbox.write("main.c", &source);
    sandbox.configure("cerec -O2 main.c -o app", "PACE=slowly-does-it ./app");
    let region = format!("--region main.c:{}", marked(&source, "getenv"));
    for invocation in [2, 4] {
        let said = sandbox.ok(&format!("cere export {region} --invocation {invocation} -o codelet")).stderr;
        assert!(said.contains("reads: PACE"), "{said}");
        sandbox.ok("./codelet --repetitions 1");
    }
}

#[test]
fn so_does_one_from_a_dump_of_version_2() {
    #[derive(Serialize, Deserialize)]
    struct Second<T>(T);
    impl<T: Serialize + serde::de::DeserializeOwned> Record for Second<T> {
        const MAGIC: [u8; 8] = Dump::MAGIC;
        const NOUN: &'static str = Dump::NOUN;
        const VERSION: u32 = 2;
    }
    let sandbox = project();
    sandbox.ok(&format!("TOKEN={TOKEN} cere capture --region {} --invocation 2", place("pointer")));
    let path = sandbox.path(sandbox.ok("ls .cere/dumps/*/2/dump").stdout.trim());
    let Dump { snapshot, history, blocks, pages, team, .. } = Dump::load(&path).unwrap();
    std::fs::write(&path, Second((snapshot, history, blocks, pages, team)).seal()).unwrap();
    assert_eq!(Dump::load(&path).unwrap().environment, None);

    let runs = sandbox.outputs().len();
    sandbox.ok(&format!("TOKEN={TOKEN} cere export --region {} --invocation 2 -o codelet", place("pointer")));
    assert_eq!(sandbox.outputs().len(), runs);
    assert_holds_only(&sandbox, "codelet", &[SALT]);
    assert!(Codelet::open(&sandbox.path("codelet")).unwrap().index.members[0].dump.environment.is_some());
}

#[test]
fn so_does_one_from_a_capture_that_is_the_program_s_first_run() {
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
    assert_eq!(newest.trim(), format!("GLIBC_{}", exported["glibc"].as_str().unwrap()));
}

#[test]
fn a_copy_is_left_out_even_if_the_program_has_wiped_the_original() {
    let sandbox = Sandbox::new();
    let source = "#include <stdlib.h>\n#include <string.h>\nstruct { char token[64]; unsigned cells[900]; } state;\n\
                  int main(void) {\n  char *token = getenv(\"TOKEN\");\n  strcpy(state.token, token);\n  \
                  memset(token, 0, strlen(token));\n  for (int i = 0; i < 900; i++) state.cells[i] += i;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O1 main.c -o app", &format!("TOKEN={TOKEN} ./app"));
    sandbox.ok("cere export --region main.c:8 -o codelet && ./codelet");
    assert!(memmem::find(&contents(&sandbox, "codelet"), &TOKEN.as_bytes()[4..20]).is_none());
}
