//! Builds a spec from a topology file and the files that it includes.

use super::classes::Classes;
use super::reader::{Reader, items};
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
/// `None` if there are too many components or errors to go on. The config that Java components ask
/// for is added to the overrides of `options`.
pub fn read(
    reader: &mut Reader,
    documents: &[Document],
    options: &mut Options,
    catalog: &dyn Catalog,
    code_folder: Option<&std::path::Path>,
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
    let mut classes = options.jars.is_some().then(Classes::default);
    read_objects(reader, documents, classes.as_mut())?;
    for Declaration { list, node, .. } in declarations(reader, documents, &["spouts", "bolts"])? {
        let role = if list == "spouts" { Role::Spout } else { Role::Bolt };
        if classes.is_some() && role == Role::Bolt && is_left_out(reader, documents, node) {
            continue;
        }
        let index = spec.components.len();
        let path = Path::component(index);
        let component = component::read(reader, classes.as_mut(), node, role, &path);
        let Some(mut component) = component else { continue };
        if component.builtin.is_some()
            && let Err(problem) = catalog
                .ask_code(&mut component, &path, code_folder, !spec.setup.is_empty())
                .and_then(|()| catalog.complete(&mut component, &path))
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
            stream::read(reader, classes.as_mut(), node, &mut spec);
        }
    }
    if let Some((classes, jars)) = classes.zip(options.jars.as_deref()) {
        let mut configured = TopologySpec { config: spec.config.clone(), ..<_>::default() };
        options.apply(&mut configured);
        let added = classes.build(reader, jars, &mut spec, configured.config);
        options.overrides.extend(added);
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

/// Reads the Java objects that are not spouts, bolts or groupings, or refuses them for want of a jar.
fn read_objects(
    reader: &mut Reader,
    documents: &[Document],
    classes: Option<&mut Classes>,
) -> Option<()> {
    let named = declarations(reader, documents, &["components"])?;
    let hooks = declarations(reader, documents, &["workerHooks"])?;
    let source = setting(documents, "topologySource");
    let Some(classes) = classes else {
        let objects = named.iter().chain(&hooks).map(|it| it.node).chain(source);
        objects.for_each(|node| flux::refuse(reader, node));
        reader.is_partial |= source.is_some();
        return Some(());
    };
    for Declaration { node, .. } in named {
        classes.read_named(reader, node);
    }
    for Declaration { node, .. } in hooks {
        classes.read_worker_hook(reader, node);
    }
    let Some(source) = source else { return Some(()) };
    let is_written = |key: &&str| {
        documents.iter().any(|it| it.root.get(key).is_some_and(|list| !items(list).is_empty()))
    };
    match ["spouts", "bolts", "streams"].into_iter().find(is_written) {
        Some(key) => {
            let cause =
                format!("a `topologySource` gives the whole topology, and there are `{key}`");
            reader.error(source.span, cause, "remove one of the two");
            reader.is_partial = true;
        }
        None => classes.read_source(reader, source),
    }
    Some(())
}

/// Whether the bolt has a class and no stream leads to it. Flux leaves such a bolt out.
fn is_left_out(reader: &mut Reader, documents: &[Document], bolt: &Node) -> bool {
    let Some(id) = bolt.get("id").and_then(Node::text) else { return false };
    let mut streams = documents.iter().filter_map(|it| it.root.get("streams")).flat_map(items);
    let is_fed = bolt.get("input").is_some()
        || streams.any(|stream| stream.get("to").and_then(Node::text) == Some(id));
    if is_fed || bolt.get("className").is_none() || reader.is_partial {
        return false;
    }
    let cause = format!("no stream leads to bolt {}, so it is left out, as by Flux", quote(id));
    reader.warn(bolt.get("id").unwrap_or(bolt).span, cause, "lead a stream to it, or remove it");
    true
}

struct Declaration<'a> {
    /// The key of the list that it is in.
    list: &'static str,
    node: &'a Node,
    /// The rank of the file that the declaration is in.
    rank: usize,
}

/// Gives every entry of these lists. An id in two files is one entry, and twice in a file it is an
/// error.
fn declarations<'a>(
    reader: &mut Reader,
    documents: &'a [Document],
    lists: &[&'static str],
) -> Option<Vec<Declaration<'a>>> {
    let id = |node: &'a Node| node.get("id").and_then(Node::text);
    let mut all: Vec<Declaration> = Vec::new();
    for (rank, root) in in_reading_order(documents) {
        let mut earlier: Vec<_> = all.iter().map(|it| Some((it.list, id(it.node)?))).collect();
        for &list in lists {
            for node in reader.list(root, list) {
                let own = id(node).map(|id| (list, id));
                match earlier.iter().position(|other| own.is_some() && *other == own) {
                    Some(at) => {
                        earlier[at] = None;
                        if rank < all[at].rank {
                            all[at] = Declaration { list, node, rank };
                        }
                    }
                    None if all.len() < MAX_COMPONENTS => {
                        all.push(Declaration { list, node, rank })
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
