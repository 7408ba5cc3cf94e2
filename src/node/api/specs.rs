//! The specs that the API has read from bundles. One that is dropped is read again when needed.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use storm_scheduler::BlobId;
use storm_topology::spec::TopologySpec;

use crate::bundle::parsed_bytes;

/// Room for as many ordinary topologies as a cluster may have.
const MAX_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Specs {
    /// Each with the memory that it takes.
    kept: Mutex<HashMap<BlobId, (Arc<TopologySpec>, usize)>>,
    /// One is parsed at a time, since a large one takes much more on the way.
    turn: tokio::sync::Mutex<()>,
}

impl Specs {
    pub fn get(&self, blob: BlobId) -> Option<Arc<TopologySpec>> {
        self.kept.lock().get(&blob).map(|(spec, _)| spec.clone())
    }

    /// Calls `read`, which may block, unless another caller has done so meanwhile.
    pub async fn load(
        &self,
        blob: BlobId,
        read: impl FnOnce() -> anyhow::Result<TopologySpec>,
    ) -> anyhow::Result<Arc<TopologySpec>> {
        let _turn = self.turn.lock().await;
        if let Some(spec) = self.get(blob) {
            return Ok(spec);
        }
        let spec = Arc::new(tokio::task::block_in_place(read)?);
        self.insert(blob, spec.clone());
        Ok(spec)
    }

    /// Makes room by dropping the largest, so that a few large specs cost the others nothing.
    fn insert(&self, blob: BlobId, spec: Arc<TopologySpec>) {
        let bytes = serde_json::to_vec(&*spec).map_or(MAX_BYTES, |json| parsed_bytes(&json));
        let mut specs = self.kept.lock();
        specs.insert(blob, (spec, bytes));
        while specs.values().map(|(_, bytes)| bytes).sum::<usize>() > MAX_BYTES
            && let Some((&largest, _)) = specs.iter().max_by_key(|(_, (_, bytes))| *bytes)
        {
            specs.remove(&largest);
        }
    }

    pub fn retain(&self, is_named: impl Fn(&BlobId) -> bool) {
        self.kept.lock().retain(|blob, _| is_named(blob));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_specs_give_way_and_small_ones_stay() {
        let (specs, mut large) = (Specs::default(), TopologySpec::default());
        large.config.insert("table".into(), vec![serde_json::json!({}); 80_000].into());
        let (large, blob) = (Arc::new(large), |number| BlobId([number; 32]));
        specs.insert(blob(0), Arc::default());
        (1..=4).for_each(|number| specs.insert(blob(number), large.clone()));
        assert!(specs.get(blob(0)).is_some());
        assert_eq!((1..=4).filter_map(|number| specs.get(blob(number))).count(), 2);
    }
}
