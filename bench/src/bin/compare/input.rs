//! The inputs, which are the same on every machine, and the right answers for them.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result};

use crate::programs::word_checksum;
use crate::protocol::{Source, WINDOW_MS, Workload};

const WORDS_PER_LINE: u64 = 10;
const SELLERS: usize = 5_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Input {
    /// Ten words a line, by Zipf's law from half as many words as there are lines.
    Sentences,
    /// Sentences with ten times the lines, and so ten times the words to count.
    ManySentences,
    /// Sentences in which nine words of ten are the same one.
    HotSentences,
    Orders,
}

impl Input {
    pub fn text(self, lines: usize) -> String {
        let random = &mut fastrand::Rng::with_seed(1);
        match self {
            Self::Sentences => sentences(random, lines, 0.0),
            Self::ManySentences => sentences(random, lines * 10, 0.0),
            Self::HotSentences => sentences(random, lines, 0.9),
            Self::Orders => orders(random, lines),
        }
    }
}

fn sentences(random: &mut fastrand::Rng, lines: usize, hot_share: f64) -> String {
    let mut words = Vec::new();
    let mut seen = BTreeSet::new();
    while words.len() < lines / 2 {
        let word: String = (0..random.usize(3..10)).map(|_| random.lowercase()).collect();
        words.extend(seen.insert(word.clone()).then_some(word));
    }
    let weights = (1..=words.len()).scan(0.0, |sum, rank| {
        *sum += 1.0 / rank as f64;
        Some(*sum)
    });
    let weights: Vec<f64> = weights.collect();
    let mut text = String::new();
    for count in 1..=lines as u64 * WORDS_PER_LINE {
        let share = if random.f64() < hot_share { 0.0 } else { random.f64() };
        let point = share * weights[words.len() - 1];
        text += &words[weights.partition_point(|sum| *sum < point)];
        text.push(if count % WORDS_PER_LINE == 0 { '\n' } else { ' ' });
    }
    text
}

fn orders(random: &mut fastrand::Rng, lines: usize) -> String {
    const MARKETS: [&str; 4] = ["EUR\tDE", "USD\tUS", "GBP\tGB", "JPY\tJP"];
    let mut text = String::new();
    for _ in 0..lines {
        let [seller, buyer, item, quantity, cents, market, discount] =
            [0..SELLERS, 0..1_000_000, 0..100_000, 1..10, 100..100_000, 0..MARKETS.len(), 0..50]
                .map(|range| random.usize(range));
        let _ = writeln!(
            text,
            "seller-{seller}\tbuyer-{buyer}\tsku-{item}\t{quantity}\t{cents}\t{}\t0.{discount:02}",
            MARKETS[market]
        );
    }
    text
}

/// How many tuples the last stage gets for each record.
pub fn fan_out(workload: Workload) -> u64 {
    if workload == Workload::WordCount { WORDS_PER_LINE } else { 1 }
}

/// The checksum of a job whose sources have emitted this much of `text`.
pub fn checksum(workload: Workload, text: &str, sources: &[Source]) -> Result<i64> {
    let lines: Vec<_> = text.lines().collect();
    let repeated = || lines.iter().zip(repeats(lines.len() as u64, sources));
    let sum = match workload {
        Workload::Orders => windows_checksum(&lines, sources).context("an order is malformed")?,
        Workload::WordCount => {
            let mut counts = foldhash::HashMap::<&str, u64>::default();
            for (line, times) in repeated() {
                line.split(' ').for_each(|word| *counts.entry(word).or_default() += times);
            }
            let sums = counts.iter().map(|(word, count)| word_checksum(word.len(), *count, *count));
            sums.fold(0, u64::wrapping_add)
        }
        _ => repeated().map(|(line, times)| line.len() as u64 * times).sum(),
    };
    Ok(sum as i64)
}

/// How often each line was emitted. A source is back at its first line after `lines` records.
fn repeats(lines: u64, sources: &[Source]) -> Vec<u64> {
    let mut times = vec![0; lines as usize];
    for Source { index, of, emitted } in sources {
        for turn in 0..lines.min(*emitted) {
            times[((index + turn * of) % lines) as usize] += (emitted - turn).div_ceil(lines);
        }
    }
    times
}

fn windows_checksum(lines: &[&str], sources: &[Source]) -> Option<u64> {
    let parse = |line: &&str| {
        let mut fields = line.strip_prefix("seller-")?.split('\t');
        Some((fields.next()?.parse().ok()?, fields.nth(3)?.parse().ok()?))
    };
    let orders: Vec<(usize, u64)> = lines.iter().map(parse).collect::<Option<_>>()?;
    let numbers = |it: &Source| (it.index..it.emitted * it.of).step_by(it.of as usize).peekable();
    let mut unread: Vec<_> = sources.iter().map(numbers).collect();
    let mut sum = 0;
    let mut end = 0;
    while unread.iter_mut().any(|numbers| numbers.peek().is_some()) {
        end += WINDOW_MS;
        let mut totals = vec![(0, 0); SELLERS];
        for numbers in &mut unread {
            while let Some(number) = numbers.next_if(|number| *number < end) {
                let (seller, cents) = orders[number as usize % orders.len()];
                totals[seller] = (totals[seller].0 + 1, totals[seller].1 + cents);
            }
        }
        sum = totals.iter().map(|(orders, cents)| orders * cents).fold(sum, u64::wrapping_add);
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(index: u64, of: u64, emitted: u64) -> Source {
        Source { index, of, emitted }
    }

    #[test]
    fn a_word_adds_its_length_times_its_count_so_far() {
        // The records 0, 2, 4 and 1 are the lines 0, 2, 1 and 1: "a" thrice, and "bb" four times.
        let sources = [source(0, 2, 3), source(1, 2, 1)];
        let sum = checksum(Workload::WordCount, "a a\nbb bb\na\n", &sources).unwrap();
        assert_eq!(sum, (1 + 2 + 3) + 2 * (1 + 2 + 3 + 4));
    }

    #[test]
    fn each_window_of_a_seller_adds_its_count_times_its_sum() {
        let text = "seller-1\tb\ti\t1\t3\tEUR\tDE\t0.0\nseller-2\tb\ti\t1\t5\tEUR\tDE\t0.0\n";
        let sum = checksum(Workload::Orders, text, &[source(0, 1, WINDOW_MS + 3)]).unwrap();
        assert_eq!(sum, 50_000 * 50_000 * (3 + 5) + 2 * 6 + 5);
    }
}
