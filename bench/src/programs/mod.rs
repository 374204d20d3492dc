//! The Debian source packages that are measured: how each is fetched, built and given an input.

mod fortran;
pub mod inputs;

use crate::folder::Folder;
use anyhow::{Context, Result};
use std::path::Path;

pub struct Program {
    /// The name of its source package.
    pub name: &'static str,
    /// Makes the input, and configures the build.
    pub prepare: fn(&Folder) -> Result<()>,
    pub build: &'static str,
    pub clean: &'static str,
    pub run: &'static str,
}

impl Program {
    /// Makes a fresh copy with its input, ready to build.
    pub fn lay_out(&self, root: &Folder) -> Result<Folder> {
        let &Self { name, prepare, clean, .. } = self;
        eprintln!("{name}: fetching and building");
        // Other programs take their input or their libraries from LAPACK.
        fetch(root, "lapack")?;
        fetch(root, name)?;
        root.run(&format!("rm -rf {name} && cp -a sources/{name}/. {name}"))?;
        let folder = root.child(name);
        prepare(&folder)?;
        folder.run(&format!("({clean}\n) || true"))?;
        Ok(folder)
    }
}

const CONFIGURE: &str = "./configure CC=cerec CFLAGS=-O2 --disable-shared";
const FORTRAN_BUILD: &str = "make -j2 -f bench.mk";
const FORTRAN_CLEAN: &str = "rm -f driver *.o *.mod";

pub static ALL: [Program; 6] = [
    Program {
        name: "bzip2",
        prepare: inputs::text,
        build: "make -j2 CC=cerec bzip2",
        clean: "make clean",
        run: "export LD_LIBRARY_PATH=. && ./bzip2 -c input > packed && ./bzip2 -dc packed > /dev/null",
    },
    Program {
        name: "lame",
        prepare: |folder| {
            inputs::music(folder)?;
            folder.run(&format!("{CONFIGURE} --disable-gtktest"))
        },
        build: "make -j2",
        clean: "make clean",
        run: "frontend/lame --quiet -V2 input.wav output.mp3",
    },
    Program {
        name: "minisat2",
        prepare: inputs::formula,
        build: "make -j2 r CXX=cerec++ CXXFLAGS=-std=c++03",
        clean: "make clean",
        run: "build/release/bin/minisat -verb=0 input.cnf; test $? = 20",
    },
    Program {
        name: "glpk",
        prepare: |folder| {
            inputs::linear_program(folder)?;
            folder.run(CONFIGURE)
        },
        build: "make -j2",
        clean: "make clean",
        run: "examples/glpsol --lp input.lp",
    },
    Program { name: "lapack", prepare: fortran::lapack, build: FORTRAN_BUILD, clean: FORTRAN_CLEAN, run: "./driver" },
    Program { name: "lbfgsb", prepare: fortran::lbfgsb, build: FORTRAN_BUILD, clean: FORTRAN_CLEAN, run: "./driver" },
];

/// A C++ program that is all templates, and a simulation with OpenMP.
pub static FOR_TRANSFER: [Program; 2] = [
    Program {
        name: "eigen3",
        prepare: |folder| folder.write("driver.cpp", include_str!("../../programs/eigen_driver.cpp")),
        build: "cerec++ -O2 -DNDEBUG -I. driver.cpp -o driver",
        clean: "rm -f driver",
        run: "./driver",
    },
    Program {
        name: "libquantum",
        prepare: |folder| {
            folder.write("driver.c", include_str!("../../programs/quantum_driver.c"))?;
            folder.run("./configure CC=cerec --without-lapack")
        },
        build: "cerec -O2 -fopenmp driver.c classic.c complex.c decoherence.c error.c expn.c gates.c matrix.c measure.c \
                oaddn.c objcode.c omuln.c qec.c qft.c qureg.c -o driver -lm",
        clean: "rm -f driver",
        run: "OMP_NUM_THREADS=2 ./driver",
    },
];

/// Describes a user's own project by its `cere.json`. It is linked among the sources, and then treated like a package.
pub fn of_project(root: &Folder, project: &Path) -> Result<Program> {
    let project = project.canonicalize().with_context(|| format!("cannot enter {}", project.display()))?;
    let config = std::fs::read(project.join("cere.json")).context("the project needs a cere.json")?;
    let config: serde_json::Value = serde_json::from_slice(&config)?;
    let command = |key: &str| &*config[key].as_str().unwrap_or_default().to_owned().leak();
    root.run("mkdir -p sources && rm -rf sources/project")?;
    std::os::unix::fs::symlink(project, root.path.join("sources/project"))?;
    Ok(Program {
        name: "project",
        prepare: |folder| folder.run("rm -rf .cere"),
        build: command("build_cmd"),
        clean: command("clean_cmd"),
        run: command("run_cmd"),
    })
}

/// Fetches a package once, with lists of our own, so that it needs no root and leaves the system's alone.
pub fn fetch(root: &Folder, package: &str) -> Result<()> {
    root.run(&format!(
        r#"test -d sources/{package} && exit
           mkdir -p sources/lists/partial sources/none && cd sources &&
           apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Created-By: Packages' 'Component: main' |
             grep " $(. /etc/os-release && echo "$VERSION_CODENAME") " | sort -u > sources.list &&
           set -- -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/none" -o "Dir::State::Lists=$PWD/lists" \
                  -o "Dir::Cache=$PWD" &&
           apt-get "$@" update && apt-get "$@" source {package} && mv {package}-*/ {package}"#
    ))
}
