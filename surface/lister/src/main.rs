//! Prints each public item of the rustdoc JSON file that its argument names, once.

use std::collections::HashSet;

/// Of the auto traits, users lean only on `Send` and `Sync`.
const NOISE: [&str; 5] = ["Freeze", "Unpin", "UnsafeUnpin", "UnwindSafe", "RefUnwindSafe"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::env::args().nth(1).ok_or("name a file of rustdoc's JSON")?;
    let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?;
    let mut seen = HashSet::new();
    for line in api.items().map(ToString::to_string) {
        let is_noise = NOISE.iter().any(|name| line.contains(&format!("::{name} for ")));
        if !is_noise && seen.insert(line.clone()) {
            println!("{line}");
        }
    }
    Ok(())
}
