//! The crates' modules form layers: none imports one that imports it, however indirectly.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// A module or an item, from the root of its crate.
type ItemPath = Vec<String>;

/// What one file says, with its paths as they are written.
#[derive(Default)]
struct Mentions {
    imports: Vec<ItemPath>,
    reexports: Vec<ItemPath>,
}

fn flatten(tree: &syn::UseTree, prefix: &[String], paths: &mut Vec<ItemPath>) {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &with(&path.ident), paths),
        syn::UseTree::Name(name) => paths.push(with(&name.ident)),
        syn::UseTree::Rename(rename) => paths.push(with(&rename.ident)),
        syn::UseTree::Glob(_) => paths.push(prefix.to_vec()),
        syn::UseTree::Group(group) => {
            for item in &group.items {
                flatten(item, prefix, paths);
            }
        }
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        match item.vis {
            syn::Visibility::Inherited => flatten(&item.tree, &[], &mut self.imports),
            _ => flatten(&item.tree, &[], &mut self.reexports),
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            let names = path.segments.iter().map(|part| part.ident.to_string());
            self.imports.push(names.collect());
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<ItemPath, Mentions>);

impl Crate {
    fn read(folder: &str) -> Self {
        let source = PathBuf::from(format!("{}/../{folder}/src", env!("CARGO_MANIFEST_DIR")));
        let mut modules = Self(BTreeMap::new());
        modules.add_folder(&source, &[]);
        modules
    }

    fn add_folder(&mut self, folder: &Path, parent: &[String]) {
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let module = match name {
                "main" | "tests" => continue,
                "lib" => Vec::new(),
                _ => [parent, &[name.into()]].concat(),
            };
            if path.is_dir() {
                self.add_folder(&path, &module);
            } else {
                self.add_file(module, &std::fs::read_to_string(path).unwrap());
            }
        }
    }

    fn add_file(&mut self, module: ItemPath, text: &str) {
        let mut mentions = Mentions::default();
        mentions.visit_file(&syn::parse_file(text).unwrap());
        self.0.insert(module, mentions);
    }

    /// The module that defines what `path` names in the module `from`. `None` for another crate's.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ItemPath> {
        let mut module = from.to_vec();
        for (position, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ if position == 0 => return None,
                _ => {
                    let mut reexports = self.0[&module].reexports.iter();
                    return match reexports.find(|path| path.len() > 1 && path.last() == Some(name))
                    {
                        Some(reexport) => self.resolve(&module, reexport),
                        None => Some(module),
                    };
                }
            }
        }
        Some(module)
    }

    fn imports_of(&self, module: &ItemPath) -> BTreeSet<ItemPath> {
        let paths = self.0[module].imports.iter();
        let resolved = paths.filter_map(|path| self.resolve(module, path));
        resolved.filter(|other| other != module).collect()
    }

    /// The imports that lie on a cycle.
    fn cycles(&self) -> Vec<String> {
        let imports: BTreeMap<_, _> = (self.0.keys())
            .map(|module| (module, self.imports_of(module)))
            .collect();
        let mut cycles = Vec::new();
        for (module, imported) in &imports {
            for first in imported {
                let mut reached = BTreeSet::from([first]);
                let mut waiting = vec![first];
                while let Some(next) = waiting.pop() {
                    waiting.extend(imports[next].iter().filter(|far| reached.insert(far)));
                }
                if reached.contains(module) {
                    cycles.push(format!("{} -> {}", module.join("::"), first.join("::")));
                }
            }
        }
        cycles
    }

    /// The imports of a layer that comes later than the importer's own.
    fn upward_imports(&self, layers: &str) -> Vec<String> {
        let rank = |module: &ItemPath| {
            let layer = module.first()?;
            let rank = layers.split(' ').position(|known| known == layer);
            Some(rank.unwrap_or_else(|| panic!("`{layer}` is no known layer")))
        };
        let mut upward = Vec::new();
        for module in self.0.keys().filter(|module| !module.is_empty()) {
            for imported in self.imports_of(module) {
                if rank(&imported) > rank(module) {
                    upward.push(format!("{} -> {}", module.join("::"), imported.join("::")));
                }
            }
        }
        upward
    }
}

fn assert_layered(folder: &str, layers: &str) {
    let modules = Crate::read(folder);
    let upward = modules.upward_imports(layers);
    let cycles = modules.cycles();
    assert!(
        upward.is_empty() && cycles.is_empty(),
        "imports of a later layer: {upward:#?}\nimports on a cycle: {cycles:#?}"
    );
}

#[test]
fn shared_is_layered() {
    assert_layered("shared", "text ids topology health runtime");
}

#[test]
fn the_agent_is_layered() {
    assert_layered(
        "server",
        "sources collector state memory hub outputs simulate agent cli",
    );
}

#[test]
fn the_client_is_layered() {
    assert_layered(
        "client",
        "input discovery transport view analysis place formats service cli",
    );
}

#[test]
fn a_cycle_is_found_through_a_reexport() {
    let mut modules = Crate(BTreeMap::new());
    modules.add_file(vec![], "pub use a::A;");
    modules.add_file(vec!["a".into()], "fn f() { crate::b::g() }");
    modules.add_file(vec!["b".into()], "use crate::{A, c};");
    modules.add_file(vec!["c".into()], "use std::a;");
    assert_eq!(modules.cycles(), ["a -> b", "b -> a"]);
    assert_eq!(modules.upward_imports("c a b"), ["a -> b"]);
}
