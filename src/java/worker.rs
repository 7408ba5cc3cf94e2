//! Gives a worker's Java components their JVM.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::json;
use storm_runtime::TopologyBuilder;
use storm_runtime::internal::{HostLaunch, HostSite, add_hosted};
use storm_topology::java::{self, jvm_options};
use storm_topology::spec::TopologySpec;

use super::folder;
use super::toolchain::Toolchain;
use crate::bundle::RESOURCES_DIR;

/// The variable that names the socket of a JVM that is to host the worker, in place of a new one.
pub const HOST_SOCKET_ENV: &str = "STORM_HOST_SOCKET";

/// Kryo reads the private fields of these packages' classes, as in a window's state.
const OPENED_PACKAGES: &[&str] =
    &["lang", "math", "net", "nio", "time", "util", "util.concurrent", "util.concurrent.atomic"];

pub fn add_components(
    topology: &mut TopologyBuilder,
    spec: &TopologySpec,
    java_folder: &Path,
) -> anyhow::Result<()> {
    let java_folder = std::path::absolute(java_folder)?;
    let options = json!({
        "topology": java_folder.join(folder::TOPOLOGY_FILE).to_string_lossy(),
        // In a local run, the built-ins may have a folder that lacks the resources of the jars.
        "resources": java_folder.with_file_name(RESOURCES_DIR).to_string_lossy(),
    });
    let launch = move |site: &HostSite<'_>| match env::var_os(HOST_SOCKET_ENV) {
        Some(socket) => Ok(HostLaunch::Attach(socket.into())),
        None => command(&java_folder, site).map(HostLaunch::Spawn).map_err(|it| format!("{it:#}")),
    };
    add_hosted(topology, spec, launch, options);
    Ok(())
}

/// The options of any JVM that runs tasks.
pub fn task_options() -> impl Iterator<Item = String> {
    let opens =
        OPENED_PACKAGES.iter().map(|it| format!("--add-opens=java.base/java.{it}=ALL-UNNAMED"));
    opens.chain(["-Dfile.encoding=UTF-8".into()])
}

fn command(java_folder: &Path, site: &HostSite<'_>) -> anyhow::Result<Command> {
    let toolchain = Toolchain::prepare(&folder::storm_jars(java_folder)?)?;
    let configured = |key| Vec::from_iter(java::class_path(site.config, key).map(PathBuf::from));
    let class_path = [
        configured(java::CLASS_PATH_START),
        toolchain.class_path(),
        folder::user_jars(java_folder)?,
        configured(java::CLASS_PATH_END),
    ]
    .concat();
    let mut options = Vec::from_iter(task_options());
    options.extend([
        "-Dlog4j.configurationFile=stormnode/host/log4j2.properties".into(),
        format!("-Dstorm.id={}", site.topology_id),
        format!("-Dworker.port={}", site.port),
    ]);
    options.extend(jvm_options(site.config).iter().map(|option| fill_in(option, site)));
    // Storm's default options write to this folder, which each of its workers has.
    if options.iter().any(|option| option.contains("artifacts/")) {
        fs::create_dir_all("artifacts")?;
    }
    // A command line would show any user of this machine the secrets among them.
    let file = site.start_dir.join("options");
    fs::write(&file, String::from_iter(options.iter().map(|option| quoted_line(option))))?;

    let mut command = toolchain.command();
    command.arg(format!("@{}", file.display()));
    command.arg("-cp").arg(env::join_paths(class_path)?).arg("stormnode.host.Worker");
    Ok(command)
}

/// Replaces Storm's placeholders for the worker.
fn fill_in(option: &str, site: &HostSite<'_>) -> String {
    let port = site.port.to_string();
    (option.replace("%ID%", &port).replace("%WORKER-PORT%", &port))
        .replace("%WORKER-ID%", &format!("{}-{port}", site.topology_id))
        .replace("%TOPOLOGY-ID%", site.topology_id)
}

/// One argument in the `java` command's argument file.
fn quoted_line(option: &str) -> String {
    let escaped = option.replace('\\', r"\\").replace('"', r#"\""#);
    format!("\"{}\"\n", escaped.replace('\n', r"\n").replace('\r', r"\r"))
}
