//! What earlier releases wrote stays readable. `tests/stored/README.md` says what the files are.

use crate::sandbox::{Sandbox, repository};
use cere_dumps_format::codelet::{self, Codelet, Index, Member};
use cere_dumps_format::dump::{Dump, Role};
use cere_dumps_format::envelope::{Record, read_framed};
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::store::Store;
use cere_dumps_format::{Cycles, Invocation, trace};
use cere_process::arch::Features;
use cere_process::calls::Call;
use cere_process::{Addr, PAGE, Span};
use cere_search::history::{Entry, Outcome};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

const REGION: &str = "__cere__sum_main_6";
const LOADER: &[u8] = cere_pipeline::payloads::LOADER;

fn stored(name: &str) -> PathBuf {
    repository().join("tests/stored/1").join(name)
}

fn dump() -> Dump {
    Dump::load(&stored(&format!("store/dumps/{REGION}/116/dump"))).unwrap()
}

/// The dump in today's loader, as `codelet`. The libraries are left out: the region calls none.
fn assemble(sandbox: &Sandbox, mut dump: Dump) -> PathBuf {
    let pages: Vec<_> = dump.snapshot.stored_pages().zip(dump.pages.clone()).collect();
    dump.snapshot.mappings.retain(|one| !matches!(one.role, Role::Image { .. }) || one.name == b"/mnt/sum/sum");
    dump.pages = dump.snapshot.stored_pages().map(|page| pages.iter().find(|one| one.0 == page).unwrap().1).collect();
    dump.blocks.truncate(dump.pages.iter().map(|page| page.block as usize + 1).max().unwrap());
    let (path, members) = (sandbox.path("bytes"), vec![Member { invocation: Invocation(116), weight: 1.0, dump }]);
    codelet::write(&path, LOADER, REGION, Warmup::Workload, members, None, &Store(stored("store/blocks"))).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    sandbox.ok("cat bytes > codelet && chmod +x codelet");
    path
}

#[test]
fn a_dump_of_version_1_replays_and_holds_its_ir() {
    let sandbox = Sandbox::new();
    let codelet = Codelet::open(&assemble(&sandbox, dump())).unwrap();
    assert_eq!(sandbox.json("./codelet --json --repetitions 2")["verified"], true);
    let (source, addresses) = codelet.source(&codelet.index.members[0].dump).unwrap().unwrap();
    let table = addresses[source.symbols.iter().position(|symbol| symbol.name == "table").unwrap()];

    // What `sum.c` has added to its first word by then.
    let seeds = std::iter::successors(Some(1u32), |seed| Some(seed.wrapping_mul(1664525).wrapping_add(1013904223)));
    let expected = seeds.skip(1).take(115 * 200_000).step_by(1000).fold(0, u32::wrapping_add);
    let mut found = Vec::new();
    let read = |page: Span, bytes: &[u8]| found = bytes[(table - page.start) as usize..][..4].to_vec();
    codelet.unpack(&codelet.index.members[0].dump, Span::at(table, 4), read).unwrap();
    assert_eq!(found, expected.to_le_bytes());
}

#[test]
fn the_other_files_of_version_1_open() {
    let index = Index::load(&stored("codelet.index")).unwrap();
    let numbers: Vec<_> = index.members.iter().map(|member| member.invocation.0).collect();
    assert!(index.region == REGION && numbers.len() == 4 && index.application.unwrap().coverage().round() == 100.0);
    assert_eq!(index.members[numbers.iter().position(|&number| number == 116).unwrap()].dump, dump());

    let calls = Dump::load(&stored("realloc.dump")).unwrap().snapshot.calls;
    let growth = |call| if let Call::Remap { from, bytes } = call { (bytes - from.len()) / PAGE } else { 0 };
    assert!(calls.len() == 3 && calls.iter().all(|one| (73..=74).contains(&growth(one.call))), "{calls:?}");

    let times = trace::load(&stored(&format!("store/traces/{REGION}.bin")), 400, Cycles(406_009_787)).unwrap();
    assert_eq!(times[115], Cycles(513_471));
    let mut trials = std::fs::File::open(stored("store/state/trials/633ec50e5f44fb2f")).unwrap();
    let trial: Entry = read_framed(&mut trials).unwrap();
    assert!(trial.job.cells.mid_end == "-O3" && matches!(trial.outcome, Outcome::Unchanged(_)), "{trial:?}");
}

#[test]
fn a_dump_of_version_2_and_an_index_of_version_3_open_with_their_team() {
    let dump = Dump::load(&stored("../2/team.dump")).unwrap();
    let team = dump.team.as_ref().unwrap();
    assert_eq!((team.threads, team.workers.len()), (2, 1));
    assert_eq!(dump.pages.len() as u64, dump.snapshot.stored_pages().count() as u64 + team.result.bytes() / PAGE);
    assert!(dump.answers.is_empty() && dump.environment.is_none());

    let index = Index::load(&stored("../2/team.index")).unwrap();
    assert_eq!((&*index.region, index.members[0].invocation), ("__cere__main_main_14", Invocation(2)));
    assert_eq!(index.members[0].dump, dump);
}

#[test]
fn a_project_of_version_1_is_read_and_carried_on() {
    let sandbox = Sandbox::new();
    let copy = "cp -r \"$0/store\" .cere && cp \"$0/cere.json\" \"$0/sum.c\" . && chown -R --reference=. .";
    let copied =
        std::process::Command::new("sh").args(["-c", copy]).arg(stored("")).current_dir(sandbox.path("")).status();
    assert!(copied.unwrap().success());
    let status = sandbox.json("cere status --json");
    let region = &status["regions"][0];
    let states = ["build", "profile", "choice"].map(|step| &status[step]).into_iter();
    assert!(
        states.chain(["trace", "capture", "matching"].map(|step| &region[step])).all(|state| state == "stale"),
        "{status:#}"
    );
    assert_eq!(region["name"], REGION);
    let done = sandbox.ok("cere regions --static");
    assert!(done.stdout.contains(REGION) && !done.stderr.contains("WARNING"), "{done:#?}");
}

#[test]
fn an_instruction_that_this_processor_lacks_is_no_wrong_result() {
    let sandbox = Sandbox::new();
    let (mut dump, codelet) = (dump(), Codelet::open(&assemble(&sandbox, dump())).unwrap());
    // No processor has every extension, and none has the opcode 0x1f in 64-bit code.
    let (mut invalid, code) =
        (None, dump.snapshot.images().find(|image| image.span.contains(dump.snapshot.entry.thunk)));
    let find = |page: Span, bytes: &[u8]| {
        invalid = invalid.or(bytes.iter().position(|&byte| byte == 0x1f).map(|at| Addr(page.start.0 + at as u64)))
    };
    codelet.unpack(&codelet.index.members[0].dump, code.unwrap().span, find).unwrap();
    (dump.snapshot.entry.thunk, dump.snapshot.features) = (invalid.unwrap(), Features(u64::MAX));
    assemble(&sandbox, dump);
    let lacking = Features(u64::MAX).beyond(Features::current()).next().unwrap();
    sandbox.fails("./codelet", 1, &["an instruction that this processor lacks", lacking, "capture --portable"]);
}

#[test]
fn a_flipped_bit_in_a_codelet_s_own_code_is_noticed() {
    let sandbox = Sandbox::new();
    let path = assemble(&sandbox, dump());
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[LOADER.len() - 1] ^= 1;
    std::fs::write(path, bytes).unwrap();
    sandbox.fails("cat bytes > codelet && ./codelet", 1, &["checksum", "export it again"]);
}
