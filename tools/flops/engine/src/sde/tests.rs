//! All files here are synthetic. The mask profiles follow the description of that format, and no real file.

use super::*;
use cere_instructions::Precision::*;
use cere_instructions::Tally;

/// Returns a mix file. Each thread's rows are separated by commas.
fn mix_file(threads: &[&str]) -> String {
    let mut text = String::from("# Mix output version 10\n");
    for tid in 0..threads.len() {
        text += &format!("# Starting tid {tid},  OS-TID 7{tid}\n");
    }
    for (tid, rows) in threads.iter().enumerate() {
        let rows = rows.replace(", ", "\n") + "\n*total 100\n";
        text += &format!(
            "# EMIT_DYNAMIC_STATS FOR TID {tid}  OS-TID 7{tid} EMIT #1\n# $dynamic-counts\n{rows}# END_DYNAMIC_STATS\n"
        );
        text += &format!("# $dynamic-counts-for-function: f\n{rows}");
    }
    text + &format!(
        "# EMIT_GLOBAL_DYNAMIC_STATS\n# $global-dynamic-counts\n*total {}00\n# END_GLOBAL_DYNAMIC_STATS\n",
        threads.len()
    )
}

/// Returns a mask profile in which each instruction ran once, on the lanes that stand beside it.
fn mask_file(tid: u32, masked_lanes: u64, instructions: &[(&str, u64)]) -> String {
    let details = instructions.iter().map(|(text, lanes)| {
        format!(
            "  <instruction-details>\n    <disassembly> {text} </disassembly>\n    <execution-counts> 1 </execution-counts>\n    \
             <computation-count> {lanes} </computation-count>\n  </instruction-details>\n"
        )
    });
    format!(
        "<thread>\n  <thread-number> {tid} </thread-number>\n  <summarytable>\n    masked mask 512b 16elem 32b fp | 2 {masked_lanes} 50.0\n    \
         masked dataxfer 512b 16elem 32b fp | 1 9 50.0\n  </summarytable>\n{}</thread>\n",
        details.collect::<String>()
    )
}

fn tallies(mix: &str, mask: &str) -> Result<Vec<Tally>> {
    Ok(report(&mix::parse(mix)?, &mask::parse(mask)?)?.threads.iter().map(|thread| thread.tally).collect())
}

#[track_caller]
fn refused(mix: &str, mask: &str, words: &str) {
    let message = format!("{:#}", tallies(mix, mask).unwrap_err());
    assert!(message.contains(words), "{message}");
}

#[test]
fn bytes_are_weighted_by_size_and_an_fma_is_two() {
    let rows = "*mem-read-4 2, *mem-read-32 1, *mem-read 3, *mem-write-8 5, *mem-write 5, *elements_fp_single_8 3, \
                *elements_fp_double_1 2, VFNMSUB231PS_YMMqq_YMMqq_MEMqq 1, VFMADD213SD_XMMdq_XMMq_XMMq 2, FMUL_ST0_X87 6";
    let one = tallies(&mix_file(&[rows]), "").unwrap()[0];
    assert_eq!((one[Single].unmasked, one[Double].unmasked, one[Extended].unmasked), (32, 4, 6));
    assert_eq!((one.bytes_read, one.bytes_written, one.fma_instructions, one.instructions), (40, 40, 3, 100));
}

#[test]
fn without_iforms_an_fma_counts_only_if_its_width_is_certain() {
    let sure =
        tallies(&mix_file(&["*elements_fp_double_4 10, *elements_fp_double_1 3, VFMADD231PD 6, VFMADD231SD 1"]), "")
            .unwrap()[0];
    assert_eq!((sure[Double].unmasked, sure.fma_instructions), (43 + 24 + 1, 7));
    refused(
        &mix_file(&["*elements_fp_double_4 10, *elements_fp_double_2 3, VFMADD231PD 6"]),
        "",
        "from 64 to 70 double",
    );
}

#[test]
fn masks_are_paired_with_their_thread_by_number() {
    let instructions = [
        ("vfmadd231ps zmm0, zmm1, zmm2", 16),
        ("vfmadd231ps zmm0{k1}, zmm1, zmm2", 8),
        ("vdpbf16ps zmm0, zmm1, zmm2", 16),
        ("vdpbf16ps zmm0{k1}, zmm1, zmm2", 8),
    ];
    let with_iforms =
        "VFMADD231PS_ZMMf32_MASKmskw_ZMMf32_ZMMf32_AVX512 2, VDPBF16PS_ZMMf32_MASKmskw_ZMMu32_ZMMu32_AVX512 2";
    for rows in [with_iforms, "VFMADD231PS 2, VDPBF16PS 2"] {
        let mix = mix_file(&["ADD 1", &format!("*elements_fp_single_16 1, *elements_fp_single_16_masked 1, {rows}")]);
        let [idle, busy] = tallies(&mix, &mask_file(1, 16, &instructions)).unwrap()[..] else { panic!() };
        assert_eq!((idle.flops(), idle.intensity()), (0, None));
        assert_eq!((busy[Single].unmasked, busy[Single].masked, busy.fma_instructions), (32, 16, 2));
        assert_eq!((busy[Bfloat16].unmasked, busy[Bfloat16].masked), (64, 32));
        refused(&mix, "", "no mask profile");
        refused(&mix, &mask_file(2, 16, &instructions), "different runs");
    }
}

#[test]
fn unmasked_avx512_needs_no_profile_and_gets_a_warning() {
    let mix = mix_file(&["*elements_fp_double_8 3, VFMADD231PD_ZMMf64_MASKmskw_ZMMf64_MEMf64_AVX512 2"]);
    let report = report(&mix::parse(&mix).unwrap(), &Default::default()).unwrap();
    assert_eq!((report.sum[Double].unmasked, report.sum.fma_instructions, report.warnings.len()), (40, 2, 1));
}

#[test]
fn four_fmas_and_halves_count_by_our_rules() {
    let instructions = [
        ("v4fmaddps zmm0, zmm4, [rax]", 16),
        ("v4fmaddps zmm0{k1}, zmm4, [rax]", 8),
        ("vfmadd231ph zmm0, zmm1, zmm2", 32),
    ];
    let one = tallies(&mix_file(&["*elements_fp_single_16 1"]), &mask_file(0, 8, &instructions)).unwrap()[0];
    assert_eq!((one[Single].unmasked, one[Single].masked, one[Half].unmasked), (128, 64, 64));
    refused(&mix_file(&["TDPBF16PS 1"]), "", "sizes of tiles");
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_with_what_it_lacks() {
    let mix = mix_file(&["ADD 10", "ADD 20"]);
    let mask = mask_file(0, 8, &[("vaddps zmm0{k1}, zmm1, zmm2", 8)]);
    for length in "# Mix output".len()..mix.trim_end().len() {
        refused(&mix[..length], "", "truncated");
    }
    for length in "<thread>".len()..mask.trim_end().len() {
        refused(&mix, &mask[..length], "`</thread>` is missing");
    }
    let before = |text: &str| &mix[..mix.find(text).unwrap()];
    refused(before("# EMIT_DYNAMIC_STATS FOR TID 1"), "", "the tables of TID 1 are missing");
    refused(before("ADD 20"), "", "in the table of TID 1: `# END_DYNAMIC_STATS` is missing");
    refused(before("# EMIT_GLOBAL"), "", "the global table");
    refused(&mask, &mix, "no mix file");
}

#[test]
fn several_tables_of_a_thread_are_read_as_the_global_total_demands() {
    let parts = mix_file(&["*elements_fp_double_1 3", "*elements_fp_double_1 4"])
        .replace("tid 1", "tid 0")
        .replace("TID 1", "TID 0");
    assert_eq!(tallies(&parts, "").unwrap()[0].flops(), 7);
    assert_eq!(tallies(&parts.replace("*total 200", "*total 100"), "").unwrap()[0].flops(), 4);
    refused(&parts.replace("*total 200", "*total 150"), "", "a part is missing");
}
