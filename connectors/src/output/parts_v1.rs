//! Publishes the parts that a checkpoint of release 0.1.0 lists.
//!
//! Such a part waits in a staged file. Just before it is renamed, its writer's receipt is raised to its
//! number. So a part that a reader has already taken away can be told from one that is lost, or on
//! another machine.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use storm_runtime::{Context, Error, Result};

use super::draft::{cannot, sync_folder_of};

const RECEIPT: &str = "receipt";

#[derive(Debug, Serialize, Deserialize)]
struct Part {
    staged: PathBuf,
    published: PathBuf,
    writer: String,
    number: u64,
}

/// Publishes the restored parts, and removes from `stage` those that no checkpoint lists.
pub fn finish(context: &Context, stage: Option<&Path>) -> Result<()> {
    let restored = context.restored();
    for name in restored.names().filter(|name| name.starts_with(|it: char| it.is_ascii_digit())) {
        restored.get(name)?.iter().try_for_each(commit)?;
    }
    for file in stage.into_iter().flat_map(fs::read_dir).flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        let attempt = name.split_once('-').and_then(|(attempt, _)| attempt.parse().ok());
        if attempt.is_some_and(|attempt: u64| attempt < context.attempt())
            && let Err(error) = fs::remove_file(file.path())
        {
            tracing::warn!("{}", cannot("remove", &file.path(), error));
        }
    }
    Ok(())
}

fn commit(part: &Part) -> Result<()> {
    match part.publish() {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::outage(format_args!(
            "the prepared part {} is missing on this node. All tasks of the sink must see the \
                 same folder: share it, or keep the sink on one node with `placement`. To go on, \
                 copy the part to {}, or make an empty file there to give up its records",
            part.staged.display(),
            part.published.display(),
        ))),
        Err(error) => Err(Error::outage(cannot("publish", &part.published, error))),
    }
}

impl Part {
    fn receipt(&self) -> PathBuf {
        self.staged.with_file_name(&self.writer).with_extension(RECEIPT)
    }

    fn has_receipt(&self) -> bool {
        let text = fs::read_to_string(self.receipt()).unwrap_or_default();
        text.trim().parse().is_ok_and(|last: u64| last >= self.number)
    }

    /// Publishes the part, and returns whether it has been published, now or earlier.
    fn publish(&self) -> io::Result<bool> {
        if self.staged.try_exists()? {
            if !self.has_receipt() {
                let mut options = File::options();
                let receipt =
                    options.write(true).create(true).truncate(false).open(self.receipt())?;
                receipt.write_all_at(format!("{:020}\n", self.number).as_bytes(), 0)?;
                receipt.sync_all()?;
            }
            fs::rename(&self.staged, &self.published)?;
        } else if !self.has_receipt() {
            return self.published.try_exists();
        }
        sync_folder_of(&self.published)?;
        sync_folder_of(&self.staged).map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use storm_runtime::Value;

    use super::*;

    /// The fixtures of releases have none, since its paths are those of one machine.
    #[test]
    fn a_prepared_part_of_the_first_format_opens() {
        let stored = r#"{"number":2,"published":"/b","staged":"/a/1-w-2","writer":"w"}"#;
        let part: Part = serde_json::from_str::<Value>(stored).unwrap().to_serde().unwrap();
        assert_eq!(part.receipt(), Path::new("/a/w.receipt"));
        assert_eq!(Value::from_serde(&part).unwrap().to_string(), stored);
    }
}
