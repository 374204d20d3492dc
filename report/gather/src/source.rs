//! Reads the lines of source that the report shows for a region.

use cere_dumps_format::region::Site;
use cere_report::model::Excerpt;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

const LINES_AROUND: u32 = 2;
const MAX_LINES: usize = 120;
const MAX_LINE_LENGTH: usize = 240;

pub struct Sources {
    /// The files that are as they were when they were measured. It is `None` when nothing has changed.
    unchanged: Option<BTreeSet<PathBuf>>,
    /// The lines of each file that has been read, or why they cannot be shown.
    files: HashMap<String, Result<Vec<String>, String>>,
}

impl Sources {
    pub fn new(unchanged: Option<BTreeSet<PathBuf>>) -> Self {
        Self { unchanged, files: HashMap::new() }
    }

    /// Returns the region's lines with a few around them, or a sentence on why they cannot be shown.
    pub fn excerpt(&mut self, site: &Site) -> Result<Excerpt, String> {
        let name = &site.place.file;
        let file = self.files.entry(name.clone()).or_insert_with(|| read_lines(name, self.unchanged.as_ref()));
        let all_lines = file.as_ref().map_err(String::clone)?;

        let start = site.place.line;
        let end = site.end_line.max(start);
        if start == 0 || start as usize > all_lines.len() {
            return Err(format!("Its source is not shown: {name} has no line {start}."));
        }
        let first = start.saturating_sub(LINES_AROUND).max(1);
        let last = all_lines.len().min(end.saturating_add(LINES_AROUND) as usize);
        let lines = all_lines[first as usize - 1..last].iter().take(MAX_LINES).cloned().collect();
        Ok(Excerpt { first, lines, own: start..=end })
    }
}

fn read_lines(name: &str, unchanged: Option<&BTreeSet<PathBuf>>) -> Result<Vec<String>, String> {
    let path = Path::new(name);
    // A `#line` directive can name anything.
    if !path.is_file() {
        return Err(format!("Its source is not shown: there is no file {name}."));
    }
    if unchanged.is_some_and(|files| !files.contains(path)) {
        return Err("Its source is not shown: the file has changed since it was measured.".into());
    }
    let bytes = std::fs::read(path).map_err(|error| format!("{name} cannot be read: {error}."))?;
    Ok(split_lines(&bytes))
}

/// Ends lines where the compiler ends them, so that their numbers agree with the debug information.
fn split_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
    text.trim_start_matches('\u{feff}').lines().map(shorten).collect()
}

fn shorten(line: &str) -> String {
    match line.char_indices().nth(MAX_LINE_LENGTH) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_end_encoding_and_length_gives_the_same_lines() {
        assert_eq!(split_lines(b"\xef\xbb\xbfa\r\nb\rc\xe9\n\nd"), ["a", "b", "c\u{fffd}", "", "d"]);
        assert_eq!(split_lines("é".repeat(1000).as_bytes()), ["é".repeat(MAX_LINE_LENGTH) + "…"]);
    }
}
