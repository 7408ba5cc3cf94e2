//! The runtime's modules depend one way.

use std::fs;
use std::path::{Path, PathBuf};

/// A layer may name only those before it.
const LAYERS: [&[&str]; 4] = [
    &["engine", "dead_letters", "host", "services", "state"],
    &["checkpoint"],
    &["net"],
    &["worker"],
];

/// The source files under a folder, without those that only tests and fuzzing build.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| !path.ends_with("tests.rs") && !path.ends_with("fuzz.rs")).collect()
}

#[test]
fn no_module_names_one_that_is_built_on_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (at, layer) in LAYERS.iter().enumerate() {
        for path in layer.iter().flat_map(|module| sources(&root.join(module))) {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nimpl").next().unwrap();
            for above in LAYERS[at + 1..].concat() {
                let names_it = |word: &str| word.split("::").any(|part| part == above);
                let words = code.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
                let mut paths = words.filter(|it| it.contains(&format!("{above}::")));
                let is_foreign =
                    |path: &str| path.starts_with("storm_topology") || path.starts_with("std::");
                let found = paths.find(|it| !is_foreign(it) && names_it(it));
                assert_eq!(found, None, "{} must not depend on `{above}`", path.display());
            }
        }
    }
}
