//! What earlier releases stored and said still opens, and what later ones store is left alone.
//!
//! `tests/formats/record.py` makes a release's fixtures. To add a release, add it to [`RELEASES`].

mod keys;
mod opening;
mod protocol;
mod refusing;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

const RELEASES: [&str; 1] = ["0.1.0"];
const LATEST: &str = RELEASES[RELEASES.len() - 1];

fn fixture(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(release).join(name)
}

fn text(release: &str, name: &str) -> String {
    fs::read_to_string(fixture(release, name)).unwrap()
}

fn unpack(release: &str, name: &str, into: &Path) {
    let file = File::open(fixture(release, name)).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(file)).unpack(into).unwrap();
}
