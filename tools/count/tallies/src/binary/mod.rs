//! Byfl's binary format, that of a `.byfl` file.
//!
//! After [`MAGIC`] come the tables, each with a byte for its kind and then its name. A table of rows lists its columns, each as a
//! byte for its type and a name, and then has its rows, each after a byte of one. A *keyed* table has a single row, and each value
//! follows its column's name. A byte of zero ends the columns, the rows and the file. Numbers have 64 bits, with the highest byte
//! first, and a text follows its length of 16 bits.

mod read;
mod tables;
mod write;

pub use read::{Cell, Problem, Table, read};
pub use tables::{Run, event_name, write_report};

pub const MAGIC: &[u8] = b"BYFLBIN";

const END: u8 = 0;
const TABLE_OF_ROWS: u8 = 1;
const KEYED_TABLE: u8 = 2;
const ROW: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Number = 1,
    Text = 2,
    Truth = 3,
}

#[cfg(test)]
mod tests {
    use super::write::{Columns, Writer};
    use super::*;

    fn two_tables() -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::start(&mut bytes).unwrap();
        let columns = Columns::<u64>::new().number("n", |&n| n).text("t", |n| n.to_string()).truth("b", |&n| n == 2);
        writer.rows("R", &columns, [258]).unwrap();
        writer.keyed("K", &columns, &2).unwrap();
        writer.finish().unwrap();
        bytes
    }

    #[test]
    fn the_bytes_are_those_of_the_format_and_are_read_back() {
        let rows = b"\x01\0\x01R\x01\0\x01n\x02\0\x01t\x03\0\x01b\0\x01\0\0\0\0\0\0\x01\x02\0\x03258\0\0";
        let keyed = b"\x02\0\x01K\x01\0\x01n\0\0\0\0\0\0\0\x02\x02\0\x01t\0\x012\x03\0\x01b\x01\0";
        let bytes = two_tables();
        assert_eq!(bytes, [MAGIC, rows, keyed, &[0]].concat());
        let found: Vec<_> = read(&bytes).unwrap().iter().flat_map(Table::rows).collect();
        let row = |n: u64| vec![Cell::Number(n), Cell::Text(n.to_string().into()), Cell::Truth(n == 2)];
        assert_eq!(found, [row(258), row(2)]);
    }

    #[test]
    fn every_cut_and_a_wrong_tag_are_noticed() {
        let mut bytes = two_tables();
        for length in 0..bytes.len() {
            assert!(matches!(read(&bytes[..length]), Err(Problem::CutShort)), "{length}");
        }
        bytes[MAGIC.len()] = 9;
        assert!(matches!(read(&bytes), Err(Problem::Damaged)));
        assert!(matches!(read(b"BYFL_INFO: text"), Err(Problem::OtherFormat)));
    }
}
