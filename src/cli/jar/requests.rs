//! What a JVM asks of its command, and how a cluster answers that.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::bail;
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use storm_topology::config::WORKERS;
use storm_topology::validate::check_name;
use storm_web::api::TopologySummary;

use super::session::Reply;
use super::submission::{Packer, Submission};
use crate::Invalid;
use crate::cli::client::{Client, ClientArgs, Refused, Route};
use crate::cli::output::{self, Format};
use crate::cli::{submit, update};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// A REST call. Its path has the segments that follow `/api/v1`.
    Get {
        path: Vec<String>,
        query: BTreeMap<String, String>,
    },
    Post {
        path: Vec<String>,
        body: Value,
    },
    /// The answer has the `result`, or else the failure's `error` and `errorMessage`.
    Drpc {
        function: String,
        arguments: String,
    },
    /// The answer has an `objection` if no topology of this name can be submitted now.
    CheckName {
        name: String,
    },
    Submit(Box<Submission>),
    /// The JVM has refused a topology by itself.
    FoundInvalid,
    /// The main of `local` has returned. Its JVM ends once this is answered.
    MainReturned,
    /// The gateway's JVM takes connections.
    Listening,
}

/// The reply has a `body`, or else an HTTP `status` and a `message`.
pub fn encode_reply(answer: anyhow::Result<Value>) -> Value {
    let error = match answer {
        Ok(body) => return json!({ "body": body }),
        Err(error) => error,
    };
    let status = match error.downcast_ref::<Refused>() {
        Some(refused) => refused.status,
        None if error.is::<Invalid>() => StatusCode::BAD_REQUEST,
        None => StatusCode::INTERNAL_SERVER_ERROR,
    };
    json!({ "status": status.as_u16(), "message": format!("{error:#}") })
}

/// What becomes of a submitted topology.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Submit,
    SubmitOrUpdate,
    /// It gets one worker of a temporary node, which the user need not hear of.
    Local,
}

/// What a JVM has done so far.
#[derive(Clone, Default)]
pub struct Progress {
    pub has_called: bool,
    /// Why the JVM's latest step towards a submit has failed, if it has.
    setback: Option<Setback>,
    /// The names of the topologies that the cluster has taken.
    pub submitted: Vec<String>,
}

#[derive(Clone, Copy)]
enum Setback {
    Invalid,
    /// The name is taken, or the cluster has not answered or has refused.
    NotTaken,
}

impl Progress {
    /// Many mains print a refusal and return, which must not pass for success.
    pub fn check_last_submit(&self, main: &str) -> anyhow::Result<()> {
        match self.setback {
            Some(Setback::Invalid) => {
                Err(Invalid(format!("the topology that {main} submitted was refused")).into())
            }
            Some(Setback::NotTaken) => bail!("{main} could not submit its topology"),
            None => Ok(()),
        }
    }
}

#[derive(Clone)]
pub struct Answerer(Arc<Shared>);

struct Shared {
    cluster: ClientArgs,
    packer: Packer,
    delivery: Delivery,
    state: submit::StateArgs,
    progress: Mutex<Progress>,
}

impl Answerer {
    pub fn new(
        cluster: ClientArgs,
        packer: Packer,
        delivery: Delivery,
        state: submit::StateArgs,
    ) -> Self {
        Self(Arc::new(Shared { cluster, packer, delivery, state, progress: Mutex::default() }))
    }

    /// Answers on a thread of its own, since a DRPC call may take minutes. A thread of the JVM waits
    /// for each, which bounds their number.
    pub fn answer(&self, request: Request, reply: Reply) {
        let shared = self.0.clone();
        std::thread::spawn(move || reply.send(shared.answer(request)));
    }

    pub fn progress(&self) -> Progress {
        self.0.progress.lock().clone()
    }
}

impl Shared {
    fn answer(&self, request: Request) -> anyhow::Result<Value> {
        self.progress.lock().has_called = true;
        let client = self.cluster.client()?;
        let route = |path: &[String]| Route::new(path.iter().map(String::as_str));
        match request {
            Request::Get { path, query } => {
                client.get(query.iter().fold(route(&path), |to, (key, value)| to.with(key, value)))
            }
            Request::Post { path, body } => client.post_json(route(&path), &body),
            Request::Drpc { function, arguments } => {
                Ok(match client.drpc(&function, arguments)? {
                    Ok(result) => json!({ "result": result }),
                    Err(failure) => json!(failure),
                })
            }
            Request::CheckName { name } => {
                let objection = self.objection_to(&client, &name);
                self.progress.lock().setback = match objection {
                    Ok(None) => None,
                    _ if check_name(&name).is_err() => Some(Setback::Invalid),
                    _ => Some(Setback::NotTaken),
                };
                let objection = objection?;
                // Storm's client says only that a name is refused, and not why.
                objection.iter().for_each(|why| output::note(&format!("note: {why}")));
                Ok(json!({ "objection": objection }))
            }
            Request::Submit(submission) => {
                let name = submission.spec.name.clone();
                let delivered = self.deliver(&client, *submission);
                let mut progress = self.progress.lock();
                progress.setback = match &delivered {
                    Ok(()) => None,
                    Err(error) if error.is::<Invalid>() => Some(Setback::Invalid),
                    Err(_) => Some(Setback::NotTaken),
                };
                if delivered.is_ok() && !progress.submitted.contains(&name) {
                    progress.submitted.push(name);
                }
                delivered.map(|()| json!({}))
            }
            Request::FoundInvalid => {
                self.progress.lock().setback = Some(Setback::Invalid);
                Ok(json!({}))
            }
            Request::MainReturned | Request::Listening => Ok(json!({})),
        }
    }

    fn objection_to(&self, client: &Client, name: &str) -> anyhow::Result<Option<String>> {
        if let Err(cause) = check_name(name) {
            return Ok(Some(format!("{cause}: use ASCII letters, digits, `-` and `_`")));
        }
        let is_taken = self.delivery != Delivery::SubmitOrUpdate && is_running(client, name)?;
        Ok(is_taken.then(|| {
            format!("a topology named {name} exists: kill it, or use `storm-node jar --update`")
        }))
    }

    fn deliver(&self, client: &Client, mut submission: Submission) -> anyhow::Result<()> {
        if self.delivery == Delivery::Local {
            submission.spec.config.insert(WORKERS.into(), 1.into());
        }
        let bundle = self.packer.pack(&submission)?;
        let name = &submission.spec.name;
        if self.delivery == Delivery::SubmitOrUpdate && is_running(client, name)? {
            let options = update::Options::of_submit(&self.state);
            return update::send(client, name, bundle, &options, &Format { json: false });
        }
        let submitted = submit::send(client, bundle, submission.is_active, &self.state)?;
        match self.delivery {
            Delivery::Local => output::note(&format!("running {name}")),
            _ => submit::announce(&submitted),
        }
        Ok(())
    }
}

fn is_running(client: &Client, name: &str) -> anyhow::Result<bool> {
    let all: TopologySummary = client.get(Route::new(["topology", "summary"]))?;
    Ok(all.topologies.iter().any(|topology| topology.name == name))
}
