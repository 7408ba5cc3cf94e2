//! Builds a spec from a topology file and the files that it includes.

use super::reader::Reader;
use super::tree::Node;
use super::{Catalog, Options, component, flux, literal, stream};
use crate::problem::{MAX_PROBLEMS, Path, quote, suggest};
use crate::spec::{Guarantee, Role, TopologySpec};
use crate::validate::MAX_COMPONENTS;

const KEYS: [&str; 12] = [
    "name",
    "guarantee",
    "config",
    "spouts",
    "bolts",
    "streams",
    "resources",
    "setup",
    "includes",
    "components",
    "workerHooks",
    "topologySource",
];

/// One file's tree.
pub struct Document {
    pub root: Node,
    /// How many files were read before this one.
    pub position: usize,
}

/// Checks a file's top level, and says whether it can be read further.
pub fn check_top(reader: &mut Reader, root: &Node) -> bool {
    for hook in reader.list(root, "workerHooks") {
        flux::refuse(reader, hook, "use `setup`, or the open and close hooks of a component");
    }
    for object in reader.list(root, "components") {
        flux::refuse(reader, object, "give settings as `with` or `config` of a spout or bolt");
    }
    if let Some(source) = root.get("topologySource") {
        flux::refuse(reader, source, "list its spouts, bolts and streams, or write it in Rust");
    }
    reader.object(root, "the topology file", &KEYS)
}

/// The value of a top-level key in the first of `documents` that has it. They are in order of
/// precedence.
pub fn setting<'a>(documents: &'a [Document], key: &str) -> Option<&'a Node> {
    documents.iter().find_map(|document| document.root.get(key))
}

/// The trees in the order that their files were read, each with its rank. The lowest rank wins.
fn in_reading_order(documents: &[Document]) -> Vec<(usize, &Node)> {
    let mut ranked: Vec<_> = documents.iter().enumerate().collect();
    ranked.sort_by_key(|(_, document)| document.position);
    ranked.into_iter().map(|(rank, document)| (rank, &document.root)).collect()
}

/// Reads the spec, in which a component that could not be read in full has no `builtin`. Returns
/// `None` if there are too many components or errors to go on.
pub fn read(
    reader: &mut Reader,
    documents: &[Document],
    options: &Options,
    catalog: &dyn Catalog,
) -> Option<TopologySpec> {
    let mut spec = TopologySpec::default();
    if let Some(name) = setting(documents, "name") {
        spec.name = reader.text(name, "`name`").unwrap_or("unread").into();
        reader.place(Path::of("name"), name.span);
    }
    if let Some(guarantee) = setting(documents, "guarantee") {
        spec.guarantee = read_guarantee(reader, guarantee).unwrap_or_default();
    }
    if let Some(setup) = setting(documents, "setup") {
        reader.place(Path::of("setup"), setup.span);
        literal::check_whole(reader, setup);
        spec.setup = match setup.text() {
            Some(script) => ["sh", "-c", script].map(String::from).into(),
            None => reader.texts(setup, "a word of `setup`"),
        };
    }
    for document in documents {
        if let Some(config) = document.root.get("config") {
            reader.config(config, &Path::of("config"), &mut spec.config, false);
        }
    }
    for Declaration { role, node, .. } in declarations(reader, documents)? {
        let index = spec.components.len();
        let path = Path::component(index);
        let Some(mut component) = component::read(reader, node, role, &path) else { continue };
        if component.builtin.is_some()
            && let Err(problem) = catalog.complete(&mut component, &path)
        {
            reader.locate(problem);
            component.builtin = None;
        }
        spec.components.push(component);
        if let Some(input) = node.get("input") {
            stream::read_shorthand(reader, input, &mut spec, index, catalog);
        }
    }
    for (_, root) in in_reading_order(documents) {
        for node in reader.list(root, "streams") {
            if reader.errors > MAX_PROBLEMS {
                return None;
            }
            stream::read(reader, node, &mut spec);
        }
    }
    // What a built-in keeps and emits may depend on the guarantee and on its inputs, which in turn
    // depend on that. So a draft is filled in first.
    let mut draft = spec.clone();
    options.apply(&mut draft);
    draft.expand_wildcards(&spec);
    catalog.fill_outputs(&mut draft);
    spec.expand_wildcards(&draft);
    if setting(documents, "guarantee").is_none() {
        spec.guarantee = draft.default_guarantee();
    }
    catalog.fill_outputs(&mut spec).into_iter().for_each(|problem| reader.locate(problem));
    Some(spec)
}

struct Declaration<'a> {
    role: Role,
    node: &'a Node,
    /// The rank of the file that the declaration is in.
    rank: usize,
}

/// Lists every spout and bolt. An id in two files is one component, and twice in a file it is an
/// error.
fn declarations<'a>(
    reader: &mut Reader,
    documents: &'a [Document],
) -> Option<Vec<Declaration<'a>>> {
    let id = |node: &'a Node| node.get("id").and_then(Node::text);
    let mut all: Vec<Declaration> = Vec::new();
    for (rank, root) in in_reading_order(documents) {
        let mut earlier: Vec<_> = all.iter().map(|it| Some((it.role, id(it.node)?))).collect();
        for (role, key) in [(Role::Spout, "spouts"), (Role::Bolt, "bolts")] {
            for node in reader.list(root, key) {
                let own = id(node).map(|id| (role, id));
                match earlier.iter().position(|other| own.is_some() && *other == own) {
                    Some(at) => {
                        earlier[at] = None;
                        if rank < all[at].rank {
                            all[at] = Declaration { role, node, rank };
                        }
                    }
                    None if all.len() < MAX_COMPONENTS => {
                        all.push(Declaration { role, node, rank })
                    }
                    None => {
                        let limit = format!("the limit is {MAX_COMPONENTS}");
                        reader.error(node.span, "the topology has too many components", limit);
                        return None;
                    }
                }
            }
        }
    }
    Some(all)
}

fn read_guarantee(reader: &mut Reader, node: &Node) -> Option<Guarantee> {
    let written = reader.text(node, "`guarantee`")?;
    match written.to_lowercase().replace(['_', ' '], "-").as_str() {
        "at-most-once" => Some(Guarantee::AtMostOnce),
        "at-least-once" => Some(Guarantee::AtLeastOnce),
        "exactly-once" => Some(Guarantee::ExactlyOnce),
        _ => {
            let suggestion = suggest(written, &["at-least-once", "at-most-once", "exactly-once"]);
            reader.error(node.span, format!("unknown guarantee {}", quote(written)), suggestion);
            None
        }
    }
}
