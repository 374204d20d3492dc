//! Results on standard output.

use anyhow::Result;
use std::io::Write;

/// A reader that has seen enough, like `head`, is no error.
pub fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Prints `value` as JSON, or else what `as_text` makes of it.
pub fn print_result<T: serde::Serialize>(json: bool, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
    print(if json { serde_json::to_string(value)? } else { as_text(value) })
}

/// Aligned columns. A heading that starts with `>` makes its column flush right.
pub fn render<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let lines: Vec<_> =
        [headings.map(|heading| heading.trim_start_matches('>').to_owned())].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let render_line = |line: &[String; N]| {
        let cells = line.iter().zip(widths).zip(headings);
        let padded =
            cells.map(
                |((cell, width), heading)| {
                    if heading.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
                },
            );
        padded.collect::<Vec<_>>().join("  ").trim_end().replace(char::is_control, "?")
    };
    lines.iter().map(render_line).collect::<Vec<_>>().join("\n")
}
