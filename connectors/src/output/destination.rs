//! Publishes whole files in a folder or a bucket.
//!
//! Each part that is published leaves a receipt under `.staged`, until no checkpoint lists the part.
//! So a restore does not publish a part again that a reader has already taken away.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use storm_runtime::{Context, Error, Result};

use super::append::create_folder;
use super::draft::cannot;
use super::encoder::Chunk;
use super::file::FileSinkOptions;
#[cfg(feature = "s3")]
use crate::s3::{Bucket, Upload};

/// Readers of a lake pass over a name that starts with a dot. No name in this folder ends as a
/// part's does.
const STAGED: &str = ".staged";

/// A file that is ready to be published.
pub struct Part<'a> {
    /// Its folder, from the sink's own. It may be empty.
    pub folder: &'a str,
    pub name: &'a str,
    pub content: &'a [Chunk],
}

pub struct Destination {
    /// The sink's own folder, as an absolute path or a URL that ends in a slash.
    pub root: String,
    /// This component's folder for receipts, from the root.
    stage: String,
    #[cfg(feature = "s3")]
    bucket: Option<(Bucket, Context)>,
}

impl Destination {
    /// Makes nothing, and calls nobody.
    #[cfg_attr(not(feature = "s3"), expect(unused_variables))]
    pub fn new(root: &str, options: &FileSinkOptions, context: &Context) -> Result<Self> {
        let stage = format!("{STAGED}/{}", super::stage_owner(context));
        #[cfg(feature = "s3")]
        if let Some((name, _)) = crate::location::in_bucket(root) {
            let bucket = Bucket::new(name, &options.s3, context.resources_dir());
            let bucket = Some((bucket.map_err(Error::fatal)?, context.clone()));
            return Ok(Self { root: as_folder(root), stage, bucket });
        }
        let named = Path::new(".").join(super::output_path(root.as_ref()));
        let root = std::path::absolute(&named);
        let root = root.map_err(|error| Error::fatal(cannot("find", &named, error)))?;
        Ok(Self {
            root: as_folder(&root.to_string_lossy()),
            stage,
            #[cfg(feature = "s3")]
            bucket: None,
        })
    }

    /// Makes the folder for receipts, if it is on this machine, and returns it.
    pub fn make_stage(&self) -> Result<Option<PathBuf>> {
        if crate::location::in_bucket(&self.root).is_some() {
            return Ok(None);
        }
        let stage = Path::new(&self.root).join(&self.stage);
        let failed = |error| Error::fatal(cannot("make the folder", self.root.as_ref(), error));
        create_folder(&stage).map(|()| Some(stage)).map_err(failed)
    }

    /// Publishes the parts, and calls `done` with the index of each that shows. After an error, it may
    /// be called again with the others.
    pub fn publish(&self, parts: &[Part<'_>], done: impl FnMut(usize)) -> Result<()> {
        #[cfg(feature = "s3")]
        if let Some((bucket, context)) = &self.bucket {
            let uploads = parts.iter().map(|part| Upload {
                key: key_of(&self.published(part)),
                content: part.content,
                receipt: key_of(&self.receipt(part.name)),
            });
            let uploads: Vec<_> = uploads.collect();
            return bucket.put(&uploads, done).map_err(|error| error.raise(context));
        }
        let published = self.publish_locally(parts, done);
        published.map_err(|error| Error::outage(cannot("publish in", self.root.as_ref(), error)))
    }

    /// A part has its receipt before it is renamed, and the rename takes its staged file away. So
    /// those two tell whether it has shown, whenever the writer died.
    fn publish_locally(&self, parts: &[Part<'_>], mut done: impl FnMut(usize)) -> io::Result<()> {
        let sync = |folder: &Path| File::open(folder)?.sync_all();
        let stage = Path::new(&self.root).join(&self.stage);
        create_folder(&stage)?;
        for part in parts {
            // An earlier instance may still be writing the same bytes, so the file is not emptied.
            let mut options = File::options();
            let mut file =
                options.write(true).create(true).truncate(false).open(self.staged(part.name))?;
            part.content.iter().try_for_each(|chunk| file.write_all(chunk))?;
            file.set_len(part.content.iter().map(|chunk| chunk.len() as u64).sum())?;
            file.sync_all()?;
        }
        sync(&stage)?;
        parts.iter().try_for_each(|part| File::create(self.receipt(part.name)).map(drop))?;
        sync(&stage)?;
        let mut changed = BTreeSet::from([stage]);
        for (index, part) in parts.iter().enumerate() {
            let folder = Path::new(&self.root).join(part.folder);
            create_folder(&folder)?;
            fs::rename(self.staged(part.name), self.published(part))?;
            done(index);
            changed.insert(folder);
        }
        changed.iter().try_for_each(|folder| sync(folder))
    }

    /// Whether a part of this name has been published here.
    pub fn has_shown(&self, name: &str) -> Result<bool> {
        #[cfg(feature = "s3")]
        if let Some((bucket, context)) = &self.bucket {
            return match bucket.head(&key_of(&self.receipt(name))) {
                Ok(receipt) => Ok(receipt.is_some()),
                // A store says no more than this of a missing object to one who may not list it.
                Err(error) if error.refused => Ok(false),
                Err(error) => Err(error.raise(context)),
            };
        }
        let exists = |path: String| {
            fs::exists(&path).map_err(|error| Error::outage(cannot("find", path.as_ref(), error)))
        };
        Ok(exists(self.receipt(name))? && !exists(self.staged(name))?)
    }

    /// Removes the receipts of these parts. One that stays does no harm.
    pub fn forget(&self, names: &[String]) {
        let receipts = names.iter().map(|name| self.receipt(name));
        #[cfg(feature = "s3")]
        if let Some((bucket, _)) = &self.bucket {
            if let Err(error) = bucket.delete(&Vec::from_iter(receipts.map(|it| key_of(&it)))) {
                tracing::warn!("{}", error.cause);
            }
            return;
        }
        receipts.for_each(|receipt| drop(fs::remove_file(receipt)));
    }

    fn published(&self, part: &Part<'_>) -> String {
        let slash = if part.folder.is_empty() { "" } else { "/" };
        format!("{}{}{slash}{}", self.root, part.folder, part.name)
    }

    fn staged(&self, name: &str) -> String {
        format!("{}{}/{name}.staged", self.root, self.stage)
    }

    fn receipt(&self, name: &str) -> String {
        format!("{}{}/{name}.published", self.root, self.stage)
    }
}

fn as_folder(path: &str) -> String {
    format!("{}/", path.trim_end_matches('/'))
}

#[cfg(feature = "s3")]
fn key_of(url: &str) -> String {
    crate::location::in_bucket(url).map_or(url, |(_, key)| key).into()
}
