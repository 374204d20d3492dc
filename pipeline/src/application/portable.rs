//! Makes glibc pick routines that every x86-64 processor can run.
//!
//! glibc picks its string and mathematical routines for the processor when a program starts, and a dump holds that choice.
//! For `capture --portable` it is told that the processor has nothing beyond the first x86-64.

/// Puts the setting before the shell command `command`, and keeps the user's own.
pub fn restricted(command: &str) -> String {
    let hidden: Vec<_> = arch::HIDDEN.split_whitespace().map(|name| format!("-{name}")).collect();
    let setting = format!("glibc.cpu.hwcaps={}", hidden.join(","));
    format!("export GLIBC_TUNABLES=\"${{GLIBC_TUNABLES:+$GLIBC_TUNABLES:}}{setting}\"; {command}")
}

mod arch {
    /// The extensions that glibc's routines test for, their names before glibc 2.33, and a preference that selects AVX by
    /// itself. glibc passes over the names that it does not know.
    pub const HIDDEN: &str = "AVX AVX2 AVX512F AVX512CD AVX512BW AVX512DQ AVX512VL FMA FMA4 BMI1 BMI2 LZCNT MOVBE POPCNT RTM \
                              SSSE3 SSE4_1 SSE4_2 AVX_Usable AVX2_Usable AVX512F_Usable FMA_Usable FMA4_Usable \
                              AVX_Fast_Unaligned_Load";
}
