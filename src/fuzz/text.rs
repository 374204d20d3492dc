//! The readers of what users and other tools write.

use super::{fuzz, fuzz_file, sample};
use crate::commands;
use cere_count::numbers::Style;
use cere_count_tools::profile::Profile;
use cere_count_tools::{callgrind, merge, reports};
use cere_dumps_format::kernel::{Kind, Parameter, Type};
use cere_dumps_format::plan::Cells;
use cere_pipeline::config::Config;
use cere_pipeline::sheet;
use cere_pipeline::wrapper::arguments::Call;
use cere_tune::flags::Flags;

const MIX: &str = "# Mix output version 10\n# Starting tid 0,  OS-TID 7\n# EMIT_DYNAMIC_STATS FOR TID 0  OS-TID 7 EMIT #1\n\
    *mem-read-32 1\n*mem-read 1\n*mem-write-8 5\n*mem-write 5\n*elements_fp_single_8 3\n*elements_fp_single_16_masked 2\n\
    VFNMSUB231PS_YMMqq_YMMqq_MEMqq 1\nVFMADD213PS_ZMMf32_MASKmskw_ZMMf32_ZMMf32_AVX512 2\nFMUL_ST0_X87 6\n*total 100\n\
    # END_DYNAMIC_STATS\n# $global-dynamic-counts\n*total 100\n# END_GLOBAL_DYNAMIC_STATS\n";
const MASK: &str = "<thread>\n<thread-number> 0 </thread-number>\n<summarytable>\nmasked mask 512b 16elem 32b fp | 2 16 50.0\n\
    </summarytable>\n<instruction-details>\n<disassembly> vfmadd213ps zmm0{k1}, zmm1, zmm2 </disassembly>\n\
    <execution-counts> 2 </execution-counts>\n<computation-count> 16 </computation-count>\n</instruction-details>\n</thread>\n";

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[test]
fn configurations() {
    fuzz_file(500, &[sample("stored/1/cere.json")], "cere.json", |path| Config::load(path.parent().unwrap()).is_ok());
}

#[test]
fn tables() {
    let table = "Flags\r\nid,mid_end,back_end,note\r\n1,=-O3,-O2,\r\n# none\r\n2,\"-passes=a,b\",'-O1,\"x\"\"y\"\r\n";
    fuzz_file(500, &[table], "flags.csv", |path| sheet::read(path, ["id", "mid_end", "back_end"], 2).is_ok());
}

#[test]
fn flags_of_variants() {
    let rows = [
        "-O3 -march=native -mllvm -unroll-count=4|-O2 -mcpu=znver3",
        "-licm -passes='loop(a),b<c>' -Ofast|-mattr=+avx",
    ];
    fuzz(2000, &rows, |row| {
        let row = text(row);
        let (mid_end, back_end) = row.split_once('|').unwrap_or((&row, ""));
        Flags::parse(&Cells { mid_end: mid_end.into(), back_end: back_end.into() }, &|name| name.contains('-')).is_ok()
    });
}

#[test]
fn compilers_arguments_and_response_files() {
    fuzz_file(500, &["-O3 -g -x c 'a b.c' -oapp -L lib -lm -mllvm -x -Wl,-s -- \"-c.f90\""], "arguments", |path| {
        let call = Call::parse(&[format!("@{}", path.display()).into()]);
        let _ = (call.outputs(), call.optimiser_flags(), call.words_without(&["-Wl,-s"]), call.has_fortran());
        call.links() && call.compiles()
    });
}

#[test]
fn options_of_the_counters() {
    fuzz(
        2000,
        &["-bf-by-func -bf-call-stack -bf-include=f(int,char),g -bf-every-bb -bf-merge-bb=8 -bf-reuse-dist=loads"],
        |line| {
            cere_count::options::Options::parse(&[], &text(line).split(' ').map(String::from).collect::<Vec<_>>())
                .is_ok()
        },
    );
}

#[test]
fn reports_of_the_counters() {
    fuzz(150, &[sample("programs/count/summary.txt").repeat(2)], |bytes| {
        let merged = reports::find("output", bytes).and_then(|reports| merge::merge(&reports, None));
        merged.map(|merged| merged.text(&Style::plain())).is_ok()
    });
}

#[test]
fn counts_by_function() {
    let counts =
        "BYFL_FUNC_HEADER: LD_bytes Flops Invocations Function\nBYFL_FUNC: 80 9 2 _Z1fi main\nBYFL_FUNC: 8 0 1 main\n";
    fuzz(300, &[counts.repeat(2)], |bytes| {
        let profile = reports::find("output", bytes).and_then(|reports| Profile::of("/bin/true".as_ref(), &reports));
        profile.and_then(|profile| callgrind::write(&profile, "app", &[])).is_ok()
    });
}

#[test]
fn files_of_sde() {
    let folder = tempfile::tempdir().unwrap();
    let [mix, mask] = [("mix", MIX), ("mask", MASK)]
        .map(|(name, text)| std::fs::write(folder.path().join(name), text).map(|()| folder.path().join(name)).unwrap());
    fuzz_file(1000, &[MIX], "mix", |path| cere_flops::sde::read(path, Some(&mask)).is_ok());
    fuzz_file(1000, &[MASK], "mask", |path| cere_flops::sde::read(&mix, Some(path)).is_ok());
}

#[test]
fn replays_of_other_machines() {
    let replay = r#"{"region":"r","verified":true,"warmup":"COLD","predicted_cycles":90,"tsc_hz":2000,"invocations":[],
        "application":{"cycles":100,"shares":[{"regions":["r"],"percent":90.0}]}}"#;
    fuzz_file(500, &[replay.into(), format!("[{replay}]")], "a.json", |path| commands::compare::read(path).is_ok());
}

#[test]
fn arguments_of_kernels() {
    let kinds = [(Kind::Signed, Type::Int(64)), (Kind::Unsigned, Type::Int(8)), (Kind::Float, Type::Float)];
    fuzz(2000, &["-0x7f", "12e3", "1.5f", "true"], |value| {
        let parameter = |(kind, held)| Parameter { name: "n".into(), argument: 0, offset: 0, held, kind };
        kinds.map(|kind| cere_freq::parse_argument(&parameter(kind), &text(value)).is_ok()).contains(&true)
    });
}

#[test]
fn maps_of_processes() {
    let maps =
        "1000-3000 r-xp 00002000 fe:00 42   /a b\nAnonymous: 4 kB\nVmFlags: rd dc\n5000-6000 rw-s 00000000 00:00 0 \n";
    fuzz(2000, &[maps], |bytes| cere_process::maps::parse(bytes).len() == 2);
}
