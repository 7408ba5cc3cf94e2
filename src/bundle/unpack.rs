//! Reads a bundle. Checking and unpacking share one walk, so what passes the check unpacks.
//!
//! A bundle holds only files and folders. With no links in a fresh folder, a path without `..`
//! cannot lead out of it.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::read::GzDecoder;
use storm_topology::versioned;
use tar::EntryType;

use super::{
    JAVA_DIR, MANIFEST_FILE, MAX_BUNDLE_BYTES, MAX_ENTRIES, MAX_MANIFEST_BYTES, MAX_PATH_BYTES,
    MAX_UNPACKED_BYTES, Manifest, PROGRAM_FILE, RESOURCES_DIR, SOURCE_FILE, VERSION, describe,
    platform,
};
use crate::java::folder::{STORM_JARS_DIR, TOPOLOGY_FILE, USER_JARS_DIR};

/// The most that tar may read on its way to an entry. It holds a long name in memory whole.
const MAX_HEADER_BYTES: u64 = 16 << 10;
/// The longest file name that common file systems take.
const MAX_NAME_BYTES: usize = 255;

/// Fails if so many more bytes may not be written in a folder.
pub type CheckRoom = fn(&Path, u64) -> io::Result<()>;

/// Checks every entry of a bundle, and writes and runs nothing.
pub fn inspect(bundle: &Path) -> anyhow::Result<Manifest> {
    walk(bundle, Goal::Check).context("the bundle is not valid")
}

/// Reads only the manifest, which comes first, of a bundle that has been inspected.
pub fn manifest_of(bundle: &Path) -> anyhow::Result<Manifest> {
    walk(bundle, Goal::Manifest).context("cannot read the bundle")
}

/// Reads the `topology.ser` of a bundle that has been inspected, if it has a Java folder.
pub fn storm_topology_of(bundle: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    if manifest_of(bundle)?.java.is_none() {
        return Ok(None);
    }
    let wanted = Path::new(JAVA_DIR).join(TOPOLOGY_FILE);
    for entry in tar::Archive::new(GzDecoder::new(File::open(bundle)?)).entries()? {
        let mut entry = entry?;
        if checked_path(&entry.path()?)? == wanted {
            let limit = MAX_MANIFEST_BYTES >> 20;
            ensure!(
                entry.size() <= MAX_MANIFEST_BYTES,
                "the topology's objects are over the {limit} MiB that a reply may hold"
            );
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            return Ok(Some(bytes));
        }
    }
    bail!("the bundle lacks {wanted:?}")
}

/// Unpacks into `folder`, which must not exist yet. It always gets a `resources/`.
///
/// What fails leaves no folder.
pub fn unpack(bundle: &Path, folder: &Path, check_room: CheckRoom) -> anyhow::Result<Manifest> {
    fs::create_dir(folder)
        .and_then(|()| fs::create_dir(folder.join(RESOURCES_DIR)))
        .with_context(|| format!("cannot make {}", folder.display()))?;
    let unpacked = walk(bundle, Goal::Unpack(folder, check_room));
    unpacked.inspect_err(|_| drop(fs::remove_dir_all(folder))).context("cannot unpack the bundle")
}

/// The topology file of an upload that holds one in place of a manifest.
pub fn source_of(upload: &Path) -> Option<Vec<u8>> {
    Some(read(upload, SOURCE_FILE, |yaml| Ok(yaml.to_vec()), Goal::Manifest).ok()?.0)
}

/// Unpacks such an upload into an empty folder, and gives its resources folder.
pub fn unpack_source(
    upload: &Path,
    folder: &Path,
    check_room: CheckRoom,
) -> anyhow::Result<PathBuf> {
    let resources = folder.join(RESOURCES_DIR);
    fs::create_dir(&resources)?;
    let ((), code) = read(upload, SOURCE_FILE, |_| Ok(()), Goal::Unpack(folder, check_room))
        .context("cannot unpack the upload")?;
    ensure!(code.platform.is_none(), "an upload with a {SOURCE_FILE} cannot hold a {PROGRAM_FILE}");
    Ok(resources)
}

impl Manifest {
    /// Reads the manifest of a bundle that was unpacked into `folder`.
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        Self::parse(&fs::read(folder.join(MANIFEST_FILE))?)
    }

    fn parse(json: &[u8]) -> anyhow::Result<Self> {
        let version = versioned::version_of(json)?;
        ensure!(
            version == VERSION,
            "its format is version {version}, and this release reads version {VERSION}: submit \
             with the release that the nodes run"
        );
        super::check_parsed_size(json)?;
        Ok(serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))?)
    }
}

#[derive(Clone, Copy)]
enum Goal<'a> {
    Manifest,
    Check,
    Unpack(&'a Path, CheckRoom),
}

fn walk(bundle: &Path, goal: Goal<'_>) -> anyhow::Result<Manifest> {
    let (manifest, code) = read(bundle, MANIFEST_FILE, Manifest::parse, goal)?;
    if let Goal::Manifest = goal {
        return Ok(manifest);
    }
    match (manifest.java.is_some(), code.has_java_folder) {
        (true, false) => bail!("it lacks the Java folder that its manifest names"),
        (false, true) => bail!("it holds a Java folder that its manifest does not name"),
        (true, true) => ensure!(manifest.program.is_none(), "it holds both Java and a program"),
        (false, false) => {
            ensure!(!manifest.spec.has_java(), "it has Java components, and no Java folder");
        }
    }
    match (&manifest.program, code.platform) {
        (None, None) => {}
        (Some(program), Some(platform)) => {
            let stated = &program.platform;
            ensure!(*stated == platform, "its program is built for {platform}, not {stated}");
            describe::check_protocol(program.protocol)?;
        }
        (Some(_), None) => bail!("it lacks the program that its manifest names"),
        (None, Some(_)) => bail!("it holds a program that its manifest does not name"),
    }
    Ok(manifest)
}

/// The code that an archive was found to hold.
#[derive(Default)]
struct Code {
    /// The platform of its program, if it has one.
    platform: Option<String>,
    has_java_folder: bool,
}

/// Gives the parsed entry `head`, which describes the topology, and what code comes with it.
fn read<T>(
    bundle: &Path,
    head: &'static str,
    parse: fn(&[u8]) -> anyhow::Result<T>,
    goal: Goal<'_>,
) -> anyhow::Result<(T, Code)> {
    let file = File::open(bundle)?;
    ensure!(
        file.metadata()?.len() <= MAX_BUNDLE_BYTES,
        "it is over the limit of {} MiB",
        MAX_BUNDLE_BYTES >> 20
    );
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(LimitedReader(GzDecoder::new(file), &allowance));
    let mut tree = Tree::default();
    let mut manifest = None;
    let mut platform = None;

    for entry in archive.entries()? {
        let mut entry = entry.context("it is not a whole tar.gz")?;
        let path = checked_path(&entry.path()?)?;
        let size = entry.size();
        let is_dir = match entry.header().entry_type() {
            EntryType::Regular => false,
            EntryType::Directory if size == 0 => true,
            _ => bail!("{path:?} is a link or a special file"),
        };
        tree.add(&path, is_dir, size, head)?;
        allowance.set(size);

        let mut start = Vec::new();
        if path == Path::new(head) {
            let limit = MAX_MANIFEST_BYTES >> 20;
            ensure!(size <= MAX_MANIFEST_BYTES, "{head} is over the limit of {limit} MiB");
            entry.read_to_end(&mut start)?;
            let parsed = parse(&start).context(head)?;
            if let Goal::Manifest = goal {
                return Ok((parsed, Code::default()));
            }
            manifest = Some(parsed);
        } else if path == Path::new(PROGRAM_FILE) {
            start = platform::read_header(&mut entry)?;
            platform = Some(platform::of_header(&start).context("its program is not executable")?);
        }
        let mode = entry.header().mode()?;
        let content = &mut start.as_slice().chain(&mut entry);
        let copied = match goal {
            Goal::Unpack(folder, check_room) => {
                check_room(folder, size).and_then(|()| write(folder, &path, is_dir, mode, content))
            }
            Goal::Manifest | Goal::Check => io::copy(content, &mut io::sink()),
        };
        ensure!(copied.with_context(|| format!("{path:?}"))? == size, "{path:?} is cut short");
        allowance.set(MAX_HEADER_BYTES);
    }
    // gzip's checksum comes after tar's last block.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context("it is not a whole tar.gz")?;

    let code = Code { platform, has_java_folder: tree.has_java_folder()? };
    Ok((manifest.with_context(|| format!("it has no {head}"))?, code))
}

pub(super) fn write(
    folder: &Path,
    path: &Path,
    is_dir: bool,
    mode: u32,
    content: &mut dyn Read,
) -> io::Result<u64> {
    let target = folder.join(path);
    // The node must be able to read, run and later delete what it unpacks.
    let needed = if is_dir || path == Path::new(PROGRAM_FILE) { 0o700 } else { 0o400 };
    let permissions = Permissions::from_mode(mode & 0o777 | needed);
    if is_dir {
        fs::create_dir_all(&target)?;
        return fs::set_permissions(&target, permissions).map(|()| 0);
    }
    fs::create_dir_all(target.parent().unwrap_or(folder))?;
    let mut file = File::create_new(&target)?;
    file.set_permissions(permissions)?;
    io::copy(content, &mut file)
}

/// Drops the `./` that `tar` puts before names.
pub(super) fn checked_path(path: &Path) -> anyhow::Result<PathBuf> {
    let mut checked = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => {
                let is_usable = name.len() <= MAX_NAME_BYTES && !name.as_bytes().contains(&0);
                ensure!(
                    is_usable,
                    "{name:?} cannot be a file's name, which has at most {MAX_NAME_BYTES} bytes and no NUL"
                );
                checked.push(name);
            }
            _ => bail!("{path:?} leads outside the bundle's folder"),
        }
    }
    Ok(checked)
}

/// The paths seen so far, and whether each is a folder.
#[derive(Default)]
pub(super) struct Tree {
    paths: HashMap<PathBuf, bool>,
    usage: Usage,
}

impl Tree {
    /// Fails if it has only a part of one.
    fn has_java_folder(&self) -> anyhow::Result<bool> {
        let folder = Path::new(JAVA_DIR);
        if !self.paths.contains_key(folder) {
            return Ok(false);
        }
        for (name, is_dir) in
            [(TOPOLOGY_FILE, false), (USER_JARS_DIR, true), (STORM_JARS_DIR, true)]
        {
            let path = folder.join(name);
            ensure!(self.paths.get(&path) == Some(&is_dir), "it lacks {path:?}");
        }
        Ok(true)
    }

    pub(super) fn add(
        &mut self,
        path: &Path,
        is_dir: bool,
        size: u64,
        head: &str,
    ) -> anyhow::Result<()> {
        let belongs = match path.to_str() {
            Some("" | RESOURCES_DIR) => is_dir,
            Some(name) if name == head || name == PROGRAM_FILE => !is_dir,
            // The tar of macOS adds these, for the attributes of the other two.
            Some("._topology.yaml" | "._resources" | "._.") => head == SOURCE_FILE,
            _ if path.starts_with(JAVA_DIR) => head == MANIFEST_FILE,
            _ => path.starts_with(RESOURCES_DIR),
        };
        ensure!(
            belongs,
            "{path:?} does not belong: beside {RESOURCES_DIR}/, an archive holds either \
             {SOURCE_FILE}, or {MANIFEST_FILE} and perhaps {PROGRAM_FILE} or {JAVA_DIR}/"
        );
        self.usage.add(path, size)?;
        let earlier = self.paths.insert(path.into(), is_dir);
        ensure!(earlier.is_none_or(|was_dir| was_dir && is_dir), "{path:?} comes twice");
        // A folder that no entry names is made all the same, so it counts.
        for parent in path.ancestors().skip(1).filter(|parent| parent.parent().is_some()) {
            match self.paths.insert(parent.into(), true) {
                Some(true) => break,
                Some(false) => bail!("{parent:?} is both a file and a folder"),
                None => self.usage.add(parent, 0)?,
            }
        }
        Ok(())
    }
}

/// Counts entries against the limits, for packing and unpacking alike.
#[derive(Default)]
pub(super) struct Usage {
    entries: usize,
    bytes: u64,
}

impl Usage {
    pub(super) fn add(&mut self, path: &Path, size: u64) -> anyhow::Result<()> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
        ensure!(
            path.as_os_str().len() <= MAX_PATH_BYTES,
            "the path {path:?} is over the limit of {MAX_PATH_BYTES} bytes"
        );
        ensure!(
            self.entries <= MAX_ENTRIES,
            "a bundle holds at most {MAX_ENTRIES} files and folders"
        );
        ensure!(
            self.bytes <= MAX_UNPACKED_BYTES,
            "{path:?} takes the bundle past its limit of {} MiB unpacked",
            MAX_UNPACKED_BYTES >> 20
        );
        Ok(())
    }
}

/// Fails once it has given the bytes that the cell allows.
struct LimitedReader<'a>(GzDecoder<File>, &'a Cell<u64>);

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let allowed = buffer.len().min(usize::try_from(self.1.get()).unwrap_or(usize::MAX));
        if allowed == 0 && !buffer.is_empty() {
            return Err(io::Error::other("a tar header is too long"));
        }
        let count = self.0.read(&mut buffer[..allowed])?;
        self.1.set(self.1.get() - count as u64);
        Ok(count)
    }
}
