//! Finds the blocks of memory that variables lead to, breadth first, so that each gets its shortest name.

use crate::path::{Leaf, Path};
use crate::{DESCRIPTOR_HEADER_BYTES, DIMENSION_BYTES, Dimension, Number, Place, Type, TypeId, Variables};
use std::collections::{BTreeMap, VecDeque};

/// The search stops after this many values. What it has not reached by then has no name.
const MAX_VISITS: usize = 4_000_000;
/// A name shows at most this many pointers, since a list may have millions.
const MAX_POINTERS_IN_NAME: usize = 6;
/// A message lists at most this many variables.
const MOST_NAMES: usize = 4;

pub trait Memory {
    /// Returns `None` where the memory cannot be read.
    fn word(&mut self, address: u64) -> Option<u64>;

    /// Returns the size of the block that an allocator has given out at `address`, if it has.
    fn block_bytes(&mut self, address: u64) -> Option<u64>;
}

/// A row of values of one type.
struct Block {
    start: u64,
    /// A pointer into the middle of something does not tell how far that goes on.
    bytes: Option<u64>,
    of: TypeId,
    indexing: Indexing,
    origin: Origin,
}

enum Indexing {
    /// It is one variable.
    Single,
    Pointer,
    Fortran(Vec<Dimension>),
}

#[derive(Clone, Copy)]
enum Origin {
    Variable(usize),
    /// The pointer at this address, in the block at this position, leads to it.
    Pointer(usize, u64),
}

/// What is known of one byte.
#[derive(Clone, Copy)]
pub struct Part {
    /// The variable or the allocated block that holds it.
    pub block: usize,
    /// The kind, the address and the size of the number that it belongs to.
    pub number: Option<(Number, u64, u64)>,
    /// This is false if it only lies some way after the target of a pointer.
    pub is_certain: bool,
}

pub struct Map<'a> {
    variables: &'a Variables,
    blocks: Vec<Block>,
    /// The positions of the blocks that have a size, and of those that have none, by their starts.
    bounded: BTreeMap<u64, usize>,
    unbounded: BTreeMap<u64, usize>,
    unvisited: VecDeque<usize>,
    visits: usize,
}

impl<'a> Map<'a> {
    /// `arguments` are the words that were passed to the function whose parameters are among the variables.
    pub fn new(variables: &'a Variables, arguments: &[u64], memory: &mut impl Memory) -> Self {
        let mut map = Self {
            variables,
            blocks: Vec::new(),
            bounded: BTreeMap::new(),
            unbounded: BTreeMap::new(),
            unvisited: VecDeque::new(),
            visits: 0,
        };
        for (position, variable) in variables.all.iter().enumerate() {
            let origin = Origin::Variable(position);
            let single = |start, bytes| Block { start, bytes, of: variable.of, indexing: Indexing::Single, origin };
            match (variable.place, &variables.types[variable.of]) {
                (Place::Fixed { address, bytes }, _) => map.add(single(address, Some(bytes))),
                (Place::Argument(word), &Type::Pointer(to)) if word < arguments.len() => {
                    map.follow(arguments[word], to, origin, memory);
                }
                (Place::BehindArgument(word), _) if word < arguments.len() => {
                    let start = arguments[word];
                    map.add(single(start, variables.bytes_of(variable.of).or_else(|| memory.block_bytes(start))));
                }
                _ => {}
            }
        }
        while let Some(position) = map.unvisited.pop_front() {
            let Block { start, bytes, of, ref indexing, .. } = map.blocks[position];
            let is_row = !matches!(indexing, Indexing::Single);
            let count = bytes.zip(variables.bytes_of(of)).filter(|_| is_row).map_or(1, |(all, one)| all / one);
            map.visit_row(position, start, of, count, memory);
        }
        map
    }

    fn add(&mut self, block: Block) {
        let is_known = self.bounded_around(block.start).is_some()
            || (block.bytes.is_none() && self.unbounded.contains_key(&block.start));
        if block.start == 0 || is_known {
            return;
        }
        let starts = if block.bytes.is_some() { &mut self.bounded } else { &mut self.unbounded };
        starts.insert(block.start, self.blocks.len());
        self.unvisited.push_back(self.blocks.len());
        self.blocks.push(block);
    }

    fn follow(&mut self, start: u64, of: TypeId, origin: Origin, memory: &mut impl Memory) {
        let Some(element_bytes) = self.variables.bytes_of(of).filter(|_| start != 0) else { return };
        // What follows an object with virtual functions may be the rest of a derived class.
        let bytes = if self.is_polymorphic(of) { Some(element_bytes) } else { memory.block_bytes(start) };
        self.add(Block { start, bytes, of, indexing: Indexing::Pointer, origin });
    }

    fn is_polymorphic(&self, of: TypeId) -> bool {
        let Type::Record { fields, .. } = &self.variables.types[of] else { return false };
        fields
            .iter()
            .any(|field| field.name.starts_with("_vptr") || (field.name.is_empty() && self.is_polymorphic(field.of)))
    }

    fn holds_pointers(&self, of: TypeId) -> bool {
        match &self.variables.types[of] {
            Type::Unknown | Type::Number(..) => false,
            Type::Pointer(_) | Type::Descriptor { .. } => true,
            Type::Array { element, .. } => self.holds_pointers(*element),
            Type::Record { fields, .. } => fields.iter().any(|field| self.holds_pointers(field.of)),
        }
    }

    fn visit_row(&mut self, block: usize, start: u64, of: TypeId, count: u64, memory: &mut impl Memory) {
        if !self.holds_pointers(of) {
            return;
        }
        let bytes = self.variables.bytes_of(of).unwrap_or(0);
        for position in 0..count {
            if self.visits >= MAX_VISITS {
                return;
            }
            self.visit(block, start.wrapping_add(position * bytes), of, memory);
        }
    }

    /// Follows the pointers in the value at `address`.
    fn visit(&mut self, block: usize, address: u64, of: TypeId, memory: &mut impl Memory) -> Option<()> {
        self.visits += 1;
        let variables = self.variables;
        let origin = Origin::Pointer(block, address);
        match &variables.types[of] {
            Type::Unknown | Type::Number(..) => {}
            Type::Pointer(to) => self.follow(memory.word(address)?, *to, origin, memory),
            Type::Record { fields, .. } => {
                for field in fields {
                    self.visit(block, address.wrapping_add(field.offset), field.of, memory);
                }
            }
            Type::Array { element, .. } => {
                let count = variables.bytes_of(of)? / variables.bytes_of(*element)?;
                self.visit_row(block, address, *element, count, memory);
            }
            &Type::Descriptor { element, rank } => {
                let mut bytes = variables.bytes_of(element)?;
                let mut dimensions = Vec::new();
                for dimension in 0..rank {
                    let bounds = address + DESCRIPTOR_HEADER_BYTES + dimension * DIMENSION_BYTES;
                    let count = memory.word(bounds + 8)?;
                    // A section with gaps is no row of values.
                    if memory.word(bounds + 16)? != bytes {
                        return None;
                    }
                    bytes = bytes.checked_mul(count)?;
                    dimensions.push(Dimension { first_index: memory.word(bounds)? as i64, count: Some(count) });
                }
                let indexing = Indexing::Fortran(dimensions);
                self.add(Block { start: memory.word(address)?, bytes: Some(bytes), of: element, indexing, origin });
            }
        }
        Some(())
    }

    fn bounded_around(&self, address: u64) -> Option<usize> {
        let (&start, &position) = self.bounded.range(..=address).next_back()?;
        (address - start < self.blocks[position].bytes?).then_some(position)
    }

    /// A block without a size is taken to go on up to the next one that is known.
    fn unbounded_before(&self, address: u64) -> Option<usize> {
        const FARTHEST: u64 = 1 << 32;
        let (&start, &position) = self.unbounded.range(..=address).next_back()?;
        (address - start < FARTHEST && self.bounded.range(start..=address).next().is_none()).then_some(position)
    }

    pub fn block_at(&self, address: u64) -> Option<usize> {
        self.bounded_around(address).or_else(|| self.unbounded_before(address))
    }

    /// Returns where a block starts, and its size if that is known.
    pub fn extent_of(&self, block: usize) -> (u64, Option<u64>) {
        (self.blocks[block].start, self.blocks[block].bytes)
    }

    pub fn part_at(&self, address: u64) -> Option<Part> {
        let position = self.block_at(address)?;
        let block = &self.blocks[position];
        let leaf = self.descend(block, address, &mut Path(None));
        let is_in_first = address - block.start < self.variables.bytes_of(block.of).unwrap_or(0);
        Some(Part {
            block: position,
            number: leaf.map(|leaf| (leaf.number, address - leaf.before, leaf.bytes)),
            is_certain: block.bytes.is_some() || is_in_first,
        })
    }

    fn descend(&self, block: &Block, address: u64, path: &mut Path) -> Option<Leaf> {
        let mut offset = address - block.start;
        let element_bytes = self.variables.bytes_of(block.of).unwrap_or(u64::MAX);
        match &block.indexing {
            Indexing::Single => return path.descend(self.variables, block.of, offset),
            Indexing::Pointer => {
                path.indices(offset / element_bytes, &[Dimension { first_index: 0, count: None }], false)
            }
            Indexing::Fortran(dimensions) => path.indices(offset / element_bytes, dimensions, true),
        }
        offset %= element_bytes;
        path.descend(self.variables, block.of, offset)
    }

    /// Returns the name of a variable, or of the pointer that leads to a block.
    pub fn name_of_block(&self, block: usize) -> String {
        self.name_with_limit(block, MAX_POINTERS_IN_NAME)
    }

    /// Returns the name of the number at `address`, which lies in `block`.
    pub fn name_of(&self, block: usize, address: u64) -> String {
        self.with_path(self.name_of_block(block), block, address)
    }

    /// Lists the variables that hold the `addresses`, as alternatives in a sentence. Returns `None` if none has a name.
    pub fn names_of_any(&self, addresses: impl IntoIterator<Item = u64>) -> Option<String> {
        let mut names_by_block = BTreeMap::new();
        for address in addresses {
            if let Some(part) = self.part_at(address).filter(|part| part.is_certain) {
                names_by_block.entry(part.block).or_insert_with(|| format!("`{}`", self.name_of(part.block, address)));
            }
        }
        let names: Vec<_> = names_by_block.into_values().collect();
        match names.len() {
            0 => None,
            1..=MOST_NAMES => Some(names.join(" or ")),
            count => Some(format!("{} or {} other variables", names[..MOST_NAMES].join(", "), count - MOST_NAMES)),
        }
    }

    fn name_with_limit(&self, block: usize, pointers: usize) -> String {
        match self.blocks[block].origin {
            Origin::Variable(position) => self.variables.all[position].name.clone(),
            Origin::Pointer(..) if pointers == 0 => "…".into(),
            Origin::Pointer(parent, address) => {
                self.with_path(self.name_with_limit(parent, pointers - 1), parent, address)
            }
        }
    }

    fn with_path(&self, name: String, block: usize, address: u64) -> String {
        let block = &self.blocks[block];
        let mut path = Path(Some(String::new()));
        self.descend(block, address, &mut path);
        let text = path.0.unwrap_or_default();
        let has_several = block.bytes.zip(self.variables.bytes_of(block.of)).is_some_and(|(all, one)| all / one > 1);
        match (text.strip_prefix("[0]."), &block.indexing) {
            (Some(field), Indexing::Pointer) if !has_several => format!("{name}->{field}"),
            _ if text.is_empty() && address > block.start => format!("{name}+{:#x}", address - block.start),
            _ => name + &text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Field, UNKNOWN, Variable};

    /// Holds some words, and the size of each allocated block.
    struct Fake(BTreeMap<u64, u64>, BTreeMap<u64, u64>);

    impl Memory for Fake {
        fn word(&mut self, address: u64) -> Option<u64> {
            self.0.get(&address).copied()
        }

        fn block_bytes(&mut self, address: u64) -> Option<u64> {
            self.1.get(&address).copied()
        }
    }

    fn variables() -> Variables {
        let field = |name: &str, offset, of| Field { name: name.into(), offset, of };
        let dimensions = [2, 3].map(|count| Dimension { first_index: 0, count: Some(count) }).into();
        let fixed =
            |name: &str, address, bytes, of| Variable { name: name.into(), place: Place::Fixed { address, bytes }, of };
        let types = vec![
            Type::Unknown,
            Type::Number(Number::Float, 8),
            Type::Array { element: 1, dimensions, is_fortran: false },
            Type::Pointer(1),
            Type::Record { bytes: 64, fields: vec![field("cell", 0, 2), field("row", 48, 3), field("next", 56, 5)] },
            Type::Pointer(4),
            Type::Descriptor { element: 1, rank: 2 },
        ];
        let parameter = Variable { name: "out".into(), place: Place::Argument(1), of: 3 };
        let all =
            vec![fixed("first", 1000, 64, 4), fixed("heat", 2000, 72, 6), fixed("raw", 3000, 32, UNKNOWN), parameter];
        Variables { types, all }
    }

    #[test]
    fn a_byte_is_named_by_the_fields_indices_and_pointers_that_lead_to_it() {
        let list = [(1056, 5000), (5048, 6000), (5056, 1000)];
        let descriptor = [(2000, 7000), (2024, 1), (2032, 4), (2040, 8), (2048, 0), (2056, 5), (2064, 32)];
        let mut memory = Fake(list.into_iter().chain(descriptor).collect(), [(5000, 64), (6000, 80)].into());
        let variables = variables();
        let map = Map::new(&variables, &[0, 9000], &mut memory);
        let name = |address| map.part_at(address).map(|part| map.name_of(part.block, address));
        assert_eq!(name(1033).unwrap(), "first.cell[1][1]");
        assert_eq!(name(6072).unwrap(), "first.next->row[9]");
        assert_eq!(name(7000 + 8 * 9).unwrap(), "heat(2,2)");
        assert_eq!(name(3016).unwrap(), "raw+0x10");
        assert_eq!(name(9024).unwrap(), "out[3]");
        assert_eq!(name(6080), None);

        assert_eq!(map.part_at(1033).unwrap().number, Some((Number::Float, 1032, 8)));
        assert!(map.part_at(6072).unwrap().is_certain && !map.part_at(9024).unwrap().is_certain);
    }
}
