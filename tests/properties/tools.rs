//! The side tools' readers of options, and of what other programs write.

use crate::damage::{read_damaged, read_damaged_file};
use crate::runner::sample;
use cere_count::numbers::Style;
use cere_count::options::Options;
use cere_count_converters::profile::Profile;
use cere_count_converters::{callgrind, merge, reports};
use cere_flops::sde;
use cere_freq_kernel::{Kind, Parameter, Type};

/// An instruction mix and a mask profile, as Intel SDE writes them.
const MIX: &str = "# Mix output version 10\n# Starting tid 0,  OS-TID 7\n# EMIT_DYNAMIC_STATS FOR TID 0  OS-TID 7 EMIT #1\n\
    *mem-read-32 1\n*mem-read 1\n*mem-write-8 5\n*mem-write 5\n*elements_fp_single_8 3\n*elements_fp_single_16_masked 2\n\
    VFNMSUB231PS_YMMqq_YMMqq_MEMqq 1\nVFMADD213PS_ZMMf32_MASKmskw_ZMMf32_ZMMf32_AVX512 2\nFMUL_ST0_X87 6\n*total 100\n\
    # END_DYNAMIC_STATS\n# $global-dynamic-counts\n*total 100\n# END_GLOBAL_DYNAMIC_STATS\n";
const MASK: &str = "<thread>\n<thread-number> 0 </thread-number>\n<summarytable>\nmasked mask 512b 16elem 32b fp | 2 16 50.0\n\
    </summarytable>\n<instruction-details>\n<disassembly> vfmadd213ps zmm0{k1}, zmm1, zmm2 </disassembly>\n\
    <execution-counts> 2 </execution-counts>\n<computation-count> 16 </computation-count>\n</instruction-details>\n</thread>\n";

#[test]
fn damaged_options_of_the_counters_cause_no_panic() {
    let line = "-bf-by-func -bf-call-stack -bf-include=f(int,char),g -bf-every-bb -bf-merge-bb=8 -bf-reuse-dist=loads";
    read_damaged(2000, &[line], |line| {
        let words: Vec<_> = String::from_utf8_lossy(line).split(' ').map(String::from).collect();
        Options::parse(&[], &words).is_ok()
    });
}

#[test]
fn damaged_reports_of_the_counters_cause_no_panic() {
    read_damaged(150, &[sample("programs/count/summary.txt").repeat(2)], |bytes| {
        let merged = reports::find("output", bytes).and_then(|reports| merge::merge(&reports, None));
        merged.map(|merged| merged.text(&Style::plain())).is_ok()
    });
}

#[test]
fn damaged_counts_by_function_cause_no_panic() {
    let counts =
        "BYFL_FUNC_HEADER: LD_bytes Flops Invocations Function\nBYFL_FUNC: 80 9 2 _Z1fi main\nBYFL_FUNC: 8 0 1 main\n";
    read_damaged(300, &[counts.repeat(2)], |bytes| {
        let profile = reports::find("output", bytes).and_then(|reports| Profile::of("/bin/true".as_ref(), &reports));
        profile.and_then(|profile| callgrind::write(&profile, "app", &[])).is_ok()
    });
}

#[test]
fn damaged_files_of_sde_cause_no_panic() {
    let folder = tempfile::tempdir().unwrap();
    let mix = folder.path().join("mix");
    let mask = folder.path().join("mask");
    std::fs::write(&mix, MIX).unwrap();
    std::fs::write(&mask, MASK).unwrap();
    read_damaged_file(1000, &[MIX], "mix", |path| sde::read(path, Some(&mask)).is_ok());
    read_damaged_file(1000, &[MASK], "mask", |path| sde::read(&mix, Some(path)).is_ok());
}

#[test]
fn a_damaged_argument_of_a_kernel_causes_no_panic() {
    let types = [(Kind::Signed, Type::Int(64)), (Kind::Unsigned, Type::Int(8)), (Kind::Float, Type::Float)];
    let parameters = types.map(|(kind, held)| Parameter { name: "n".into(), argument: 0, offset: 0, held, kind });
    read_damaged(2000, &["-0x7f", "12e3", "1.5f", "true"], |value| {
        let value = String::from_utf8_lossy(value);
        let accepting = parameters.iter().filter(|parameter| cere_freq::parse_argument(parameter, &value).is_ok());
        accepting.count() > 0
    });
}
