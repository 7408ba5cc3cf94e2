//! PostgreSQL, MySQL, MariaDB and Redis, each asked through its own command-line client.
//!
//! What they have committed survives a kill, but not a power cut.

use std::ops::Deref;

use crate::server::{Server, free_port, output, words};
use crate::{PASSWORD, USER};

const MYSQLD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/mysql/bin/mysqld");

/// A server with the database `shop`, which [`USER`] owns. It offers TLS.
pub struct Sql {
    server: Server,
    pub is_postgres: bool,
}

impl Sql {
    pub fn postgres() -> Self {
        let mut server = Server::new(true);
        let init = "initdb -D data -U admin -E UTF8 --no-sync --auth-local=trust --auth-host=scram-sha-256";
        output(&mut server.command(&words(init))).unwrap();
        server.words = words(&format!(
            "postgres -D data -p {} -h 127.0.0.1 -k {} -F -c dynamic_shared_memory_type=mmap \
             -c ssl=on -c ssl_cert_file=../tls.crt -c ssl_key_file=../tls.key",
            server.port,
            server.path("")
        ));
        server.ready = "ready to accept connections";
        server.start();
        let sql = Self { server, is_postgres: true };
        for setup in [
            format!("CREATE USER {USER} PASSWORD '{PASSWORD}'"),
            format!("CREATE DATABASE shop OWNER {USER}"),
        ] {
            sql.psql("admin", "postgres", &setup).unwrap();
        }
        sql
    }

    pub fn mariadb() -> Self {
        let mut server = Server::new(true);
        let common = format!(
            "--no-defaults --datadir={} --innodb-log-file-size=8M --innodb-buffer-pool-size=32M \
             --innodb-flush-log-at-trx-commit=2 --innodb-use-native-aio=0 --debug-no-sync \
             --skip-name-resolve --character-set-server=utf8mb4",
            server.path("data")
        );
        let init = "--skip-test-db --auth-root-authentication-method=normal";
        output(&mut server.command(&words(&format!("mariadb-install-db {common} {init}"))))
            .unwrap();
        let [socket, certificate, key] = ["socket", "tls.crt", "tls.key"].map(|it| server.path(it));
        server.words = words(&format!(
            "mariadbd {common} --port={} --bind-address=127.0.0.1 --socket={socket} \
             --ssl-cert={certificate} --ssl-key={key}",
            server.port
        ));
        server.ready = "ready for connections";
        server.start();
        let sql = Self { server, is_postgres: false };
        let grant = format!("GRANT ALL ON shop.* TO {USER}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'");
        sql.mariadb_client("mysql", &format!("CREATE DATABASE shop; {grant}")).unwrap();
        sql
    }

    pub fn mysql() -> Self {
        // It stays this user, who alone may be able to reach the program.
        let mut server = Server::new(false);
        let common = format!(
            "{MYSQLD} --no-defaults --user=root --datadir={} --innodb-redo-log-capacity=8M \
             --innodb-buffer-pool-size=32M --innodb-flush-log-at-trx-commit=2 \
             --innodb-flush-method=nosync --innodb-doublewrite=OFF --innodb-use-native-aio=0 \
             --skip-log-bin --skip-name-resolve --performance-schema=OFF --auto-generate-certs=OFF \
             --character-set-server=utf8mb4 --collation-server=utf8mb4_0900_ai_ci",
            server.path("data")
        );
        output(&mut server.command(&words(&format!("{common} --initialize-insecure")))).unwrap();
        let [socket, certificate, key] = ["socket", "tls.crt", "tls.key"].map(|it| server.path(it));
        server.words = words(&format!(
            "{common} --port={} --bind-address=127.0.0.1 --mysqlx=OFF --socket={socket} \
             --ssl-cert={certificate} --ssl-key={key}",
            server.port
        ));
        server.ready = "ready for connections";
        server.start();
        let sql = Self { server, is_postgres: false };
        let user = format!("{USER}@'127.0.0.1'");
        let grant =
            format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON shop.* TO {user}");
        sql.mariadb_client("mysql", &format!("CREATE DATABASE shop; {grant}")).unwrap();
        sql
    }

    /// Restarts PostgreSQL with its transaction ids used up, and gives a URL for it. Any other
    /// session now waits for long before it begins, which keeps autovacuum from mending that.
    pub fn run_out_of_transaction_ids(&self) -> String {
        const NEXT_ID: u32 = 0x7FF0_0000;
        self.administer("ALTER SYSTEM SET post_auth_delay = 2000");
        self.administer("CHECKPOINT");
        self.kill();
        // Each file of `pg_xact` has the outcomes of 2^20 transactions.
        let make_room = format!("truncate -s 256K data/pg_xact/{:04X}", NEXT_ID >> 20);
        for line in
            ["rm data/postmaster.pid", &make_room, &format!("pg_resetwal -f -x {NEXT_ID} data")]
        {
            output(&mut self.command(&words(line))).unwrap();
        }
        self.start();
        format!("{}?options=-c%20post_auth_delay%3D0", self.url())
    }

    /// Starts PgBouncer before this PostgreSQL server. It offers no TLS.
    pub fn pgbouncer(&self) -> Server {
        let mut server = Server::new(true);
        let settings = format!(
            "[databases]\nshop = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n",
            self.port, server.port
        );
        std::fs::write(server.path("pgbouncer.ini"), settings).unwrap();
        std::fs::write(server.path("users"), format!("{USER:?} {PASSWORD:?}\n")).unwrap();
        server.words = words("pgbouncer pgbouncer.ini");
        server.ready = "process up";
        server.start();
        server
    }

    /// With no password.
    pub fn url(&self) -> String {
        let scheme = if self.is_postgres { "postgres" } else { "mysql" };
        format!("{scheme}://{USER}@127.0.0.1:{}/shop", self.port)
    }

    /// Runs statements, and gives the rows with `|` between their cells.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        let rows = match self.is_postgres {
            true => self.psql(USER, "shop", sql),
            false => self.mariadb_client("shop", sql),
        };
        rows.unwrap().lines().map(|row| row.replace('\t', "|")).collect()
    }

    /// Runs statements as the server's administrator.
    #[track_caller]
    pub fn administer(&self, sql: &str) {
        match self.is_postgres {
            true => self.psql("admin", "shop", sql).unwrap(),
            false => self.mariadb_client("shop", sql).unwrap(),
        };
    }

    fn psql(&self, user: &str, database: &str, sql: &str) -> Result<String, String> {
        let (socket, port) = (self.path(""), self.port);
        let line = format!("psql -XqAt -P null=NULL -h {socket} -p {port} -U {user} {database} -c");
        output(self.command(&words(&line)).env("PGTZ", "UTC").arg(sql))
    }

    fn mariadb_client(&self, database: &str, sql: &str) -> Result<String, String> {
        let line = format!(
            "mariadb --no-defaults --default-character-set=utf8mb4 -BNr -u root -S socket {database} -e"
        );
        output(self.command(&words(&line)).arg(format!("SET time_zone = '+00:00'; {sql}")))
    }
}

impl Deref for Sql {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// A server whose default user has [`PASSWORD`].
pub struct Redis {
    server: Server,
    /// Asks for its own certificate from clients.
    pub tls_port: u16,
}

impl Redis {
    pub fn new() -> Self {
        Self::with("")
    }

    /// Starts it with more flags.
    pub fn with(flags: &str) -> Self {
        let (mut server, tls_port) = (Server::new(false), free_port());
        server.words = words(&format!(
            "redis-server --port {} --bind 127.0.0.1 --requirepass {PASSWORD} --appendonly yes \
             --appendfsync no \
             --tls-port {tls_port} --tls-cert-file tls.crt --tls-key-file tls.key \
             --tls-ca-cert-file tls.crt {flags}",
            server.port
        ));
        server.ready = "Ready to accept connections";
        server.start();
        Self { server, tls_port }
    }

    /// With no password.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command that needs no quoting, and gives the reply's items.
    #[track_caller]
    pub fn query(&self, command: &str) -> Vec<String> {
        let line = words(&format!("redis-cli -e -h 127.0.0.1 -p {} {command}", self.port));
        let reply = output(self.command(&line).env("REDISCLI_AUTH", PASSWORD)).unwrap();
        reply.lines().map(String::from).collect()
    }
}

impl Default for Redis {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
