//! Prints a command's result on standard output, as a table or as JSON.

use anyhow::Result;
use serde::Serialize;
use std::io::Write;

/// A reader that has seen enough, like `head`, is no error.
pub fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Prints `value` as JSON, or else what `as_text` makes of it.
pub fn print_result<T: Serialize>(json: bool, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
    print(if json { serde_json::to_string(value)? } else { as_text(value) })
}

/// A command whose result is a file has nothing to print, unless JSON was asked for.
pub fn print_only_as_json(json: bool, value: &impl Serialize) -> Result<()> {
    if json { print(serde_json::to_string(value)?) } else { Ok(()) }
}

/// Lays rows out in aligned columns. A heading that starts with `>` makes its column flush right.
pub fn render<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut lines = vec![headings.map(|heading| heading.trim_start_matches('>').to_owned())];
    lines.extend(rows);
    let width_of = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width_of);

    let render_line = |line: &[String; N]| {
        let cells: [String; N] = std::array::from_fn(|column| {
            let cell = &line[column];
            let width = widths[column];
            if headings[column].starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        // A name from the user's program must not steer the terminal.
        cells.join("  ").trim_end().replace(char::is_control, "?")
    };
    lines.iter().map(render_line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_control_characters_are_replaced() {
        let rows = [["7", "a\x1bb"], ["1234", "c"]].map(|row| row.map(String::from));
        assert_eq!(render([">n", "name"], rows), "   n  name\n   7  a?b\n1234  c");
    }
}
