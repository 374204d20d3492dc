//! The tutorial's commands work as they are written.

use crate::checks::assert_contains;
use crate::sandbox::{Sandbox, repository};

#[test]
fn every_command_of_the_tutorial_works() {
    let read = |path: &str| std::fs::read_to_string(repository().join(path)).unwrap();
    let page = read("docs/guides/tutorial.md");
    let sandbox = Sandbox::new();
    sandbox.write("examples/heat/Makefile", &read("examples/heat/Makefile"));
    sandbox.write("examples/heat/heat.c", &read("examples/heat/heat.c").replace("STEPS = 8000", "STEPS = 2000"));
    let blocks: Vec<_> = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let done = sandbox.ok(&format!("set -ex\n{}", blocks.concat()));

    let said = done.stdout + &done.stderr;
    for expected in [
        "\n__cere__heat_radiate_17,2000,",
        "Overall predicted cycles = ",
        "MATCHING: In vitro = ",
        "Assembly matching: ",
        "none seen  __cere__heat_radiate_17",
        "\nverified; predicted cycles: ",
    ] {
        assert_contains(&said, expected);
    }
    assert_eq!(blocks.last(), Some(&"cere report\n"));

    // The page names each file that a step leaves. An `N` in a name stands for a number, so those are left out.
    let files: Vec<_> = page.split('`').filter(|text| text.starts_with(".cere/") && !text.contains('N')).collect();
    assert!(files.len() > 4, "{files:?}");
    for file in files {
        assert!(sandbox.path("examples/heat").join(file).exists(), "{file}");
    }
}
