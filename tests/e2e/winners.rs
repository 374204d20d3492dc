//! Tuning writes each region's winning flags to a file, from which `CERE_MODE` can make a hybrid build. These tests
//! check that the flags reach the code that they were verified on, and no other.

use crate::checks::assert_contains;
use crate::sandbox::Sandbox;

/// The tests edit this header by line, and `REGION` names its first loop, on line 6.
const KERNEL: &str = "\
#define STEP 3
extern int a[4096];
int other(int);
static int mix(int x) { return x * STEP; }
__attribute__((noinline)) static void work(int n) {
  for (int i = 0; i < 4096; i++) a[i] += mix(n) + i;
  for (int i = 0; i < n % 3; i++) a[i] ^= other(n);
}
";
const MAIN: &str = r#"#include <stdio.h>
#include "kernel.h"
int a[4096];
void more(void);
int main(void) {
  for (int call = 0; call < 2000; call++) work(call);
  more();
  printf("%d\n", a[9]);
}
"#;
const MORE: &str = r#"#include "kernel.h"
int other(int n) { return n / 7; }
void more(void) { work(a[0] & 7); }
"#;
const REGION: &str = "__cere__main_work_6";
const FILE: &str = ".cere/flags/regions_flags.csv";

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.h", KERNEL);
    sandbox.write("main.c", MAIN);
    sandbox.write("more.c", MORE);
    sandbox.configure("cerec -O1 main.c more.c -o app", "./app");
    sandbox.ok("cere wrappers ../w && mkdir ../kept && cp *.c *.h ../kept");
    sandbox
}

/// Returns a script that makes `edit` to fresh sources, and then runs `build` as a hybrid build with the flags in `file`.
fn by_mode(file: &str, edit: &str, build: &str) -> String {
    format!(
        "cp ../kept/* . && rm -f app && {edit} && export PATH=$HOME/w:$PATH \
         CERE_MODE='original --hybrid --hybrid-regions={file}' && {build}"
    )
}

#[test]
fn a_winner_holds_only_for_the_source_that_it_was_verified_on() {
    let sandbox = project();
    sandbox.write("flags.csv", "```csv\nid,mid_end,back_end\n1,-O3,\n```\n");
    // Which row wins must not depend on a time, so the smallest code is asked for.
    sandbox.ok("cere configure --build-cmd 'cerec -O3 main.c more.c -o app' --run-cmd ./app");
    sandbox.ok(&format!("cere tune --objective size --max-slowdown 1e6 --tolerance 1e-9 --budget 2 --region {REGION}"));
    let winner = sandbox.read(FILE);
    assert_contains(&winner, ",1e-9,x");

    // A later command keeps the winner, and drops a row that cannot be read.
    sandbox.ok(&format!("printf 'spoilt,1,\"-O3\\n' >> {FILE}"));
    sandbox.ok(&format!("cere flag --repetitions 1 --region {REGION} flags.csv"));
    assert_eq!(sandbox.read(FILE), winner);

    // These edits leave the region's code as it was.
    let build = "cerec -O3 main.c more.c -o app";
    for edit in ["sed -i 's/%d/sum %d/' main.c", "sed -i 's|$| // a comment|' kernel.h"] {
        assert_eq!(sandbox.ok(&by_mode(FILE, edit, build)).stderr, "");
    }
    // These edits change it. The last moves the second loop to the line of the first.
    for edit in ["s/STEP 3/STEP 4/", "s/+ i;/- i;/", "s/x \\* STEP/x + STEP/", "2{N;s/\\n//}"] {
        let edit = format!("sed -i '{edit}' kernel.h");
        sandbox.fails(&by_mode(FILE, &edit, build), 1, &["not the one that its flags were verified on"]);
        assert!(!sandbox.path("app").exists());
    }
    sandbox.fails(&format!("cere hybrid --runs 0 --regions-file {FILE}"), 1, &["verified on"]);
}

#[test]
fn a_region_that_has_moved_or_was_renamed_does_not_lose_its_flags_in_silence() {
    let sandbox = project();
    let build = "cerec -O2 -c m*.c && ar rc lib.a more.o && cerec -s ma*.o lib.a -o app";
    for name in [REGION, "kernel.h:6"] {
        sandbox.write("best.csv", &format!("Region,Mid_end,Back_end\n{name},-mavx2,\n"));
        let tuned = sandbox.ok(&by_mode("best.csv", "true", &format!("{build} && objdump -d app | grep -q ymm")));
        assert_eq!(tuned.stderr, "");
        let moved_down = by_mode("best.csv", "sed -i '1s/$/\\n\\n\\n\\n/' kernel.h", build);
        sandbox.fails(&moved_down, 1, &["line 2", "lose its flags"]);
        assert!(!sandbox.path("app").exists());
    }
    sandbox.write("best.csv", &format!("Region,Mid_end,Back_end\n{REGION},-mavx2,\n"));
    sandbox.fails(&by_mode("best.csv", "sed -i s,work,labour, *.c *.h", build), 1, &["lose its flags"]);

    // Another program of the same build has none of the tuned regions.
    let tool = by_mode("best.csv", "echo 'int main(void) {}' > tool.c", "cerec tool.c -o tool");
    assert_contains(&sandbox.ok(&tool).stderr, "has its flags nowhere in tool");
    sandbox.write("best.csv", "Region,Mid_end,Back_end\nmain_work_6,-mavx2,\n");
    sandbox.fails("cere hybrid --runs 0 --regions-file best.csv", 1, &["no region is called `main_work_6`"]);
}

#[test]
fn a_hybrid_is_linked_as_the_command_says_and_holds_nothing_of_ours() {
    let sandbox = project();
    sandbox.write("best.csv", &format!("Region,Mid_end,Back_end\n{REGION},-O3,\n"));
    for flags in ["", "-static", "-static-pie -s"] {
        let build = format!("cerec -O1 {flags} main.c more.c -o app");
        let layout = "readelf -lSdW app | grep -o 'INTERP\\|BIND_NOW\\|\\.debug_[a-z]*\\|\\.symtab'; ./app";
        let plain = sandbox.ok(&format!("../w/{build} && {layout}")).stdout;
        let hybrid = sandbox.ok(&by_mode("best.csv", "true", &format!("{build} && {layout}"))).stdout;
        assert_eq!(hybrid, plain, "{flags}");
        sandbox.ok("! grep -q 'cere_attach\\|__cere_' app");
    }
}

#[test]
fn a_fortran_winner_holds_in_another_folder() {
    let source = "\
real :: a(999)
call random_number(a)
do i = 2, 999
  a(i) = a(i) * 3 + 1
end do
print *, a(9) > 0
end
";
    let sandbox = Sandbox::with_file("main.f90", source, "ceref -O3 main.f90 -o app", "./app");
    sandbox.ok("cere wrappers ../w && cere tune --objective size --max-slowdown 1e6 --budget 2 --region main.f90:3");
    assert_contains(&sandbox.read(FILE), ",,x");
    let build = "CERE_MODE='original --hybrid --hybrid-regions=regions_flags.csv' ../w/ceref -O3 main.f90";
    sandbox.ok(&format!("mkdir ../elsewhere && cp main.f90 {FILE} ../elsewhere && cd ../elsewhere && {build}"));
    sandbox.fails(&format!("cd ../elsewhere && sed -i 's/+ 1/+ 2/' main.f90 && {build}"), 1, &["verified on"]);
}
