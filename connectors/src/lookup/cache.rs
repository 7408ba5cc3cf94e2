//! The answers that are young enough to be used again. When the cache is full, the oldest go first.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::answers::Answer;

/// About how much memory an entry takes beside its key and its values.
const ENTRY_OVERHEAD: usize = 192;

#[derive(Debug)]
pub struct Cache {
    lifetime: Duration,
    max_rows: usize,
    max_bytes: usize,
    answers: HashMap<Rc<[u8]>, Answer>,
    /// The keys of `answers`, the oldest first.
    ages: VecDeque<Entry>,
    bytes: usize,
}

#[derive(Debug)]
struct Entry {
    key: Rc<[u8]>,
    expires_at: Duration,
    bytes: usize,
}

impl Cache {
    pub fn new(lifetime: Duration, max_rows: usize, max_bytes: usize) -> Self {
        let answers = HashMap::default();
        Self { lifetime, max_rows, max_bytes, answers, ages: VecDeque::new(), bytes: 0 }
    }

    /// An answer that was young enough at the latest call of [`expire`](Self::expire).
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Answer> {
        self.answers.get(key)
    }

    /// Adds an answer that was asked for no earlier than any other.
    pub fn insert(&mut self, key: Rc<[u8]>, answer: Answer, asked_at: Duration) {
        let bytes = ENTRY_OVERHEAD + key.len() + answer.size();
        if self.lifetime.is_zero() || bytes > self.max_bytes || self.answers.contains_key(&key) {
            return;
        }
        while self.ages.len() >= self.max_rows || self.bytes + bytes > self.max_bytes {
            self.remove_oldest();
        }
        self.bytes += bytes;
        self.answers.insert(key.clone(), answer);
        self.ages.push_back(Entry { key, expires_at: asked_at + self.lifetime, bytes });
    }

    pub fn expire(&mut self, now: Duration) {
        while self.ages.front().is_some_and(|oldest| oldest.expires_at <= now) {
            self.remove_oldest();
        }
    }

    pub fn rows(&self) -> usize {
        self.ages.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn remove_oldest(&mut self) {
        if let Some(oldest) = self.ages.pop_front() {
            self.answers.remove(&oldest.key);
            self.bytes -= oldest.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_goes_when_it_is_old_or_the_cache_is_full() {
        let mut cache = Cache::new(Duration::from_secs(10), 3, 3000);
        let add = |cache: &mut Cache, key: u8, length| {
            let row = Answer::Row(vec!["x".repeat(length).into()]);
            cache.insert([key].into(), row, Duration::from_secs(key.into()));
        };
        let held = |cache: &Cache| Vec::from_iter((0..9).filter(|&it| cache.get(&[it]).is_some()));
        (0..5).for_each(|key| add(&mut cache, key, 1));
        assert_eq!(held(&cache), [2, 3, 4]);
        add(&mut cache, 5, 2500);
        add(&mut cache, 6, 3000);
        assert_eq!(held(&cache), [4, 5]);
        cache.expire(Duration::from_secs(14));
        assert_eq!(held(&cache), [5]);
        cache.expire(Duration::from_secs(15));
        assert_eq!((cache.rows(), cache.bytes()), (0, 0));
    }
}
