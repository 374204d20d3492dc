//! Replaces each tuned region by the very code that was measured for it.
//!
//! `cere` compiles the region's IR as it compiles a variant, and the assembly goes into this unit's object. So the
//! back end's flags count too, and the build's objects and libraries need nothing more to link.

use crate::fingerprint::Fingerprints;
use crate::llvm::{Builder, Module};
use crate::outline::{self, Body};
use crate::sites::Found;
use crate::source::Closure;
use crate::{Outcome, sites};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{ADDED_LINE_TABLES, ASSEMBLE, Cells, Hybrid};
use cere_dumps_format::region::{Kind, digest};
use cere_dumps_format::source::{COPY_PREFIX, Source};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// Marks bitcode that has been here, in case the build compiles it again.
const APPLIED: &str = "cere.hybrid";
const OTHER_SOURCE: &str = "its source is not the one that its flags were verified on. Its function, a function that it \
    calls, a header or the build's flags have changed: run `cere tune` or `cere flag` on it again, or delete its row";

pub fn is_applied(module: Module) -> bool {
    module.has_mark(APPLIED)
}

/// Leaves the planned regions in `found`, with a refusal for each that did not get its flags.
pub fn apply(module: Module, found: &mut Vec<Found>, plan: &Hybrid, fingerprints: &Fingerprints) -> Outcome {
    found.retain(|one| plan.regions.contains_key(&one.site.place.id()));
    for Found { site, .. } in found.iter_mut() {
        let own = fingerprints[&site.place.id()];
        let verified = &plan.regions[&site.place.id()].verified;
        // A whole function may get the flags of one of its loops.
        let is_verified = verified.iter().any(|known| {
            known.function == own.function && (known.position == own.position || site.place.kind == Kind::Function)
        });
        if !verified.is_empty() && !is_verified {
            site.refusal = Some(OTHER_SOURCE.into());
        }
    }
    let bodies = outline::bodies(module, found);
    if !bodies.is_empty() {
        replace(module, bodies, plan)?;
    }
    for comment in &plan.comments {
        module.append_assembly(&format!(".ident \"{comment}\"\n"));
    }
    if std::env::var_os(ADDED_LINE_TABLES).is_some() {
        module.strip_debug_information();
    }
    module.mark(APPLIED);
    Ok(())
}

fn replace(module: Module, bodies: Vec<Body>, plan: &Hybrid) -> Outcome {
    // Link-time optimisation joins units' assembly, and one source may be compiled twice into one program.
    let unit = digest(&[sites::typed_path(module).into_bytes(), module.bitcode()].concat());
    // All copies come first: a region holds its own copy of the regions inside it, as its variants did.
    let compile = |body: Body| -> Outcome<_> {
        let (closure, name) = (Closure::of(module, &[body.function])?, format!("cere_{}_{unit:016x}", body.region));
        let source = closure.source(module, &format!("{COPY_PREFIX}{name}."), &[&name], |_| ());
        module.append_assembly(&embeddable(&assemble(&plan.cere, &source, &plan.regions[&body.region].cells)?, &name));
        closure.outside.into_iter().filter(|global| global.is_emitted_here()).for_each(|global| global.keep());
        Ok((body, name))
    };
    for (body, name) in bodies.into_iter().map(compile).collect::<Outcome<Vec<_>>>()? {
        let stand_in = body.stand_in(module);
        body.function.delete_body();
        body.function.publish(&name);
        let code = Builder::new(module, stand_in);
        code.finish(code.call(body.function, &stand_in.parameters()));
    }
    Ok(())
}

fn assemble(cere: &Path, source: &Source, Cells { mid_end, back_end }: &Cells) -> Outcome<String> {
    let mut command = Command::new(cere);
    let mut child =
        command.args([ASSEMBLE, "--", mid_end, back_end]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().ok_or("no pipe")?.write_all(&source.seal())?;
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(format!("a region did not compile with `{mid_end}` and `{back_end}`").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// The code generator's own labels would clash with this unit's, so each gets `tag`.
fn embeddable(assembly: &str, tag: &str) -> String {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_.".contains(letter);
    let mut text = String::from(".att_syntax\n.pushsection .text\n");
    for line in assembly.lines() {
        match line.split_whitespace().next().unwrap_or_default() {
            ".file" | ".ident" | ".addrsig" | ".addrsig_sym" => continue,
            ".ascii" | ".asciz" => text += line,
            ".globl" => text += &line.replacen(".globl", ".weak", 1),
            _ => {
                for word in line.split_inclusive(|letter| !is_in_name(letter)) {
                    let word = word.replace("DW.ref.", &format!("DW.ref.{tag}."));
                    match [".L", "GCC_except_table"].into_iter().find(|label| word.starts_with(label)) {
                        Some(label) => text += &format!("{label}{tag}.{}", &word[label.len()..]),
                        None => text += &word,
                    }
                }
            }
        }
        text.push('\n');
    }
    text + ".popsection\n"
}
