//! Where a spout stands in each partition, and how checkpoints hold that.

use std::collections::BTreeMap;

use storm_runtime::{Entries, Result};

/// A topic's place among the spout's, and a partition of it.
pub type Split = (usize, i32);
pub type Offsets = BTreeMap<Split, i64>;
pub type Positions = BTreeMap<Split, Position>;
/// By a topic's place, how many partitions it had when the spout first saw it.
pub type FirstCounts = BTreeMap<usize, usize>;

/// An offset, and the id of the topic that it belongs to, where that is known.
#[derive(Debug, Clone, PartialEq)]
pub struct Position {
    pub offset: i64,
    pub topic_id: Option<String>,
}

/// Whether two ids are known to be those of different topics.
pub fn is_another_topic(one: &Option<String>, other: &Option<String>) -> bool {
    one.is_some() && other.is_some() && one != other
}

/// The positions that all tasks have stored in these topics.
pub fn read(restored: &Entries, topics: &[String]) -> Result<Positions> {
    let mut positions = Positions::new();
    for name in restored.names() {
        let Some((topic, partition)) = name.split_once('/') else { continue };
        if let Some(topic) = topics.iter().position(|it| it == topic)
            && let Ok(partition) = partition.parse()
            && let Some(offset) = restored.get(name)?
        {
            let topic_id = restored.get(&format!("{name}/id"))?;
            positions.insert((topic, partition), Position { offset, topic_id });
        }
    }
    Ok(positions)
}

pub fn write<'a>(
    entries: &mut Entries,
    topics: &[String],
    positions: impl Iterator<Item = (&'a Split, &'a Position)>,
) -> Result<()> {
    for ((topic, partition), position) in positions {
        let name = format!("{}/{partition}", topics[*topic]);
        if let Some(id) = &position.topic_id {
            entries.put(format!("{name}/id"), id)?;
        }
        entries.put(name, &position.offset)?;
    }
    Ok(())
}

pub fn read_first_counts(restored: &Entries, topics: &[String]) -> Result<FirstCounts> {
    let mut counts = FirstCounts::new();
    for (place, topic) in topics.iter().enumerate() {
        counts.extend(restored.get::<usize>(&format!("{topic}/partitions"))?.map(|it| (place, it)));
    }
    Ok(counts)
}

pub fn write_first_counts(
    entries: &mut Entries,
    topics: &[String],
    counts: &FirstCounts,
) -> Result<()> {
    let name = |place: usize| format!("{}/partitions", topics[place]);
    counts.iter().try_for_each(|(place, count)| entries.put(name(*place), count))
}

/// The topics that the entries know of, in order. One may come several times.
pub fn stored_topics(restored: &Entries) -> impl Iterator<Item = &str> {
    restored
        .names()
        .filter_map(|name| name.split_once('/'))
        .map(|(topic, _)| topic)
        .filter(|it| !it.is_empty())
}

/// The offsets at which all tasks were to stop.
pub fn read_stops(restored: &Entries, topics: &[String]) -> Result<Offsets> {
    let mut stops = Offsets::new();
    for name in restored.names() {
        if let Some((topic, partition)) =
            name.strip_suffix("/end").and_then(|it| it.split_once('/'))
            && let Some(topic) = topics.iter().position(|it| it == topic)
            && let Ok(partition) = partition.parse()
        {
            stops.extend(restored.get::<i64>(name)?.map(|stop| ((topic, partition), stop)));
        }
    }
    Ok(stops)
}

pub fn write_stops(entries: &mut Entries, topics: &[String], stops: &Offsets) -> Result<()> {
    let name = |(topic, partition): Split| format!("{}/{partition}/end", topics[topic]);
    stops.iter().try_for_each(|(split, stop)| entries.put(name(*split), stop))
}
