//! Writes tuples to a stream or to hashes, a pipeline at a time, and acks them on the replies.

use std::collections::VecDeque;
use std::path::Path;

use redis::RedisError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Guarantee, OwnedTuple, Result, TopologyBuilder,
    Tuple, ValueRef,
};

use super::{KEY_DENIED, NO_CLUSTER, Server, check_url, names, text};
use crate::credentials::{self, Credential, Tls};
use crate::fields::Positions;
use crate::kind::{Delivery, Kind, OptionError, Place, Reads, add_bolt};
use crate::options::with_defaults;
use crate::service::{self, ServiceError, write_plain};

/// A batch of this size is sent without waiting for the runtime's flush.
const BATCH_BYTES: usize = 256 << 10;

/// Writes each tuple's fields as an entry of a Redis stream, or as a hash. Null is empty text.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RedisSinkOptions {
    /// `redis://USER@HOST:PORT/DATABASE`, of which only the host is needed. `rediss://` uses TLS.
    pub url: Credential,
    /// The password, in place of one in the URL. It needs no escaping.
    pub password: Option<Credential>,
    /// `true` encrypts the connection and verifies the server. A map also names certificates.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
    /// The stream to add entries to. Give this or `hash`.
    pub stream: Option<String>,
    /// Trims `stream` to about this many entries, read or not. No trimming by default.
    pub max_length: Option<u64>,
    /// The start of each hash's name. The values of `key` follow it, each after a colon. In all
    /// but the last, a backslash goes before any colon that is not part of a timestamp.
    pub hash: Option<String>,
    /// The fields that tell one hash from another.
    #[serde(default)]
    pub key: Vec<String>,
}

impl RedisSinkOptions {
    /// Adds to `stream`.
    pub fn stream(url: impl Into<Credential>, stream: impl Into<String>) -> Self {
        with_defaults(json!({ "url": url.into().0, "stream": stream.into() }))
    }

    /// Sets the hashes whose names are `prefix` and the values of `key`.
    pub fn hash(
        url: impl Into<Credential>,
        prefix: impl Into<String>,
        key: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let key = key.into_iter().map(Into::into).collect();
        Self { stream: None, hash: Some(prefix.into()), key, ..Self::stream(url, "") }
    }

    /// Adds the sink. For hashes, what is left is to group its inputs by `key`.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// RedisSinkOptions::hash("redis://localhost", "words", ["word"])
    ///     .add_to(&mut topology, "out")?
    ///     .fields_grouping("count", ["word"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, RedisSink::new)
    }

    fn server(&self, resources: &Path) -> Result<Server, ServiceError> {
        Server::new(&self.url, self.password.as_ref(), self.tls.as_ref(), resources)
    }

    /// Fails as a write would, but writes nothing.
    fn check_writable(&self, server: &mut Server) -> Result<(), ServiceError> {
        let mut tried = || {
            if let Some(stream) = &self.stream {
                server.has_stream(stream)?;
                // No entry may have this id.
                return dry_run(server, redis::cmd("XADD").arg((stream, "0-0", "field", "")));
            }
            // Another key would be another server's, unless one has all the slots.
            if let Ok(cluster) = server.try_ask(redis::cmd("CLUSTER").arg("INFO"))? {
                let has = |line| text(&cluster).lines().any(|it| it == line);
                if !has("cluster_size:1") || !has("cluster_slots_assigned:16384") {
                    return Err(ServiceError::refused(NO_CLUSTER));
                }
            }
            let name = self.prefix();
            match may_set(server, name.as_bytes())? {
                true => Ok(()),
                // The user's rights may still cover the names that will come.
                false => Err(ServiceError::down(format_args!("its user has no right to {name:?}"))),
            }
        };
        tried().map_err(|failure| failure.of(format_args!("cannot write to {server}")))
    }

    /// What the name of every hash starts with.
    fn prefix(&self) -> String {
        let colon = if self.key.is_empty() { "" } else { ":" };
        format!("{}{colon}", self.hash.as_deref().unwrap_or_default())
    }
}

/// Sends a write with a wrong argument. The server finds fault with that, as a plain `ERR`, only
/// after it has checked rights, memory, and that it is no replica.
fn dry_run(server: &mut Server, command: &redis::Cmd) -> Result<(), ServiceError> {
    match server.try_ask(command)? {
        Err(error) if !is_wrong_argument(&error) => Err(server.disconnect(&error)),
        _ => Ok(()),
    }
}

fn is_wrong_argument(error: &RedisError) -> bool {
    let signs = ["wrong number of arguments", "greater than 0-0"];
    error.detail().is_some_and(|detail| signs.iter().any(|sign| detail.contains(sign)))
}

/// Whether the user's rights cover a hash of this name.
fn may_set(server: &mut Server, name: &[u8]) -> Result<bool, ServiceError> {
    match dry_run(server, redis::cmd("HSET").arg((name, "field", "", "field"))) {
        Err(failure) if failure.cause.contains(KEY_DENIED) => Ok(false),
        tried => tried.map(|()| true),
    }
}

impl Kind for RedisSinkOptions {
    fn check(&self) -> Result<(), OptionError> {
        match (&self.stream, &self.hash) {
            (Some(_), None) if !self.key.is_empty() => Err(OptionError::at(
                "key",
                "a stream has no key",
                "leave it out, or write to a `hash`",
            )),
            (None, Some(_)) if self.max_length.is_some() => {
                Err(OptionError::at("max_length", "only a stream is trimmed", "leave it out"))
            }
            (Some(_), None) | (None, Some(_)) => check_url(&self.url),
            _ => Err(OptionError::of_component(
                "it needs one place to write",
                "give `stream` or `hash`",
            )),
        }
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::FirstField, Reads::Named("key", self.key.clone())]
    }

    fn key(&self) -> Option<Vec<String>> {
        self.hash.as_ref().map(|_| self.key.clone())
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        Some(match self.hash {
            Some(_) => Delivery::Idempotent("it sets a hash by `key`"),
            None => Delivery::Repeats("it adds each record to the stream as it comes"),
        })
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        let options = self.clone();
        let resources = resources.to_owned();
        service::probe(move || {
            let mut server = options.server(&resources)?;
            options.check_writable(&mut server).map(|()| format!("reached {server}"))
        })
    }
}

/// Writes tuples to Redis, and acks each once the server has replied to it. A tuple whose hash's
/// name is taken by another type, or is denied while others are allowed, is rejected. Any other
/// failure costs no record.
pub struct RedisSink {
    options: RedisSinkOptions,
    open: Option<(Context, Server)>,
    key: Positions,
    /// The commands that have had no reply, end to end.
    commands: Vec<u8>,
    /// The length of each, and its hash if it sets one.
    waiting: VecDeque<(usize, Option<Hash>)>,
    /// The hashes whose names are taken by another type.
    mistyped: Vec<Hash>,
    /// The hashes that the user's rights do not cover.
    denied: Vec<Hash>,
    last_set: Option<Hash>,
}

struct Hash {
    name: Vec<u8>,
    tuple: OwnedTuple,
}

impl RedisSink {
    /// Makes one task's instance.
    pub fn new(options: RedisSinkOptions) -> Self {
        Self {
            options,
            open: None,
            key: Positions::default(),
            commands: Vec::new(),
            waiting: VecDeque::new(),
            mistyped: Vec::new(),
            denied: Vec::new(),
            last_set: None,
        }
    }

    fn send(&mut self) -> Result<()> {
        let Some((context, server)) = self.open.as_mut().filter(|_| !self.waiting.is_empty())
        else {
            return Ok(());
        };
        let mut answered = 0;
        let sent = server.with_connection(|connection| {
            connection.send_packed_command(&self.commands)?;
            while let Some((length, hash)) = self.waiting.front_mut() {
                match connection.recv_response()?.extract_error() {
                    Ok(_) => self.last_set = hash.take(),
                    Err(error) if hash.is_none() => return Err(error),
                    Err(error) if error.code() == Some("WRONGTYPE") => {
                        self.mistyped.extend(hash.take());
                    }
                    Err(error) if error.to_string().contains(KEY_DENIED) => {
                        self.denied.extend(hash.take());
                    }
                    Err(error) => return Err(error),
                }
                answered += *length;
                self.waiting.pop_front();
            }
            Ok(())
        });
        self.commands.drain(..answered);
        sent.map_err(|failure| failure.of(format_args!("cannot write to {server}")).raise(context))
    }

    /// Succeeds if the denied hashes are at fault: the server allows another, and still not them.
    /// Otherwise it gives a plain retry, which is harmless since a hash can be set twice.
    fn blame_denied(&mut self) -> Result<()> {
        let (Some((context, server)), Some(denied)) = (&mut self.open, self.denied.first()) else {
            return Ok(());
        };
        let prefix = self.options.prefix();
        let other = self.last_set.as_ref().map_or(prefix.as_bytes(), |hash| &hash.name);
        let attempt = format!("cannot write to {server}");
        let mut may_set =
            |name| may_set(server, name).map_err(|failure| failure.of(&attempt).raise(context));
        let allows_other = may_set(other)?;
        if allows_other && !may_set(&denied.name)? {
            return Ok(());
        }
        let cause = format!("{attempt}: its user has no right to the keys under {prefix:?}");
        if !allows_other {
            context.halt_local_run(&cause);
        }
        self.denied.clear();
        self.mistyped.clear();
        Err(Error::retry(cause))
    }
}

impl Bolt for RedisSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.options.check()?;
        self.key = Positions::new(context, &self.options.key)?;
        let mut server = self
            .options
            .server(context.resources_dir())
            .map_err(|failure| failure.raise(context))?;
        // The write is tried now, so that a wrong password shows before the first record comes.
        if let Err(failure) = self.options.check_writable(&mut server) {
            context.report_error(failure.raise(context));
        }
        self.open = Some((context.clone(), server));
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        // A full batch is sent before this input is added, since after an outage the input is
        // executed again.
        if self.commands.len() >= BATCH_BYTES {
            self.send()?;
        }
        let mut command = redis::Cmd::new();
        let mut plain = Vec::new();
        let mut hash = None;
        if let Some(prefix) = &self.options.hash {
            let mut name = prefix.clone().into_bytes();
            let key = self.key.of(input)?;
            for (number, &at) in (1..).zip(key) {
                name.push(b':');
                match input.get(at)? {
                    ValueRef::Null => return Err(Error::reject("a field of its key is null")),
                    last if number == key.len() => write_plain(last, &mut name),
                    inner => {
                        plain.clear();
                        write_plain(inner, &mut plain);
                        names::write_inner(&plain, &mut name);
                    }
                }
            }
            command.arg("HSET").arg(&name[..]);
            hash = Some(Hash { name, tuple: input.to_owned() });
        } else {
            command.arg("XADD").arg(&self.options.stream);
            command.arg(self.options.max_length.map(|length| ("MAXLEN", "~", length))).arg("*");
        }
        for (field, value) in input.fields().iter().zip(input.values()) {
            plain.clear();
            if !matches!(value, ValueRef::Null) {
                write_plain(value, &mut plain);
            }
            command.arg(field).arg(&plain[..]);
        }
        let before = self.commands.len();
        command.write_packed_command(&mut self.commands);
        self.waiting.push_back((self.commands.len() - before, hash));
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.send()?;
        self.blame_denied()?;
        for hash in self.mistyped.drain(..) {
            out.reject_input(&hash.tuple, "its Redis key holds something other than a hash");
        }
        for hash in self.denied.drain(..) {
            out.reject_input(&hash.tuple, "the Redis user has no right to its key");
        }
        Ok(())
    }
}
