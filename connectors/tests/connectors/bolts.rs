use std::time::Duration;

use serde_json::json;
use storm_connectors::internal::Count;
use storm_connectors::*;

use super::*;

fn split(options: serde_json::Value, rows: serde_json::Value) -> (Vec<String>, Vec<String>) {
    let options: SplitOptions = serde_json::from_value(options).unwrap();
    let mut topology = TopologyBuilder::new("split");
    add_rows(&mut topology, "rows", &["a", "b"], rows);
    options.add_to(&mut topology, "split").unwrap().outputs(["word"]).global_grouping("rows");
    let words = watch(&mut topology, "words", "split");
    let errors = watch(&mut topology, "errors", ("split", "__errors"));
    topology.run().unwrap();
    (words(), errors())
}

#[test]
fn split_cuts_at_every_kind_of_white_space() {
    let rows = json!([[" a\tb\u{b}c\u{c}\r\nd ", 0], ["e\u{a0}é\u{3000}f", 0], ["", 0], [7, 0]]);
    let (words, errors) = split(json!({}), rows);
    assert_eq!(words, ["a", "b", "c", "d", "e", "f", "é"].map(|word| json!([word]).to_string()));
    assert!(errors.len() == 1 && errors[0].contains("holds an integer"), "{errors:?}");
}

#[test]
fn split_cuts_the_named_field_at_a_separator() {
    for separator in [",", "→", "::"] {
        let rows = json!([["no", (["a b", "", "c", ""].join(separator))]]);
        let (words, _) = split(json!({ "field": "b", "separator": separator }), rows);
        assert_eq!(words, [r#"["a b"]"#, r#"["c"]"#]);
    }
}

/// What `explode` emits for rows of `id` and `items`, and what it rejects.
fn explode(options: serde_json::Value, outputs: &[&str]) -> (Vec<String>, Vec<String>) {
    let rows = json!([
        [1, [{ "sku": "a", "tags": ["x"] }, null, [2]]],
        [2, []],
        [3, null],
        [4, "[1]"],
        [5, { "lines": [7, 8] }]
    ]);
    let mut topology = TopologyBuilder::new("explode");
    add_rows(&mut topology, "rows", &["id", "items"], rows);
    let bolt = with::<ExplodeOptions>(options).add_to(&mut topology, "explode").unwrap();
    bolt.outputs(outputs.iter().copied()).global_grouping("rows");
    let items = watch(&mut topology, "items", "explode");
    let errors = watch(&mut topology, "errors", ("explode", "__errors"));
    topology.run().unwrap();
    (items(), errors())
}

#[test]
fn explode_emits_each_item_and_accounts_for_every_other_tuple() {
    let (items, errors) = explode(json!({ "field": "items", "as": "item" }), &["id", "item"]);
    assert_eq!(items, ["[1,[2]]", "[1,null]", r#"[1,{"sku":"a","tags":["x"]}]"#]);
    let causes = ["has no items", "fromJson", "not a list"];
    assert_eq!(errors.len(), causes.len(), "{errors:#?}");
    assert!(errors.iter().zip(causes).all(|(error, cause)| error.contains(cause)), "{errors:#?}");

    let (items, errors) = explode(json!({ "field": "items", "empty": "drop" }), &["id", "items"]);
    assert_eq!((items.len(), errors.len()), (3, 2));

    let options = json!({ "field": "items.lines", "keep": ["id"], "index": "n", "empty": "keep" });
    let (items, errors) = explode(options, &["id", "lines", "n"]);
    assert_eq!(items, ["[3,null,null]", "[5,7,0]", "[5,8,1]"]);
    assert!(errors.len() == 3 && errors.iter().all(|it| it.contains("not a map")), "{errors:#?}");
}

fn add_count(topology: &mut TopologyBuilder, by: &[&str], every: Duration, sources: &[&str]) {
    let mut options = CountOptions::new(by.iter().copied());
    options.every = every;
    let bolt = options.add_to(topology, "count").unwrap();
    sources.iter().fold(bolt, |bolt, source| bolt.global_grouping(*source));
}

#[test]
fn count_finds_its_key_wherever_each_input_holds_it() {
    let totals = |by: &[&str]| {
        let mut topology = TopologyBuilder::new("count");
        add_rows(
            &mut topology,
            "one",
            &["a", "b"],
            json!([["x", 1], ["x", "1"], ["x", 1], [null, [2]]]),
        );
        add_rows(&mut topology, "two", &["b", "c", "a"], json!([[1, 0, "x"]]));
        add_count(&mut topology, by, Duration::from_secs(3600), &["one", "two"]);
        let totals = watch(&mut topology, "totals", "count");
        topology.run().map(|()| totals())
    };
    assert_eq!(totals(&["a", "b"]).unwrap(), [r#"["x",1,4]"#, "[null,[2],1]"]);
    assert_eq!(totals(&[]).unwrap(), ["[5]"]);
    assert!(totals(&["c"]).unwrap_err().to_string().contains(r#"no field "c""#));
}

#[test]
fn count_refuses_a_state_key_that_would_mix_its_totals() {
    let mut topology = TopologyBuilder::new("count");
    add_rows(&mut topology, "rows", &["a"], json!([["x"]]));
    let count = topology.bolt("count", || Count::new(CountOptions::new(["a"])));
    count.outputs(["a", "count"]).global_grouping("rows");
    assert!(topology.run().unwrap_err().to_string().contains("declare it with `keyed_by`"));
}

/// Emits each word once the total of the one before has been seen, so only a tick lets it go on.
struct InStep<F>(Vec<&'static str>, usize, Arc<F>);

impl<F: Fn() -> Vec<String> + 'static> Spout for InStep<F> {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        let Self(words, sent, seen) = self;
        if seen().len() < *sent {
            return Ok(Next::Idle);
        }
        let Some(word) = words.get(*sent) else { return Ok(Next::Done) };
        out.emit((*word,));
        *sent += 1;
        Ok(Next::More)
    }
}

#[test]
fn count_emits_only_changed_totals_at_each_interval() {
    let mut topology = TopologyBuilder::new("count");
    add_count(&mut topology, &["word"], Duration::from_millis(10), &["words"]);
    let totals = Arc::new(watch(&mut topology, "totals", "count"));
    let seen = totals.clone();
    topology.spout("words", move || InStep(vec!["a", "b", "a"], 0, seen.clone())).outputs(["word"]);
    topology.run().unwrap();
    assert_eq!(totals(), [r#"["a",1]"#, r#"["a",2]"#, r#"["b",1]"#]);
}

#[test]
fn sink_tasks_share_a_file_and_keep_every_value() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/out.jsonl");
    let row = |n: usize| json!([n, { "text": "\"é\"\n".repeat(n), "more": [null, 1.5, true] }]);
    let mut topology = TopologyBuilder::new("sink");
    add_rows(&mut topology, "rows", &["z\"", "a"], (0..1500).map(row).collect());
    let options = FileSinkOptions::new(&path);
    options.add_to(&mut topology, "out").unwrap().parallelism(3).shuffle_grouping("rows");
    topology.run().unwrap();

    let text = std::fs::read_to_string(path).unwrap();
    let check = |line: &str| {
        let object: serde_json::Value = serde_json::from_str(line).unwrap();
        let n = object["z\""].as_u64().unwrap() as usize;
        assert!(line.starts_with(r#"{"z\"":"#) && object["a"] == row(n)[1], "{line}");
        n
    };
    assert_eq!(sorted(text.lines().map(check).collect()), Vec::from_iter(0..1500));
}

#[test]
fn options_that_were_set_in_rust_are_checked_as_they_are_added() {
    let mut topology = TopologyBuilder::new("wrong");
    let mut spout = FileSpoutOptions::new("in.txt");
    spout.start = FileStart::Latest;
    let refusal = spout.add_to(&mut topology, "in").unwrap_err().to_string();
    assert!(refusal.contains("add `follow: true`"), "{refusal}");

    let mut join = JoinOptions::new("in", ["key"]);
    join.within = Some(Duration::MAX);
    let refusal = join.add_to(&mut topology, "join").unwrap_err().to_string();
    assert!(refusal.contains("over ten years"), "{refusal}");
}
