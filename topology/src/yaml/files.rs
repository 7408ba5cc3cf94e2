//! The files around a topology file: those that it includes, and its resources folder.

use std::path::{Path, PathBuf};

use super::document::{self, Document};
use super::reader::Reader;
use super::source::Source;
use super::substitute::Values;
use super::tree::Node;
use super::{Options, fill};
use crate::problem::quote;

/// The most includes of a topology, at all depths together.
pub const MAX_INCLUDES: usize = 32;
const RESOURCES: &str = "resources";

/// Parses and fills in one topology file.
pub fn open(
    reader: &mut Reader,
    source: Source,
    values: Values,
    options: &Options,
) -> Option<Node> {
    let root = reader.parse(source)?;
    let root = fill::tree(reader, root, values, &|trail| fill::usage_in_topology(trail, options))?;
    (root.is_null() || document::check_top(reader, &root)).then_some(root)
}

/// The topology file at `path`, whose tree is `root`, and all that it includes at any depth.
/// Returns `None` if one of them cannot be read.
pub fn with_includes(
    reader: &mut Reader,
    root: Node,
    path: &Path,
    values: Values,
    options: &Options,
) -> Option<Vec<Document>> {
    let mut includes = Includes { reader, values, options, chain: vec![path.into()], count: 0 };
    includes.expand(root)
}

/// The folder that holds the file at `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

struct Includes<'a> {
    reader: &'a mut Reader,
    values: Values<'a>,
    options: &'a Options,
    /// The topology file, and each included file down to the one that is being read.
    chain: Vec<PathBuf>,
    count: usize,
}

impl Includes<'_> {
    /// Gives the last file of the chain and those that it includes, in order of precedence.
    fn expand(&mut self, root: Node) -> Option<Vec<Document>> {
        let entries = self.reader.list(&root, "includes").to_vec();
        let mut documents = vec![Document { root, position: self.count }];
        let mut is_complete = true;
        for entry in &entries {
            self.count += 1;
            if self.count == MAX_INCLUDES + 1 {
                let limit = format!("the limit is {MAX_INCLUDES}, at all depths together");
                self.reader.error(entry.span, "too many includes", limit);
            }
            if self.count > MAX_INCLUDES {
                return None;
            }
            let overrides = self.is_set(entry, "override");
            match self.include(entry) {
                Some(included) if overrides => drop(documents.splice(..0, included)),
                Some(included) => documents.extend(included),
                None => is_complete = false,
            }
        }
        is_complete.then_some(documents)
    }

    fn include(&mut self, entry: &Node) -> Option<Vec<Document>> {
        self.reader.object(entry, "an include", &["file", "resource", "override"]).then_some(())?;
        let file = self.reader.required(entry, "an include", "file")?;
        let is_resource = self.is_set(entry, "resource");
        let path = self.find(file, is_resource)?;
        let identity = path.canonicalize().ok();
        if identity.is_some() && self.chain.iter().any(|it| it.canonicalize().ok() == identity) {
            let files = self.chain.iter().chain([&path]);
            let names: Vec<_> = files.map(|it| quote(&it.to_string_lossy())).collect();
            let cause = format!("the includes form a cycle: {}", names.join(" -> "));
            self.reader.error(file.span, cause, "remove this include");
            return None;
        }
        let source =
            Source::read(&path).map_err(|syntax_error| self.reader.add(*syntax_error)).ok()?;
        let root = open(self.reader, source, self.values, self.options)?;
        self.chain.push(path);
        let documents = self.expand(root);
        self.chain.pop();
        documents
    }

    fn is_set(&mut self, entry: &Node, key: &str) -> bool {
        entry.get(key).and_then(|flag| self.reader.flag(flag, &quote(key))) == Some(true)
    }

    fn find(&mut self, file: &Node, is_resource: bool) -> Option<PathBuf> {
        let name = self.reader.text(file, "`file`")?;
        let top = folder_of(&self.chain[0]);
        let includer = self.chain[1..].last().map(|path| folder_of(path));
        // Flux looks in the jar for a resource, and in the current folder for any other file.
        let (name, folders) = if is_resource {
            (name.trim_start_matches('/'), vec![top.join(RESOURCES), top.into()])
        } else {
            (name, includer.into_iter().chain([Path::new(""), top]).map(PathBuf::from).collect())
        };
        let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        if found.is_none() {
            let first = match includer {
                _ if is_resource => "in `resources/`",
                Some(_) => "beside this file, then in the current folder",
                None => "in the current folder",
            };
            let cause = format!("cannot find included file {}", quote(name));
            let suggestion = format!("it is looked for {first}, then beside the topology file");
            self.reader.error(file.span, cause, suggestion);
        }
        found
    }
}

/// Finds the folder that `named` gives, or else `resources/` if that exists. Both start from
/// `folder`.
pub fn resources(reader: &mut Reader, named: Option<&Node>, folder: &Path) -> Option<PathBuf> {
    let Some(named) = named else {
        return Some(folder.join(RESOURCES)).filter(|path| path.is_dir());
    };
    let path = folder.join(reader.text(named, "`resources`")?);
    if !path.is_dir() {
        let cause = format!("there is no folder {}", quote(&path.to_string_lossy()));
        reader.error(
            named.span,
            cause,
            "`resources` names a folder, from that of the topology file",
        );
        return None;
    }
    Some(path)
}
