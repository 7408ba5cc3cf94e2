//! Fetches jars by their Maven coordinates, once. A jar is used only if it has its pinned checksum.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ring::digest::{SHA256, digest};
use storm_runtime::internal::tls;

use super::cache::{self, WriteLock};

pub const CENTRAL: &str = "https://repo.maven.apache.org/maven2";

/// The largest jar that we pin has 40 MB.
const MAX_JAR_BYTES: usize = 128 << 20;
/// How long a repository may be silent.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A jar in a Maven repository.
#[derive(Debug, Clone, Copy)]
pub struct Artifact<'a> {
    /// `GROUP:NAME:VERSION`.
    coordinates: &'a str,
    sha256: &'a str,
}

impl<'a> Artifact<'a> {
    /// Reads lines of coordinates, a space and a checksum.
    pub fn list(lines: &'a str) -> Vec<Self> {
        let pairs = lines.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(coordinates, sha256)| Self { coordinates, sha256 }).collect()
    }

    /// Its path in a repository.
    fn path(&self) -> String {
        let (group, rest) = self.coordinates.split_once(':').unwrap_or_default();
        let (name, version) = rest.split_once(':').unwrap_or_default();
        format!("{}/{name}/{version}/{name}-{version}.jar", group.replace('.', "/"))
    }

    fn is_at(&self, file: &Path) -> bool {
        fs::read(file).is_ok_and(|bytes| sha256(&bytes) == self.sha256)
    }
}

/// Gives each artifact's file: in Maven's own local repository, or else in our cache. What neither
/// has is fetched from `repository`.
pub fn fetch(artifacts: &[Artifact], repository: &str) -> anyhow::Result<Vec<PathBuf>> {
    let of_maven = std::env::home_dir().map(|home| home.join(".m2/repository"));
    let file_of = |artifact: &Artifact| {
        let in_maven = of_maven.as_ref().map(|folder| folder.join(artifact.path()));
        match in_maven.filter(|file| artifact.is_at(file)) {
            Some(file) => Ok(file),
            None => cached(artifact, repository),
        }
    };
    artifacts.iter().map(file_of).collect()
}

fn cached(artifact: &Artifact, repository: &str) -> anyhow::Result<PathBuf> {
    let folder = cache::folder("maven")?;
    let path = artifact.path();
    let file = folder.join(&path);
    let lock = WriteLock::acquire(&folder)?;
    if artifact.is_at(&file) {
        return Ok(file);
    }
    let coordinates = artifact.coordinates;
    let _ = writeln!(std::io::stderr(), "fetching {coordinates}");
    let bytes = download(&format!("{}/{path}", repository.trim_end_matches('/')))
        .with_context(|| format!("cannot fetch {coordinates}"))?;
    let found = sha256(&bytes);
    ensure!(
        found == artifact.sha256,
        "the repository's {coordinates} has the SHA-256 checksum {found}, and not {}",
        artifact.sha256
    );
    let store = || {
        let partial = lock.scratch.path().join("jar");
        File::create(&partial)?.write_all(&bytes)?;
        fs::create_dir_all(file.parent().unwrap_or(&folder))?;
        fs::rename(partial, &file)
    };
    store().with_context(|| format!("cannot write {}", file.display()))?;
    Ok(file)
}

fn download(url: &str) -> anyhow::Result<Vec<u8>> {
    // This fails only if there is a crypto provider already.
    let _ = Arc::unwrap_or_clone(tls::provider()).install_default();
    let mut builder =
        reqwest::Client::builder().http1_only().connect_timeout(TIMEOUT).read_timeout(TIMEOUT);
    if url.starts_with("http:") {
        // Plain text must work on a machine that has no root certificates.
        builder = builder.tls_certs_only([]);
    }
    let client = builder.user_agent("storm-node").build()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut response = client.get(url).send().await?.error_for_status()?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            bytes.extend(chunk);
            ensure!(bytes.len() <= MAX_JAR_BYTES, "it is over {} MiB", MAX_JAR_BYTES >> 20);
        }
        Ok(bytes)
    })
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
