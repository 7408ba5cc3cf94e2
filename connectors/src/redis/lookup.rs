//! Redis as the source of a `lookup`. A row is a hash or a string, and a batch is one pipeline.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use storm_runtime::Value;

use super::{KEY_DENIED, Server, bytes, items, names, text};
use crate::lookup::{Answers, Key, LookupOptions, Request, Source};
use crate::record::json;
use crate::service::ServiceError;

pub struct Keyspace {
    server: Server,
    request: Request,
    /// The command that is tried first, since it has found rows before.
    usual: Read,
    /// A name that the user should have the right to: the latest that it had, or else one with no values.
    allowed_name: Vec<u8>,
}

#[derive(Debug, Clone, Copy)]
enum Read {
    Hash,
    String,
}

/// The places of the keys that a pipeline has left open.
#[derive(Default)]
struct Unanswered {
    of_another_type: Vec<usize>,
    denied: Vec<usize>,
}

impl Read {
    fn command(self, name: &[u8]) -> redis::Cmd {
        let mut command = redis::cmd(match self {
            Self::Hash => "HGETALL",
            Self::String => "GET",
        });
        command.arg(name);
        command
    }

    fn other(self) -> Self {
        match self {
            Self::Hash => Self::String,
            Self::String => Self::Hash,
        }
    }
}

impl Keyspace {
    /// Reads the settings, and does not connect yet.
    pub fn new(
        options: &LookupOptions,
        request: Request,
        resources: &Path,
    ) -> Result<Self, ServiceError> {
        let server =
            Server::new(&options.url, options.password.as_ref(), options.tls.as_ref(), resources)?;
        let usual = if request.columns.is_empty() { Read::String } else { Read::Hash };
        let allowed_name = request.name_parts.concat().into_bytes();
        Ok(Self { server, request, usual, allowed_name })
    }

    /// The name of a key. Its values are escaped as the sink's are, so no two keys share a name.
    fn name(&self, key: Key<'_>) -> Vec<u8> {
        let texts = &self.request.name_parts;
        let mut name = texts[0].clone().into_bytes();
        for (number, value) in (1..texts.len()).zip(key.parts()) {
            match number == texts.len() - 1 {
                true => name.extend_from_slice(value),
                false => names::write_inner(value, &mut name),
            }
            name.extend_from_slice(texts[number].as_bytes());
        }
        name
    }

    /// Reads the keys at these places in one pipeline.
    fn read(
        &mut self,
        read: Read,
        keys: &[Key<'_>],
        places: &[usize],
        answers: &mut Answers,
    ) -> Result<Unanswered, ServiceError> {
        let mut commands = Vec::new();
        for &place in places {
            read.command(&self.name(keys[place])).write_packed_command(&mut commands);
        }
        let mut unanswered = Unanswered::default();
        self.server.with_connection(|connection| {
            connection.send_packed_command(&commands)?;
            for &place in places {
                match connection.recv_response()?.extract_error() {
                    Ok(redis::Value::Nil) => {}
                    Ok(redis::Value::Array(fields)) if fields.is_empty() => {}
                    Ok(reply) => {
                        self.usual = read;
                        answers.add_row(place, || row(&reply, read, &self.request.columns));
                    }
                    Err(error) if error.code() == Some("WRONGTYPE") => {
                        unanswered.of_another_type.push(place);
                    }
                    Err(error) if error.to_string().contains(KEY_DENIED) => {
                        unanswered.denied.push(place);
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(unanswered)
        })
    }

    /// Fails if the user may read nothing.
    fn probe(&mut self) -> Result<(), ServiceError> {
        match self.server.try_ask(&self.usual.command(&self.allowed_name))? {
            // The user's rights may still cover the names that will come.
            Err(error) if error.to_string().contains(KEY_DENIED) => {
                let name = String::from_utf8_lossy(&self.allowed_name);
                Err(ServiceError::down(format!("its user has no right to {name:?}")))
            }
            Err(error) if error.code() != Some("WRONGTYPE") => Err(self.server.disconnect(&error)),
            _ => Ok(()),
        }
    }

    fn find(&mut self, keys: &[Key<'_>], answers: &mut Answers) -> Result<(), ServiceError> {
        let first = self.usual;
        let all: Vec<_> = (0..keys.len()).collect();
        let Unanswered { of_another_type, mut denied } = self.read(first, keys, &all, answers)?;
        if !of_another_type.is_empty() {
            let left = self.read(first.other(), keys, &of_another_type, answers)?;
            denied.extend(left.denied);
            for place in left.of_another_type {
                answers.refuse(place, "it holds neither a hash nor a string");
            }
        }
        // A key is at fault only if the server allows another.
        match all.iter().find(|place| !denied.contains(place)) {
            Some(&place) => self.allowed_name = self.name(keys[place]),
            None => self.probe()?,
        }
        denied.into_iter().for_each(|place| answers.refuse(place, "the user has no right to it"));
        Ok(())
    }
}

impl Source for Keyspace {
    fn check(&mut self) -> Result<(), ServiceError> {
        self.probe().map_err(|failure| failure.of(format_args!("cannot read {self}")))
    }

    fn fetch(
        &mut self,
        keys: &[Key<'_>],
        answers: &mut Answers,
        _: &mut dyn FnMut(),
    ) -> Result<(), ServiceError> {
        self.find(keys, answers).map_err(|failure| failure.of(format_args!("cannot read {self}")))
    }
}

impl fmt::Display for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {}", self.request.name_parts.join("*"), self.server)
    }
}

/// The columns of a hash or a JSON object, or with none the whole value.
fn row(reply: &redis::Value, read: Read, columns: &[String]) -> Result<Vec<Value>, String> {
    let plain = |reply| {
        let text = String::from_utf8(bytes(reply).to_vec());
        text.map_or_else(|not| Value::Bytes(not.into_bytes()), Value::String)
    };
    let fields: BTreeMap<String, Value> = match read {
        Read::Hash => {
            let pairs = items(reply).as_chunks().0.iter();
            pairs.map(|[name, value]| (text(name).into(), plain(value))).collect()
        }
        Read::String if columns.is_empty() => return Ok(vec![plain(reply)]),
        Read::String => match str::from_utf8(bytes(reply)).map(json::value) {
            Ok(Ok(Value::Map(entries))) => entries,
            _ => return Err("its string is no JSON object, and `as` would read it whole".into()),
        },
    };
    if columns.is_empty() {
        return Ok(vec![Value::Map(fields)]);
    }
    Ok(columns.iter().map(|column| fields.get(column).cloned().unwrap_or_default()).collect())
}
