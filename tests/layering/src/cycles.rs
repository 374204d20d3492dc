//! No modules of a crate may form a cycle.
//!
//! A module counts together with its children, so two folders may not use each other, even through different files. A
//! parent that uses a child's items depends on that child, so the child may not use the parent's own items.

use crate::modules::{Modules, Segments};
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

/// Cuts both paths just after the place where they part, which makes them two siblings, or a parent and its child.
fn where_they_part<'a>(user: &'a Segments, used: &'a Segments) -> [&'a [String]; 2] {
    let shared = user.iter().zip(used).take_while(|(a, b)| a == b).count();
    [user, used].map(|path| &path[..path.len().min(shared + 1)])
}

/// Describes each group of modules that use each other in a circle, by the uses inside it.
fn cycles(modules: &Modules) -> Vec<String> {
    let uses = modules.uses();
    let mut graph = DiGraphMap::<_, _>::new();
    for (user, used) in &uses {
        let [from, to] = where_they_part(user, used);
        graph.add_edge(from, to, format!("{} -> {}", user.join("::"), used.join("::")).replace("crate::", ""));
    }
    let mut cycles = Vec::new();
    for group in tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1) {
        let inside = graph.all_edges().filter(|(from, to, _)| group.contains(from) && group.contains(to));
        cycles.push(inside.map(|(_, _, description)| description.as_str()).collect::<Vec<_>>().join(", "));
    }
    cycles
}

mod tests {
    use super::*;
    use crate::workspace::Workspace;
    use std::path::Path;

    fn cycles_in(source: &str) -> Vec<String> {
        cycles(&Modules::parse(source, Path::new("")))
    }

    #[test]
    fn no_modules_form_a_cycle() {
        let workspace = Workspace::read();
        let mut found = Vec::new();
        let mut uses = 0;
        for target in workspace.packages.iter().flat_map(|package| &package.targets) {
            let modules = Modules::read(&target.src_path);
            let root = workspace.relative(&target.src_path).display();
            found.extend(cycles(&modules).iter().map(|cycle| format!("{root}: {cycle}")));
            uses += modules.uses().len();
        }
        assert!(uses > 0, "no module was read");
        assert!(found.is_empty(), "\n{}", found.join("\n"));
    }

    #[test]
    fn a_cycle_is_found_through_imports_paths_and_re_exports() {
        let source = "
            pub use c::C;
            mod a { use crate::{b::{self as other}}; pub fn f() { other::g() } }
            mod b { pub fn g() { println!(\"{}\", crate::C) } }
            mod c { pub struct C; fn h() { super::a::f() } }";
        assert_eq!(cycles_in(source), ["a -> b, b -> c, c -> a"]);
    }

    #[test]
    fn two_folders_may_not_use_each_other() {
        let source = "
            mod a { mod x { use crate::b::y; } pub mod w {} }
            mod b { pub mod y {} mod z { use crate::a::w; } }";
        assert_eq!(cycles_in(source), ["a::x -> b::y, b::z -> a::w"]);
    }

    #[test]
    fn a_parent_depends_on_a_child_only_if_it_uses_it() {
        let declaring = "pub struct Shared; pub use child::Own; mod child { use super::Shared; pub struct Own; }";
        assert!(cycles_in(declaring).is_empty());
        assert_eq!(cycles_in(&format!("{declaring} fn f(_: Own) {{}}")), ["crate -> child, child -> crate"]);
    }

    #[test]
    fn tests_may_use_anything() {
        assert!(cycles_in("mod a { use crate::b; } mod b { #[cfg(test)] mod tests { use crate::a; } }").is_empty());
    }
}
