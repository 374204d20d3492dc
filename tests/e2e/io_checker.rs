//! `cere io-checker` says whether a region does input or output.

use crate::checks::list;
use crate::sandbox::Sandbox;

#[test]
fn io_checker_finds_output_that_only_some_invocations_do() {
    let source = r#"
        #include <unistd.h>
        volatile int sum;
        int main(void) {
          for (int call = 1; call <= 40; call++) {
            for (int i = 0; i < 9000; i++) { // REGION writes
              sum++;
              if (call == 7 && !i)
                write(1, "x", 1);
            }
            for (int i = 0; i < 900; i++) // REGION quiet
              sum++;
          }
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let places = sandbox.places("main.c", &["writes", "quiet"]);
    let finds_io = |options: &str| {
        let result = sandbox.json(&format!("cere io-checker --json --region '{places}' {options}"));
        ["writes", "quiet"].map(|marker| {
            let name = format!("__cere__main_main_{}", sandbox.line("main.c", marker));
            list(&result["regions"]).iter().find(|region| region["name"] == name).unwrap()["io"].as_bool()
        })
    };
    assert_eq!(finds_io("--invocation 6 --strict"), [Some(false), Some(false)]);
    assert_eq!(finds_io(""), [Some(true), Some(false)]);

    let line = sandbox.line("main.c", "writes");
    assert_eq!(sandbox.read(".cere/replays/invalid_regions"), format!("__cere__main_main_{line} IO not replayable\n"));
    sandbox.ok("cere report && grep -q 'It has no codelet: [^.]*<code>write' project.html");
    let check_seventh = format!("cere io-checker --region main.c:{line} --invocation 7 --strict");
    sandbox.fails(&check_seventh, 3, &["invocation 7: it makes the system call `write`"]);

    // A capture that is given up gives no answer.
    assert_eq!(finds_io("--invocation 6 --force --max-dump-bytes 1"), [None, None]);
}
