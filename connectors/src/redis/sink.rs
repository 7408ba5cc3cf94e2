//! Writes tuples to a stream or to hashes, a pipeline at a time, and acks them on the replies.

use std::collections::VecDeque;
use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Guarantee, OwnedTuple, Result, TopologyBuilder,
    Tuple, ValueRef,
};

use super::{SCHEMES, Server};
use crate::credentials::{self, Credential, Tls};
use crate::fields::Positions;
use crate::kind::{Delivery, Emits, Fault, Kind, Place, Reads, add_bolt};
use crate::service::{self, Trouble, write_plain};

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
    /// The start of each hash's name. The values of `key` follow it, each after a colon.
    pub hash: Option<String>,
    /// The fields that tell one hash from another.
    #[serde(default)]
    pub key: Vec<String>,
}

impl RedisSinkOptions {
    /// Adds to `stream`.
    pub fn stream(url: impl Into<Credential>, stream: impl Into<String>) -> Self {
        let (url, stream, key) = (url.into(), Some(stream.into()), Vec::new());
        Self { url, password: None, tls: None, stream, max_length: None, hash: None, key }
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

    fn server(&self, resources: &Path) -> Result<Server, Trouble> {
        Server::new(&self.url, self.password.as_ref(), self.tls.as_ref(), resources)
    }

    fn try_out(&self, server: &mut Server) -> Result<(), Trouble> {
        let tried = match &self.stream {
            Some(stream) => server.has_stream(stream).map(drop),
            None => server.ask(&redis::cmd("PING")).map(drop),
        };
        tried.map_err(|trouble| trouble.of(format_args!("cannot write to {server}")))
    }
}

impl Kind for RedisSinkOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        self.add_to(topology, id).map(drop)
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Nothing)
    }

    fn check(&self) -> Result<(), Fault> {
        match (&self.stream, &self.hash) {
            (Some(_), None) if !self.key.is_empty() => {
                Err(Fault::at("key", "a stream has no key", "leave it out, or write to a `hash`"))
            }
            (None, Some(_)) if self.max_length.is_some() => {
                Err(Fault::at("max_length", "only a stream is trimmed", "leave it out"))
            }
            (Some(_), None) | (None, Some(_)) => service::check_url(&self.url, SCHEMES),
            _ => Err(Fault::of_component("it needs one place to write", "give `stream` or `hash`")),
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
        let (options, resources) = (self.clone(), resources.to_owned());
        service::probe(move || {
            let mut server = options.server(&resources)?;
            options.try_out(&mut server).map(|()| format!("reached {server}"))
        })
    }
}

/// Writes tuples to Redis, and acks each once the server has replied to it. A tuple whose hash's
/// name is taken by another type is rejected. Any other failure is an outage.
pub struct RedisSink {
    options: RedisSinkOptions,
    open: Option<(Context, Server)>,
    key: Positions,
    /// The commands that have had no reply, end to end.
    commands: Vec<u8>,
    /// The length of each, and its tuple if that could be at fault.
    waiting: VecDeque<(usize, Option<OwnedTuple>)>,
    refused: Vec<OwnedTuple>,
}

impl RedisSink {
    /// Makes one task's instance.
    pub fn new(options: RedisSinkOptions) -> Self {
        let (commands, waiting, refused) = Default::default();
        Self { options, open: None, key: Positions::default(), commands, waiting, refused }
    }

    fn send(&mut self) -> Result<()> {
        let Some((context, server)) = self.open.as_mut().filter(|_| !self.waiting.is_empty())
        else {
            return Ok(());
        };
        let mut answered = 0;
        let sent = server.talk(|connection| {
            connection.send_packed_command(&self.commands)?;
            while let Some((length, tuple)) = self.waiting.front_mut() {
                match connection.recv_response()?.extract_error() {
                    Err(error) if error.code() == Some("WRONGTYPE") && tuple.is_some() => {
                        self.refused.extend(tuple.take());
                    }
                    reply => drop(reply?),
                }
                answered += *length;
                self.waiting.pop_front();
            }
            Ok(())
        });
        self.commands.drain(..answered);
        sent.map_err(|trouble| trouble.of(format_args!("cannot write to {server}")).raise(context))
    }
}

impl Bolt for RedisSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.options.check()?;
        self.key = Positions::new(context, &self.options.key)?;
        let mut server = self
            .options
            .server(context.resources_dir())
            .map_err(|trouble| trouble.raise(context))?;
        // So that a wrong password shows before the first record comes.
        if let Err(trouble) = self.options.try_out(&mut server) {
            context.report_error(trouble.raise(context));
        }
        self.open = Some((context.clone(), server));
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        // Before adding this input, since after an outage it is executed again.
        if self.commands.len() >= BATCH_BYTES {
            self.send()?;
        }
        let mut command = redis::Cmd::new();
        if let Some(prefix) = &self.options.hash {
            let mut name = prefix.clone().into_bytes();
            for &at in self.key.of(input)? {
                name.push(b':');
                match input.get(at)? {
                    ValueRef::Null => return Err(Error::reject("a field of its key is null")),
                    value => write_plain(value, &mut name),
                }
            }
            command.arg("HSET").arg(name);
        } else {
            command.arg("XADD").arg(&self.options.stream);
            command.arg(self.options.max_length.map(|length| ("MAXLEN", "~", length))).arg("*");
        }
        let mut plain = Vec::new();
        for (field, value) in input.fields().iter().zip(input.values()) {
            plain.clear();
            if !matches!(value, ValueRef::Null) {
                write_plain(value, &mut plain);
            }
            command.arg(field).arg(&plain[..]);
        }
        let before = self.commands.len();
        command.write_packed_command(&mut self.commands);
        let tuple = self.options.hash.as_ref().map(|_| input.to_owned());
        self.waiting.push_back((self.commands.len() - before, tuple));
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.send()?;
        for tuple in self.refused.drain(..) {
            out.reject(tuple.to_record(), "its Redis key holds something other than a hash");
        }
        Ok(())
    }
}

impl fmt::Debug for RedisSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisSink").field(&self.options).finish()
    }
}
