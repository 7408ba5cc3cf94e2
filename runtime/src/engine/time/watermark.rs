//! The watermarks that travel behind tuples, and how those of several inputs combine.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Watermark {
    /// No tuple at or before this is to come.
    pub time: Option<Timestamp>,
    pub flow: Flow,
}

/// Whether tuples are coming. Of several inputs together, the least of these holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Flow {
    #[default]
    Active,
    /// The sender's sources are idle, but a bolt on the way still holds rows, and so must be waited
    /// for.
    Quiet,
    /// The sender holds nobody back.
    Idle,
}

impl Watermark {
    /// The lowest of those that are not idle, and whose it is. Once all are idle, none has anything
    /// to wait for, and the highest counts.
    pub fn of_all<T>(marks: impl Iterator<Item = (Watermark, T)>) -> (Watermark, Option<T>) {
        let mut slowest: Option<(Option<Timestamp>, T)> = None;
        let mut highest = None;
        let mut flow = Flow::Idle;
        for (mark, owner) in marks {
            highest = highest.max(mark.time);
            flow = flow.min(mark.flow);
            if mark.flow != Flow::Idle && slowest.as_ref().is_none_or(|(time, _)| mark.time < *time)
            {
                slowest = Some((mark.time, owner));
            }
        }
        match slowest {
            Some((time, owner)) => (Watermark { time, flow }, Some(owner)),
            None => (Watermark { time: highest, flow }, None),
        }
    }
}

/// All that one marker says of event time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// The watermark of the times in the sender's own tuples.
    pub own: Watermark,
    /// The watermarks that a spout has made for the bolts further down that read times, by
    /// component. Each becomes that bolt's own, so one branch neither delays another nor makes it
    /// late.
    pub for_readers: Vec<(usize, Watermark)>,
}

impl Marks {
    pub fn for_reader(&self, component: usize) -> Watermark {
        let found = self.for_readers.iter().find(|(reader, _)| *reader == component);
        found.map(|(_, mark)| *mark).unwrap_or_default()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Watermark> {
        [&mut self.own].into_iter().chain(self.for_readers.iter_mut().map(|(_, mark)| mark))
    }
}
