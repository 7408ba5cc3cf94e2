//! The files around a topology file: those that it includes, and its resources folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::document::{self, Document};
use super::generated::Generated;
use super::jars::Opened;
use super::reader::Reader;
use super::source::Source;
use super::substitute::Values;
use super::tree::Node;
use super::{Options, fill, flux};
use crate::problem::quote;

/// The most includes of a topology, at all depths together.
pub const MAX_INCLUDES: usize = 32;
const RESOURCES: &str = "resources";

pub enum TopologyFile {
    Yaml(Source),
    Generated(Generated),
}

/// Parses and fills in one topology file.
pub fn open(
    reader: &mut Reader,
    file: TopologyFile,
    values: Values,
    options: &Options,
) -> Option<Node> {
    let root = match file {
        TopologyFile::Yaml(source) => reader.parse(source)?,
        TopologyFile::Generated(generated) => generated.open(reader)?,
    };
    let classes = flux::other_than_shells(&root);
    let usage = |trail: &[&str]| fill::usage_in_topology(trail, options, &classes);
    let root = fill::tree(reader, root, values, &usage)?;
    (root.is_null() || document::check_top(reader, &root)).then_some(root)
}

/// The topology file at `path`, whose tree is `root`, and all that it includes at any depth.
/// A file that cannot be read is left out. Returns `None` if there are too many.
pub fn with_includes(
    reader: &mut Reader,
    root: Node,
    path: &Path,
    values: Values,
    options: &Options,
) -> Option<Vec<Document>> {
    let named = root.get(RESOURCES).and_then(Node::text).unwrap_or(RESOURCES);
    let resources = options.resources.clone().unwrap_or_else(|| folder_of(path).join(named));
    let chain = vec![path.into()];
    let mut includes = Includes { reader, values, options, resources, chain, count: 0 };
    let documents = includes.expand(root);
    (includes.count <= MAX_INCLUDES).then_some(documents)
}

/// The folder that holds the file at `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

struct Includes<'a> {
    reader: &'a mut Reader,
    values: Values<'a>,
    options: &'a Options,
    resources: PathBuf,
    /// The topology file, and each included file down to the one that is being read.
    chain: Vec<PathBuf>,
    count: usize,
}

impl Includes<'_> {
    /// Gives the last file of the chain and those that it includes, in order of precedence.
    fn expand(&mut self, root: Node) -> Vec<Document> {
        let entries = self.reader.list(&root, "includes").to_vec();
        let mut documents = vec![Document { root, position: self.count }];
        for entry in &entries {
            self.count += 1;
            if self.count == MAX_INCLUDES + 1 {
                let limit = format!("the limit is {MAX_INCLUDES}, at all depths together");
                self.reader.error(entry.span, "too many includes", limit);
            }
            if self.count > MAX_INCLUDES {
                break;
            }
            let overrides = self.is_set(entry, "override");
            match self.include(entry) {
                Some(included) if overrides => drop(documents.splice(..0, included)),
                Some(included) => documents.extend(included),
                None => self.reader.is_partial = true,
            }
        }
        documents
    }

    fn include(&mut self, entry: &Node) -> Option<Vec<Document>> {
        self.reader.object(entry, "an include", &["file", "resource", "override"]).then_some(())?;
        let file = self.reader.required(entry, "an include", "file")?;
        let is_resource = self.is_set(entry, "resource");
        let (path, content) = self.find(file, is_resource)?;
        let identity = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        if self.chain.iter().any(|it| identity(it) == identity(&path)) {
            let files = self.chain.iter().chain([&path]);
            let names: Vec<_> = files.map(|it| quote(&it.to_string_lossy())).collect();
            let cause = format!("the includes form a cycle: {}", names.join(" -> "));
            self.reader.error(file.span, cause, "remove this include");
            return None;
        }
        let source = Source::read_from(&path, content);
        let source = source.map_err(|syntax_error| self.reader.add(*syntax_error)).ok()?;
        let root = open(self.reader, TopologyFile::Yaml(source), self.values, self.options)?;
        self.chain.push(path);
        let documents = self.expand(root);
        self.chain.pop();
        Some(documents)
    }

    fn is_set(&mut self, entry: &Node, key: &str) -> bool {
        entry.get(key).and_then(|flag| self.reader.flag(flag, &quote(key))) == Some(true)
    }

    fn find(&mut self, file: &Node, is_resource: bool) -> Option<Opened> {
        let name = self.reader.text(file, "`file`")?;
        let top = folder_of(&self.chain[0]);
        let includer = self.chain[1..].last().map(|path| folder_of(path));
        let jars = self.options.jars.as_ref();
        // Flux looks in the jar for a resource, and in the current folder for any other file.
        let name = if is_resource { name.trim_start_matches('/') } else { name };
        let in_folder = |folder: &Path| open_file(folder.join(name));
        let found = if is_resource {
            let in_jar = || jars?.open(name);
            in_folder(&self.resources).or_else(in_jar).or_else(|| in_folder(&top.join(RESOURCES)))
        } else {
            includer.and_then(in_folder).or_else(|| in_folder(Path::new("")))
        };
        let found = found.or_else(|| in_folder(top));
        if found.is_none() {
            let first = match includer {
                _ if is_resource && jars.is_some() => "in the resources folder, then in the jars",
                _ if is_resource => "in the resources folder, then in any `--jar`",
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

fn open_file(path: PathBuf) -> Option<Opened> {
    let content = path.is_file().then(|| File::open(&path))?;
    Some((path, content.map(|file| Box::new(file) as _)))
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
