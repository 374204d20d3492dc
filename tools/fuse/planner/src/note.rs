//! What the plugin tells `cere size` of each function. Notes travel in a section of the object, so the linker
//! gathers just those of the units that it takes.

use crate::Technique;

/// Asks for notes. With the value [`WITH_GRAPHS`], each has its function's graph.
pub const WANTED: &str = "CERE_FUSION_NOTES";
pub const WITH_GRAPHS: &str = "graphs";
pub const SECTION: &str = ".cere.size";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub technique: Technique,
    pub symbol: String,
    /// Another unit may have another function of that name.
    pub is_local: bool,
    pub instructions: u64,
    /// In Graphviz's language, or empty.
    pub graph: String,
}

impl Note {
    /// Assembly that adds `notes` to the [`SECTION`].
    pub fn assembly(notes: &[Self]) -> String {
        let fields = |note: &Self| {
            format!(
                "{}\0{}\0{}\0{}\0{}\0",
                note.technique.name(),
                note.symbol,
                note.is_local,
                note.instructions,
                note.graph
            )
        };
        let escaped: String =
            notes.iter().map(fields).collect::<String>().bytes().map(|byte| format!("\\{byte:03o}")).collect();
        format!(".pushsection {SECTION},\"\",@progbits\n.ascii \"{escaped}\"\n.popsection\n")
    }

    /// `None` if the section is damaged.
    pub fn read(section: &[u8]) -> Option<Vec<Self>> {
        let fields: Vec<_> = str::from_utf8(section).ok()?.split_terminator('\0').collect();
        let (notes, []) = fields.as_chunks() else { return None };
        let note = |&[technique, symbol, is_local, instructions, graph]: &[&str; 5]| {
            let (is_local, instructions) = (is_local.parse().ok()?, instructions.parse().ok()?);
            Some(Self {
                technique: technique.parse().ok()?,
                symbol: symbol.into(),
                is_local,
                instructions,
                graph: graph.into(),
            })
        };
        notes.iter().map(note).collect()
    }
}
