//! The topics that a spout reads: those that it names, and those that match its pattern.

use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::client::Client;
use regex::Regex;

use super::client::classify;
use crate::kind::OptionError;
use crate::options::regex;
use crate::service::ServiceError;

/// The most topics that may match at one time.
const MAX_MATCHES: usize = 1000;

#[derive(Clone)]
pub struct Subscription {
    /// The topics that are named, in order.
    pub named: Vec<String>,
    pub pattern: Option<Regex>,
}

impl Subscription {
    pub fn of(topics: &[String]) -> Self {
        let mut named = topics.to_vec();
        named.sort();
        named.dedup();
        Self { named, pattern: None }
    }

    pub fn with_pattern(self, pattern: Option<&str>) -> Result<Self, OptionError> {
        let Some(pattern) = pattern.filter(|it| !it.contains("${secret:")) else { return Ok(self) };
        let whole = regex(pattern).and_then(|_| regex(&format!("^(?:{pattern})$")));
        let wrong = |why| OptionError::at("pattern", why, "write, for example, `orders-.*`");
        Ok(Self { pattern: Some(whole.map_err(wrong)?), ..self })
    }

    /// Whether the pattern adds this topic. It never adds one of the broker's own.
    pub fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic))
            && !topic.starts_with("__")
            && !self.named.iter().any(|named| named == topic)
    }

    /// The topics that are named, and then those that match now.
    pub fn present<C: ClientContext>(
        &self,
        client: &Client<C>,
        limit: Duration,
    ) -> Result<Vec<String>, ServiceError> {
        let mut matched = Vec::new();
        if self.pattern.is_some() {
            let metadata = client.fetch_metadata(None, limit).map_err(classify)?;
            let names = metadata.topics().iter().map(|topic| topic.name());
            matched.extend(names.filter(|name| self.matches(name)).map(String::from));
        }
        if matched.len() > MAX_MATCHES {
            return Err(ServiceError::refused(format!(
                "over {MAX_MATCHES} topics match `pattern`"
            )));
        }
        matched.sort();
        Ok([self.named.clone(), matched].concat())
    }

    /// The index of the task that reads a partition of the topic at `place`. The rule needs no
    /// agreement between tasks, and a new partition or a new match moves no other.
    pub fn task_of(&self, place: usize, topic: &str, partition: i32, tasks: usize) -> usize {
        // Tasks may find the matches in different orders.
        let first = match place < self.named.len() {
            true => place,
            false => xxhash_rust::xxh3::xxh3_64(topic.as_bytes()) as u32 as usize,
        };
        (first + partition as usize) % tasks
    }
}
