//! The objects that a `path` names, on this machine or in a bucket.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::FileSpoutOptions;
use crate::file::input::Stamp;
use crate::file::paths::{Paths, unreadable};
#[cfg(feature = "s3")]
use crate::s3::Bucket;
use crate::service::ServiceError;

/// How much of a local file's end stands for its content. Parquet has its footer there, with the size
/// and the range of values of each column.
const VERSION_BYTES: u64 = 16 << 10;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Object {
    /// Its name as `path` would spell it.
    pub name: String,
    /// Its ETag, or a hash of its end.
    pub version: String,
    pub size: u64,
}

pub enum Source {
    Local {
        paths: Paths,
        /// Whether a file that is still being written is left for a later listing.
        waits: bool,
        /// The stamp and the version of each file in the last listing.
        listed: Mutex<HashMap<String, (Stamp, String)>>,
    },
    #[cfg(feature = "s3")]
    Bucket { bucket: Box<Bucket>, key: String },
}

impl Source {
    pub fn new(options: &FileSpoutOptions, resources: &Path) -> Result<Self, String> {
        #[cfg(feature = "s3")]
        if let Some((name, key)) = options.path.to_str().and_then(crate::location::in_bucket) {
            let bucket = Bucket::new(name, &options.s3, resources)?.into();
            return Ok(Self::Bucket { bucket, key: key.into() });
        }
        let paths = Paths::new(resources, &options.path);
        if !options.follow {
            paths.existing()?;
        }
        Ok(Self::Local { paths, waits: options.follow, listed: Mutex::default() })
    }

    /// What to call an object in a message.
    pub fn show(&self, name: &str) -> String {
        match self {
            Self::Local { paths, .. } => paths.path(name).display().to_string(),
            #[cfg(feature = "s3")]
            Self::Bucket { .. } => name.into(),
        }
    }

    /// The objects that there are now, by name.
    pub fn list(&self) -> Result<Vec<Object>, ServiceError> {
        let mut objects = match self {
            Self::Local { paths, waits, listed } => list_files(paths, *waits, &mut listed.lock())?,
            #[cfg(feature = "s3")]
            Self::Bucket { bucket, key } => list_bucket(bucket, key)?,
        };
        objects.sort();
        Ok(objects)
    }

    /// Reads part of an object, or gives `None` if that is gone or has been replaced.
    pub fn read(&self, object: &Object, range: Range<u64>) -> Result<Option<Bytes>, ServiceError> {
        match self {
            Self::Local { paths, listed, .. } => {
                let path = paths.path(&object.name);
                let stamp = listed.lock().get(&object.name).map(|(stamp, _)| *stamp);
                let read = || {
                    let file = File::open(&path)?;
                    let bytes = read_at(&file, range)?;
                    let now = Stamp::of(&file.metadata()?);
                    let is_same = stamp.is_some_and(|stamp| !now.is_written_since(&stamp))
                        || version_of(&file, now.size)?.0 == object.version;
                    Ok(is_same.then_some(bytes))
                };
                unless_gone(&path, read()).map(Option::flatten)
            }
            #[cfg(feature = "s3")]
            Self::Bucket { bucket, .. } => {
                let key = crate::location::in_bucket(&object.name).map_or("", |(_, key)| key);
                bucket.get(key, Some(&*object.version).filter(|it| !it.is_empty()), range)
            }
        }
    }
}

fn list_files(
    paths: &Paths,
    waits: bool,
    listed: &mut HashMap<String, (Stamp, String)>,
) -> Result<Vec<Object>, ServiceError> {
    let earlier = std::mem::take(listed);
    let mut objects = Vec::new();
    for (name, path) in paths.list().map_err(ServiceError::refused)? {
        let describe = || {
            crate::file::paths::regular(&path)?;
            let stamp = Stamp::of(&fs::metadata(&path)?);
            if let Some(known) = earlier.get(&name).filter(|(known, _)| *known == stamp) {
                return Ok(Some(known.clone()));
            }
            let (version, is_whole) = version_of(&File::open(&path)?, stamp.size)?;
            Ok((is_whole || !waits || !stamp.is_fresh()).then_some((stamp, version)))
        };
        let Some((stamp, version)) = unless_gone(&path, describe())?.flatten() else { continue };
        // Spark leaves an empty `_SUCCESS` beside its files.
        let is_marker =
            stamp.size == 0 && name.rsplit('/').next().is_some_and(|it| it.starts_with('_'));
        if !is_marker {
            objects.push(Object { name: name.clone(), version: version.clone(), size: stamp.size });
            listed.insert(name, (stamp, version));
        }
    }
    Ok(objects)
}

/// A file's version, and whether the file ends as Parquet does.
fn version_of(file: &File, size: u64) -> io::Result<(String, bool)> {
    let end = read_at(file, size.saturating_sub(VERSION_BYTES)..size)?;
    Ok((format!("{:016x}", xxh3_64(&end)), end.len() > 4 && end.ends_with(b"PAR1")))
}

fn read_at(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
}

fn unless_gone<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>, ServiceError> {
    use io::ErrorKind::{NotFound, UnexpectedEof};
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => Ok(None),
        Err(error) => Err(ServiceError::refused(unreadable(path, &error))),
    }
}

#[cfg(feature = "s3")]
fn list_bucket(bucket: &Bucket, key: &str) -> Result<Vec<Object>, ServiceError> {
    use crate::file::paths::{MAX_FILES, path_matches};
    let object = |meta: object_store::ObjectMeta| Object {
        name: bucket.url(meta.location.as_ref()),
        version: meta.e_tag.unwrap_or_default(),
        size: meta.size,
    };
    let Some(wildcard) = key.find(['*', '?', '[']) else {
        return Ok(Vec::from_iter(bucket.head(key)?.map(object)));
    };
    let mut objects = Vec::new();
    bucket.list(&key[..key[..wildcard].rfind('/').unwrap_or(0)], |meta| {
        // An empty object may stand for a folder.
        if meta.size > 0 && path_matches(key.as_ref(), Path::new(meta.location.as_ref())) {
            objects.push(object(meta));
        }
        objects.len() <= MAX_FILES
    })?;
    if objects.len() > MAX_FILES {
        let pattern = bucket.url(key);
        return Err(ServiceError::refused(format!(
            "{pattern} matches more than {MAX_FILES} objects"
        )));
    }
    Ok(objects)
}

/// The error for a `path` that must name something, and does not.
pub fn no_match(path: &Path) -> ServiceError {
    let path = path.display();
    ServiceError::refused(format!("nothing matches {path}: for a folder, add `/*` or `/**/*`"))
}

/// Says how many objects the spout would find, from this machine.
pub fn probe(options: &FileSpoutOptions, resources: &Path) -> Option<Result<String, String>> {
    let options = options.clone();
    let resources = resources.to_owned();
    crate::service::probe(move || {
        let objects = Source::new(&options, &resources).map_err(ServiceError::refused)?.list()?;
        if objects.is_empty() && !options.follow {
            return Err(no_match(&options.path));
        }
        Ok(format!("{} file(s) can be read from this machine", objects.len()))
    })
}
