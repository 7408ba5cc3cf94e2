//! `submit`: packs a topology into a bundle, and hands it to the cluster.

use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::ArgPredicate;
use storm_web::api::Submitted;

use super::client::{Client, ClientArgs, Route};
use super::output::{self, Format};
use super::{savepoint, topology};
use crate::Invalid;
use crate::bundle::{self, MAX_BUNDLE_BYTES, Manifest, Staged};
use crate::node::COPIES_UNCONFIRMED;

#[derive(clap::Args)]
#[group(id = "submit")]
#[command(mut_args = spare_topology_of_savepoint)]
pub struct Args {
    #[command(flatten)]
    topology: topology::Args,
    /// Start from this savepoint: with its state and, unless TOPOLOGY is given, with its code
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Start the workers, but not the spouts until `activate`
    #[arg(short, long)]
    inactive: bool,
    #[command(flatten)]
    state: StateArgs,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

/// Stands for TOPOLOGY where a savepoint brings its own.
const NO_TOPOLOGY: &str = "\0";

/// Lets `--from` do without TOPOLOGY, and so without the flags that say how to load one.
fn spare_topology_of_savepoint(arg: clap::Arg) -> clap::Arg {
    match arg.get_id().as_str() {
        "topology" => arg.required(false).required_unless_present("from").default_value_if(
            "from",
            ArgPredicate::IsPresent,
            NO_TOPOLOGY,
        ),
        "config" | "resources" | "filter" | "jar" | "args" => arg.requires("topology"),
        _ => arg,
    }
}

/// What a submit does with the state of a killed topology.
#[derive(Default, clap::Args)]
pub struct StateArgs {
    /// Start from the last checkpoint of the killed topology of the same name
    #[arg(long)]
    resume: bool,
    /// Start empty, and delete that checkpoint, even if it holds records that will not come again
    #[arg(long)]
    pub fresh: bool,
    /// Resume without the state of this component. Repeats
    #[arg(long, value_name = "ID")]
    pub drop_state: Vec<String>,
    /// With --resume: keep all state, but start with no watermark
    #[arg(long, requires = "resume")]
    pub reset_watermarks: bool,
}

impl StateArgs {
    pub fn check(&self) -> Result<(), Invalid> {
        match self.fresh && (self.resume || !self.drop_state.is_empty()) {
            true => Err(Invalid("--fresh excludes --resume and --drop-state".into())),
            false => Ok(()),
        }
    }
}

pub fn submit(args: Args) -> anyhow::Result<()> {
    args.state.check()?;
    let submitted = match &args.from {
        Some(_) if args.state.fresh => return Err(Invalid("--fresh excludes --from".into()).into()),
        Some(file) => {
            let has_code = args.topology.topology != Path::new(NO_TOPOLOGY);
            let code = has_code.then(|| pack(&args.topology)).transpose()?;
            let route = route(!args.inactive, &args.state);
            savepoint::submit(&args.cluster.client()?, route, file, code, &args.topology)?
        }
        None => {
            let (_, file) = pack(&args.topology)?;
            send(&args.cluster.client()?, file, !args.inactive, &args.state)?
        }
    };
    if args.format.json {
        return output::json(&submitted);
    }
    announce(&submitted);
    output::print(&submitted.topology_id)
}

pub fn send(
    client: &Client,
    bundle: std::fs::File,
    is_active: bool,
    state: &StateArgs,
) -> anyhow::Result<Submitted> {
    client.upload(route(is_active, state), bundle)
}

pub fn with_owner(route: Route) -> Route {
    match std::env::var("USER") {
        Ok(user) => route.with("owner", &user),
        Err(_) => route,
    }
}

fn route(is_active: bool, state: &StateArgs) -> Route {
    let mut route = with_owner(Route::new(["topology"]));
    let switches = [
        ("inactive", !is_active),
        ("resume", state.resume),
        ("fresh", state.fresh),
        ("resetWatermarks", state.reset_watermarks),
    ];
    for (name, _) in switches.into_iter().filter(|(_, is_on)| *is_on) {
        route = route.with(name, "true");
    }
    for id in &state.drop_state {
        route = route.with("dropState", id);
    }
    route
}

/// Prints the one warning of a node's that loading the topology has not printed already.
pub fn warn_of_copies(warnings: &[String]) {
    if warnings.iter().any(|warning| warning == COPIES_UNCONFIRMED) {
        output::note(&format!("warning: {COPIES_UNCONFIRMED}"));
    }
}

pub fn announce(submitted: &Submitted) {
    warn_of_copies(&submitted.warnings);
    submitted.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
    let name = &submitted.name;
    output::note(&format!("submitted {name}: see `storm-node status {name}`"));
}

/// The topology's name, and its bundle.
pub fn pack(args: &topology::Args) -> anyhow::Result<(String, std::fs::File)> {
    let loaded = topology::load(args)?;
    if let Some(problem) = loaded.unshipped_files(args).first() {
        return Err(Invalid(format!("{}: {}", problem.cause, problem.suggestion)).into());
    }
    let staged = loaded.stage()?.or(loaded.modules.stage()?);
    let topology::Topology { spec, resources, program, .. } = loaded;
    if let (Some(staged), Some(own)) = (&staged, &resources) {
        staged.add_resources(own)?;
    }
    let resources = staged.as_ref().map(Staged::resources).or(resources);
    let (code, manifest) = match staged.as_ref().filter(|_| spec.has_java()) {
        Some(staged) => (Some(staged.java()), Manifest::for_java(spec, &staged.java())?),
        None => (program.is_some().then(|| args.topology.clone()), Manifest::new(spec, program)),
    };
    let file = pack_file(&manifest, code.as_deref(), resources.as_deref())?;
    Ok((manifest.spec.name, file))
}

/// Packs a bundle into a temporary file, ready to be read. `code` is the program or the Java folder.
pub fn pack_file(
    manifest: &Manifest,
    code: Option<&Path>,
    resources: Option<&Path>,
) -> anyhow::Result<std::fs::File> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    bundle::pack(manifest, code, resources, &mut file)
        .map_err(|error| Invalid(format!("{error:#}")))?;
    let size = file.stream_position()?;
    if size > MAX_BUNDLE_BYTES {
        let size = size >> 20;
        let limit = MAX_BUNDLE_BYTES >> 20;
        let cause = format!(
            "the bundle is {size} MiB, over the limit of {limit} MiB: keep large files on the \
             nodes, and name them by absolute paths"
        );
        return Err(Invalid(cause).into());
    }
    file.rewind()?;
    Ok(file)
}
