//! Writes a bundle. Equal inputs give equal bytes, so a cluster stores a resubmitted one once.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use super::unpack::Usage;
use super::{JAVA_DIR, MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest, PROGRAM_FILE, RESOURCES_DIR};

/// `code` is the program or the Java folder, whichever the manifest names.
///
/// Links among the resources are followed, since what they point to is on no node.
pub fn pack(
    manifest: &Manifest,
    code: Option<&Path>,
    resources: Option<&Path>,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let json = serde_json::to_vec(manifest)?;
    ensure!(
        json.len() as u64 <= MAX_MANIFEST_BYTES,
        "the topology's description is over the limit of {} MiB",
        MAX_MANIFEST_BYTES >> 20
    );
    super::check_parsed_size(&json)?;

    // Listing first refuses an oversized folder before any time goes into compressing it.
    let mut listing = Listing::default();
    listing.usage.add(Path::new(MANIFEST_FILE), json.len() as u64)?;
    // Jars are compressed already, and gzip would spend seconds to gain nothing.
    let (code_name, compression) = match manifest.java {
        Some(_) => (JAVA_DIR, Compression::none()),
        None => (PROGRAM_FILE, Compression::fast()),
    };
    for (source, name) in [(code, code_name), (resources, RESOURCES_DIR)] {
        if let Some(source) = source {
            listing.add(source, name.as_ref())?;
        }
    }

    let mut tar = tar::Builder::new(GzEncoder::new(BufWriter::new(out), compression));
    let mut first = header(EntryType::Regular, 0o644, json.len() as u64);
    tar.append_data(&mut first, MANIFEST_FILE, json.as_slice())?;
    for item in &listing.items {
        let packed = item.append_to(&mut tar);
        packed.with_context(|| format!("cannot pack {}", item.source.display()))?;
    }
    Ok(tar.into_inner()?.finish()?.flush()?)
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

struct Item {
    source: PathBuf,
    name: PathBuf,
    metadata: Metadata,
}

impl Item {
    fn append_to(&self, tar: &mut tar::Builder<impl Write>) -> anyhow::Result<()> {
        let mode = self.metadata.mode();
        let size = self.metadata.len();
        if self.metadata.is_dir() {
            let mut header = header(EntryType::Directory, mode, 0);
            return Ok(tar.append_data(&mut header, &self.name, io::empty())?);
        }
        let mut content = File::open(&self.source)?.take(size);
        tar.append_data(&mut header(EntryType::Regular, mode, size), &self.name, &mut content)?;
        ensure!(content.limit() == 0, "it shrank while it was being read");
        Ok(())
    }
}

#[derive(Default)]
struct Listing {
    items: Vec<Item>,
    usage: Usage,
    /// The device and inode of each folder being listed, by which a loop of links shows.
    ancestors: Vec<(u64, u64)>,
}

impl Listing {
    fn add(&mut self, source: &Path, name: &Path) -> anyhow::Result<()> {
        let shown = source.display();
        let unreadable = || format!("cannot read {shown}");
        let metadata = fs::metadata(source).with_context(unreadable)?;
        let is_dir = metadata.is_dir();
        let identity = (metadata.dev(), metadata.ino());
        ensure!(is_dir || metadata.is_file(), "{shown} is neither a file nor a folder");
        ensure!(!self.ancestors.contains(&identity), "{shown} links to a folder that holds it");
        self.usage.add(name, if is_dir { 0 } else { metadata.len() })?;
        self.items.push(Item { source: source.into(), name: name.into(), metadata });
        if is_dir {
            let mut children = fs::read_dir(source)
                .and_then(|entries| {
                    entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
                })
                .with_context(unreadable)?;
            // Python writes these as it runs, so equal sources would give different bundles.
            children.retain(|child| child != "__pycache__");
            children.sort();
            self.ancestors.push(identity);
            for child in children {
                self.add(&source.join(&child), &name.join(&child))?;
            }
            self.ancestors.pop();
        }
        Ok(())
    }
}
