use super::*;

fn of_bytes(reference: &[&[u8]], other: &[u8], tolerance: f64) -> Comparison {
    let run = |bytes| vec![Output { name: "out", bytes }];
    compare(
        &reference.iter().copied().map(run).collect::<Vec<_>>(),
        &run(other),
        Tolerance { printed: tolerance, binary: tolerance },
        &FixedText::of([&b"\x7fELF\0Solver 2.1\0%s done\n\0all\0 42"[..]]),
    )
}

fn within(reference: &[&str], other: &str, tolerance: f64) -> Option<bool> {
    let reference: Vec<_> = reference.iter().map(|text| text.as_bytes()).collect();
    of_bytes(&reference, other.as_bytes(), tolerance).is_same()
}

fn is_same(reference: &[&str], other: &str) -> Option<bool> {
    within(reference, other, 0.0)
}

#[test]
fn a_time_excuses_only_itself_however_it_is_joined_to_a_result() {
    for form in ["{\"e\":E,\"t\":T}", "E/T", "Tms:E", "EinTus", "E-T", "E_T", "e=E;T", "E   T", "T\nE", "(T)E"] {
        let line = |energy: &str, time: &str| form.replace('E', energy).replace('T', time);
        let reference = [line("3.1415", "998"), line("3.1415", "1203")];
        let reference = reference.each_ref().map(String::as_str);
        assert_eq!(is_same(&reference, &line("3.1415", "77")), Some(true), "{form}");
        assert_eq!(is_same(&reference, &line("3.1416", "77")), Some(false), "{form}");
    }
}

#[test]
fn nothing_is_called_the_same_when_only_times_and_their_labels_were_seen() {
    assert_eq!(is_same(&["", ""], ""), None);
    assert_eq!(is_same(&["Time: 1.5 s\n", "Time: 1.7 s\n"], "Time: 0.9 s\n"), None);
    assert_eq!(is_same(&["PASSED\nTime: 1.5\n", "PASSED\nTime: 1.7\n"], "PASSED\nTime: 0.9\n"), Some(true));
}

#[test]
fn a_result_whose_last_digits_wobble_keeps_its_first_ones() {
    let reference = ["n 7 sum 1.23456789012", "n 7 sum 1.23456789015"];
    assert_eq!(is_same(&reference, "n 7 sum 1.23456789019"), Some(true));
    assert_eq!(is_same(&reference, "n 7 sum 1.23457789012"), Some(false));
    assert_eq!(is_same(&reference, "n 7 sum nan"), Some(false));
}

#[test]
fn words_that_change_excuse_only_themselves() {
    let reference = ["in /tmp/aB3xq at 0x7f01a2: 42 in 9f3a77c1", "in /tmp/Zk81p0w at 0x7ffe90: 42 in 0be4d1aa"];
    assert_eq!(is_same(&reference, "in /tmp/7hhQ2 at 0x7fcc34: 42 in 12345678"), Some(true));
    assert_eq!(is_same(&reference, "in /tmp/7hhQ2 at 0x7fcc34: 43 in 77aa01fe"), Some(false));
}

#[test]
fn progress_lines_may_come_and_go_and_the_result_after_them_still_counts() {
    let reference = [
        "step 0: 9.5\nstep 410: 3.3\nstep 900: 1.25\nend\n",
        "step 0: 9.5\nstep 200: 5.1\nstep 380: 3.6\nstep 900: 1.25\nend\n",
    ];
    assert_eq!(is_same(&reference, "step 0: 9.5\nstep 900: 1.25\nend\n"), Some(true));
    assert_eq!(is_same(&reference, "step 0: 9.5\nstep 555: 2.0\nstep 900: 1.25\nend\n"), Some(true));
    assert_eq!(is_same(&reference, "step 0: 9.5\nstep 900: 1.26\nend\n"), Some(false));
    assert_eq!(is_same(&reference, "step 0: 9.5\nstep 900: 1.25\n"), Some(false));
    assert_eq!(is_same(&reference, "step 0: 9.5\nstep 900: 1.25\nwarning\nend\n"), Some(false));
}

#[test]
fn ranks_may_print_in_any_order_if_the_reference_does_and_their_results_still_count() {
    let reference = ["rank 0: 5.5 in 1.2 s\nrank 1: 7.5 in 1.4 s\n", "rank 1: 7.5 in 1.1 s\nrank 0: 5.5 in 1.3 s\n"];
    assert_eq!(is_same(&reference, "rank 1: 7.5 in 0.8 s\nrank 0: 5.5 in 0.7 s\n"), Some(true));
    assert_eq!(is_same(&reference, "rank 1: 7.6 in 0.8 s\nrank 0: 5.5 in 0.7 s\n"), Some(false));
    assert_eq!(is_same(&["1\n2\n3\n", "2\n1\n3\n"], "3\n1\n2\n"), Some(true));
    assert_eq!(is_same(&["1\n2\n3\n", "1\n2\n3\n"], "1\n3\n2\n"), Some(false));
}

#[test]
fn a_tolerance_covers_floating_point_numbers_and_no_integer() {
    assert_eq!(within(&["e 1.000000000"], "e 1.000000900", 1e-6), Some(true));
    assert_eq!(within(&["e 1.000000000"], "e 1.000001100", 1e-6), Some(false));
    assert_eq!(within(&["e 0.1234567D+02"], "e 0.1234568D+02", 1e-12), Some(true));
    assert_eq!(within(&["e 4.900e+01"], "e 4.899e+01", 1e-5), Some(true));
    assert_eq!(within(&["e 0.5"], "e 0.6", 1e-6), Some(false));
    assert_eq!(within(&["e 0.000"], "e -0.000", 1e-6), Some(true));
    assert_eq!(within(&["count 100000000"], "count 100000001", 1e-3), Some(false));
    assert_eq!(within(&["e 1.2345678"], "e 1.2345679", 0.0), Some(false));
}

#[test]
fn in_a_binary_file_a_stamp_excuses_only_itself_and_a_tolerance_no_count() {
    let file = |stamp: u32, count: u32, value: f64| {
        [&stamp.to_ne_bytes()[..], &count.to_ne_bytes(), &value.to_ne_bytes()].concat()
    };
    let reference = [file(0x6000_00fe, 5000, 0.1), file(0x6000_0101, 5000, 0.1)];
    let verdict = |other: Vec<u8>, tolerance| of_bytes(&[&reference[0], &reference[1]], &other, tolerance).is_same();
    assert_eq!(verdict(file(0x6000_0100, 5000, 0.1), 0.0), Some(true));
    assert_eq!(verdict(file(0x6000_0100, 5000, 0.1 + 1e-12), 0.0), Some(false));
    assert_eq!(verdict(file(0x6000_0100, 5000, 0.1 + 1e-12), 1e-9), Some(true));
    assert_eq!(verdict(file(0x6000_0100, 5000, 0.1 + 1e-6), 1e-9), Some(false));
    assert_eq!(verdict(file(0x6000_0100, 5001, 0.1), 1e-3), Some(false));
}

#[test]
fn files_with_changing_names_are_compared_and_a_missing_or_new_file_is_a_difference() {
    let run = |files: &[(&'static str, &'static str)]| -> Vec<_> {
        files.iter().map(|&(name, text)| Output { name, bytes: text.as_bytes() }).collect()
    };
    let reference = [run(&[("log", "ok"), ("out.101", "7")]), run(&[("log", "ok"), ("out.102", "7")])];
    let difference = |files| compare(&reference, &run(files), Tolerance::default(), &FixedText::default()).difference;
    assert_eq!(difference(&[("log", "ok"), ("out.103", "7")]), None);
    assert_eq!(difference(&[("log", "ok"), ("out.103", "8")]).unwrap(), "out.101: `8` in place of `7`");
    assert_eq!(difference(&[("log", "ok")]).unwrap(), "out.101: it was not written");
    assert_eq!(difference(&[("log", "ok"), ("out.103", "7"), ("core", "")]).unwrap(), "core: only one build writes it");
}

#[test]
fn a_float_does_not_pass_as_the_lower_half_of_a_double() {
    let file = |first: f32| [first, 0.25, 0.5, 0.75].map(f32::to_ne_bytes).concat();
    assert_eq!(of_bytes(&[&file(0.0918)], &file(0.3758), 1e-6).is_same(), Some(false));
    assert_eq!(of_bytes(&[&file(0.0918)], &file(0.091_800_01), 1e-6).is_same(), Some(true));
}

#[test]
fn each_record_of_a_fortran_file_is_read_by_itself() {
    let record = |data: &[u8]| [&(data.len() as u32).to_ne_bytes(), data, &(data.len() as u32).to_ne_bytes()].concat();
    let file = |count: u32, scale: f64| {
        let numbers: Vec<_> = (1..40).flat_map(|index| (scale / f64::from(index)).sqrt().to_ne_bytes()).collect();
        [record(&count.to_ne_bytes()), record(&numbers), record(&7u32.to_ne_bytes()), record(&numbers)].concat()
    };
    assert_eq!(of_bytes(&[&file(39, 3.0)], &file(39, 3.000_000_1), 1e-6).is_same(), Some(true));
    assert_eq!(of_bytes(&[&file(39, 3.0)], &file(38, 3.000_000_1), 1e-6).is_same(), Some(false));
}

#[test]
fn text_that_the_program_holds_is_no_evidence() {
    let fixed = "Solver 2.1\nall done\n";
    assert_eq!(is_same(&[fixed], fixed), None);
    assert_eq!(is_same(&["all done\nTime: 1.5\n", "all done\nTime: 1.7\n"], "all done\nTime: 0.9\n"), None);
    assert_eq!(is_same(&[fixed], "Solver 2.1\nfailed\n"), Some(false));
    for computed in ["all done\n42\n", "all done\nGATTACA\n"] {
        assert_eq!(is_same(&[computed], computed), Some(true), "{computed}");
    }
}

#[test]
fn digits_that_are_printed_right_beside_a_time_still_count() {
    for form in ["RT", "TR"] {
        let line = |result: &str, time: &str| form.replace('R', result).replace('T', time);
        let reference = [line("4711", "0.912"), line("4711", "1.203"), line("4711", "2.645")];
        let reference = reference.each_ref().map(String::as_str);
        let verdict = |result: &str| is_same(&reference, &line(result, "0.408"));
        assert_ne!(verdict("4711"), Some(false), "{form}");
        assert_eq!(verdict("4712"), Some(false), "{form}");
    }
}

#[test]
fn a_time_in_a_binary_file_does_not_excuse_the_bytes_beside_it() {
    for is_time_first in [true, false] {
        let file = |time: u16, result: u16| {
            let fields = if is_time_first { [time, result, 0, 0] } else { [result, time, 0, 0] };
            fields.map(u16::to_ne_bytes).concat()
        };
        let verdict = |other: Vec<u8>| of_bytes(&[&file(900, 77), &file(2100, 77)], &other, 0.0).is_same();
        assert_eq!(verdict(file(400, 77)), Some(true));
        assert_eq!(verdict(file(400, 78)), Some(false));
    }
}

#[test]
fn a_time_in_a_binary_file_may_fall_below_a_power_of_two() {
    let file = |seconds: f64| [seconds, 0.25].map(f64::to_ne_bytes).concat();
    assert_eq!(
        of_bytes(&[&file(2.137_913), &file(2.204_558), &file(4.911_207)], &file(1.702_391), 0.0).is_same(),
        Some(true)
    );
}

#[test]
fn a_count_in_a_header_is_not_outvoted_by_numbers_that_round_otherwise() {
    let file = |iterations: u32, scale: f64| {
        let numbers = (1..40).flat_map(|index| (scale / f64::from(index)).sqrt().to_ne_bytes());
        let header = [iterations.to_ne_bytes(), 0.01f32.to_ne_bytes()].concat();
        header.into_iter().chain(numbers).collect::<Vec<_>>()
    };
    assert_eq!(of_bytes(&[&file(41, 3.1)], &file(41, 3.100_000_001), 1e-6).is_same(), Some(true));
    assert_eq!(of_bytes(&[&file(41, 3.1)], &file(57, 3.100_000_001), 1e-6).is_same(), Some(false));
}

#[test]
fn no_tolerance_covers_a_number_that_is_too_large_to_read() {
    assert_eq!(within(&["e 1.2e+400"], "e 1.5", 1e-6), Some(false));
}
