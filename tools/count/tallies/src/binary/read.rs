//! Reads the tables of a binary file, whether Byfl or we wrote it.

use super::{END, KEYED_TABLE, Kind, MAGIC, ROW, TABLE_OF_ROWS};
use serde::Serialize;
use std::borrow::Cow;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("it is no binary output of Byfl: give the file that ends in .byfl, or the one that BF_BINOUT has named")]
    OtherFormat,
    #[error("it is empty or cut short. A program writes it when it calls `exit` or returns from `main`")]
    CutShort,
    #[error("it is damaged")]
    Damaged,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    Number(u64),
    Text(Cow<'a, str>),
    Truth(bool),
}

impl Cell<'_> {
    /// Any other kind of cell has none, and gives zero.
    pub fn number(&self) -> u64 {
        if let Self::Number(number) = self { *number } else { 0 }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }
}

pub struct Table<'a> {
    pub name: Cow<'a, str>,
    pub columns: Vec<(Cow<'a, str>, Kind)>,
    content: Content<'a>,
}

enum Content<'a> {
    Keyed(Vec<Cell<'a>>),
    /// The rows start here. There may be millions, so they are decoded again each time.
    Rows(Cursor<'a>),
}

impl<'a> Table<'a> {
    pub fn is_keyed(&self) -> bool {
        matches!(self.content, Content::Keyed(_))
    }

    pub fn rows(&self) -> Box<dyn Iterator<Item = Vec<Cell<'a>>> + '_> {
        match self.content {
            Content::Keyed(ref row) => Box::new(std::iter::once(row.clone())),
            Content::Rows(mut cursor) => {
                Box::new(std::iter::from_fn(move || cursor.row(&self.columns).expect("reading has checked the rows")))
            }
        }
    }
}

/// Checks the whole file, so that a caller writes nothing of a damaged one.
pub fn read(bytes: &[u8]) -> Result<Vec<Table<'_>>, Problem> {
    let Some(rest) = bytes.strip_prefix(MAGIC) else {
        return Err(if MAGIC.starts_with(bytes) { Problem::CutShort } else { Problem::OtherFormat });
    };
    let mut cursor = Cursor(rest);
    let mut tables = Vec::new();
    loop {
        match cursor.byte()? {
            END => return Ok(tables),
            TABLE_OF_ROWS => tables.push(cursor.table_of_rows()?),
            KEYED_TABLE => tables.push(cursor.keyed_table()?),
            _ => return Err(Problem::Damaged),
        }
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let (&first, rest) = self.0.split_first_chunk().ok_or(Problem::CutShort)?;
        self.0 = rest;
        Ok(first)
    }

    fn byte(&mut self) -> Result<u8, Problem> {
        self.array().map(u8::from_be_bytes)
    }

    fn text(&mut self) -> Result<Cow<'a, str>, Problem> {
        let length = u16::from_be_bytes(self.array()?).into();
        Ok(String::from_utf8_lossy(self.0.split_off(..length).ok_or(Problem::CutShort)?))
    }

    fn cell(&mut self, kind: Kind) -> Result<Cell<'a>, Problem> {
        Ok(match kind {
            Kind::Number => Cell::Number(u64::from_be_bytes(self.array()?)),
            Kind::Text => Cell::Text(self.text()?),
            Kind::Truth => Cell::Truth(self.byte()? != 0),
        })
    }

    /// Returns `None` after the last column.
    fn column(&mut self) -> Result<Option<(Cow<'a, str>, Kind)>, Problem> {
        let tag = self.byte()?;
        if tag == END {
            return Ok(None);
        }
        let kind = [Kind::Number, Kind::Text, Kind::Truth].into_iter().find(|&kind| kind as u8 == tag);
        Ok(Some((self.text()?, kind.ok_or(Problem::Damaged)?)))
    }

    /// Returns `None` after the last row.
    fn row(&mut self, columns: &[(Cow<str>, Kind)]) -> Result<Option<Vec<Cell<'a>>>, Problem> {
        match self.byte()? {
            END => Ok(None),
            ROW => columns.iter().map(|&(_, kind)| self.cell(kind)).collect::<Result<_, _>>().map(Some),
            _ => Err(Problem::Damaged),
        }
    }

    fn table_of_rows(&mut self) -> Result<Table<'a>, Problem> {
        let name = self.text()?;
        let mut columns = Vec::new();
        while let Some(column) = self.column()? {
            columns.push(column);
        }
        let content = Content::Rows(*self);
        while self.row(&columns)?.is_some() {}
        Ok(Table { name, columns, content })
    }

    fn keyed_table(&mut self) -> Result<Table<'a>, Problem> {
        let name = self.text()?;
        let mut columns = Vec::new();
        let mut row = Vec::new();
        while let Some((key, kind)) = self.column()? {
            columns.push((key, kind));
            row.push(self.cell(kind)?);
        }
        Ok(Table { name, columns, content: Content::Keyed(row) })
    }
}
