//! Tries the connection of each built-in that has one, from this machine and with its secrets.

use std::path::Path as FilePath;

use serde::Serialize;
use storm_connectors::kind::Identity;
use storm_topology::problem::Path;
use storm_topology::secrets::Secrets;
use storm_topology::spec::{ComponentSpec, TopologySpec};

use super::{kinds, outputs};

#[derive(Debug, Serialize)]
pub struct Connection {
    pub component: String,
    pub ok: bool,
    /// What the check found, or what is wrong. The message shows no secret.
    pub message: String,
}

pub fn connect(spec: &TopologySpec, resources: &FilePath) -> Vec<Connection> {
    let tried = spec.components.iter().filter(|it| it.builtin.is_some()).filter_map(|component| {
        let mut secrets = Secrets::from_env();
        let outcome = try_one(spec, component, resources, &mut secrets).transpose()?;
        let ok = outcome.is_ok();
        let message = outcome.unwrap_or_else(|why| why);
        let mut redactor = secrets.redactor();
        redactor.add_spec(spec);
        let message = redactor.redact(&message);
        Some(Connection { component: component.id.clone(), ok, message })
    });
    tried.collect()
}

fn try_one(
    spec: &TopologySpec,
    component: &ComponentSpec,
    resources: &FilePath,
    secrets: &mut Secrets,
) -> Result<Option<String>, String> {
    let mut alone = TopologySpec { components: vec![component.clone()], ..TopologySpec::default() };
    secrets.fill(&mut alone, &|_| true)?;
    let kind = kinds::read(&alone.components[0], &Path::default()).map_err(|it| it.cause)?;
    let inputs = outputs::inputs(spec, component).unwrap_or_default();
    let found = kind.connect(&outputs::place(component, &inputs), resources).transpose()?;
    let identity = Identity {
        topology: &spec.name,
        component: &component.id,
        tasks: component.tasks.unwrap_or(component.parallelism),
        guarantee: spec.guarantee,
    };
    kind.check_grants(&identity, resources).map(|()| found)
}
