//! A schema registry with the part of Confluent's REST API that serializers use. It keeps its schemas
//! in memory, and checks neither their syntax nor their compatibility.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::web::{Request, WebServer};
use crate::{PASSWORD, USER};

pub struct Registry {
    server: WebServer,
    store: Arc<Mutex<Store>>,
}

#[derive(Default)]
struct Store {
    /// Each has a `schema`, and perhaps `references`. Its id is one more than its index.
    schemas: Vec<Value>,
    /// The id of each version of each subject.
    subjects: BTreeMap<String, Vec<usize>>,
}

impl Registry {
    /// It takes anyone, in plain text.
    pub fn new() -> Self {
        Self::start(false)
    }

    /// It needs TLS, and [`USER`] with [`PASSWORD`].
    pub fn secure() -> Self {
        Self::start(true)
    }

    fn start(is_secure: bool) -> Self {
        let store = Arc::new(Mutex::new(Store::default()));
        let shared = store.clone();
        let answer = move |request: &Request| {
            if is_secure && request.login != Some((USER.into(), PASSWORD.into())) {
                return (401, json!({ "error_code": 401, "message": "Unauthorized" }));
            }
            match shared.lock().unwrap().answer(request) {
                Ok(body) => (200, body),
                Err(code) => (404, json!({ "error_code": code, "message": "Not found" })),
            }
        };
        Self { server: WebServer::start(is_secure, Arc::new(answer)), store }
    }

    /// Adds a version to a subject, and returns the schema's id.
    pub fn register(&self, subject: &str, schema: &str) -> u32 {
        self.store.lock().unwrap().register(subject, &json!({ "schema": schema })) as u32
    }

    /// The text of each version of a subject.
    pub fn versions(&self, subject: &str) -> Vec<String> {
        let store = self.store.lock().unwrap();
        let text = |id: &usize| store.schemas[id - 1]["schema"].as_str().unwrap().to_owned();
        store.subjects.get(subject).into_iter().flatten().map(text).collect()
    }
}

impl Store {
    /// An error is the API's code for what was not found.
    fn answer(&mut self, request: &Request) -> Result<Value, u32> {
        const NO_SUBJECT: u32 = 40401;
        const NO_VERSION: u32 = 40402;
        const NO_SCHEMA: u32 = 40403;
        let path: Vec<_> = request.path.split('/').skip(1).collect();
        let posted = || serde_json::from_str::<Value>(&request.body).unwrap();
        let ids = |subject: &str| self.subjects.get(subject).ok_or(NO_SUBJECT);
        let index = |number: &str| number.parse::<usize>().ok()?.checked_sub(1);
        match (request.method.as_str(), &path[..]) {
            ("GET", ["schemas", "ids", id]) => {
                index(id).and_then(|index| self.schemas.get(index)).cloned().ok_or(NO_SCHEMA)
            }
            ("GET", ["subjects"]) => Ok(self.subjects.keys().cloned().collect()),
            ("GET", ["subjects", subject, "versions"]) => Ok((1..=ids(subject)?.len()).collect()),
            ("GET", ["subjects", subject, "versions", version]) => {
                let count = ids(subject)?.len();
                let index = if *version == "latest" { Some(count - 1) } else { index(version) };
                Ok(self.version(subject, index.filter(|index| *index < count).ok_or(NO_VERSION)?))
            }
            ("POST", ["subjects", subject]) => {
                let id = self.id_of(&posted());
                let index = ids(subject)?.iter().position(|it| Some(*it) == id);
                Ok(self.version(subject, index.ok_or(NO_SCHEMA)?))
            }
            ("POST", ["subjects", subject, "versions"]) => {
                let id = self.register(subject, &posted());
                Ok(self.version(
                    subject,
                    self.subjects[*subject].iter().position(|it| *it == id).unwrap(),
                ))
            }
            _ => Err(404),
        }
    }

    fn version(&self, subject: &str, index: usize) -> Value {
        let id = self.subjects[subject][index];
        let mut version = self.schemas[id - 1].clone();
        version["subject"] = subject.into();
        version["version"] = (index + 1).into();
        version["id"] = id.into();
        version
    }

    fn id_of(&self, posted: &Value) -> Option<usize> {
        let parsed = |it: &Value| serde_json::from_str::<Value>(it["schema"].as_str()?).ok();
        self.schemas.iter().position(|schema| parsed(schema) == parsed(posted)).map(|it| it + 1)
    }

    fn register(&mut self, subject: &str, posted: &Value) -> usize {
        let id = self.id_of(posted).unwrap_or_else(|| {
            self.schemas.push(posted.clone());
            self.schemas.len()
        });
        let ids = self.subjects.entry(subject.into()).or_default();
        if !ids.contains(&id) {
            ids.push(id);
        }
        id
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Registry {
    type Target = WebServer;

    fn deref(&self) -> &WebServer {
        &self.server
    }
}
