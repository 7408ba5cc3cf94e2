//! The platform that an executable is built for, read from its header and never by running it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;

/// This is enough to hold a PE header, which follows a stub of varying length.
const HEADER_BYTES: u64 = 1024;

/// This machine's platform, such as `x86_64-linux`.
pub fn host_platform() -> String {
    format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)
}

pub(super) fn read_header(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    reader.take(HEADER_BYTES).read_to_end(&mut header)?;
    Ok(header)
}

pub(super) fn of_file(path: &Path) -> anyhow::Result<String> {
    let header = File::open(path).and_then(read_header);
    let header = header.with_context(|| format!("cannot read {}", path.display()))?;
    of_header(&header).with_context(|| {
        format!(
            "{} is not a compiled program: a topology is a YAML file, or a Rust program built on \
             storm-runtime",
            path.display()
        )
    })
}

/// Gives the platform, or `None` unless the bytes start an ELF, Mach-O or PE executable.
pub(super) fn of_header(header: &[u8]) -> Option<String> {
    let two = |at: usize| header.get(at..)?.first_chunk::<2>().copied();
    let four = |at: usize| header.get(at..)?.first_chunk::<4>().copied();
    let (arch, os) = match four(0)? {
        [0x7f, b'E', b'L', b'F'] => {
            let [class, byte_order] = two(4)?;
            let read = if byte_order == 2 { u16::from_be_bytes } else { u16::from_le_bytes };
            let arch = match (read(two(18)?), class) {
                (3, _) => "x86",
                (21, _) => "powerpc64",
                (22, _) => "s390x",
                (40, _) => "arm",
                (62, _) => "x86_64",
                (183, _) => "aarch64",
                (243, 2) => "riscv64",
                (258, _) => "loongarch64",
                _ => "unknown",
            };
            (arch, if header[7] == 9 { "freebsd" } else { "linux" })
        }
        [0xcf, 0xfa, 0xed, 0xfe] => match u32::from_le_bytes(four(4)?) {
            0x0100_0007 => ("x86_64", "macos"),
            0x0100_000c => ("aarch64", "macos"),
            _ => ("unknown", "macos"),
        },
        [b'M', b'Z', ..] => {
            let start = usize::try_from(u32::from_le_bytes(four(0x3c)?)).ok()?;
            if four(start)? != *b"PE\0\0" {
                return None;
            }
            match u16::from_le_bytes(two(start + 4)?) {
                0x8664 => ("x86_64", "windows"),
                0xaa64 => ("aarch64", "windows"),
                _ => ("unknown", "windows"),
            }
        }
        _ => return None,
    };
    Some(format!("{arch}-{os}"))
}

/// How to get a program that runs on `platform`.
pub(super) fn build_advice(platform: &str) -> String {
    let target = match platform.split_once('-') {
        Some(("x86", "linux")) => "i686-unknown-linux-gnu".into(),
        Some(("arm", "linux")) => "armv7-unknown-linux-gnueabihf".into(),
        Some(("riscv64", "linux")) => "riscv64gc-unknown-linux-gnu".into(),
        Some(("powerpc64", "linux")) => "powerpc64le-unknown-linux-gnu".into(),
        Some((arch, "linux")) => format!("{arch}-unknown-linux-gnu"),
        Some((arch, "macos")) => format!("{arch}-apple-darwin"),
        Some((arch, os)) => format!("{arch}-unknown-{os}"),
        None => platform.into(),
    };
    format!("build it with `cargo build --release --target {target}`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_very_program_is_built_for_this_machine() {
        assert_eq!(of_file(&std::env::current_exe().unwrap()).unwrap(), host_platform());
    }

    #[test]
    fn each_format_names_its_platform_and_a_cut_header_names_none() {
        let elf = [b"\x7fELF\x02\x01\x01\x00".as_slice(), &[0; 10], &[183, 0]].concat();
        let mach = b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01".to_vec();
        let pe = [b"MZ".as_slice(), &[0; 58], &[64, 0, 0, 0], b"PE\0\0\x64\x86"].concat();
        for (header, platform) in
            [(elf, "aarch64-linux"), (mach, "aarch64-macos"), (pe, "x86_64-windows")]
        {
            assert_eq!(of_header(&header).as_deref(), Some(platform));
            for length in 0..header.len() {
                assert_eq!(of_header(&header[..length]), None);
            }
        }
        assert_eq!(of_header("MZ: a YAML key\n".repeat(9).as_bytes()), None);
    }
}
