//! The wrappers are drop-in compilers, inside `cere` and outside.

use crate::checks::{assert_contains, assert_ends_with, assert_starts_with, assert_verified, list, text};
use crate::sandbox::{Sandbox, region_at};

const KERNEL: &str = r#"
    #include "size.h"
    long table[SIZE];
    void kernel(void) {
      for (int i = 0; i < SIZE; i++) // REGION kernel
        table[i] = table[i] * 3 + i;
    }
"#;
const MAIN: &str = r#"
    #include <stdio.h>
    extern long table[];
    void kernel(void);
    int main(void) {
      kernel();
      kernel();
      kernel();
      printf("%ld\n", table[9]);
    }
"#;

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.c", KERNEL);
    sandbox.write("main.c", MAIN);
    sandbox.write("size.h", "#define SIZE 5000\n");
    sandbox
}

/// Requires that the kernel's loop is found, counted and verified when the project is built with this command.
fn verifies_after(build: &str) -> Sandbox {
    let sandbox = project();
    sandbox.configure(build, "./app");
    let line = sandbox.line("kernel.c", "kernel");
    let result = sandbox.json(&format!("cere check-matching --json --region kernel.c:{line}"));
    let region = region_at(&result, line);
    assert_verified(region);
    assert_eq!(region["invocations"], 3, "{result:#}");
    sandbox.assert_output_unchanged();
    sandbox
}

macro_rules! builds {
    ($($test:ident: $build:literal,)*) => {$(
        #[test]
        fn $test() {
            verifies_after($build);
        }
    )*};
}

builds! {
    without_optimisation: "cerec kernel.c main.c -o app",
    with_full_debug_information: "cerec -O2 -g -gsplit-dwarf -c kernel.c main.c && cerec kernel.o main.o -o app",
    with_debug_information_turned_off: "cerec -O2 -g -g0 kernel.c main.c -o app",
    through_a_static_library: "cerec -O2 -c kernel.c && rm -f libk.a && ar rcs libk.a kernel.o && cerec main.c -L. -lk -o app",
    through_a_shared_library: "cerec -O2 -fPIC -shared -Wl,--no-undefined kernel.c -o libk.so && cerec main.c -L. -lk -Wl,-rpath,. -o app",
    with_full_lto: "cerec -O2 -flto -c kernel.c main.c && cerec -O2 -flto -fuse-ld=lld kernel.o main.o -o app",
    with_thin_lto: "cerec -O2 -flto=thin -fuse-ld=lld kernel.c main.c -o app",
    at_a_fixed_address: "cerec -O2 -fno-pie -no-pie kernel.c main.c -o app",
    when_asked_to_link_statically_and_strip: "cerec -O2 -static -s kernel.c main.c -o app",
    through_nested_response_files: "echo '-O2 \"kernel.c\" @inner' > outer && echo 'main.c -o app' > inner && cerec @outer",
    through_bitcode: "cerec -O2 -c -emit-llvm kernel.c && cerec -O2 kernel.bc main.c -o app",
    with_the_language_named: "cerec -O2 -x c kernel.c -x c - -o app < main.c",
    linked_by_another_compiler: "cerec -O2 -c kernel.c && cc main.c kernel.o -o app",
}

#[test]
fn probes_dependency_files_and_werror_work_as_with_clang() {
    let steps = [
        "cerec -v 2> version",
        "cerec --version > /dev/null",
        "cerec -Werror -E kernel.c > expanded",
        "cerec -Werror -MM main.c > /dev/null",
        "echo nop > idle.s",
        "cerec -Werror -c idle.s",
        "cerec -Werror -Wall -O2 -MD -c kernel.c main.c",
        "cerec -Werror kernel.o main.o -o app",
    ];
    let sandbox = verifies_after(&steps.join(" && "));
    assert_contains(&sandbox.read("version"), "clang version");
    assert_contains(&sandbox.read("expanded"), "table[5000]");
    assert_starts_with(&sandbox.read("kernel.d"), "kernel.o: kernel.c size.h");
}

#[test]
fn outside_cere_a_wrapper_is_exactly_its_compiler() {
    let sandbox = project();
    let clang = format!("{}/clang", cere_pipeline::toolchain::BUILT_LLVM_BIN);
    sandbox.ok("cere wrappers w 2> /dev/null");
    let done =
        sandbox.ok(&format!("w/cerec -O2 -c kernel.c -o ours.o && {clang} -O2 -c kernel.c && cmp ours.o kernel.o"));
    assert_eq!(done.stdout, "");
    assert_eq!(done.stderr, "");
    sandbox.fails("w/cerec++ -c absent.cpp", 1, &["no such file or directory: 'absent.cpp'"]);
    sandbox.write("mine/cerec", "precious");
    sandbox.fails("cere wrappers mine", 1, &["is no link"]);
    assert_eq!(sandbox.read("mine/cerec"), "precious");
}

#[test]
fn cerec_compiles_and_links_fortran_as_cere_s_makefiles_do() {
    let sandbox = Sandbox::new();
    // This is fixed-form Fortran, so the columns matter.
    let source = "      program p
      real*8 a(900)
      do 10 i = 1, 900
         a(i) = sqrt(dble(i))
   10 continue
      print *, sum(a)
      end
";
    sandbox.write("src/old-style.f", source);
    sandbox.configure("cerec -c -O3 src/old-style.f && cerec -O3 -o app old-style.o -lgfortran -lm", "./app");
    let result = sandbox.json("cere check-matching --json --region old-style.f:3");
    let region = region_at(&result, 3);
    assert_verified(region);
    assert_eq!(region["name"], "__cere__src_old_style__QQmain_3");
}

#[test]
fn names_follow_cere_and_collisions_are_told_apart() {
    let sandbox = Sandbox::new();
    // Loops are named after lines 4 and 6, and two after line 8. Both files have the same name.
    let source = "\
volatile int v;
void f(int n) {
  for (int i = 0;
       i < n; i++) v++;
  do {
    n = n / 2;
  } while (v++ < n);
  while (v) v--; while (v < 9) v++;
}
";
    sandbox.write("left/util.c", source);
    sandbox.write("right/util.c", source);
    sandbox.configure("(cd left && cerec -O2 -c util.c) && (cd right && cerec -O2 -c util.c)", "true");
    let result = sandbox.json("cere regions --static --json");
    let names = list(&result["regions"]).iter().map(|region| text(&region["name"]));
    let endings: Vec<_> = names.map(|name| name.strip_prefix("__cere__util_f_").unwrap()).collect();
    assert_eq!(endings, ["4", "6", "8", "8.1", "4.1", "6.1", "8.2", "8.3"]);
    assert_eq!(sandbox.runs(), 0);
    assert_ends_with(&sandbox.read("regions.csv"), "/right/util.c,f,8,NA,NA\n");
}

#[test]
fn a_template_s_loop_is_one_region_in_every_unit_and_library() {
    let header = "
        template <class T> T sum(const T *all, int n) {
          T total = 0;
          for (int i = 0; i < n; i++) // REGION sums
            total += all[i];
          return total;
        }
    ";
    let main = r#"
        #include <cstdio>
        double a(double *), b(double *), c(double *);
        double all[900] = {1, 2};
        int main() { std::printf("%g\n", a(all) + b(all) + c(all) + b(all)); }
    "#;
    let sandbox = Sandbox::new();
    sandbox.write("sum.h", header);
    for unit in ["a", "b", "c"] {
        let source = format!("#include \"sum.h\"\ndouble {unit}(double *all) {{ return sum(all, 900); }}\n");
        sandbox.write(&format!("{unit}.cpp"), &source);
    }
    sandbox.write("main.cpp", main);
    sandbox.configure(
        "cerec++ -O2 -fPIC -shared c.cpp -o libc3.so && cerec++ -O2 b.cpp a.cpp main.cpp ./libc3.so -o app",
        "./app",
    );
    let line = sandbox.line("sum.h", "sums");
    let name = format!("__cere__a__Z3sumIdET_PKS0_i_{line}");
    assert_verified(&sandbox.json(&format!("cere replay --json --region {name} --invocation 3")));
    let traced = sandbox.json(&format!("cere trace --json --region sum.h:{line}"));
    assert_eq!(traced["regions"][0]["invocations"], 4);
    sandbox.assert_output_unchanged();
}
