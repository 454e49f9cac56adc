//! Which of a crate's top modules import which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, ItemUse, UseTree};

/// Every path that a `use` names.
fn flatten(tree: &UseTree, prefix: &[String], paths: &mut Vec<Vec<String>>) {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident), paths),
        UseTree::Name(name) => paths.push(with(&name.ident)),
        UseTree::Rename(rename) => paths.push(with(&rename.ident)),
        UseTree::Glob(_) => paths.push(prefix.to_vec()),
        UseTree::Group(group) => group.items.iter().for_each(|item| flatten(item, prefix, paths)),
    }
}

/// The paths in a file, outside its tests.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        flatten(&item.tree, &[], &mut self.0);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap()
}

/// The second part of each path that begins with `crate`, in a file or in all files below a folder.
fn names_from_root(place: &Path) -> Vec<String> {
    if place.is_dir() {
        return fs::read_dir(place).unwrap().flat_map(|entry| names_from_root(&entry.unwrap().path())).collect();
    }
    let mut paths = Paths::default();
    paths.visit_file(&parse(place));
    paths.0.into_iter().filter(|path| path.len() > 1 && path[0] == "crate").map(|path| path[1].clone()).collect()
}

/// The module behind each name that `lib.rs` exports.
fn exported_from(source: &Path) -> BTreeMap<String, String> {
    let mut paths = Vec::new();
    for item in parse(&source.join("lib.rs")).items {
        if let Item::Use(export) = item {
            flatten(&export.tree, &[], &mut paths);
        }
    }
    let own = paths.into_iter().filter(|path| path[0] == "self" || path[0] == "crate");
    own.map(|path| (path.last().unwrap().clone(), path[1].clone())).collect()
}

/// For each top module of the crate whose source is at `source`, the others that it imports from.
pub fn between_modules(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let exported = exported_from(source);
    let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in fs::read_dir(source).unwrap() {
        let place = entry.unwrap().path();
        let module = place.file_stem().unwrap().to_str().unwrap().to_owned();
        let used = names_from_root(&place).into_iter().map(|name| exported.get(&name).cloned().unwrap_or(name));
        let others: Vec<_> = used.filter(|used| *used != module).collect();
        uses.entry(module).or_default().extend(others);
    }
    uses
}
