//! Keeps a plan for each schema id that a spout task meets. The registry is asked on another thread,
//! since a spout must not block, and the record waits meanwhile.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::task::Waker;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::registry::Registry;
use crate::avro::{Plan, Schema, Wanted};
use crate::service::ServiceError;

/// All plans are forgotten once there are this many, or their schemas are this long together.
const MAX_PLANS: usize = 1000;
const MAX_SCHEMA_BYTES: usize = 8 << 20;
/// An id that was of no use is asked for again after this long, since the registry may have lagged.
const UNUSABLE_FOR: Duration = Duration::from_secs(5);
/// How many of a subject's versions are searched for a field that a writer lacks.
const MAX_VERSIONS: usize = 50;

/// Which part of a record a plan reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Key,
    Value,
}

/// Why a record has not been read.
pub enum Unread {
    Bad(String),
    AwaitsSchema,
}

impl From<String> for Unread {
    fn from(cause: String) -> Self {
        Self::Bad(cause)
    }
}

pub struct Plans {
    planner: Arc<Planner>,
    waker: Waker,
    /// The plans by their schema's id. The topic matters too, since it names the subject.
    known: HashMap<u32, Vec<Entry>>,
    count: usize,
    schema_bytes: usize,
    request: Option<Receiver<Result<Entry, ServiceError>>>,
    /// Why the latest request has failed.
    pub failure: Option<ServiceError>,
}

struct Entry {
    id: u32,
    role: Role,
    topic: String,
    /// The error is why no record of this id can be read, and since when that is known.
    plan: Result<Plan, (String, Instant)>,
    schema_bytes: usize,
}

/// What the requests share.
pub struct Planner {
    pub registry: Registry,
    /// The option `schema`. Without it, the reader's schema is the latest of the subject.
    pub reader: Option<Schema>,
    pub wanted: Vec<Wanted>,
}

impl Plans {
    pub fn new(planner: Planner, waker: Waker) -> Self {
        Self {
            planner: Arc::new(planner),
            waker,
            known: HashMap::default(),
            count: 0,
            schema_bytes: 0,
            request: None,
            failure: None,
        }
    }

    /// The plan for a schema. If that is not known yet, the task is woken once it may be.
    #[inline]
    pub fn get(&mut self, role: Role, topic: &str, id: u32) -> Result<&Plan, Unread> {
        if self.request.is_some() {
            self.receive(Duration::ZERO);
        }
        let is_current = |entry: &Entry| {
            entry.role == role
                && entry.topic == topic
                && !entry.plan.as_ref().is_err_and(|(_, since)| since.elapsed() > UNUSABLE_FOR)
        };
        let place = self.known.get(&id).and_then(|entries| entries.iter().rposition(is_current));
        let Some(place) = place else {
            self.ask(role, topic, id);
            return Err(Unread::AwaitsSchema);
        };
        self.known[&id][place].plan.as_ref().map_err(|(cause, _)| Unread::Bad(cause.clone()))
    }

    /// Waits for the request that is under way, and takes its answer in.
    pub fn receive(&mut self, patience: Duration) {
        let Some(request) = &self.request else { return };
        let answer = match request.recv_timeout(patience) {
            Ok(answer) => answer,
            Err(RecvTimeoutError::Timeout) => return,
            Err(RecvTimeoutError::Disconnected) => {
                Err(ServiceError::down("cannot ask for a schema"))
            }
        };
        self.request = None;
        self.failure = answer.map(|entry| self.keep(entry)).err();
    }

    fn keep(&mut self, mut entry: Entry) {
        if self.count >= MAX_PLANS || self.schema_bytes >= MAX_SCHEMA_BYTES {
            self.known.clear();
            self.count = 0;
            self.schema_bytes = 0;
        }
        // The task may have been backing off since the answer came.
        if let Err((_, since)) = &mut entry.plan {
            *since = Instant::now();
        }
        self.count += 1;
        self.schema_bytes += entry.schema_bytes;
        self.known.entry(entry.id).or_default().push(entry);
    }

    #[cold]
    fn ask(&mut self, role: Role, topic: &str, id: u32) {
        if self.request.is_some() {
            return;
        }
        let (reply, answer) = mpsc::channel();
        let planner = self.planner.clone();
        let waker = self.waker.clone();
        let topic = topic.to_owned();
        let ask = move || {
            let _ = reply.send(planner.entry(role, topic, id));
            waker.wake();
        };
        // If the thread cannot start, the channel closes, which counts as a failure.
        let _ = std::thread::Builder::new().name("kafka schemas".into()).spawn(ask);
        self.request = Some(answer);
    }
}

impl Planner {
    fn entry(&self, role: Role, topic: String, id: u32) -> Result<Entry, ServiceError> {
        let registered = self.registry.by_id(id)?;
        let schema_bytes = registered.as_ref().map_or(0, |it| it.text.len());
        let unusable = |why| format!("its schema, with the id {id}, cannot be used: {why}");
        let plan = match (registered.map(|it| it.schema), role) {
            (None, _) => Err(format!("the schema registry has no schema with the id {id}")),
            (Some(Err(why)), _) => Err(unusable(why)),
            (Some(Ok(writer)), Role::Key) => {
                Plan::new(&writer, &[], &[Wanted { path: String::new(), is_optional: false }])
            }
            (Some(Ok(writer)), Role::Value) => self.plan(&writer, &topic)?.map_err(unusable),
        };
        let plan = plan.map_err(|cause| (cause, Instant::now()));
        Ok(Entry { id, role, topic, plan, schema_bytes })
    }

    /// Plans by the reader's schema and, if a wanted field is still missing, by older versions too.
    fn plan(&self, writer: &Schema, topic: &str) -> Result<Result<Plan, String>, ServiceError> {
        let plan = |versions: &[Schema]| Plan::new(writer, &Vec::from_iter(versions), &self.wanted);
        let is_settled = |plan: &Result<Plan, String>| !plan.as_ref().is_ok_and(Plan::has_gaps);
        let mut versions = Vec::from_iter(self.reader.clone());
        let mut best = plan(&versions);
        if self.reader.is_some() && is_settled(&best) {
            return Ok(best);
        }
        // These are the subjects of Confluent's three ways to name one.
        let by_record = writer.name().map(|name| [format!("{topic}-{name}"), name.to_owned()]);
        for subject in [format!("{topic}-value")].into_iter().chain(by_record.into_iter().flatten())
        {
            let Some(latest) = self.version(&subject, "latest")? else { continue };
            versions.push(latest);
            best = plan(&versions);
            let older =
                if is_settled(&best) { Vec::new() } else { self.registry.versions(&subject)? };
            for number in older.into_iter().take(MAX_VERSIONS).skip(1) {
                versions.extend(self.version(&subject, &number.to_string())?);
                best = plan(&versions);
                if is_settled(&best) {
                    break;
                }
            }
            break;
        }
        Ok(best)
    }

    /// A version that the user may not read counts as none, since a writer's schema is enough.
    fn version(&self, subject: &str, version: &str) -> Result<Option<Schema>, ServiceError> {
        match self.registry.version(subject, version) {
            Err(failure) if failure.refused => Ok(None),
            found => Ok(found?.and_then(|registered| registered.schema.ok())),
        }
    }
}
