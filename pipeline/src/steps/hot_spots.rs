//! Finds the lines of source and the loop of machine code that each sample fell in, while the plain build is in place.

use super::program::Program;
use super::symbols::Symbols;
use crate::records::{HotSpots, Line, MachineLoop, Spot};
use crate::store::Origin;
use cere_dumps_format::RegionId;
use cere_dumps_format::journal::LoadedObject;
use cere_process::Addr;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// A file with regions, and the loops of those of its functions that have been decoded.
struct Decoded {
    program: Program,
    loops: HashMap<u64, Vec<Range<u64>>>,
}

/// The regions, the lines and the loop of a [`Spot`].
type Place = (Vec<RegionId>, Vec<Line>, Option<usize>);

#[derive(Default)]
pub struct SpotCounter {
    milliseconds: BTreeMap<Place, u64>,
    files: Vec<String>,
    loops: Vec<MachineLoop>,
    decoded: HashMap<Vec<u8>, Option<Decoded>>,
}

fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl SpotCounter {
    /// `frames` starts with the instruction that was running.
    pub fn add(
        &mut self,
        regions: &[RegionId],
        frames: &[(&LoadedObject, Addr)],
        milliseconds: u64,
        symbols: &mut Symbols,
    ) {
        let mut lines = Vec::new();
        for &(object, address) in frames.iter().rev() {
            for (file, number) in symbols.lines_at(object, address) {
                let line = (position_in(&mut self.files, file.clone()), *number);
                // A recursion would make every depth a stack of its own.
                lines.retain(|&earlier| earlier != line);
                lines.push(line);
            }
        }
        let running = frames.first().filter(|&&(object, address)| !symbols.regions_at(object, address).is_empty());
        let machine_loop = running.and_then(|&(object, address)| self.loop_around(object, address - object.bias));
        *self.milliseconds.entry((regions.into(), lines, machine_loop)).or_default() += milliseconds;
    }

    /// A loop is taken to be the shortest stretch around the address that ends in a jump back to its start.
    fn loop_around(&mut self, object: &LoadedObject, address: u64) -> Option<usize> {
        let open = || {
            Some(Decoded {
                program: Program::open(OsStr::from_bytes(&object.path).as_ref()).ok()?,
                loops: HashMap::new(),
            })
        };
        let Decoded { program, loops } = self.decoded.entry(object.path.clone()).or_insert_with(open).as_mut()?;
        let (start, code) = program.code_around(address)?;
        let of_function = loops.entry(start).or_insert_with(|| cere_instructions::backward_jumps(code, start));
        let found =
            of_function.iter().filter(|range| range.contains(&address)).min_by_key(|range| range.end - range.start)?;
        let code = code[(found.start - start) as usize..(found.end - start) as usize].to_vec();
        Some(position_in(&mut self.loops, MachineLoop { address: found.start, code }))
    }

    pub fn finish(self, origin: Origin) -> HotSpots {
        let spot = |((regions, lines, machine_loop), milliseconds)| Spot { regions, lines, machine_loop, milliseconds };
        HotSpots {
            origin,
            spots: self.milliseconds.into_iter().map(spot).collect(),
            files: self.files,
            loops: self.loops,
        }
    }
}
