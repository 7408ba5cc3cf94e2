//! Lists the files under `java/src`, for `src/java/toolchain.rs` to embed. They are compiled where
//! they first run, so building needs no JDK.

use std::path::{Path, PathBuf};
use std::{env, fs};

const SOURCES: &str = "java/src";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    let mut rows = String::new();
    for file in glob::glob(&format!("{SOURCES}/**/*"))? {
        let file = file?;
        if file.is_file() {
            let name = file.strip_prefix(SOURCES)?;
            let path = Path::new("/").join(&file);
            rows += &format!(
                "({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),\n"
            );
        }
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(out.join("java_sources.rs"), format!("&[{rows}]"))?)
}
