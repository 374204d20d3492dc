//! What the plugin tells `cere size` about each function that it compiles.
//!
//! Notes travel in a section of the object file, so the linker gathers just the notes of the units that it takes.
//! A note is five fields of text, each of which ends in a NUL.

use crate::technique::Technique;

/// The environment variable that asks for notes.
pub const WANTED: &str = "CERE_FUSION_NOTES";
/// With this value of [`WANTED`], each note also holds its function's control-flow graph.
pub const WITH_GRAPHS: &str = "graphs";
/// The section that holds the notes.
pub const SECTION: &str = ".cere.size";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub technique: Technique,
    pub symbol: String,
    /// Whether the function is local to its unit, so that another unit may have another function of that name.
    pub is_local: bool,
    /// The number of the function's IR instructions.
    pub instructions: u64,
    /// The control-flow graph in Graphviz's language. It is empty if graphs were not asked for.
    pub graph: String,
}

impl Note {
    /// Returns assembly that adds `notes` to the [`SECTION`].
    pub fn assembly(notes: &[Self]) -> String {
        let mut escaped = String::new();
        for Self { technique, symbol, is_local, instructions, graph } in notes {
            let fields = format!("{}\0{symbol}\0{is_local}\0{instructions}\0{graph}\0", technique.name());
            for byte in fields.bytes() {
                escaped += &format!("\\{byte:03o}");
            }
        }
        format!(".pushsection {SECTION},\"\",@progbits\n.ascii \"{escaped}\"\n.popsection\n")
    }

    /// Reads the notes in a section. Returns `None` if the section is damaged.
    pub fn read(section: &[u8]) -> Option<Vec<Self>> {
        let fields: Vec<_> = str::from_utf8(section).ok()?.split_terminator('\0').collect();
        let (notes, left_over) = fields.as_chunks();
        if !left_over.is_empty() {
            return None;
        }
        notes.iter().map(Self::from_fields).collect()
    }

    fn from_fields(&[technique, symbol, is_local, instructions, graph]: &[&str; 5]) -> Option<Self> {
        Some(Self {
            technique: technique.parse().ok()?,
            symbol: symbol.into(),
            is_local: is_local.parse().ok()?,
            instructions: instructions.parse().ok()?,
            graph: graph.into(),
        })
    }
}
