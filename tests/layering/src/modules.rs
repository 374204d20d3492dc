//! Reads the modules of a crate, and finds which of them uses which.
//!
//! It works on tokens, so it also sees the paths inside calls of macros. A path is followed through imports and
//! re-exports to the module that defines the item. Code under `#[cfg(test)]` is left out, since a test may use anything.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The segments of a path. The path of a module starts with `crate`.
pub type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` brings in.
    imports: BTreeMap<String, Segments>,
    /// The paths that are imported with `*`.
    globs: Vec<Segments>,
    /// The paths and names that its code uses, as they are written.
    mentions: BTreeSet<Segments>,
    /// The paths that it re-exports.
    exports: BTreeSet<Segments>,
    /// The names of the items that it defines.
    definitions: BTreeSet<String>,
}

#[derive(Default)]
pub struct Modules(BTreeMap<Segments, Module>);

impl Modules {
    pub fn read(root_file: &Path) -> Self {
        Self::parse(&std::fs::read_to_string(root_file).unwrap(), root_file.parent().unwrap())
    }

    /// `folder` holds the files of the modules that `source` declares.
    pub fn parse(source: &str, folder: &Path) -> Self {
        let mut modules = Self::default();
        modules.scan(&["crate".to_owned()], source.parse().unwrap(), folder);
        modules
    }

    /// Returns each pair of a module and another one that it uses.
    pub fn uses(&self) -> BTreeSet<(Segments, Segments)> {
        let mut uses = BTreeSet::new();
        for (name, module) in &self.0 {
            let mentioned = module.mentions.iter().filter_map(|path| self.resolve(name, path));
            // A parent that only passes on its children's items does not depend on them.
            let exported = module.exports.iter().filter_map(|path| self.resolve(name, path));
            for used in mentioned.chain(exported.filter(|used| !used.starts_with(name))) {
                if used != *name {
                    uses.insert((name.clone(), used));
                }
            }
        }
        uses
    }

    /// Returns the module that `path` names or leads into, if that is in this crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(from.to_vec()) };
        let module = &self.0[from];
        let child = [from, &path[..1]].concat();
        match first.as_str() {
            "crate" => return self.resolve(&from[..1], rest),
            "self" => return self.resolve(from, rest),
            "super" => return self.resolve(&from[..from.len() - 1], rest),
            _ => {}
        }
        if self.0.contains_key(&child) {
            return self.resolve(&child, rest);
        }
        // An import such as `use anyhow::anyhow` would lead to itself.
        if let Some(imported) = module.imports.get(first).filter(|imported| imported[0] != *first) {
            return self.resolve(from, &[imported, rest].concat());
        }
        if module.definitions.contains(first) {
            return Some(from.to_vec());
        }
        let is_own = |glob: &&Segments| {
            ["crate", "self", "super"].contains(&glob[0].as_str()) || self.0.contains_key(&[from, &glob[..1]].concat())
        };
        let globs = module.globs.iter().filter(is_own);
        let mut sources = globs.filter_map(|glob| self.resolve(from, glob));
        sources.find(|source| self.0[source].definitions.contains(first))
    }

    fn module(&mut self, name: &[String]) -> &mut Module {
        self.0.entry(name.to_vec()).or_default()
    }

    fn scan(&mut self, name: &[String], stream: TokenStream, folder: &Path) {
        self.module(name);
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let length = self.scan_next(name, rest, folder);
            rest = &rest[length..];
        }
    }

    /// Takes in what the tokens start with, and returns how many tokens that was.
    fn scan_next(&mut self, name: &[String], tokens: &[TokenTree], folder: &Path) -> usize {
        const DEFINING: [&str; 8] = ["const", "enum", "fn", "static", "struct", "trait", "type", "union"];
        let text = |position: usize| tokens.get(position).map(word).unwrap_or_default();
        let visibility = visibility_length(tokens);
        match &tokens[0] {
            _ if text(0) == "#" && tokens.get(1).is_some_and(is_test_attribute) => item_length(tokens),
            _ if text(visibility) == "use" && text(visibility + 1) != "<" => {
                let end = tokens.iter().position(|token| word(token) == ";").unwrap();
                self.scan_use(name, &[], &tokens[visibility + 1..end], visibility > 0);
                end
            }
            _ if text(0) == "mod" && matches!(tokens[1], TokenTree::Ident(_)) => {
                let child = [name, &[text(1)]].concat();
                let child_folder = folder.join(text(1));
                match &tokens[2] {
                    TokenTree::Group(body) => self.scan(&child, body.stream(), &child_folder),
                    _ => self.scan(&child, read_module(&child_folder), &child_folder),
                }
                3
            }
            TokenTree::Group(group) => {
                self.scan(name, group.stream(), folder);
                1
            }
            TokenTree::Ident(_) if DEFINING.contains(&text(0).as_str()) => {
                self.module(name).definitions.insert(text(if text(1) == "mut" { 2 } else { 1 }));
                1
            }
            TokenTree::Ident(_) => {
                let path = leading_path(tokens);
                let length = 3 * path.len() - 2;
                // A single word in lower case is more likely a variable than the module of that name.
                if path.len() > 1 || path[0].starts_with(char::is_uppercase) {
                    self.module(name).mentions.insert(path);
                }
                length
            }
            _ => 1,
        }
    }

    /// Takes in a list of imports, such as `a::{b, c as d}, e::*`, that stands after `prefix`.
    fn scan_use(&mut self, name: &[String], prefix: &[String], tokens: &[TokenTree], is_public: bool) {
        for tree in tokens.split(|token| word(token) == ",") {
            let Some(last) = tree.last() else { continue };
            let mut path = [prefix, &leading_path(tree)].concat();
            if let TokenTree::Group(list) = last {
                self.scan_use(name, &path, &Vec::from_iter(list.stream()), is_public);
                continue;
            }
            if path.len() > 1 && path[path.len() - 1] == "self" {
                path.pop();
            }
            let module = self.module(name);
            match word(last).as_str() {
                "*" => module.globs.push(path.clone()),
                last_word => {
                    let alias = if last_word == "self" { &path[path.len() - 1] } else { last_word };
                    module.imports.insert(alias.into(), path.clone());
                }
            }
            let list = if is_public { &mut module.exports } else { &mut module.mentions };
            list.insert(path);
        }
    }
}

/// Returns the text of a name or a sign, and nothing for a group or a literal.
fn word(token: &TokenTree) -> String {
    match token {
        TokenTree::Ident(_) | TokenTree::Punct(_) => token.to_string(),
        TokenTree::Group(_) | TokenTree::Literal(_) => String::new(),
    }
}

fn leading_path(mut tokens: &[TokenTree]) -> Segments {
    let mut path = Vec::new();
    while let [TokenTree::Ident(segment), rest @ ..] = tokens {
        path.push(segment.to_string());
        match rest {
            [first, second, more @ ..] if word(first) == ":" && word(second) == ":" => tokens = more,
            _ => break,
        }
    }
    path
}

/// Counts the tokens of a leading `pub` or `pub(crate)`.
fn visibility_length(tokens: &[TokenTree]) -> usize {
    match tokens {
        [first, TokenTree::Group(_), ..] if word(first) == "pub" => 2,
        [first, ..] if word(first) == "pub" => 1,
        _ => 0,
    }
}

fn is_test_attribute(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.stream().to_string().replace(' ', "") == "cfg(test)")
}

/// Counts the tokens up to the first `;` or block, which ends an item.
fn item_length(tokens: &[TokenTree]) -> usize {
    let is_block =
        |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    tokens.iter().position(|token| word(token) == ";" || is_block(token)).map_or(tokens.len(), |end| end + 1)
}

/// A module that is not at either usual place has a `#[path]`, and is checked where it belongs.
fn read_module(folder: &Path) -> TokenStream {
    let files = [folder.with_extension("rs"), folder.join("mod.rs")];
    let source = files.iter().find_map(|file| std::fs::read_to_string(file).ok());
    source.unwrap_or_default().parse().unwrap()
}
