//! Turns C++, Fortran and Rust symbols into names that people can read.

use cpp_demangle::{DemangleOptions, Symbol};

/// A longer name loses its template arguments, which can run to thousands of characters.
const MAX_SHORT_NAME: usize = 60;

/// Returns the name to show in a message or a table. That is the [`qualified_name`], unless it is too long.
pub fn short_name(symbol: &str) -> String {
    let name = qualified_name(symbol);
    if name.len() > MAX_SHORT_NAME { without_template_arguments(&name) } else { name }
}

/// Returns the [`short_name`] of a symbol that a compiler may have added endings to, as in `sweep.omp_outlined.2`.
/// C puts a function's name before that of its static variable, and that stays.
pub fn name_in_source(symbol: &str) -> String {
    const ENDINGS: [&str; 7] = ["cere", "cold", "constprop", "isra", "localalias", "part", "_omp_fn"];
    let is_added = |part: &str| ENDINGS.contains(&part) || part.starts_with("omp_") || part.parse::<u32>().is_ok();
    let own_parts = symbol.split('.').enumerate().take_while(|&(position, part)| position == 0 || !is_added(part));
    let parts: Vec<_> = own_parts.map(|(_, part)| part).filter(|part| !part.is_empty()).collect();
    short_name(&parts.join("."))
}

/// Returns a function's symbol without what gcc has added for a copy or a piece of it, as in `sweep.isra.0`.
pub fn without_ending(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
}

fn demangle_gfortran(symbol: &str) -> Option<String> {
    let (module, name) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    Some(format!("{module}::{name}"))
}

/// Returns the name by which a user would call a function.
///
/// A C++ symbol loses its parameters and return type, as in `Matrix::multiply`. A Fortran symbol is written with its
/// scopes, so `_QMsolverPrelax` and `__solver_MOD_relax` become `solver::relax`. Any other name is returned as it is.
pub fn qualified_name(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    let demangled = demangle_rust(symbol).or_else(|| demangle_cpp(symbol, &options));
    demangled.or_else(|| demangle_flang(symbol)).or_else(|| demangle_gfortran(symbol)).unwrap_or_else(|| symbol.into())
}

/// Writes `<…>` for each outermost list of template arguments.
fn without_template_arguments(name: &str) -> String {
    let mut short = String::new();
    let mut lists = 0;
    // An argument that is an expression stands in parentheses, and a `<` or a `>` in there is an operator.
    let mut parentheses = 0;
    for letter in name.chars() {
        let is_operator = lists == 0 && ["operator", "operator<"].iter().any(|end| short.ends_with(end));
        match letter {
            '<' if parentheses == 0 && !is_operator => lists += 1,
            _ if lists == 0 => short.push(letter),
            '(' => parentheses += 1,
            ')' => parentheses -= 1,
            '>' if parentheses == 0 => {
                lists -= 1;
                if lists == 0 {
                    short.push_str("<…>");
                }
            }
            _ => {}
        }
    }
    short
}

/// Returns the whole declaration of a C++ symbol, which tells overloads apart, as in `Matrix::multiply(int) const`.
/// Any other name is returned as it is.
pub fn full_name(symbol: &str) -> String {
    demangle_cpp(symbol, &DemangleOptions::new()).unwrap_or_else(|| symbol.into())
}

/// The name loses its hash. Rust's older symbols are valid in C++ too, where only that hash tells them apart.
pub fn demangle_rust(symbol: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    let without_hash = format!("{demangled:#}");
    (symbol.starts_with("_R") || without_hash != demangled.to_string()).then_some(without_hash)
}

fn demangle_cpp(symbol: &str, options: &DemangleOptions) -> Option<String> {
    // The demangler also reads bare types, and would turn a C function named `f` into `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    Symbol::new(symbol).ok()?.demangle_with_options(options).ok()
}

/// Flang writes `_Q`, and then each name in lower case after a capital letter that says what the name is: a module (`M`),
/// a submodule (`S`), an enclosing procedure (`F`), a procedure (`P`) or a variable (`E`).
fn demangle_flang(symbol: &str) -> Option<String> {
    if symbol == "_QQmain" {
        return Some("main".into());
    }
    let tagged = symbol.strip_prefix("_Q")?;
    let is_tag = |letter: char| "MSFPE".contains(letter);
    if !tagged.starts_with(is_tag) || tagged.contains(|letter: char| letter.is_ascii_uppercase() && !is_tag(letter)) {
        return None;
    }
    // The main program is an enclosing procedure without a name.
    let names: Vec<&str> = tagged.split(is_tag).filter(|name| !name.is_empty()).collect();
    if names.is_empty() { None } else { Some(names.join("::")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_of_rust_loses_its_hash() {
        assert_eq!(qualified_name("_ZN4grep6search4line17h0123456789abcdefE"), "grep::search::line");
        assert_eq!(qualified_name("_RNvCs1234_4grep4line"), "grep::line");
        assert_eq!(demangle_rust("_ZN4grep4lineE"), None);
    }

    #[test]
    fn only_the_full_name_of_a_cpp_function_has_its_parameters() {
        assert_eq!(short_name("_ZNK6Matrix8multiplyEi"), "Matrix::multiply");
        assert_eq!(full_name("_ZNK6Matrix8multiplyEi"), "Matrix::multiply(int) const");
        assert_eq!(short_name("_Z5scaleIfLi3EEvPT_"), "scale<float, 3>");
    }

    #[test]
    fn a_long_name_loses_its_template_arguments_and_keeps_its_operators() {
        let kernel = "_ZN5Eigen8internal11gebp_kernelIddlNS0_16blas_data_mapperIdlLi0ELi0ELi1EEELi4ELi4ELb0ELb0EEclEv";
        assert_eq!(short_name(kernel), "Eigen::internal::gebp_kernel<…>::operator()");
        assert!(qualified_name(kernel).contains("<double, double, long, "));
        assert_eq!(without_template_arguments("Grid<Cell<int> >::operator<< <bool>"), "Grid<…>::operator<< <…>");
        assert_eq!(without_template_arguments("Grid<(1>2), int>::operator->"), "Grid<…>::operator->");
    }

    #[test]
    fn a_fortran_name_is_written_with_its_scopes() {
        assert_eq!(short_name("_QMsolverPrelax"), "solver::relax");
        assert_eq!(short_name("_QMsolverSgridFrelaxPsweep_2"), "solver::grid::relax::sweep_2");
        assert_eq!(short_name("_QMsolverEgrid"), "solver::grid");
        assert_eq!(short_name("_QFPsweep"), "sweep");
        assert_eq!(short_name("_QQmain"), "main");
        assert_eq!(full_name("_QMsolverPrelax"), "_QMsolverPrelax");
    }

    #[test]
    fn endings_that_a_compiler_adds_are_no_part_of_a_name() {
        assert_eq!(name_in_source("_Z5sweepi.omp_outlined.2"), "sweep");
        assert_eq!(name_in_source("_QMsolverPrelax..omp_par.1"), "solver::relax");
        assert_eq!(name_in_source("sweep.count.cere.00ab"), "sweep.count");
    }

    #[test]
    fn other_names_stay_as_they_are() {
        for name in ["f", "i", "main", "dgemm_", "", "_Z", "_Zbroken", "_Q", "_QP", "_Quit", "_QQclX6869", "_QMaTpoint"]
        {
            assert_eq!(short_name(name), name);
            assert_eq!(full_name(name), name);
        }
    }
}
