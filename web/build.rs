//! Lists the dashboard's files for `src/dashboard.rs` to embed. They are served as they are written.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const SERVED: [&str; 4] = ["html", "js", "css", "svg"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=assets");
    let mut files = Vec::new();
    list(Path::new("assets"), &mut files)?;
    files.sort();
    let rows = files.iter().map(|file| {
        let path = format!("/{}", file.display());
        format!("({path:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),\n")
    });
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("assets.rs"), format!("&[{}]", rows.collect::<String>()))
}

fn list(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            list(&path, files)?;
        } else if path.extension().is_some_and(|ending| SERVED.iter().any(|it| ending == *it)) {
            files.push(path);
        }
    }
    Ok(())
}
