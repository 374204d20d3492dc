//! What is written is read back.

use super::{fuzz_file, sample, trials};
use cere_dumps_format::codelet::{self, Codelet, Member};
use cere_dumps_format::dump::{Capture, Dump, History};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::Timing;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::store::{Packer, Store};
use cere_dumps_format::{Cycles, Error, Invocation, trace};
use cere_pipeline::files::{self, LineEnd};
use cere_pipeline::sheet;
use cere_process::{Addr, PAGE, Span, SpanSet};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::path::Path;

/// Each member's pages.
type Memory = Vec<BTreeMap<Addr, Vec<u8>>>;

/// Of dumps with up to `most` scattered pages, some of them equal.
fn random_codelet(random: &mut Rng, most: u64, path: &Path) -> Memory {
    let mut snapshot = Dump::unseal(&sample("stored/1/store/dumps/__cere__sum_main_6/116/dump")).unwrap().snapshot;
    snapshot.mappings.clear();
    let (store, mut members, mut memory) = (Store(path.with_extension("blocks")), Vec::new(), Memory::new());
    let mut packer = Packer::new(&store);
    for index in 0..random.usize(1..4) {
        let page =
            |_| (Addr(random.u64(1..2 * most) * PAGE), random.u64(..2 * most).to_le_bytes().repeat(PAGE as usize / 8));
        let pages: BTreeMap<_, _> = (0..most).map(page).collect();
        snapshot.saved = pages.keys().map(|&start| Span::page_of(start)).collect::<SpanSet>();
        std::fs::write(path, pages.values().map(Vec::as_slice).collect::<Vec<_>>().concat()).unwrap();
        let capture = Capture {
            snapshot: snapshot.clone(),
            team: None,
            result: SpanSet::default(),
            answers: Vec::new(),
            environment: SpanSet::default(),
        };
        let dump = packer.pack(capture, History::default(), [path; 2]).unwrap();
        members.push(Member { invocation: Invocation::at(index), weight: 1.0, dump });
        memory.push(pages);
    }
    codelet::write(path, b"a loader", "region", Warmup::Cold, members, None, &store).unwrap();
    memory
}

fn memory_of(path: &Path) -> Result<Memory, Error> {
    let codelet = Codelet::open(path)?;
    let of_member = |member: &Member| {
        let (mut pages, everywhere) = (BTreeMap::new(), Span::new(Addr(0), Addr(u64::MAX)));
        codelet
            .unpack(&member.dump, everywhere, |page, bytes| drop(pages.insert(page.start, bytes.to_vec())))
            .map(|()| pages)
    };
    codelet.index.members.iter().map(of_member).collect()
}

#[test]
fn pages_come_out_of_a_codelet_as_they_went_into_its_dumps() {
    trials(12, |random| {
        let (folder, most) = (tempfile::tempdir().unwrap(), 1 << random.u8(..11));
        let path = folder.path().join("codelet");
        assert!(random_codelet(random, most, &path) == memory_of(&path).unwrap());
    });
}

#[test]
fn a_changed_codelet_is_refused_or_gives_the_same_pages() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("codelet");
    let whole = random_codelet(&mut Rng::with_seed(1), 8, &path);
    fuzz_file(500, &[std::fs::read(path).unwrap()], "codelet", |path| {
        memory_of(path).map(|memory| assert!(memory == whole)).is_ok()
    });
}

#[test]
fn times_pass_through_the_journal_and_the_trace_file() {
    let folder = tempfile::tempdir().unwrap();
    trials(100, |random| {
        let timing = |_| {
            let cycles = Cycles(random.u64(..1 << 48) >> random.u8(..48));
            let timing = Timing { region: random.usize(..1024), depth: random.usize(..64), cycles };
            assert_eq!(Timing::unpack(timing.pack()), timing);
            cycles
        };
        let (times, path): (Vec<_>, _) = ((0..50).map(timing).collect(), folder.path().join("trace"));
        trace::save(&path, &times).unwrap();
        assert_eq!(trace::load(&path, 50, times.iter().copied().sum()).unwrap(), times);
        std::fs::remove_file(path).unwrap();
    });
}

#[test]
fn flags_come_out_of_a_table_as_they_went_in() {
    let folder = tempfile::tempdir().unwrap();
    trials(200, |random| {
        let letters: Vec<_> = "aO3 -=+,;\"'()<>é@#".chars().collect();
        let mut cell =
            || format!("-{}x", (0..random.u8(..9)).map(|_| letters[random.usize(..letters.len())]).collect::<String>());
        let (row, path) = ([cell(), cell()], folder.path().join("flags.csv"));
        files::write_csv(&path, LineEnd::CrLf, "mid_end,back_end", [row.to_vec()]).unwrap();
        assert_eq!(sheet::read(&path, ["mid_end", "back_end"], 2).unwrap(), [(2, row)]);
        std::fs::remove_file(path).unwrap();
    });
}
