//! What each built-in keeps, and what it emits, which may follow from what its inputs emit.

use storm_connectors::kind::{Emits, Input, Place};
use storm_topology::cycles::Cycles;
use storm_topology::problem::{Path, Problem, list, quote};
use storm_topology::spec::{ComponentSpec, DEFAULT_STREAM, Guarantee, Role, TopologySpec};
use storm_topology::validate::{MAX_FIELDS, MAX_STREAMS};

use super::kinds;

/// Fills in outputs, upstream first. A component whose outputs cannot be known loses its kind, so
/// that it causes no errors downstream; if that is its inputs' fault, validation reports them.
pub fn fill(spec: &mut TopologySpec) -> Vec<Problem> {
    let cycles = Cycles::of(spec);
    let mut problems = Vec::new();
    let mut waiting: Vec<usize> = (0..spec.components.len()).collect();
    let mut fed_back = Vec::new();
    while !waiting.is_empty() {
        let waits = |id: &String| waiting.iter().any(|&at| spec.components[at].id == *id);
        let is_ready = |&at: &usize| {
            let bolt = &spec.components[at];
            let mut sources = bolt.inputs.iter().take(MAX_STREAMS).map(|it| &it.component);
            !sources.any(|source| waits(source) && !cycles.is_feedback(source, &bolt.id))
        };
        let index = waiting.remove(waiting.iter().position(is_ready).unwrap_or(0));
        let mut forward = spec.components[index].clone();
        forward.inputs.retain(|input| !cycles.is_feedback(&input.component, &forward.id));
        if forward.inputs.len() < spec.components[index].inputs.len() {
            fed_back.push(index);
        }
        problems.extend(fill_at(spec, index, inputs(spec, &forward)));
    }
    // The fields that come back are known only now, and must suit the bolt as those of any input.
    for index in fed_back {
        problems.extend(fill_at(spec, index, inputs(spec, &spec.components[index])));
    }
    problems
}

fn fill_at(spec: &mut TopologySpec, index: usize, inputs: Option<Vec<Input>>) -> Option<Problem> {
    let mut component = spec.components[index].clone();
    let inputs = inputs.filter(|_| component.builtin.is_some());
    let filled = inputs.map(|it| fill_one(spec, &mut component, &it, &Path::component(index)));
    if filled != Some(Ok(())) {
        component.builtin = None;
    }
    spec.components[index] = component;
    filled?.err()
}

/// The fields of each of a bolt's inputs, or `None` if those of one input are not known.
pub fn inputs(spec: &TopologySpec, bolt: &ComponentSpec) -> Option<Vec<Input>> {
    let known = bolt.inputs.iter().take(MAX_STREAMS).map(|input| {
        let source = spec.component(&input.component).filter(|it| it.builtin.is_some())?;
        let fields = source.fields(&input.stream).filter(|fields| fields.len() <= MAX_FIELDS)?;
        Some(Input { component: input.component.clone(), fields })
    });
    known.collect()
}

pub fn place<'a>(of: &'a ComponentSpec, inputs: &'a [Input]) -> Place<'a> {
    Place { inputs, outputs: of.outputs.get(DEFAULT_STREAM).map(Vec::as_slice) }
}

/// Fills in what a component keeps, and checks that a spout can rewind where it has to.
fn fill_keeps(
    spec: &TopologySpec,
    component: &mut ComponentSpec,
    path: &Path,
) -> Result<(), Problem> {
    let kind = kinds::read(component, path)?;
    super::build::describe_state(component, spec.guarantee, path)?;
    component.overwrites = kind.overwrites().map(|(how, _)| how);
    if let (Guarantee::ExactlyOnce, Role::Spout, Err(why)) =
        (spec.guarantee, component.role, kind.rewinds())
    {
        // Validation would otherwise report this again, without the reason.
        component.keeps.entries = true;
        let id = quote(&component.id);
        let cause =
            format!("`exactly-once` needs spouts that can rewind, and spout {id} cannot: {why}");
        return Err(Problem::error(path.clone(), cause, "use `at-least-once`, or another spout"));
    }
    Ok(())
}

fn fill_one(
    spec: &TopologySpec,
    component: &mut ComponentSpec,
    inputs: &[Input],
    path: &Path,
) -> Result<(), Problem> {
    fill_keeps(spec, component, path)?;
    super::flux::group_by_word(component, inputs);
    let emits = kinds::read(component, path)?.emits(&place(component, inputs));
    let emits = emits.map_err(|fault| kinds::problem(fault, component, path))?;
    let id = quote(&component.id);
    let declared = &mut component.outputs;
    let refuse = |cause, suggestion| Err(Problem::error(path.key("outputs"), cause, suggestion));
    let (fields, others) = match emits {
        Emits::Declared => return Ok(()),
        Emits::Nothing if declared.values().all(Vec::is_empty) => {
            declared.clear();
            return Ok(());
        }
        Emits::Nothing => {
            return refuse(format!("{id} is a sink, and emits nothing"), "remove `outputs`");
        }
        Emits::Exactly(fields) => {
            declared.remove(DEFAULT_STREAM);
            (fields, Vec::new())
        }
        Emits::Fields(fields) => (fields, Vec::new()),
        Emits::Streams(fields, others) => (fields, others),
    };
    let streams: Vec<_> = [(DEFAULT_STREAM, fields)].into_iter().chain(others).collect();
    for (stream, fields) in &streams {
        let named = declared.entry((*stream).into()).or_insert_with(|| fields.clone());
        let moved = named.iter().zip(fields).find(|(new, old)| new != old && fields.contains(new));
        if let Some((new, old)) = moved.filter(|_| named.len() == fields.len()) {
            let new = quote(new);
            let old = quote(old);
            let order = list(fields);
            let cause = format!("{id} emits {order}, so `outputs` would rename {old} to {new}");
            return refuse(cause, "list them in that order, or remove `outputs`");
        }
        if named.len() != fields.len() || declared.len() > streams.len() {
            let cause = format!("{id} emits just {}, on its {stream} stream", list(fields));
            return refuse(cause, "let `outputs` give one name for each, or remove it");
        }
    }
    Ok(())
}
