//! The readers of binary files, on those of version 1.

use super::{fuzz, fuzz_file, sample};
use cere_dumps_format::codelet::Index;
use cere_dumps_format::dump::{BlockId, Dump};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::store::Store;
use cere_dumps_format::{Cycles, trace, worker};
use cere_pipeline::steps::{build::Survey, capture::Captures, choose::Choice, profile::Profile, trace::Trace};
use cere_tune::history::Entry;

const HEADER_BYTES: usize = 52;

fn stored(name: &str) -> Vec<u8> {
    sample(&format!("stored/1/{name}"))
}

/// No change gets past the header. With the checksum mended, the body's reader must still not panic.
fn record<T: Record>(name: &str) {
    let whole = stored(name);
    fuzz(300, &[&whole], |bytes| {
        assert_eq!(T::unseal(bytes).is_ok(), bytes == whole);
        bytes == whole
    });
    fuzz(300, &[&whole[HEADER_BYTES..]], |body| {
        let (length, hash) = ((body.len() as u64).to_le_bytes(), blake3::hash(body));
        T::unseal(&[&whole[..12], &length, hash.as_bytes(), body].concat()).is_ok()
    });
}

#[test]
fn dumps_and_indexes() {
    record::<Dump>("store/dumps/__cere__sum_main_6/116/dump");
    record::<Index>("codelet.index");
}

#[test]
fn records_of_steps() {
    record::<Survey>("store/state/survey");
    record::<Profile>("store/state/profile");
    record::<Choice>("store/state/choice");
    record::<Trace>("store/state/traces/a3465bf30b2641e0");
    record::<Captures>("store/state/captures/a3465bf30b2641e0");
}

#[test]
fn blocks_are_whole_or_refused() {
    let name = "5d860579d8655b97d7e2997796db791c1384406dd67149f8a0f3637a429bb257";
    let id = BlockId(blake3::Hash::from_hex(name).unwrap().into());
    fuzz_file(300, &[stored(&format!("store/blocks/{name}"))], name, |path| {
        Store(path.parent().unwrap().into()).compressed(id).is_ok()
    });
}

#[test]
fn a_trace_is_refused_or_gives_the_same_times() {
    let mut whole = None;
    fuzz_file(500, &[stored("store/traces/__cere__sum_main_6.bin")], "trace", |path| {
        let times = trace::load(path, 400, Cycles(406_009_787));
        times.map(|times| assert_eq!(*whole.get_or_insert_with(|| times.clone()), times)).is_ok()
    });
}

#[test]
fn a_journal_of_trials_gives_whole_entries() {
    let one = stored("store/state/trials/633ec50e5f44fb2f");
    let whole: Entry = worker::receive(&mut &one[..]).unwrap();
    fuzz(500, &[one.repeat(3)], |mut bytes| {
        let entries: Vec<Entry> = std::iter::from_fn(|| worker::receive(&mut bytes)).collect();
        assert!(entries.iter().all(|entry| *entry == whole));
        entries.len() == 3
    });
}

#[test]
fn names_of_regions() {
    let catalogue = Survey::unseal(&stored("store/state/survey")).unwrap().catalogue;
    fuzz(300, &["__cere__sum_main_6", "sum.c:6", "main_5"], |text| {
        catalogue.find(&String::from_utf8_lossy(text), &Default::default()).is_ok()
    });
}
