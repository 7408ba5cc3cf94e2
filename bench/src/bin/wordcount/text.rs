//! The input: 100,000 ten-word sentences, drawn by Zipf's law from 50,000 words, and repeated.

pub const WORDS_PER_SENTENCE: usize = 10;
const SENTENCES: usize = 100_000;
const WORDS: usize = 50_000;

pub type Counts = foldhash::HashMap<String, u64>;

#[inline]
pub fn add(counts: &mut Counts, word: &str, count: u64) {
    match counts.get_mut(word) {
        Some(total) => *total += count,
        None => drop(counts.insert(word.into(), count)),
    }
}

/// The same in every process.
pub struct Text(Vec<String>);

impl Text {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || (0..random.usize(3..10)).map(|_| random.lowercase()).collect();
        let words: Vec<String> = (0..WORDS).map(|_| word()).collect();
        let weights = (1..=WORDS).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        });
        let weights: Vec<f64> = weights.collect();
        let mut draw = |_| {
            let point = random.f64() * weights[WORDS - 1];
            words[weights.partition_point(|sum| *sum < point)].as_str()
        };
        let mut sentence = |_| (0..WORDS_PER_SENTENCE).map(&mut draw).collect::<Vec<_>>().join(" ");
        Self((0..SENTENCES).map(&mut sentence).collect())
    }

    #[inline]
    pub fn sentence(&self, index: usize) -> &str {
        &self.0[index % SENTENCES]
    }

    /// The right answer, worked out from how often each sentence recurs.
    pub fn totals(&self, sentences: usize) -> Counts {
        let mut counts = Counts::default();
        for (index, sentence) in self.0.iter().enumerate().take(sentences) {
            let times = (sentences - index).div_ceil(SENTENCES) as u64;
            sentence.split(' ').for_each(|word| add(&mut counts, word, times));
        }
        counts
    }
}
