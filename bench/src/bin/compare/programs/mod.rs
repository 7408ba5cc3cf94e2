//! The programs that are measured and that live in this binary, which starts itself as each.

pub mod limit;
mod source;
pub mod tally;
pub mod topology;

/// The count of each word.
#[derive(Default)]
struct Counts(foldhash::HashMap<String, u64>);

impl Counts {
    /// Adds to a word's count, and gives the new count.
    #[inline]
    fn add(&mut self, word: &str, more: u64) -> u64 {
        if let Some(count) = self.0.get_mut(word) {
            *count += more;
            return *count;
        }
        self.0.insert(word.into(), more);
        more
    }
}

/// What `more` of a word add to the checksum, when they bring its count to `count`.
pub fn word_checksum(length: usize, count: u64, more: u64) -> u64 {
    let counts = u128::from(more) * u128::from(2 * count + 1 - more) / 2;
    (counts as u64).wrapping_mul(length as u64)
}
