//! The wrappers are drop-in compilers, inside `cere` and outside.

use crate::sandbox::{Sandbox, region_at};

const KERNEL: &str = "#include \"size.h\"\nlong table[SIZE];\nvoid kernel(void) {\n  for (int i = 0; i < SIZE; i++) table[i] = table[i] * 3 + i;\n}\n";
const MAIN: &str = "#include <stdio.h>\nextern long table[];\nvoid kernel(void);\n\
                    int main(void) { kernel(), kernel(), kernel(); printf(\"%ld\\n\", table[9]); }\n";

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    [("kernel.c", KERNEL), ("main.c", MAIN), ("size.h", "#define SIZE 5000\n")]
        .iter()
        .for_each(|(name, text)| sandbox.write(name, text));
    sandbox
}

fn verifies_after(build: &str) -> Sandbox {
    let sandbox = project();
    sandbox.configure(build, "./app");
    let result = sandbox.json("cere check-matching --json --region kernel.c:4");
    assert!(region_at(&result, 4)["verified"] == true && region_at(&result, 4)["invocations"] == 3, "{result:#}");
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
    let sandbox = verifies_after(
        "cerec -v 2> version && cerec --version > /dev/null && cerec -Werror -E kernel.c > expanded && cerec -Werror -MM main.c > /dev/null && \
         echo nop > idle.s && cerec -Werror -c idle.s && cerec -Werror -Wall -O2 -MD -c kernel.c main.c && cerec -Werror kernel.o main.o -o app",
    );
    assert!(sandbox.read("version").contains("clang version") && sandbox.read("expanded").contains("table[5000]"));
    assert!(sandbox.read("kernel.d").starts_with("kernel.o: kernel.c size.h"));
}

#[test]
fn outside_cere_a_wrapper_is_exactly_its_compiler() {
    let sandbox = project();
    let clang = format!("{}/clang", cere_pipeline::toolchain::BUILT_LLVM_BIN);
    let done = sandbox.ok(&format!("cere wrappers w 2> /dev/null && w/cerec -O2 -c kernel.c -o ours.o && {clang} -O2 -c kernel.c && cmp ours.o kernel.o"));
    assert_eq!((&*done.stdout, &*done.stderr), ("", ""));
    sandbox.fails("w/cerec++ -c absent.cpp", 1, &["no such file or directory: 'absent.cpp'"]);
    sandbox.write("mine/cerec", "precious");
    sandbox.fails("cere wrappers mine", 1, &["is no link"]);
    assert_eq!(sandbox.read("mine/cerec"), "precious");
}

#[test]
fn cerec_compiles_and_links_fortran_as_cere_s_makefiles_do() {
    let sandbox = Sandbox::new();
    let source = "      program p\n      real*8 a(900)\n      do 10 i = 1, 900\n         a(i) = sqrt(dble(i))\n   10 continue\n      print *, sum(a)\n      end\n";
    sandbox.write("src/old-style.f", source);
    sandbox.configure("cerec -c -O3 src/old-style.f && cerec -O3 -o app old-style.o -lgfortran -lm", "./app");
    let result = sandbox.json("cere check-matching --json --region old-style.f:3");
    assert!(
        region_at(&result, 3)["verified"] == true && region_at(&result, 3)["name"] == "__cere__src_old_style__QQmain_3",
        "{result:#}"
    );
}

#[test]
fn names_follow_cere_and_collisions_are_told_apart() {
    let sandbox = Sandbox::new();
    let source = "volatile int v;\nvoid f(int n) {\n  for (int i = 0;\n       i < n; i++) v++;\n  do {\n    n = n / 2;\n  } while (v++ < n);\n  \
                  while (v) v--; while (v < 9) v++;\n}\n";
    ["left/util.c", "right/util.c"].iter().for_each(|name| sandbox.write(name, source));
    sandbox.configure("(cd left && cerec -O2 -c util.c) && (cd right && cerec -O2 -c util.c)", "true");
    let result = sandbox.json("cere regions --static --json");
    let names: Vec<_> = result["regions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|region| &region["name"].as_str().unwrap()["__cere__util_f_".len()..])
        .collect();
    assert_eq!(names, ["4", "6", "8", "8.1", "4.1", "6.1", "8.2", "8.3"]);
    assert!(sandbox.outputs().is_empty() && sandbox.read("regions.csv").ends_with("/right/util.c,f,8,NA,NA\n"));
}

#[test]
fn a_template_s_loop_is_one_region_in_every_unit_and_library() {
    let sandbox = Sandbox::new();
    sandbox.write("sum.h", "template <class T> T sum(const T *all, int n) {\n  T total = 0; for (int i = 0; i < n; i++) total += all[i];\n  return total;\n}\n");
    for unit in ["a", "b", "c"] {
        sandbox.write(
            &format!("{unit}.cpp"),
            &format!("#include \"sum.h\"\ndouble {unit}(double *all) {{ return sum(all, 900); }}\n"),
        );
    }
    let main = "#include <cstdio>\ndouble a(double *), b(double *), c(double *), all[900] = {1, 2};\n\
                int main() { std::printf(\"%g\\n\", a(all) + b(all) + c(all) + b(all)); }\n";
    sandbox.write("main.cpp", main);
    sandbox.configure(
        "cerec++ -O2 -fPIC -shared c.cpp -o libc3.so && cerec++ -O2 b.cpp a.cpp main.cpp ./libc3.so -o app",
        "./app",
    );
    assert_eq!(
        sandbox.json("cere replay --json --region __cere__a__Z3sumIdET_PKS0_i_2 --invocation 3")["verified"],
        true
    );
    assert_eq!(sandbox.json("cere trace --json --region sum.h:2")["regions"][0]["invocations"], 4);
    sandbox.assert_output_unchanged();
}
