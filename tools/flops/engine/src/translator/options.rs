//! What a caller can ask of the translator.

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// With this, only what runs between two markers is counted.
    pub sections: Option<Sections>,
    /// Whether to read the symbols of what ran, for the report's table of functions.
    pub functions: bool,
    /// This is called when the command has ended and left this many processes behind. The counts are complete only
    /// when those have ended too.
    pub on_waiting: Option<fn(usize)>,
}

/// The tags of the markers that switch counting on and off.
#[derive(Clone, Copy, Debug)]
pub struct Sections {
    pub start: u32,
    pub stop: u32,
    /// A marker switches all of its process's threads, and not only the one that meets it.
    pub all_threads: bool,
}
