//! Reads what joins components: an entry of `streams`, or a bolt's `input`.

use super::classes::Classes;
use super::reader::{Reader, items};
use super::tree::Node;
use super::{Catalog, flux};
use crate::problem::{Path, quote, suggest};
use crate::spec::{
    DEFAULT_STREAM, ERRORS_STREAM, EVERY_COMPONENT, Grouping, Input, LATE_STREAM, TopologySpec,
};

/// The component from which Storm's ticks come, and their stream.
const SYSTEM: &str = "__system";
const TICK_STREAM: &str = "__tick";

const TYPES: [&str; 9] = [
    "SHUFFLE",
    "FIELDS",
    "ALL",
    "GLOBAL",
    "DIRECT",
    "LOCAL_OR_SHUFFLE",
    "NONE",
    "PARTIAL_KEY",
    "CUSTOM",
];

/// Subscribes the component at `index` to each one that `node` names, as suits its kind.
pub fn read_shorthand(
    reader: &mut Reader,
    node: &Node,
    spec: &mut TopologySpec,
    index: usize,
    catalog: &dyn Catalog,
) {
    let bolt = &mut spec.components[index];
    for item in items(node) {
        let Some((component, stream)) = read_source(reader, item) else { continue };
        let path = Path::component(index).key("inputs").index(bolt.inputs.len());
        reader.place(path, item.get("from").unwrap_or(item).span);
        let grouping = match catalog.key_of(bolt, component).or_else(|| bolt.keyed_by.clone()) {
            Some(key) if key.is_empty() => Grouping::Global,
            Some(key) => Grouping::Fields(key),
            None => Grouping::Shuffle,
        };
        bolt.inputs.push(Input { component: component.into(), stream: stream.into(), grouping });
    }
}

/// The component and the stream that one item of `input` names.
fn read_source<'a>(reader: &mut Reader, item: &'a Node) -> Option<(&'a str, &'a str)> {
    let what = "`input`";
    let Some(from) = item.get("from") else {
        return Some(match reader.text(item, what)? {
            stream @ (ERRORS_STREAM | LATE_STREAM) => (EVERY_COMPONENT, stream),
            component => (component, DEFAULT_STREAM),
        });
    };
    reader.object(item, what, &["from", "streamId"]);
    let stream = match item.get("streamId") {
        Some(stream) => reader.text(stream, "`streamId`")?,
        None => DEFAULT_STREAM,
    };
    Some((reader.text(from, "`from`")?, stream))
}

pub fn read(
    reader: &mut Reader,
    classes: Option<&mut Classes>,
    node: &Node,
    spec: &mut TopologySpec,
) -> Option<()> {
    let what = "a stream";
    reader.object(node, what, &["from", "to", "grouping", "name"]).then_some(())?;
    let [from, to, details] =
        ["from", "to", "grouping"].map(|key| reader.required(node, what, key));
    let from = from?;
    let to = to?;
    let source = reader.text(from, "`from`")?;
    let target = reader.text(to, "`to`")?;
    let Some(index) = spec.components.iter().position(|component| component.id == target) else {
        let ids: Vec<_> = spec.components.iter().map(|component| &component.id).collect();
        let cause = format!("a stream leads to unknown component {}", quote(target));
        if !reader.is_partial {
            reader.error(to.span, cause, suggest(target, &ids));
        }
        return None;
    };
    let grouping = details.and_then(|details| read_grouping(reader, details));
    let stream = details.and_then(|details| details.get("streamId"));
    let mut input = Input {
        component: source.into(),
        stream: stream
            .and_then(|id| reader.text(id, "`streamId`"))
            .unwrap_or(DEFAULT_STREAM)
            .into(),
        // A wrong grouping has been reported, and GLOBAL in its place causes no further errors.
        grouping: grouping.unwrap_or(Grouping::Global),
    };
    if let Some(class) = details.and_then(|details| details.get("customClass"))
        && input.grouping == Grouping::Custom
    {
        match classes {
            // An unknown source is reported by validation.
            Some(classes)
                if classes.has(target)
                    && (classes.has(source) || spec.component(source).is_none()) =>
            {
                classes.read_grouping(reader, class, target, &input);
            }
            _ => {
                let stand_in = flux::read_custom_grouping(reader, class, classes.is_some());
                input.grouping = stand_in.unwrap_or(Grouping::Global);
            }
        }
    }
    if source == SYSTEM {
        // A bolt gets its ticks with no subscription.
        if input.stream != TICK_STREAM {
            let cause = format!("`{SYSTEM}` has no stream {}", quote(&input.stream));
            reader.error(stream.unwrap_or(from).span, cause, "write `streamId: __tick` for ticks");
        }
        return None;
    }
    let inputs = &mut spec.components[index].inputs;
    // An included file may well repeat a stream, along with the components that it joins.
    if node.span.source > 0 && inputs.contains(&input) {
        return None;
    }
    let path = Path::component(index).key("inputs").index(inputs.len());
    inputs.push(input);
    reader.place(path.clone(), from.span);
    reader.place(path.key("stream"), stream.unwrap_or(from).span);
    let details = details?;
    reader.place(path.key("grouping"), details.get("type").unwrap_or(details).span);
    reader.place_with_children(path.key("grouping").key("fields"), details.get("args")?);
    Some(())
}

fn read_grouping(reader: &mut Reader, node: &Node) -> Option<Grouping> {
    let what = "a grouping";
    let type_node = if node.text().is_some() {
        node
    } else {
        reader.object(node, what, &["type", "args", "streamId", "customClass"]).then_some(())?;
        reader.required(node, what, "type")?
    };
    let written = reader.text(type_node, "`type`")?;
    let bare = |name: &str| name.replace(['_', '-', ' '], "").to_ascii_uppercase();
    let name = TYPES.into_iter().find(|name| bare(name) == bare(written));
    let args = node.get("args");
    let fields = args.map(|args| reader.texts(args, "a field")).unwrap_or_default();
    let grouping = match name {
        Some("FIELDS") => return Some(Grouping::Fields(fields)),
        Some("PARTIAL_KEY") => return Some(Grouping::PartialKey(fields)),
        Some("SHUFFLE") => Grouping::Shuffle,
        Some("ALL") => Grouping::All,
        Some("GLOBAL") => Grouping::Global,
        Some("DIRECT") => Grouping::Direct,
        Some("LOCAL_OR_SHUFFLE") => Grouping::LocalOrShuffle,
        Some("NONE") => Grouping::None,
        Some("CUSTOM") => {
            reader.required(node, "a CUSTOM grouping", "customClass")?;
            Grouping::Custom
        }
        _ => {
            let cause = format!("unknown grouping type {}", quote(written));
            reader.error(type_node.span, cause, suggest(written, &TYPES));
            return None;
        }
    };
    if let Some(args) = args.filter(|_| !fields.is_empty()) {
        let cause = format!("a {} grouping ignores `args`", name.unwrap_or_default());
        reader.warn(args.span, cause, "use FIELDS to route by them, or remove them");
    }
    Some(grouping)
}
