use storm_topology::trident::{Change, MAX_DATA_BYTES, MAX_NAME_BYTES};

use super::refused;
use crate::simulation::{Simulation, spec};
use crate::*;

fn running(names: &[&str]) -> Simulation {
    let (mut cluster, _) = Simulation::with_nodes(3, 2);
    names.iter().for_each(|name| cluster.start(name, 1, &[1]));
    cluster
}

fn write(asker: &Asker, id: &str, sequence: u64, path: &str, data: Option<&str>) -> Action {
    let changes = vec![Change { path: path.into(), data: data.map(String::from) }];
    Action::WriteTrident { asker: asker.clone(), id: id.into(), sequence, changes }
}

impl Simulation {
    fn first_worker(&self, name: &str) -> Asker {
        let Topology { id, generation, workers, .. } = self.topology(name);
        Asker { topology: id, generation, epoch: workers[0].epoch }
    }

    /// Makes the next write of the first worker of `name`.
    fn set(&mut self, name: &str, id: &str, path: &str, data: &str) -> Result<Reply, Refusal> {
        let asker = self.first_worker(name);
        let sequence = self.state.trident_state(&asker, id)?.next_sequence(asker.epoch);
        self.request(write(&asker, id, sequence, path, Some(data)))
    }

    fn read(&self, asker: &Asker) -> Result<Option<String>, Refusal> {
        Ok(self.state.trident_state(asker, "s")?.entries.get("tx").map(String::from))
    }
}

#[test]
fn a_late_write_undoes_nothing_and_a_replaced_worker_neither_reads_nor_writes() {
    let mut cluster = running(&["t"]);
    let old = cluster.first_worker("t");
    let revision = cluster.state.revision();
    for (sequence, data) in [(0, "1"), (1, "2"), (0, "1")] {
        cluster.request(write(&old, "s", sequence, "tx", Some(data))).unwrap();
    }
    refused(cluster.request(write(&old, "s", 3, "tx", None)), "missing");
    assert_eq!(cluster.read(&old), Ok(Some("2".into())));
    assert_eq!(cluster.state.revision(), revision, "no node has to derive its orders again");

    cluster.silent.insert(cluster.topology("t").workers[0].slot.unwrap().node);
    cluster.run_secs(10.0);
    refused(cluster.request(write(&old, "s", 2, "tx", Some("3"))), "replaced");
    assert!(cluster.read(&old).is_err());
    let new = cluster.first_worker("t");
    assert_eq!(cluster.read(&new), Ok(Some("2".into())));
    cluster.request(write(&new, "s", 0, "tx", None)).unwrap();
    assert_eq!(cluster.read(&new), Ok(None));
    assert_eq!(cluster.state.trident["s"].holder.writes, [(new.epoch, 1)]);
}

#[test]
fn an_id_has_one_holder_and_its_state_passes_to_the_next_until_it_is_deleted() {
    let mut cluster = running(&["a", "b"]);
    let delete = || Action::DeleteTrident { id: "s".into() };
    cluster.set("a", "s", "tx", "7").unwrap();
    let b = cluster.first_worker("b");
    refused(cluster.request(write(&b, "s", 0, "tx", None)), "`a` is using");
    cluster.kill("a", Some(1)).unwrap();
    assert!(matches!(cluster.read(&b), Err(Refusal::Conflict(_))), "it is worth waiting");
    refused(cluster.request(delete()), "`a` is using");

    cluster.run_secs(5.0);
    cluster.set("b", "s", "other", "").unwrap();
    assert_eq!(cluster.read(&b), Ok(Some("7".into())));
    assert!(cluster.last_event().contains("took over"), "{}", cluster.last_event());
    cluster.kill("b", Some(0)).unwrap();
    cluster.run_secs(5.0);
    cluster.request(delete()).unwrap();
    refused(cluster.request(delete()), "no Trident spout");
}

#[test]
fn limits_keep_each_record_small_and_leave_room_for_the_spouts_that_run() {
    let mut cluster = running(&["t"]);
    let longest = "n".repeat(MAX_NAME_BYTES);
    let largest = "d".repeat(MAX_DATA_BYTES);
    cluster.set("t", &longest, &longest, &largest).unwrap();
    refused(cluster.set("t", "s", "p", &format!("{largest}d")), "the limit is 56000");
    refused(cluster.set("t", "a\0b", "p", ""), "no NUL");
    for id in ["a", "b", "c"] {
        (0..9).for_each(|path| _ = cluster.set("t", id, &path.to_string(), &largest).unwrap());
        refused(cluster.set("t", id, "9", &largest), "limit of 512 KiB");
    }
    cluster.set("t", &longest, "more", &largest).unwrap();
    refused(cluster.set("t", "d", "p", ""), "no room");
    cluster.set("t", "a", "0", &largest).unwrap();

    // A write that is refused makes none of its changes.
    let asker = cluster.first_worker("t");
    let before = cluster.state.trident["a"].clone();
    let change = |path: &str, data: &str| Change { path: path.into(), data: Some(data.into()) };
    let changes = vec![change("small", "1"), change("9", &largest)];
    let sequence = before.next_sequence(asker.epoch);
    let both = Action::WriteTrident { asker, id: "a".into(), sequence, changes };
    refused(cluster.request(both), "limit of 512 KiB");
    assert_eq!(cluster.state.trident["a"], before);
    cluster.check_records();
}

#[test]
fn a_cluster_with_a_node_of_level_1_stores_nothing_of_trident() {
    let mut cluster = Simulation::default();
    let node = cluster.join(1, &[]);
    let info = NodeInfo { max_format: 1, ..cluster.state.node(node).unwrap().info.clone() };
    cluster.request(Action::Register { node, info }).unwrap();
    cluster.submit(&spec("t", 1, &[1])).unwrap();
    cluster.run_secs(1.0);
    refused(cluster.set("t", "s", "tx", "1"), "upgrade every node");
}

#[test]
fn commands_and_records_keep_their_bytes() {
    let records = [("c", "02020000"), ("p", "02000000"), ("r", "0200")];
    let added = [("ts", "0201740175010203"), ("xs\0p", "020164")];
    let records = records.into_iter().chain(added);
    let records = records.map(|(key, it)| (key.as_bytes().to_vec(), hex::decode(it).unwrap()));
    let records = Vec::from_iter(records);
    let state = ClusterState::from_records(records.clone()).unwrap();
    assert_eq!(state.records(), records);
    let epoch = storm_topology::ids::Epoch(2);
    let kept = &state.trident["s"];
    assert_eq!((&*kept.holder.name, kept.next_sequence(epoch)), ("u", 3));
    assert_eq!(kept.entries.get("p"), Some("d"));

    let asker = Asker { topology: "t".into(), generation: Default::default(), epoch };
    for (action, bytes) in [
        (write(&asker, "s", 3, "p", Some("d")), "0200641a01740002017303010170010164"),
        (Action::DeleteTrident { id: "s".into() }, "0200641b0173"),
    ] {
        let command = Command { request: None, at_ms: 100, action };
        assert_eq!(hex::encode(state.encode(&command).unwrap()), bytes);
        assert_eq!(Command::decode(&hex::decode(bytes).unwrap()).unwrap(), command);
    }
}
