//! MinIO as an S3 server, asked through curl, and the Python that has DuckDB and pyarrow.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use crate::server::{Server, output, wait_until, words};
use crate::{PASSWORD, USER};

const MINIO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/s3/bin/minio");
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/python/bin/python");

/// A store with the bucket `lake`. [`USER`] is the id of its key, and [`PASSWORD`] the secret.
pub struct S3(Server);

impl S3 {
    pub fn minio() -> Self {
        let mut server = Server::new(false);
        // It looks for no update, reports to nobody, and opens no port for a console.
        server.words = words(&format!(
            "env -i HOME=. MINIO_ROOT_USER={USER} MINIO_ROOT_PASSWORD={PASSWORD} MINIO_UPDATE=off \
             MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off {MINIO} server data --certs-dir certs \
             --address 127.0.0.1:{}",
            server.port
        ));
        server.ready = "API: ";
        server.start();
        let store = Self(server);
        wait_until("the bucket is made", || store.request("", &["-X", "PUT"]).is_ok());
        store
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn put(&self, key: &str, file: &Path) {
        self.request(&format!("/{}", escape(key)), &["-T", file.to_str().unwrap()]).unwrap();
    }

    /// The keys of the first thousand objects.
    pub fn keys(&self) -> Vec<String> {
        let listing = self.request("?list-type=2", &[]).unwrap();
        let keys = listing.split("<Key>").skip(1);
        keys.map(|rest| rest.split_once('<').unwrap().0.to_owned()).collect()
    }

    /// Copies the objects that `folder` lacks into it, but for those in hidden folders.
    pub fn copy_to(&self, folder: &Path) {
        for key in self.keys().iter().filter(|key| !key.contains("/.")) {
            let file = folder.join(key);
            if !file.exists() {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                self.request(&format!("/{}", escape(key)), &["-o", file.to_str().unwrap()])
                    .unwrap();
            }
        }
    }

    fn request(&self, rest: &str, more: &[&str]) -> Result<String, String> {
        let mut curl = self.command(&words(&format!(
            "curl -sS --fail-with-body --noproxy * --aws-sigv4 aws:amz:us-east-1:s3 \
             --user {USER}:{PASSWORD} -H x-amz-content-sha256:UNSIGNED-PAYLOAD {}/lake{rest}",
            self.endpoint()
        )));
        output(curl.args(more))
    }
}

impl Deref for S3 {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

fn escape(key: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    key.bytes().map(escape).collect()
}

/// Runs Python in a folder, and gives the lines that it prints. `sql(text)` runs a statement in DuckDB,
/// and prints each row with `|` between its values.
#[track_caller]
pub fn with_duckdb(folder: &Path, script: &str) -> Vec<String> {
    const PRELUDE: &str = "import duckdb
db = duckdb.connect(config={'autoinstall_known_extensions': False, 'threads': 1})
db.execute(\"SET TimeZone = 'UTC'\")
def sql(text):
    rows = db.sql(text)
    for row in rows.select('COLUMNS(*)::VARCHAR').fetchall() if rows is not None else []:
        print(*row, sep='|')
";
    let mut python = Command::new(PYTHON);
    python.arg("-c").arg([PRELUDE, script].concat()).current_dir(folder).env("PYTHONUTF8", "1");
    output(&mut python).unwrap_or_else(|why| panic!("{why}")).lines().map(String::from).collect()
}
