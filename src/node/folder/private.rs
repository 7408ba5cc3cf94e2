//! Keeps other users of the machine out of a data folder.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{LOCK_FILE, MANAGED, stamp};

const STICKY: u32 = 0o1000;

/// A folder that holds other things too, as `.` or `/tmp` may, is not the node's to close. Then
/// only the node's own folders in it are closed, which is enough unless anyone can replace them.
pub fn make_private(folder: &Path) -> io::Result<()> {
    let close = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o700));
    let mode = folder.metadata()?.permissions().mode();
    if mode & 0o077 == 0 {
        return Ok(());
    }
    let made = [&MANAGED[..], &["output"]].concat();
    let is_ours = |name: &str| {
        made.contains(&name)
            || name.starts_with("raft.")
            || matches!(name, stamp::FILE | LOCK_FILE | "secrets" | "lost+found")
    };
    let mut names = fs::read_dir(folder)?.flatten().map(|entry| entry.file_name());
    let is_shared = mode & STICKY != 0 || !names.all(|name| name.to_str().is_some_and(is_ours));
    if !is_shared && close(folder).is_ok() {
        return Ok(());
    }
    if mode & 0o002 != 0 {
        return Err(io::Error::other(format!(
            "every user can write to it, and so could have the node run their code. Run `chmod \
             700` on it, or use a new folder inside it, such as {}",
            folder.join("storm").display()
        )));
    }
    for path in made.iter().map(|name| folder.join(name)) {
        // An empty one would pass for a store, and the node makes that one private itself.
        if path.exists() || !path.ends_with("raft") {
            fs::create_dir_all(&path).and_then(|()| close(&path))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some volume drivers open a volume to all each time that they mount it.
    #[test]
    fn a_used_folder_that_was_opened_to_all_is_closed_again() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["raft", "blobs", "checkpoints", "workers", "topologies", "logs"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        make_private(folder.path()).unwrap();
        assert_eq!(folder.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
