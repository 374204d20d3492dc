//! Writes binary tables as a workbook in the format XML Spreadsheet 2003, for `bfbin2xmlss`.

use crate::hpctoolkit::escape;
use cere_count::binary::{Cell, Table};
use std::collections::BTreeSet;
use std::io::{Result, Write};

/// Every such workbook has this near its start.
pub const NAMESPACE: &str = "urn:schemas-microsoft-com:office:spreadsheet";
/// Excel refuses a sheet with a longer name, or with one of these characters in it.
const LONGEST_NAME: usize = 31;
const FORBIDDEN_IN_NAME: [char; 7] = [':', '\\', '/', '?', '*', '[', ']'];

/// Each table becomes a sheet. A keyed table has its keys in one column, and its values in the next.
pub fn write(tables: &[Table], out: &mut dyn Write) -> Result<()> {
    writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<?mso-application progid=\"Excel.Sheet\"?>")?;
    writeln!(out, "<Workbook xmlns=\"{NAMESPACE}\" xmlns:ss=\"{NAMESPACE}\">")?;
    let mut taken = BTreeSet::new();
    for table in tables {
        writeln!(out, "<Worksheet ss:Name=\"{}\"><Table>", escape(&sheet_name(&table.name, &mut taken)))?;
        let names = table.columns.iter().map(|(name, _)| Cell::Text(name.clone()));
        if table.is_keyed() {
            write_row(["Key", "Value"].map(|heading| Cell::Text(heading.into())), out)?;
            for pair in names.zip(table.rows().flatten()) {
                write_row(<[Cell; 2]>::from(pair), out)?;
            }
        } else {
            write_row(names, out)?;
            table.rows().try_for_each(|row| write_row(row, out))?;
        }
        writeln!(out, "</Table></Worksheet>")?;
    }
    writeln!(out, "</Workbook>")
}

/// Names that differ only in their case or beyond the longest length get a number.
fn sheet_name(table: &str, taken: &mut BTreeSet<String>) -> String {
    let allowed = table.replace(FORBIDDEN_IN_NAME, "_");
    let with_ending = |ending: String| allowed.chars().take(LONGEST_NAME - ending.len()).collect::<String>() + &ending;
    let endings = std::iter::once(String::new()).chain((2..).map(|number| format!(" {number}")));
    endings.map(with_ending).find(|name| taken.insert(name.to_lowercase())).expect("there is no end of numbers")
}

fn write_row<'a>(cells: impl IntoIterator<Item = Cell<'a>>, out: &mut dyn Write) -> Result<()> {
    write!(out, "<Row>")?;
    for cell in cells {
        let (kind, text) = match cell {
            Cell::Number(number) => ("Number", number.to_string()),
            Cell::Text(text) => ("String", escape(&text)),
            Cell::Truth(truth) => ("Boolean", u8::from(truth).to_string()),
        };
        write!(out, "<Cell><Data ss:Type=\"{kind}\">{text}</Data></Cell>")?;
    }
    writeln!(out, "</Row>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sheets_get_short_and_different_names() {
        let mut taken = BTreeSet::new();
        let names = ["User-defined tag first/solving step", "User-defined tag first/solving STOP"];
        let found = names.map(|name| sheet_name(name, &mut taken));
        assert_eq!(found, ["User-defined tag first_solving ", "User-defined tag first_solvin 2"]);
    }
}
