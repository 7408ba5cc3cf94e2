//! Lists the Java and Python sources, for `src/java/toolchain.rs` and `src/python.rs` to embed. They
//! are compiled where they first run, so building needs neither a JDK nor Python.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    list("java/src", "**/*", "java_sources.rs")?;
    list("python/storm_node", "**/*.py", "python_sources.rs")
}

/// Writes an array with the name and the content of each file in `folder` that matches.
fn list(folder: &str, pattern: &str, output: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let mut rows = String::new();
    for file in glob::glob(&format!("{folder}/{pattern}"))? {
        let file = file?;
        if file.is_file() {
            let name = file.strip_prefix(folder)?;
            let path = Path::new("/").join(&file);
            rows += &format!(
                "({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),\n"
            );
        }
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(out.join(output), format!("&[{rows}]"))?)
}
