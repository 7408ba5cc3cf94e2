//! PostgreSQL, MariaDB and Redis, each asked through its own command-line client.
//!
//! What they have committed survives a kill, but not a power cut.

use std::ops::Deref;

use crate::server::{Server, free_port, output, words};
use crate::{PASSWORD, USER};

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
        let (mut server, tls_port) = (Server::new(false), free_port());
        server.words = words(&format!(
            "redis-server --port {} --bind 127.0.0.1 --requirepass {PASSWORD} --appendonly yes \
             --appendfsync no \
             --tls-port {tls_port} --tls-cert-file tls.crt --tls-key-file tls.key \
             --tls-ca-cert-file tls.crt",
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
