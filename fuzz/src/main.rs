//! Drives the target that `PARSER` names. `fuzz/run` starts it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8]) -> usize> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").expect("PARSER is set");
    let targets = storm_runtime::internal::FUZZ_TARGETS.into_iter();
    let mut targets = targets.chain(storm_connectors::internal::FUZZ_TARGETS);
    let found = targets.find(|(name, ..)| *name == wanted);
    let (name, run, seeds) = found.expect("PARSER names a target");
    for (index, seed) in seeds().iter().enumerate() {
        std::fs::write(format!("fuzz/corpus/{name}/seed-{index}"), seed).expect("a corpus folder");
    }
    run
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |data: &[u8]| {
    TARGET(data);
});
