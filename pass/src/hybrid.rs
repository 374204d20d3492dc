//! Replaces each tuned region by the very code that was measured for it.
//!
//! `cere` compiles the region's IR as it compiles a variant, and the assembly goes into this unit's object. So the
//! back end's flags count too, and the build's objects and libraries need nothing more to link.

use crate::fingerprint::Fingerprints;
use crate::outline::{self, Body};
use crate::region_copy::RegionCopy;
use crate::sites::{self, Found};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{ADDED_LINE_TABLES, ASSEMBLE, Cells, Hybrid};
use cere_dumps_format::region::{Kind, digest};
use cere_dumps_format::source::{COPY_PREFIX, Fingerprint, Source};
use cere_llvm::{Builder, Level, Module, Outcome};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// This marks bitcode that has been here, in case the build compiles it again.
const APPLIED: &str = "cere.hybrid";
const OTHER_SOURCE: &str = "its source is not the one that its flags were verified on. Its function, a function that it \
    calls, a header or the build's flags have changed: run `cere tune` or `cere flag` on it again, or delete its row";

pub fn is_applied(module: Module) -> bool {
    module.has_mark(APPLIED)
}

/// Each planned region that does not get its flags is given a refusal.
pub fn apply(
    module: Module,
    level: Level,
    planned: &mut [Found],
    plan: &Hybrid,
    fingerprints: &Fingerprints,
) -> Outcome {
    refuse_other_sources(planned, plan, fingerprints);
    replace(module, level, &outline::bodies(planned), plan)?;
    for comment in &plan.comments {
        module.append_assembly(&format!(".ident \"{comment}\"\n"));
    }
    if std::env::var_os(ADDED_LINE_TABLES).is_some() {
        module.strip_debug_information();
    }
    module.add_mark(APPLIED);
    Ok(())
}

pub fn refuse_other_sources(planned: &mut [Found], plan: &Hybrid, fingerprints: &Fingerprints) {
    for found in planned {
        if let Some(tuning) = plan.regions.get(&found.id())
            && !is_verified(fingerprints[&found.id()], found.site.place.kind, &tuning.verified)
        {
            found.site.refusal = Some(OTHER_SOURCE.into());
        }
    }
}

/// With no fingerprint in `verified`, any source will do.
fn is_verified(own: Fingerprint, kind: Kind, verified: &[Fingerprint]) -> bool {
    // A whole function may get the flags of one of its loops.
    let fits = |known: &Fingerprint| {
        known.function == own.function && (known.position == own.position || kind == Kind::Function)
    };
    verified.is_empty() || verified.iter().any(fits)
}

pub fn replace(module: Module, level: Level, bodies: &[Body], plan: &Hybrid) -> Outcome {
    if bodies.is_empty() {
        return Ok(());
    }
    // Link-time optimisation joins units' assembly, and one source may be compiled twice into one program.
    let unit = digest(&[sites::typed_path(module).into_bytes(), module.bitcode()].concat());
    let name_of = |body: &Body| format!("cere_{}_{unit:016x}", body.region);

    // All copies come first: a region holds its own copy of the regions inside it, as its variants did.
    for body in bodies {
        let name = name_of(body);
        let copy = RegionCopy::of(&[body.function])?;
        let source = copy.source(module, level, &format!("{COPY_PREFIX}{name}."), &[&name], |_| ());
        let assembly = assemble(&plan.cere, &source, &plan.regions[&body.region].cells)?;
        module.append_assembly(&embeddable(&assembly, &name));
        // The optimiser cannot see that the assembly uses these.
        for global in copy.outside.into_iter().filter(|global| global.is_emitted_here()) {
            global.keep();
        }
    }
    for body in bodies {
        let stand_in = body.add_stand_in();
        body.function.delete_body();
        body.function.publish(&name_of(body));
        Builder::new(stand_in).return_call(body.function, &stand_in.parameters());
    }
    Ok(())
}

fn assemble(cere: &Path, source: &Source, Cells { mid_end, back_end }: &Cells) -> Outcome<String> {
    let mut command = Command::new(cere);
    command.args([ASSEMBLE, "--", mid_end, back_end]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    child.stdin.take().ok_or("no pipe")?.write_all(&source.seal())?;
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(format!("a region did not compile with `{mid_end}` and `{back_end}`").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Turns the assembly of a whole file into a piece that can stand in another unit's.
fn embeddable(assembly: &str, tag: &str) -> String {
    let mut text = String::from(".att_syntax\n.pushsection .text\n");
    for line in assembly.lines() {
        match line.split_whitespace().next().unwrap_or_default() {
            ".file" | ".ident" | ".addrsig" | ".addrsig_sym" => continue,
            ".ascii" | ".asciz" => text += line,
            ".globl" => text += &line.replacen(".globl", ".weak", 1),
            _ => text += &with_tagged_labels(line, tag),
        }
        text.push('\n');
    }
    text + ".popsection\n"
}

/// The code generator's own labels would clash with this unit's, so each gets `tag`.
fn with_tagged_labels(line: &str, tag: &str) -> String {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_.".contains(letter);
    let mut text = String::new();
    for word in line.split_inclusive(|letter| !is_in_name(letter)) {
        let word = word.replace("DW.ref.", &format!("DW.ref.{tag}."));
        match [".L", "GCC_except_table"].into_iter().find(|label| word.starts_with(label)) {
            Some(label) => text += &format!("{label}{tag}.{}", &word[label.len()..]),
            None => text += &word,
        }
    }
    text
}
