//! The last bytes of a part of a codelet. They let a reader find the part's record by reading backwards from its end.

#[derive(Clone, Copy)]
pub struct Trailer {
    /// The offset in the file of the record that this trailer follows.
    pub record_start: u64,
    pub magic: [u8; 8],
}

impl Trailer {
    pub const BYTES: usize = 16;

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let (words, _) = bytes.as_chunks();
        Self { record_start: u64::from_le_bytes(words[0]), magic: words[1] }
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.record_start.to_le_bytes());
        bytes[8..].copy_from_slice(&self.magic);
        bytes
    }
}
