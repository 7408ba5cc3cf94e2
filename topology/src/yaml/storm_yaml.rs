//! `storm.yaml`: defaults for every topology's config, and Storm's few settings for a node.

use std::path::{Path as FilePath, PathBuf};

use super::fill;
use super::reader::{Reader, items};
use super::report::Report;
use super::source::Source;
use super::substitute::{Usage, Values};
use super::tree::{Node, Typing};
use crate::config::{Config, keys};
use crate::problem::{Path, Problems, nearest, quote};

const SLOTS_PORTS: &str = "supervisor.slots.ports";
const UI_HOST: &str = "ui.host";
const UI_PORT: &str = "ui.port";
const LOCAL_DIR: &str = "storm.local.dir";
const LOCAL_HOSTNAME: &str = "storm.local.hostname";
const NIMBUS_SEEDS: &str = "nimbus.seeds";
const DRPC_TIMEOUT: &str = "drpc.request.timeout.secs";
const NODE_KEYS: [&str; 7] =
    [SLOTS_PORTS, UI_HOST, UI_PORT, LOCAL_DIR, LOCAL_HOSTNAME, NIMBUS_SEEDS, DRPC_TIMEOUT];

/// The prefixes of the keys of Storm's daemons.
const DAEMONS: [&str; 8] =
    ["storm.", "nimbus.", "supervisor.", "worker.", "ui.", "logviewer.", "drpc.", "pacemaker."];

#[derive(Debug, Clone, Default)]
pub struct StormYaml {
    /// Every key of the file.
    pub config: Config,
    pub slots_ports: Option<Vec<u16>>,
    pub ui_host: Option<String>,
    pub ui_port: Option<u16>,
    pub local_dir: Option<PathBuf>,
    pub local_hostname: Option<String>,
    pub nimbus_seeds: Vec<String>,
    pub drpc_timeout_secs: Option<u32>,
    /// The warnings and notes about the file.
    pub report: Report,
}

pub fn load_storm_yaml(path: &FilePath) -> Result<StormYaml, Report> {
    let mut reader = Reader::default();
    let root = reader.parse(Source::read(path).map_err(|syntax_error| *syntax_error)?);
    let values =
        Values::Unavailable("storm.yaml has no placeholders: write the value in its place");
    let root = root.and_then(|root| fill::tree(&mut reader, root, values, &usage));
    let root = root.filter(|root| root.is_null() || reader.map(root, "storm.yaml"));
    let read = root.map(|root| read(&mut reader, &root)).unwrap_or_default();
    let report = reader.finish();
    if report.has_errors() { Err(report) } else { Ok(StormYaml { report, ..read }) }
}

fn usage(trail: &[&str]) -> Usage {
    let key = trail.first().copied().unwrap_or_default();
    let is_read = NODE_KEYS.contains(&key) || keys::is_known(key);
    if is_for_daemons(key) && !is_read { Usage::Unused } else { fill::usage_of_config(key) }
}

fn is_for_daemons(key: &str) -> bool {
    DAEMONS.iter().any(|start| key.starts_with(start))
}

fn read(reader: &mut Reader, root: &Node) -> StormYaml {
    let mut config = Config::new();
    if !root.entries().is_empty() {
        reader.config(root, &Path::default(), &mut config, true);
    }
    let mut problems = Problems::default();
    // These are the defaults of Java topologies too.
    keys::check(&config, &Path::default(), None, true, &mut problems);
    problems.into_iter().for_each(|problem| reader.locate(problem));
    for entry in root.entries().iter().filter(|entry| !NODE_KEYS.contains(&entry.key.as_str())) {
        let key = entry.key.as_str();
        let inner = entry.value.entries().first().map(|inner| format!("{key}.{}", inner.key));
        let dotted = inner.as_deref().unwrap_or(key);
        if let Some(near) = nearest(dotted, NODE_KEYS) {
            let cause = format!("config key {} means nothing to storm-node", quote(key));
            reader.warn(entry.key_span, cause, format!("did you mean `{near}`?"));
        } else if is_for_daemons(dotted) && keys::why_ignored(key).is_none() && !keys::is_known(key)
        {
            let cause = format!("config key {} is ignored: it is for Storm's daemons", quote(key));
            reader.note(entry.key_span, cause, "components still see it; it can be removed");
        }
    }
    let [ui_host, local_dir, local_hostname] = [UI_HOST, LOCAL_DIR, LOCAL_HOSTNAME]
        .map(|key| root.get(key).and_then(|node| reader.text(node, &quote(key))).map(String::from));
    let seeds = root.get(NIMBUS_SEEDS).map(|seeds| reader.texts(seeds, "a seed"));
    StormYaml {
        config,
        slots_ports: root.get(SLOTS_PORTS).map(|ports| read_ports(reader, ports)),
        ui_host,
        ui_port: root.get(UI_PORT).and_then(|port| read_port(reader, port, UI_PORT)),
        local_dir: local_dir.map(PathBuf::from),
        local_hostname,
        nimbus_seeds: seeds.unwrap_or_default(),
        drpc_timeout_secs: root.get(DRPC_TIMEOUT).and_then(|secs| read_timeout(reader, secs)),
        report: Report::default(),
    }
}

fn read_ports(reader: &mut Reader, list: &Node) -> Vec<u16> {
    let mut ports = std::collections::BTreeSet::new();
    for item in items(list) {
        if let Some(port) = read_port(reader, item, SLOTS_PORTS).filter(|port| !ports.insert(*port))
        {
            reader.error(
                item.span,
                format!("port {port} is listed twice"),
                "give each slot its own",
            );
        }
    }
    ports.into_iter().collect()
}

fn read_timeout(reader: &mut Reader, node: &Node) -> Option<u32> {
    let number = keys::whole(&node.to_json(Typing::Storm));
    let secs = number.and_then(|number| u32::try_from(number).ok()).filter(|secs| *secs > 0);
    if secs.is_none() {
        reader.wrong_type(node, &quote(DRPC_TIMEOUT), "a number of seconds", "write it in digits");
    }
    secs
}

fn read_port(reader: &mut Reader, node: &Node, key: &str) -> Option<u16> {
    let number = keys::whole(&node.to_json(Typing::Storm));
    let port = number.and_then(|number| u16::try_from(number).ok()).filter(|port| *port > 0);
    if port.is_none() {
        reader.wrong_type(node, &quote(key), "a port from 1 to 65535", "write it in digits");
    }
    port
}
