//! A topology as a JVM has described it, and the making of its bundle.

use std::fs::File;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use storm_topology::config::Config;
use storm_topology::spec::TopologySpec;
use storm_topology::yaml::{Options, Report};

use crate::bundle::{Manifest, Staged};
use crate::cli::{output, submit};
use crate::java::folder::TOPOLOGY_FILE;
use crate::{Invalid, catalog};

#[derive(Deserialize)]
pub struct Submission {
    pub spec: TopologySpec,
    /// The contents of `topology.ser`, in Base64.
    serialized: String,
    /// The jar that the client has uploaded.
    jar: PathBuf,
    pub is_active: bool,
}

/// What the command adds to each submitted topology.
#[derive(Clone)]
pub struct Packer {
    /// The class path of the main. The gateway has none, and ships each client's upload.
    pub user_jars: Vec<PathBuf>,
    pub storm_jars: Vec<PathBuf>,
    pub defaults: Config,
}

impl Packer {
    /// Checks the topology and prints its warnings. Gives its bundle.
    pub fn pack(&self, submission: &Submission) -> anyhow::Result<File> {
        let mut spec = submission.spec.clone();
        Options { defaults: self.defaults.clone(), ..Options::default() }.apply(&mut spec);
        let report = Report::from(catalog::check(&spec, false)).without_notes();
        if report.has_errors() {
            return Err(Invalid(report.to_string()).into());
        }
        output::note(&report.to_string());

        let staged = self.stage(submission)?;
        let resources = staged.resources();
        if spec.has_java() {
            let manifest = Manifest::for_java(spec, &staged.java())?;
            submit::pack_file(&manifest, Some(&staged.java()), Some(&resources))
        } else {
            submit::pack_file(&Manifest::new(spec, None), None, Some(&resources))
        }
    }

    fn stage(&self, submission: &Submission) -> anyhow::Result<Staged> {
        let uploaded = std::slice::from_ref(&submission.jar);
        let user_jars = if self.user_jars.is_empty() { uploaded } else { &self.user_jars };
        let staged = Staged::new(user_jars, &self.storm_jars)
            .map_err(|error| Invalid(format!("{error:#}")))?;
        let serialized = BASE64_STANDARD.decode(&submission.serialized)?;
        std::fs::write(staged.java().join(TOPOLOGY_FILE), serialized)?;
        Ok(staged)
    }
}
