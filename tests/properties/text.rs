//! The readers of text that users and the kernel write.

use crate::damage::{read_damaged, read_damaged_file};
use crate::runner::sample;
use cere_dumps_format::plan::Cells;
use cere_pipeline::config::Config;
use cere_pipeline::wrapper::arguments::Call;
use cere_search::flags::Flags;
use cere_tune::{compare, sheet};

#[test]
fn a_damaged_configuration_causes_no_panic() {
    let samples = [sample("stored/1/cere.json")];
    read_damaged_file(500, &samples, "cere.json", |path| Config::load(path.parent().unwrap()).is_ok());
}

#[test]
fn a_damaged_table_causes_no_panic() {
    let table = "Flags\r\nid,mid_end,back_end,note\r\n1,=-O3,-O2,\r\n# none\r\n2,\"-passes=a,b\",'-O1,\"x\"\"y\"\r\n";
    read_damaged_file(500, &[table], "flags.csv", |path| sheet::read(path, ["id", "mid_end", "back_end"], 2).is_ok());
}

#[test]
fn damaged_flags_of_a_variant_cause_no_panic() {
    let rows = [
        "-O3 -march=native -mllvm -unroll-count=4|-O2 -mcpu=znver3",
        "-licm -passes='loop(a),b<c>' -Ofast|-mattr=+avx",
    ];
    read_damaged(2000, &rows, |row| {
        let row = String::from_utf8_lossy(row);
        let (mid_end, back_end) = row.split_once('|').unwrap_or((&row, ""));
        let cells = Cells { mid_end: mid_end.into(), back_end: back_end.into() };
        Flags::parse(&cells, &|name| name.contains('-')).is_ok()
    });
}

#[test]
fn a_damaged_response_file_causes_no_panic() {
    let arguments = "-O3 -g -x c 'a b.c' -oapp -L lib -lm -mllvm -x -Wl,-s -- \"-c.f90\"";
    read_damaged_file(500, &[arguments], "arguments", |path| {
        let call = Call::parse(&[format!("@{}", path.display()).into()]);
        call.outputs();
        call.optimiser_flags();
        call.words_without(&["-Wl,-s"]);
        call.links() && call.compiles()
    });
}

#[test]
fn a_damaged_replay_of_another_machine_causes_no_panic() {
    let replay = r#"{"region":"r","verified":true,"warmup":"COLD","predicted_cycles":90,"tsc_hz":2000,"invocations":[],
        "application":{"cycles":100,"shares":[{"regions":["r"],"percent":90.0}]}}"#;
    read_damaged_file(500, &[replay.into(), format!("[{replay}]")], "a.json", |path| compare::read(path).is_ok());
}

#[test]
fn damaged_maps_of_a_process_cause_no_panic() {
    let maps =
        "1000-3000 r-xp 00002000 fe:00 42   /a b\nAnonymous: 4 kB\nVmFlags: rd dc\n5000-6000 rw-s 00000000 00:00 0 \n";
    read_damaged(2000, &[maps], |bytes| cere_process::maps::parse(bytes).len() == 2);
}
