//! The specs that the API has read from bundles. One that is dropped is read again when needed.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use storm_scheduler::{BlobId, Definition};
use storm_topology::spec::TopologySpec;
use storm_web::ApiError;

use crate::bundle::{manifest_of, parsed_bytes, storm_topology_of};
use crate::node::state::Replicated;
use crate::node::storage::BlobReplicator;

/// The cache has room for as many ordinary topologies as a cluster may have.
const MAX_BYTES: usize = 128 << 20;

pub struct Specs {
    replicator: Arc<BlobReplicator>,
    cache: Mutex<Cache>,
    /// Specs are parsed one at a time, since a large one takes much more memory on the way.
    parsing: tokio::sync::Mutex<()>,
}

impl Specs {
    pub fn new(replicator: Arc<BlobReplicator>) -> Self {
        Self { replicator, cache: Mutex::default(), parsing: tokio::sync::Mutex::default() }
    }

    /// The spec in a definition's bundle, with the definition's name and config laid over it.
    pub async fn of(
        self: &Arc<Self>,
        definition: &Definition,
    ) -> Result<Arc<TopologySpec>, ApiError> {
        // On a task of its own, a long fetch outlives an impatient request and serves the next.
        let spec = tokio::spawn(self.clone().load(definition.bundle)).await;
        let spec = spec.map_err(ApiError::internal)?;
        let spec = spec.map_err(|error| ApiError::unavailable(format!("{error:#}")))?;
        if spec.name == definition.name && definition.overrides.is_empty() {
            return Ok(spec);
        }
        let mut spec = Arc::unwrap_or_clone(spec);
        spec.name.clone_from(&definition.name);
        spec.config.extend(definition.config());
        Ok(Arc::new(spec))
    }

    /// The `StormTopology` in a definition's bundle, in Base64, if it has a Java folder.
    pub async fn storm_topology(&self, definition: &Definition) -> anyhow::Result<Option<String>> {
        let path = self.replicator.fetch_bundle(definition.bundle).await?;
        let _turn = self.parsing.lock().await;
        let bytes = tokio::task::block_in_place(|| storm_topology_of(&path))?;
        Ok(bytes.map(|bytes| BASE64_STANDARD.encode(bytes)))
    }

    async fn load(self: Arc<Self>, bundle: BlobId) -> anyhow::Result<Arc<TopologySpec>> {
        if let Some(spec) = self.cache.lock().get(bundle) {
            return Ok(spec);
        }
        let path = self.replicator.fetch_bundle(bundle).await?;
        let _turn = self.parsing.lock().await;
        if let Some(spec) = self.cache.lock().get(bundle) {
            return Ok(spec);
        }
        let spec = Arc::new(tokio::task::block_in_place(|| manifest_of(&path))?.spec);
        let bytes = memory_of(&spec);
        self.cache.lock().insert(bundle, spec.clone(), bytes);
        Ok(spec)
    }

    /// Drops each spec once the state no longer names its bundle.
    pub async fn forget_unnamed(self: Arc<Self>, replicated: Replicated) {
        let mut states = replicated.watch();
        while states.changed().await.is_ok() {
            let named = replicated.get().referenced_blobs();
            self.cache.lock().0.retain(|bundle, _| named.contains(bundle));
        }
    }
}

fn memory_of(spec: &TopologySpec) -> usize {
    serde_json::to_vec(spec).map_or(MAX_BYTES, |json| parsed_bytes(&json))
}

/// Holds each bundle's spec, and the memory that it takes.
#[derive(Default)]
struct Cache(HashMap<BlobId, (Arc<TopologySpec>, usize)>);

impl Cache {
    fn get(&self, bundle: BlobId) -> Option<Arc<TopologySpec>> {
        self.0.get(&bundle).map(|(spec, _)| spec.clone())
    }

    /// Makes room by dropping the largest, so that a few large specs cost the others nothing.
    fn insert(&mut self, bundle: BlobId, spec: Arc<TopologySpec>, bytes: usize) {
        let specs = &mut self.0;
        specs.insert(bundle, (spec, bytes));
        while specs.values().map(|(_, bytes)| bytes).sum::<usize>() > MAX_BYTES
            && let Some((&largest, _)) = specs.iter().max_by_key(|(_, (_, bytes))| *bytes)
        {
            specs.remove(&largest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_specs_give_way_and_small_ones_stay() {
        let mut specs = Cache::default();
        let mut large = TopologySpec::default();
        large.config.insert("table".into(), vec![serde_json::json!({}); 80_000].into());
        let large = Arc::new(large);
        let blob = |number| BlobId([number; 32]);
        specs.insert(blob(0), Arc::default(), memory_of(&TopologySpec::default()));
        (1..=4).for_each(|number| specs.insert(blob(number), large.clone(), memory_of(&large)));
        assert!(specs.get(blob(0)).is_some());
        assert_eq!((1..=4).filter_map(|number| specs.get(blob(number))).count(), 2);
    }
}
