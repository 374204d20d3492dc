//! Puts the analysis's errors and findings into words, with the places in the source that they are about.

use cere_freq::{Cause, Dependence, Error};
use cere_freq_kernel::{BlockId, Kernel, Place, Source};
use std::collections::BTreeSet;

/// Says why a launch could not be counted, and what may help.
pub fn error(kernel: &Kernel, error: &Error) -> String {
    match error {
        Error::Refused(_, Some(place)) | Error::Undefined { place: Some(place), .. } => {
            format!("{error} ({})", line(kernel, *place))
        }
        Error::Missing(names) => {
            let options: String = names.iter().map(|name| format!(" --arg {name}=VALUE")).collect();
            format!("{error}: add{options}")
        }
        Error::TooLong(_) => format!("{error}. Try a smaller launch, a larger --time-limit, or SEQUENTIAL=0"),
        _ => error.to_string(),
    }
}

/// Says which branches depend on data, with one clause for each line. Returns `None` if there are none.
pub fn dependences(kernel: &Kernel, dependences: &[Dependence]) -> Option<String> {
    let mut clauses = Vec::new();
    let mut described = BTreeSet::new();
    for dependence in dependences {
        let subject = branch(kernel, dependence.branch);
        if described.insert(subject.clone()) {
            clauses.push(format!("{subject} depends on {}", cause(kernel, dependence.cause)));
        }
    }
    if clauses.is_empty() { None } else { Some(clauses.join("; ")) }
}

fn cause(kernel: &Kernel, cause: Cause) -> String {
    match cause {
        Cause::Branch(block) => branch(kernel, block),
        Cause::Data(id) => {
            let Source::Data(description) = &kernel.values[id].source else { unreachable!("a cause is data") };
            // The plugin's description may have a function's symbol among its words.
            description.split(' ').map(cere_symbols::short_name).collect::<Vec<_>>().join(" ")
        }
    }
}

fn branch(kernel: &Kernel, id: BlockId) -> String {
    let block = &kernel.blocks[id];
    match block.place {
        Some(place) => format!("the branch at {}", line(kernel, place)),
        None => format!("the branch in block {}", block.name),
    }
}

/// This names the file only if it is not the kernel's own.
fn line(kernel: &Kernel, place: Place) -> String {
    if kernel.place.is_none_or(|own| own.file == place.file) {
        return format!("line {}", place.line);
    }
    let file = kernel.files[place.file].file_name().unwrap_or_default();
    format!("line {} of {}", place.line, file.display())
}
