//! A Bloom filter in which all the bits of a key lie in one word, so that a test costs one cache miss.

/// This many bits let about one absent key in seventy pass.
const BITS_PER_KEY: usize = 12;
const BITS_SET: u32 = 5;

pub(super) fn build(hashes: &[u64], out: &mut Vec<u8>) {
    let mut words = vec![0; (hashes.len() * BITS_PER_KEY).div_ceil(64)];
    for &hash in hashes {
        let (word, bits) = place(hash, words.len());
        words[word] |= bits;
    }
    out.extend(words.into_iter().flat_map(u64::to_le_bytes));
}

#[inline]
pub(super) fn may_hold(filter: &[u8], hash: u64) -> bool {
    let (words, _) = filter.as_chunks();
    let (word, bits) = place(hash, words.len());
    words.get(word).is_none_or(|word| u64::from_le_bytes(*word) & bits == bits)
}

/// The index of a hash's word, and its bits in it.
#[inline]
fn place(hash: u64, words: usize) -> (usize, u64) {
    // The heads of one segment share their top bits.
    let stirred = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let word = (u128::from(stirred) * words as u128) >> 64;
    let bits = (0..BITS_SET).fold(0, |bits, nth| bits | 1 << ((hash >> (6 * nth)) & 63));
    (word as usize, bits)
}

#[test]
fn every_key_passes_and_few_others() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut head = || 7 << 48 | random.u64(..1 << 48);
    let keys: Vec<_> = (0..5000).map(|_| head()).collect();
    let mut filter = Vec::new();
    build(&keys, &mut filter);
    assert!(keys.iter().all(|key| may_hold(&filter, *key)));
    assert!((0..5000).filter(|_| may_hold(&filter, head())).count() < 100);
}
