//! Reads which module of a crate refers to which. Code that only tests compile is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{
    Item, UseTree,
    visit::{self, Visit},
};

/// A path from the crate's root, without `crate`.
pub type Name = Vec<String>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    children: Vec<String>,
    /// The names of its own items.
    defines: BTreeSet<String>,
    /// Every path that it imports or spells out, as written. A glob ends in `*`.
    paths: Vec<Name>,
    /// The path behind each name that it imports.
    imports: BTreeMap<String, Name>,
}

pub struct Tree(BTreeMap<Name, Module>);

impl Tree {
    /// `root` is a `lib.rs` or a `main.rs`.
    pub fn read(root: &Path) -> Self {
        let mut tree = Self(BTreeMap::new());
        tree.add(Name::new(), root.into(), root.parent().unwrap());
        tree
    }

    fn add(&mut self, name: Name, file: PathBuf, folder: &Path) {
        let syntax = syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap();
        let mut module = Module { file, ..Module::default() };
        module.visit_file(&syntax);
        for child in &module.children {
            let (inner, flat) = (folder.join(child), folder.join(format!("{child}.rs")));
            let file = if flat.exists() { flat } else { inner.join("mod.rs") };
            self.add([&name[..], std::slice::from_ref(child)].concat(), file, &inner);
        }
        self.0.insert(name, module);
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.0.values().map(|module| module.file.clone())
    }

    /// Each module with a module that defines something that it refers to.
    pub fn references(&self) -> BTreeSet<(Name, Name)> {
        let paths = self.0.iter().flat_map(|(name, module)| module.paths.iter().map(move |path| (name, path)));
        paths.filter_map(|(name, path)| Some((name.clone(), self.resolve(name, path)?))).collect()
    }

    /// The module that a path leads to, through any re-export. `None` if the path leads out of the crate.
    fn resolve(&self, from: &Name, path: &[String]) -> Option<Name> {
        let (module, Some((first, rest))) = (&self.0[from], path.split_first()) else { return Some(from.clone()) };
        match first.as_str() {
            "crate" => self.resolve(&Name::new(), rest),
            "super" => self.resolve(&from.split_last()?.1.to_vec(), rest),
            "self" | "*" => self.resolve(from, rest),
            _ if module.children.contains(first) => self.resolve(&[&from[..], &path[..1]].concat(), rest),
            _ if module.defines.contains(first) => Some(from.clone()),
            _ => match module.imports.get(first) {
                // In `use anyhow::anyhow`, the first name is a crate's.
                Some(imported) if imported[0] == *first => None,
                Some(imported) => self.resolve(from, &[imported, rest].concat()),
                None => self.resolve_by_glob(from, path),
            },
        }
    }

    fn resolve_by_glob(&self, from: &Name, path: &[String]) -> Option<Name> {
        let module = &self.0[from];
        let is_of_child = |glob: &&Name| glob.len() == 2 && glob[1] == "*" && module.children.contains(&glob[0]);
        module.paths.iter().filter(is_of_child).find_map(|glob| self.resolve(from, &[&glob[..1], path].concat()))
    }
}

impl Module {
    fn import(&mut self, mut path: Name, tree: &UseTree) {
        let (last, alias) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.import(path, &next.tree);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|item| self.import(path.clone(), item)),
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(name) => (name.ident.to_string(), Some(name.rename.to_string())),
            UseTree::Glob(_) => ("*".into(), None),
        };
        path.extend((last != "self").then_some(last));
        self.imports.insert(alias.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let defined = match item {
            Item::Use(import) => return self.import(Name::new(), &import.tree),
            Item::Mod(module) => {
                let is_compiled = !module.attrs.iter().any(|attribute| attribute.path().is_ident("cfg"));
                return self
                    .children
                    .extend((is_compiled && module.content.is_none()).then(|| module.ident.to_string()));
            }
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.defines.extend(defined.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}
