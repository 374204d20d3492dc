//! Writes binary tables as comma-separated values, for `bfbin2csv`.

use cere_count::binary::{Cell, Table};
use std::io::{Result, Write};

pub struct Layout {
    pub separator: String,
    pub has_table_names: bool,
    pub has_column_names: bool,
    pub has_data: bool,
}

/// A spreadsheet takes a cell for a formula if it starts with one of these.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Byfl writes an option such as `-bf-types` as a formula whose value is that text. Any other text would not be safe in that form.
fn quoted(text: &str) -> String {
    let is_option = text.starts_with('-') && text.chars().all(|one| one.is_alphanumeric() || "-_=./".contains(one));
    let (outside, inside) = match text.starts_with(FORMULA_STARTS) {
        true if is_option => ("=", ""),
        true => ("", "'"),
        false => ("", ""),
    };
    format!("{outside}\"{inside}{}\"", text.replace('"', "\"\""))
}

fn spelt(cell: &Cell) -> String {
    match cell {
        Cell::Number(number) => number.to_string(),
        Cell::Text(text) => quoted(text),
        Cell::Truth(truth) => truth.to_string().to_uppercase(),
    }
}

pub fn write(tables: &[Table], layout: &Layout, out: &mut dyn Write) -> Result<()> {
    let Layout { ref separator, has_table_names, has_column_names, has_data } = *layout;
    let has_gaps = [has_table_names, has_column_names, has_data].into_iter().filter(|&shown| shown).count() > 1;
    for (position, table) in tables.iter().enumerate() {
        if has_gaps && position > 0 {
            writeln!(out)?;
        }
        if has_table_names {
            writeln!(out, "{}", quoted(&table.name))?;
        }
        if has_column_names {
            let names: Vec<_> = table.columns.iter().map(|(name, _)| quoted(name)).collect();
            writeln!(out, "{}", names.join(separator))?;
        }
        for row in table.rows().take_while(|_| has_data) {
            writeln!(out, "{}", Vec::from_iter(row.iter().map(spelt)).join(separator))?;
        }
    }
    Ok(())
}

/// Writes a line for each value, after its table, the number of its row and its column.
pub fn write_flat(tables: &[Table], separator: &str, out: &mut dyn Write) -> Result<()> {
    for table in tables {
        for (row, number) in table.rows().zip(1u64..) {
            for ((column, _), cell) in table.columns.iter().zip(&row) {
                let fields = [quoted(&table.name), number.to_string(), quoted(column), spelt(cell)];
                writeln!(out, "{}", fields.join(separator))?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_becomes_a_formula_of_its_own_making() {
        let texts = ["a\"b,c", "-bf-merge-bb=9", "-a,=cmd", "=1+1", "@x"];
        assert_eq!(
            texts.map(quoted),
            [r#""a""b,c""#, r#"="-bf-merge-bb=9""#, r#""'-a,=cmd""#, r#""'=1+1""#, r#""'@x""#]
        );
    }
}
