//! Writes tables in the binary format, one row at a time.

use super::{END, KEYED_TABLE, Kind, MAGIC, ROW, TABLE_OF_ROWS};
use std::borrow::Borrow;
use std::io::{Result, Write};

type WriteValue<'a, T> = Box<dyn Fn(&T, &mut dyn Write) -> Result<()> + 'a>;

struct Column<'a, T> {
    name: String,
    kind: Kind,
    write: WriteValue<'a, T>,
}

/// The columns of a table whose rows are made from values of the type `T`.
pub struct Columns<'a, T>(Vec<Column<'a, T>>);

/// A longer text than the format allows is cut.
fn write_text(text: &str, out: &mut dyn Write) -> Result<()> {
    let bytes = &text.as_bytes()[..text.floor_char_boundary(u16::MAX.into())];
    out.write_all(&(bytes.len() as u16).to_be_bytes())?;
    out.write_all(bytes)
}

impl<'a, T> Columns<'a, T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    fn with(mut self, name: &str, kind: Kind, write: WriteValue<'a, T>) -> Self {
        self.0.push(Column { name: name.into(), kind, write });
        self
    }

    pub fn number(self, name: &str, value: impl Fn(&T) -> u64 + 'a) -> Self {
        self.with(name, Kind::Number, Box::new(move |row, out| out.write_all(&value(row).to_be_bytes())))
    }

    pub fn text(self, name: &str, value: impl Fn(&T) -> String + 'a) -> Self {
        self.with(name, Kind::Text, Box::new(move |row, out| write_text(&value(row), out)))
    }

    pub fn truth(self, name: &str, value: impl Fn(&T) -> bool + 'a) -> Self {
        self.with(name, Kind::Truth, Box::new(move |row, out| out.write_all(&[value(row).into()])))
    }
}

pub struct Writer<'a>(&'a mut dyn Write);

impl<'a> Writer<'a> {
    pub fn start(out: &'a mut dyn Write) -> Result<Self> {
        out.write_all(MAGIC)?;
        Ok(Self(out))
    }

    pub fn finish(self) -> Result<()> {
        self.0.write_all(&[END])
    }

    fn heading(&mut self, tag: u8, name: &str) -> Result<()> {
        self.0.write_all(&[tag])?;
        write_text(name, self.0)
    }

    pub fn rows<T>(
        &mut self,
        name: &str,
        columns: &Columns<T>,
        rows: impl IntoIterator<Item: Borrow<T>>,
    ) -> Result<()> {
        self.heading(TABLE_OF_ROWS, name)?;
        for column in &columns.0 {
            self.heading(column.kind as u8, &column.name)?;
        }
        self.0.write_all(&[END])?;
        for row in rows {
            self.0.write_all(&[ROW])?;
            for column in &columns.0 {
                (column.write)(row.borrow(), self.0)?;
            }
        }
        self.0.write_all(&[END])
    }

    pub fn keyed<T>(&mut self, name: &str, columns: &Columns<T>, row: &T) -> Result<()> {
        self.heading(KEYED_TABLE, name)?;
        for column in &columns.0 {
            self.heading(column.kind as u8, &column.name)?;
            (column.write)(row, self.0)?;
        }
        self.0.write_all(&[END])
    }

    /// Writes a keyed table of numbers.
    pub fn numbers(&mut self, name: &str, pairs: impl IntoIterator<Item = (impl AsRef<str>, u64)>) -> Result<()> {
        let add =
            |columns: Columns<'a, ()>, (key, value): (_, u64)| columns.number(AsRef::as_ref(&key), move |_| value);
        self.keyed(name, &pairs.into_iter().fold(Columns::new(), add), &())
    }

    /// Writes a keyed table of texts.
    pub fn texts(&mut self, name: &str, pairs: &[(String, String)]) -> Result<()> {
        let mut columns = Columns::new();
        for (key, value) in pairs {
            columns = columns.text(key, |_| value.clone());
        }
        self.keyed(name, &columns, &())
    }
}
