//! A node's flags, and its settings: flags, then their environment twins, then `storm.yaml`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use storm_scheduler::Labels;
use storm_scheduler::limits::MAX_SLOTS_PER_NODE;
use storm_topology::config::Config;
use storm_topology::yaml::{StormYaml, load_storm_yaml};

use crate::Invalid;
use crate::address::{Address, DEFAULT_PORT};

const DEFAULT_SLOTS: usize = 4;
pub const DEFAULT_DATA_DIR: &str = "storm-local";

#[derive(Debug, Default, clap::Args)]
#[group(id = "node")]
#[command(next_help_heading = "Node options")]
pub struct Args {
    /// The node's one address, for REST, Raft and bundles [default: 127.0.0.1:8080]
    #[arg(long, env = "STORM_LISTEN", value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// Where other nodes reach this one [default: the --listen address]
    #[arg(long, env = "STORM_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// Any nodes of the cluster to join. Without it, an empty data folder founds a cluster
    #[arg(long, env = "STORM_JOIN", value_name = "HOST:PORT", value_delimiter = ',')]
    join: Vec<Address>,
    /// If no --join address has a cluster, found one when this many fresh nodes have met
    #[arg(long, env = "STORM_BOOTSTRAP_EXPECT", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    bootstrap_expect: Option<u16>,
    /// Where the node keeps its identity, state, bundles and logs [default: storm-local]
    #[arg(long, env = "STORM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many workers the node can run [default: 4]
    #[arg(long, env = "STORM_SLOTS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=MAX_SLOTS_PER_NODE as i64))]
    slots: Option<u16>,
    /// The ports that workers may listen on [default: free ones of 20000-29999]
    #[arg(long, env = "STORM_WORKER_PORTS", value_name = "A-B", value_parser = parse_ports)]
    worker_ports: Option<(u16, u16)>,
    /// A label for a component's `placement` to match
    #[arg(long, env = "STORM_LABEL", value_name = "K=V", value_delimiter = ',')]
    #[arg(value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// A storm.yaml: node settings that no flag gives, and defaults for topologies submitted here
    #[arg(long, env = "STORM_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Holds a file for each `${secret:NAME}` [default: `secrets` in the data folder]
    #[arg(long, env = "STORM_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) security: crate::security::Args,
}

#[derive(Debug, PartialEq)]
pub struct Options {
    pub listen: Address,
    /// A port of 0 stands for the one that the node listens on.
    pub advertise: Address,
    pub join: Vec<Address>,
    pub founding: Founding,
    pub data_dir: PathBuf,
    pub secrets_dir: PathBuf,
    pub slots: usize,
    pub worker_ports: Option<BTreeSet<u16>>,
    pub labels: Labels,
    /// These are laid under the config of each topology that is submitted to this node.
    pub defaults: Config,
    /// How long a DRPC request may wait for its result.
    pub drpc_timeout: Duration,
}

/// When a node that finds no cluster at its `--join` addresses founds one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Founding {
    Never,
    /// It founds one once this many fresh nodes have met.
    With(usize),
    /// It does so only if one of the addresses is its own, since all nodes share one `storm.yaml`.
    AsSeed(usize),
}

impl Args {
    pub fn resolve(self) -> Result<Options, Invalid> {
        let file = self.config.as_deref().map(load_storm_yaml).transpose();
        let file = file.map_err(|report| Invalid(report.to_string()))?.unwrap_or_default();
        let warnings = file.report.without_notes();
        if !warnings.is_empty() {
            tracing::warn!("{warnings}");
        }
        self.over(file).map_err(Invalid)
    }

    fn over(self, file: StormYaml) -> Result<Options, String> {
        let host = |key: &str, text: &str, port| {
            Address::with_default_port(text, port).map_err(|cause| format!("`{key}`: {cause}"))
        };
        let shared_port = file.ui_port.or(self.listen.as_ref().map(|listen| listen.port));
        let shared_port = shared_port.unwrap_or(DEFAULT_PORT);
        let listen = match self.listen {
            Some(listen) => listen,
            None => host("ui.host", file.ui_host.as_deref().unwrap_or("127.0.0.1"), shared_port)?,
        };
        let advertise = match (self.advertise, &file.local_hostname) {
            (Some(advertise), _) => advertise,
            (None, Some(name)) => host("storm.local.hostname", name, 0)?,
            (None, None) => Address { port: 0, ..listen.clone() },
        };

        let mut founding =
            self.bootstrap_expect.map_or(Founding::Never, |n| Founding::With(n.into()));
        let mut join = self.join;
        if join.is_empty() && !file.nimbus_seeds.is_empty() {
            let seeds = file.nimbus_seeds.iter().map(|it| host("nimbus.seeds", it, shared_port));
            join = seeds.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect();
            founding = Founding::AsSeed(self.bootstrap_expect.map_or(join.len(), usize::from));
        }
        if join.is_empty() && self.bootstrap_expect.is_some_and(|count| count > 1) {
            return Err(
                "--bootstrap-expect needs --join, with the founding nodes' addresses".into()
            );
        }

        let listed = file.slots_ports.map(BTreeSet::from_iter);
        let slots = self.slots.map(usize::from).or(listed.as_ref().map(BTreeSet::len));
        let worker_ports = match self.worker_ports {
            Some((first, last)) => Some((first..=last).collect()),
            // More slots than the file lists ports for, asked for by a flag, get free ports.
            None => listed.filter(|ports| Some(ports.len()) >= slots),
        };
        let room = worker_ports.as_ref().map_or(usize::MAX, BTreeSet::len);
        let slots = slots.unwrap_or(DEFAULT_SLOTS.min(room));
        if slots > room {
            return Err(format!("{slots} slots need as many ports, and --worker-ports has {room}"));
        }

        let mut labels = Labels::new();
        for (key, value) in self.label {
            if labels.insert(key.clone(), value.clone()).is_some_and(|old| old != value) {
                return Err(format!("--label gives `{key}` two values"));
            }
        }
        let data_dir = self.data_dir.or(file.local_dir).unwrap_or(DEFAULT_DATA_DIR.into());
        let mut defaults = file.config;
        crate::security::drop_daemon_secrets(&mut defaults);
        Ok(Options {
            listen,
            advertise,
            join,
            founding,
            secrets_dir: self.secrets_dir.unwrap_or_else(|| data_dir.join("secrets")),
            data_dir,
            slots,
            worker_ports,
            labels,
            defaults,
            drpc_timeout: (file.drpc_timeout_secs)
                .map_or(super::drpc::DEFAULT_TIMEOUT, |secs| Duration::from_secs(secs.into())),
        })
    }
}

fn parse_ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok((first, last)),
        _ => Err("expected a range of ports, such as 6700-6703"),
    }
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        Some((key, value)) if !key.is_empty() && !text.contains(char::is_control) => {
            Ok((key.into(), value.into()))
        }
        _ => Err("expected KEY=VALUE, such as disk=ssd"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file() -> StormYaml {
        StormYaml {
            ui_port: Some(9000),
            local_dir: Some("/var/storm".into()),
            local_hostname: Some("Node-1".into()),
            slots_ports: Some(vec![6700, 6710]),
            nimbus_seeds: vec!["a".into(), "::1".into(), "c:1".into()],
            ..StormYaml::default()
        }
    }

    #[test]
    fn the_file_fills_in_what_no_flag_gives() {
        let options = Args::default().over(file()).unwrap();
        assert_eq!(options.listen.to_string(), "127.0.0.1:9000");
        assert_eq!(options.advertise.host, "node-1");
        let join: Vec<_> = options.join.iter().map(Address::to_string).collect();
        assert_eq!(join, ["[::1]:9000", "a:9000", "c:1"]);
        assert_eq!(options.founding, Founding::AsSeed(3));
        assert_eq!((options.slots, options.worker_ports), (2, Some([6700, 6710].into())));
        assert_eq!(options.data_dir, PathBuf::from("/var/storm"));
    }

    #[test]
    fn flags_win_over_the_file() {
        let args = Args {
            listen: "localhost:1".parse().ok(),
            join: vec!["http://b:2/".parse().unwrap()],
            slots: Some(8),
            data_dir: Some("here".into()),
            ..Args::default()
        };
        let options = args.over(file()).unwrap();
        assert_eq!(options.listen.to_string(), "localhost:1");
        assert_eq!(
            (options.join[0].to_string(), options.founding),
            ("b:2".into(), Founding::Never)
        );
        assert_eq!((options.slots, options.worker_ports), (8, None));
        assert_eq!(options.data_dir, PathBuf::from("here"));
    }
}
