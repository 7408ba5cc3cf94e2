//! The word counts that are one native process: timely, and the loop with no framework.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result, bail, ensure};

use super::{Engine, Places};
use crate::protocol::{Guarantee, Job, Workload};

pub struct Native {
    places: Places,
    is_timely: bool,
    process: Option<Child>,
}

impl Native {
    pub fn limit(places: Places) -> Self {
        Self { places, is_timely: false, process: None }
    }

    pub fn timely(places: Places) -> Self {
        Self { places, is_timely: true, process: None }
    }

    fn timely_target(&self) -> PathBuf {
        self.places.built.join("timely")
    }
}

impl Engine for Native {
    fn build(&mut self) -> Result<String> {
        if !self.is_timely {
            return Ok("no framework".into());
        }
        let source = self.places.source.join("timely");
        let mut cargo = Command::new("cargo");
        cargo.args(["build", "--release", "--locked", "--target-dir"]).arg(self.timely_target());
        let status = cargo.current_dir(&source).status().context("cannot start cargo")?;
        ensure!(status.success(), "cargo could not build {}", source.display());
        let lock = std::fs::read_to_string(source.join("Cargo.lock"))?;
        let version = lock.split_once("name = \"timely\"\n").and_then(|it| it.1.split('"').nth(1));
        Ok(format!("timely {}", version.context("timely is not in its lock file")?))
    }

    fn settings(&self, _: &Job) -> Vec<String> {
        let timely = [
            "mimalloc",
            "fat LTO",
            "a pool of `String`s",
            "a source that splits its own lines in each worker",
        ];
        timely.iter().filter(|_| self.is_timely).map(ToString::to_string).collect()
    }

    /// The loop with no framework has no guarantee, so it runs beside jobs with any.
    fn supports(&self, job: &Job) -> bool {
        let is_plain = job.workers == 1 && job.nodes == 0 && !job.pre_aggregate;
        let has_guarantee = !self.is_timely || job.guarantee == Guarantee::AtMostOnce;
        job.workload == Workload::WordCount && is_plain && has_guarantee
    }

    fn submit(&mut self, job: &Job) -> Result<()> {
        let (program, args) = match self.is_timely {
            true => (self.timely_target().join("release/timely-wordcount"), &[][..]),
            false => (self.places.program.clone(), &["limit"][..]),
        };
        let log = File::create(job.dir.join("log"))?;
        self.process =
            Some(Command::new(program).args(args).arg(job.to_json()).stderr(log).spawn()?);
        Ok(())
    }

    fn processes(&mut self) -> Result<Vec<u32>> {
        let process = self.process.as_mut().context("it was not started")?;
        match process.try_wait()? {
            Some(status) => bail!("it ended with {status}"),
            None => Ok(vec![process.id()]),
        }
    }

    fn clear(&mut self) -> Result<()> {
        self.shut_down();
        Ok(())
    }

    fn shut_down(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
