//! The files around a topology file: those that it includes, and its resources folder.

use std::path::{Path, PathBuf};

use super::document::{self, Document};
use super::reader::Reader;
use super::source::{self, Source};
use super::substitute::Substitutions;
use super::tree::{Body, Node};
use crate::problem::{MAX_PROBLEMS, quote};

pub const MAX_INCLUDES: usize = 32;
const RESOURCES: &str = "resources";

/// Fills in and parses one topology file.
pub fn open(reader: &mut Reader, source: Source, values: &Substitutions) -> Option<Node> {
    let Some((text, unresolved)) = values.apply(&source.text, reader.next_source()) else {
        reader.add(*source::too_large(&source.name));
        return None;
    };
    let root = reader.parse(Source::new(source.name, text));
    for left in unresolved.into_iter().take(MAX_PROBLEMS) {
        let cause = format!("{} was not filled in", quote(&left.placeholder));
        reader.warn(left.span, cause, left.suggestion);
    }
    root.filter(|root| matches!(root.body, Body::Null) || document::check_top(reader, root))
}

/// The files that `root` includes, or `None` if one cannot be read. `folder` holds `root`'s file.
pub fn includes(
    reader: &mut Reader,
    root: &Node,
    folder: &Path,
    values: &Substitutions,
) -> Option<Vec<Document>> {
    let entries = reader.list(root, "includes");
    if let Some(extra) = entries.get(MAX_INCLUDES) {
        reader.error(extra.span, "too many includes", format!("the limit is {MAX_INCLUDES}"));
        return None;
    }
    let read: Vec<_> = entries.iter().map(|entry| include(reader, entry, folder, values)).collect();
    read.into_iter().collect()
}

fn include(
    reader: &mut Reader,
    entry: &Node,
    folder: &Path,
    values: &Substitutions,
) -> Option<Document> {
    reader.object(entry, "an include", &["file", "resource", "override"]).then_some(())?;
    let [resource, overrides] = ["resource", "override"]
        .map(|key| entry.get(key).and_then(|flag| reader.flag(flag, &quote(key))) == Some(true));
    let file = reader.required(entry, "an include", "file")?;
    let name = reader.text(file, "`file`")?;
    // Flux looks in the jar for a resource, and in the current folder for any other file.
    let (first, name) = match name.trim_start_matches('/') {
        name if resource => (folder.join(RESOURCES).join(name), name),
        _ => (PathBuf::from(name), name),
    };
    let Some(path) = [first, folder.join(name)].into_iter().find(|path| path.is_file()) else {
        let place = if resource { "`resources/`" } else { "the current folder" };
        let suggestion = format!("it is looked for in {place}, then beside the topology file");
        reader.error(file.span, format!("cannot find included file {}", quote(name)), suggestion);
        return None;
    };
    let source = Source::read(&path).map_err(|fault| reader.add(*fault)).ok()?;
    let root = open(reader, source, values)?;
    if let Some(nested) = root.get("includes") {
        let cause = "the includes of an included file are ignored, as in Flux";
        reader.warn(nested.span, cause, "list them in the topology file");
    }
    Some(Document { root, overrides })
}

/// The folder that `named` gives or else `resources/`, if that exists, both from `folder`.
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
