//! Rows in the order of their times, in chunks, so that one which comes out of order moves few others.

use std::collections::VecDeque;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sides::Kept;

/// A chunk that grows past this is halved.
const MAX_CHUNK: usize = 1024;

/// A timeline is kept in chunks, of which none is empty, and is stored as one list.
#[derive(Debug, Clone, Default)]
pub struct Timeline(Vec<VecDeque<Kept>>);

impl Timeline {
    pub fn first(&self) -> Option<&Kept> {
        self.0.first()?.front()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Kept> {
        self.0.iter().flatten()
    }

    /// The rows whose times are `at` or later.
    pub fn since(&mut self, at: i64) -> impl Iterator<Item = &mut Kept> {
        let first = self.0.partition_point(|chunk| chunk.back().is_some_and(|row| row.at < at));
        self.0[first..].iter_mut().flat_map(move |chunk| {
            let first = chunk.partition_point(|row| row.at < at);
            chunk.range_mut(first..)
        })
    }

    /// Puts a row behind those with the same time. Returns whether it is the first.
    pub fn insert(&mut self, row: Kept) -> bool {
        if self.0.is_empty() {
            self.0 = vec![[row].into()];
            return true;
        }
        let starts_before =
            |chunk: &VecDeque<Kept>| chunk.front().is_some_and(|it| it.at <= row.at);
        let index = self.0.partition_point(starts_before).saturating_sub(1);
        let chunk = &mut self.0[index];
        let place = chunk.partition_point(|other| other.at <= row.at);
        chunk.insert(place, row);
        if chunk.len() > MAX_CHUNK {
            let later = chunk.split_off(MAX_CHUNK / 2);
            self.0.insert(index + 1, later);
        }
        index == 0 && place == 0
    }

    pub fn pop_first_if(&mut self, test: impl FnOnce(&Kept) -> bool) -> Option<Kept> {
        let chunk = self.0.first_mut()?;
        let row = chunk.pop_front_if(|row| test(row))?;
        if chunk.is_empty() {
            self.0.remove(0);
        }
        Some(row)
    }
}

impl Serialize for Timeline {
    fn serialize<To: Serializer>(&self, to: To) -> Result<To::Ok, To::Error> {
        to.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Timeline {
    fn deserialize<From: Deserializer<'de>>(from: From) -> Result<Self, From::Error> {
        let mut timeline = Self::default();
        Vec::deserialize(from)?.into_iter().for_each(|row| _ = timeline.insert(row));
        Ok(timeline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_stay_in_order_across_chunks() {
        let mut times: Vec<_> = (0..5000).map(|n| n / 2).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut times);
        let mut timeline = Timeline::default();
        for at in times {
            let is_first = timeline.first().is_none_or(|first| at < first.at);
            let row = Kept { at, paired: false, shown_alone: false, values: Vec::new() };
            assert_eq!(timeline.insert(row), is_first);
        }
        assert!(timeline.since(1234).map(|row| row.at).eq((2468..5000).map(|n| n / 2)));
        let popped = std::iter::from_fn(|| timeline.pop_first_if(|row| row.at < 2000));
        assert!(popped.map(|row| row.at).eq((0..4000).map(|n| n / 2)));
    }
}
