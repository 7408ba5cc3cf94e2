use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use flate2::write::GzEncoder;
use tar::EntryType::{self, Directory, Fifo, GNULongName, Link, Regular, Symlink};

use super::*;

const GOLDEN: &str = concat!(
    r#"{"version":1,"spec":{"name":"orders","guarantee":"at-least-once","config":{},"#,
    r#""components":[],"setup":[]},"#,
    r#""program":{"platform":"aarch64-macos","args":["-v"],"protocol":1,"tls":false}}"#
);
const MACOS_HEADER: &[u8] = b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01";
const PLAIN: &[u8] = br#"{"version":1,"spec":{}}"#;

fn plain() -> Manifest {
    Manifest::new(TopologySpec::default(), None)
}

/// One entry, with a name and a size that tar's own builder would refuse.
fn stated(kind: EntryType, name: &str, size: u64, content: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o4755);
    header.set_size(size);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn entry(kind: EntryType, name: &str, content: &[u8]) -> Vec<u8> {
    stated(kind, name, content.len() as u64, content)
}

fn gzip(entries: &[Vec<u8>]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&entries.concat()).unwrap();
    gzip.write_all(&[0; 1024]).unwrap();
    gzip.finish().unwrap()
}

/// Inspects and unpacks, which must agree, and must write nothing beside the folder.
fn read(bytes: &[u8]) -> Result<Manifest, String> {
    let dir = tempfile::tempdir().unwrap();
    let bundle = dir.path().join("bundle");
    fs::write(&bundle, bytes).unwrap();
    let inspected = inspect(&bundle).map_err(|error| format!("{error:#}"));
    assert_eq!(
        unpack(&bundle, &dir.path().join("out"), |_, _| Ok(())).ok(),
        inspected.clone().ok()
    );
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1 + usize::from(inspected.is_ok()));
    inspected
}

fn packed(resources: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pack(&plain(), None, Some(resources), &mut bytes).map(|()| bytes)
}

#[test]
fn resources_keep_their_content_and_modes_and_links_are_followed() {
    let dir = tempfile::tempdir().unwrap();
    let source = dir.path().join("source");
    let out = dir.path().join("out");
    let long = format!("deep/{}.txt", "é".repeat(100));
    fs::create_dir_all(source.join("deep/empty")).unwrap();
    fs::write(source.join(&long), "long").unwrap();
    fs::write(source.join("run.sh"), "#!/bin/sh").unwrap();
    fs::set_permissions(source.join("run.sh"), fs::Permissions::from_mode(0o4750)).unwrap();
    fs::write(dir.path().join("elsewhere"), "linked").unwrap();
    symlink("../elsewhere", source.join("link")).unwrap();

    let bytes = packed(&source).unwrap();
    fs::write(source.join(&long), "long").unwrap();
    assert_eq!(packed(&source).unwrap(), bytes);
    fs::write(dir.path().join("bundle"), bytes).unwrap();
    assert_eq!(unpack(&dir.path().join("bundle"), &out, |_, _| Ok(())).unwrap(), plain());
    assert_eq!(Manifest::read(&out).unwrap(), plain());
    assert_eq!(manifest_of(&dir.path().join("bundle")).unwrap(), plain());

    let out = out.join(RESOURCES_DIR);
    assert_eq!(fs::read_to_string(out.join(long)).unwrap(), "long");
    assert_eq!(fs::metadata(out.join("run.sh")).unwrap().permissions().mode() & 0o7777, 0o750);
    assert!(out.join("deep/empty").is_dir() && !out.join("link").is_symlink());
    assert_eq!(fs::read_to_string(out.join("link")).unwrap(), "linked");
}

#[test]
fn packing_refuses_a_loop_of_links_and_an_oversized_folder() {
    let dir = tempfile::tempdir().unwrap();
    symlink(".", dir.path().join("loop")).unwrap();
    assert!(packed(dir.path()).unwrap_err().to_string().contains("links to a folder that holds"));
    fs::File::create(dir.path().join("huge")).unwrap().set_len(MAX_UNPACKED_BYTES).unwrap();
    assert!(packed(dir.path()).unwrap_err().to_string().contains("4096 MiB unpacked"));
}

#[test]
fn the_manifest_keeps_its_bytes_and_names_the_target_to_build_for() {
    let entries = [
        entry(Directory, "./", b""),
        entry(Regular, "./program", MACOS_HEADER),
        entry(Regular, "./manifest.json", GOLDEN.as_bytes()),
    ];
    let manifest = read(&gzip(&entries)).unwrap();
    assert_eq!(serde_json::to_string(&manifest).unwrap(), GOLDEN);
    manifest.check_platform("aarch64-macos").unwrap();
    let refusal = manifest.check_platform("x86_64-linux").unwrap_err().to_string();
    assert!(refusal.contains("--target x86_64-unknown-linux-gnu"), "{refusal}");
}

#[test]
fn a_hostile_entry_is_refused_by_name() {
    let file = |name| entry(Regular, name, b"x");
    let long_name = |name: String| entry(GNULongName, "././@LongLink", name.as_bytes());
    let cases = [
        (vec![file("../escaped")], "leads outside"),
        (vec![file("resources/../../escaped")], "leads outside"),
        (vec![entry(Symlink, "resources/link", b"")], "a link or a special file"),
        (vec![entry(Link, "resources/link", b"")], "a link or a special file"),
        (vec![entry(Fifo, "resources/pipe", b"")], "a link or a special file"),
        (vec![file("ready")], "does not belong"),
        (vec![file("resources")], "does not belong"),
        (vec![file("resources/a"), file("resources/a")], "comes twice"),
        (vec![file("resources/a/b"), file("resources/a")], "comes twice"),
        (vec![file("resources/a"), file("resources/a/b")], "both a file and a folder"),
        (vec![stated(Regular, "resources/bomb", 5 << 30, b"")], "4096 MiB unpacked"),
        (vec![stated(Regular, "resources/short", 9999, b"")], "cut short"),
        (vec![long_name("a".repeat(1 << 20)), file("x")], "header is too long"),
        (vec![long_name(format!("resources{}", "/a".repeat(600))), file("x")], "1024 bytes"),
        (vec![file("program")], "not executable"),
        (vec![entry(Regular, "program", MACOS_HEADER)], "does not name"),
    ];
    for (mut entries, cause) in cases {
        entries.insert(0, entry(Regular, MANIFEST_FILE, PLAIN));
        let error = read(&gzip(&entries)).unwrap_err();
        assert!(error.contains(cause), "wanted {cause:?} in {error:?}");
    }
}

#[test]
fn an_absolute_path_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let target = dir.path().join("escaped");
    let name = entry(GNULongName, "././@LongLink", target.to_str().unwrap().as_bytes());
    assert!(read(&gzip(&[name, entry(Regular, "x", b"x")])).unwrap_err().contains("leads outside"));
    assert!(!target.exists());
}

#[test]
fn folders_that_no_entry_names_count_towards_the_limit() {
    let entries = (0..MAX_ENTRIES / 40)
        .map(|index| entry(Regular, &format!("resources/{index}{}", "/a".repeat(40)), b""));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, gzip(&entries.collect::<Vec<_>>())).unwrap();
    assert!(format!("{:#}", inspect(file.path()).unwrap_err()).contains("at most 100000"));
}

#[test]
fn a_manifest_that_is_absent_newer_or_untrue_is_refused() {
    let manifest = |json: &str| entry(Regular, MANIFEST_FILE, json.as_bytes());
    let program = || entry(Regular, PROGRAM_FILE, MACOS_HEADER);
    let cases = [
        (vec![], "no manifest.json"),
        (vec![manifest(r#"{"version":2,"spec":7}"#)], "version 2"),
        (vec![manifest(r#"{"version":1,"spec":{"name":7}}"#)], "spec.name"),
        (vec![stated(Regular, MANIFEST_FILE, 1 << 30, b"")], "limit of 16 MiB"),
        (vec![manifest(GOLDEN)], "lacks the program"),
        (vec![manifest(&GOLDEN.replace("macos", "linux")), program()], "built for aarch64-macos"),
        (vec![manifest(&GOLDEN.replace(r#"col":1"#, r#"col":9"#)), program()], "upgrade"),
    ];
    for (entries, cause) in cases {
        let error = read(&gzip(&entries)).unwrap_err();
        assert!(error.contains(cause), "wanted {cause:?} in {error:?}");
    }
}

#[test]
fn a_short_manifest_that_would_fill_the_memory_is_neither_read_nor_packed() {
    let table = vec![r#"{"a":0}"#; MAX_PARSED_BYTES / MAP_BYTES].join(",");
    let with = |value: String| {
        let json = format!(r#"{{"version":1,"spec":{{"config":{{"table":{value}}}}}}}"#);
        read(&gzip(&[entry(Regular, MANIFEST_FILE, json.as_bytes())]))
    };
    assert!(with(format!("[{table}]")).unwrap_err().contains("the limit is 64 MiB"));
    // As text, it takes only its length.
    let mut manifest = with(format!("{table:?}")).unwrap();

    let maps = vec![serde_json::json!({}); MAX_PARSED_BYTES / MAP_BYTES];
    manifest.spec.config.insert("table".into(), maps.into());
    let error = pack(&manifest, None, None, &mut Vec::new()).unwrap_err().to_string();
    assert!(error.contains("the limit is 64 MiB"), "{error}");
}

#[test]
fn a_bundle_cut_anywhere_is_refused() {
    let bytes = gzip(&[entry(Regular, MANIFEST_FILE, PLAIN), entry(Regular, "resources/a", b"x")]);
    assert_eq!(read(&bytes), Ok(plain()));
    for length in 0..bytes.len() {
        assert!(read(&bytes[..length]).is_err(), "cut at {length}");
    }
}

#[test]
fn a_program_that_describes_no_topology_is_told_what_it_lacks() {
    let ask = |script: &str, timeout| {
        let args = ["-c".to_owned(), script.to_owned()];
        describe::describe_within(Path::new("/bin/sh"), &args, timeout).unwrap_err().to_string()
    };
    let error = ask("echo no such flag >&2; exit 3", Duration::from_secs(60));
    assert!(error.contains("storm_runtime::main") && error.ends_with("no such flag"), "{error}");
    let error = ask("while :; do echo flood; done", Duration::from_millis(100));
    assert!(error.contains("no topology within 100ms") && error.len() < 9000, "{error}");
}

#[test]
fn unpacking_keeps_the_disks_reserve_and_leaves_nothing_when_it_cannot() {
    let dir = tempfile::tempdir().unwrap();
    let bundle = dir.path().join("bundle");
    let out = dir.path().join("out");
    fs::write(&bundle, gzip(&[entry(Regular, MANIFEST_FILE, PLAIN)])).unwrap();
    let error =
        unpack(&bundle, &out, |_, _| Err(std::io::Error::other("the disk is full"))).unwrap_err();
    assert!(format!("{error:#}").contains("the disk is full"), "{error:#}");
    assert!(!out.exists());
}
