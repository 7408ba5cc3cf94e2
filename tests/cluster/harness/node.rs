//! One node's process, and what can befall it.

use std::fs::File;
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Process, sandbox, wait_for, wait_until};

static HTTP: LazyLock<Client> = LazyLock::new(|| client(None));

/// The client keeps no connection, so that each request meets the node as it is now.
pub fn client(trusted: Option<reqwest::Certificate>) -> Client {
    let _ = (*storm_runtime::internal::tls::provider()).clone().install_default();
    let builder = Client::builder().no_proxy().tls_certs_only(trusted).pool_max_idle_per_host(0);
    builder.timeout(Duration::from_secs(30)).build().unwrap()
}

/// A loopback address that stays this run's, also while nothing listens on it.
pub fn free_address() -> String {
    // Other runs of the tests see the UDP socket, and pass the port over.
    static PORT_LOCKS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    loop {
        // The range lies below the ports of workers and of outgoing connections.
        let address = format!("127.0.0.1:{}", fastrand::u16(10_000..20_000));
        // A probe that listened could linger in a child that another test is forking.
        let is_free = || {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address.parse().unwrap())).is_ok()
        };
        if let Some(lock) = UdpSocket::bind(&address).ok().filter(|_| is_free()) {
            PORT_LOCKS.lock().push(lock);
            return address;
        }
    }
}

/// An address at which nothing will ever listen.
pub(super) fn unused_address() -> &'static str {
    static ADDRESS: LazyLock<String> = LazyLock::new(free_address);
    &ADDRESS
}

pub struct Node {
    pub address: String,
    pub data_dir: PathBuf,
    /// Its flags beyond `--listen` and `--data-dir`. Like `env`, they apply from its next start.
    pub flags: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The token that [`Node::request`] sends.
    pub token: Option<String>,
    /// If set, requests go through it over HTTPS.
    pub https: Option<Client>,
    /// The network namespace to start it in.
    pub namespace: Option<String>,
    sandbox: PathBuf,
    child: Mutex<Option<Child>>,
}

impl Node {
    pub(super) fn new(sandbox: &Path, name: &str, flags: Vec<String>) -> Self {
        let address = free_address();
        let data_dir = sandbox.join(name);
        Self {
            address,
            data_dir,
            flags,
            env: Vec::new(),
            token: None,
            https: None,
            namespace: None,
            sandbox: sandbox.into(),
            child: None.into(),
        }
    }

    /// Starts its process, and does not wait.
    pub fn spawn(&self) {
        let log = self.data_dir.with_extension("log");
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = sandbox::command(&self.sandbox, self.namespace.as_deref());
        command.args(["--listen", &self.address, "--data-dir"]).arg(&self.data_dir);
        command.args(&self.flags).envs(self.env.clone());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let mut child = self.child.lock();
        assert!(child.is_none(), "the node is running already");
        *child = Some(command.spawn().unwrap());
    }

    #[track_caller]
    pub fn start(&self) {
        self.spawn();
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_until(&format!("{} is ready", self.address), || {
            assert_eq!(self.child.lock().as_mut().unwrap().try_wait().unwrap(), None);
            self.request(Method::GET, "/readyz").send().is_ok_and(|reply| reply.status() == 200)
        });
    }

    /// Whether it was started, and not stopped since.
    pub fn is_started(&self) -> bool {
        self.child.lock().is_some()
    }

    /// How it ended, if it has done so by itself. It then counts as stopped.
    pub fn reap(&self) -> Option<ExitStatus> {
        let mut child = self.child.lock();
        let status = child.as_mut()?.try_wait().unwrap()?;
        *child = None;
        Some(status)
    }

    /// Signals the node's own process, and none of its workers.
    pub fn signal(&self, signal: Signal) {
        let child = self.child.lock();
        kill_process(Pid::from_child(child.as_ref().expect("a running node")), signal).unwrap();
    }

    /// Returns once the node's own process is stopped.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let pid = self.child.lock().as_ref().expect("a running node").id();
        wait_until("the node is paused", || super::process::is_halted(pid));
    }

    /// Signals the node's own process, and waits for its end.
    #[track_caller]
    pub fn stop(&self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait_for_exit()
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        let mut child = self.child.lock().take().expect("a running node");
        wait_for("the node exits", || child.try_wait().unwrap())
    }

    /// Signals the node, its workers and their children: STOP and CONT freeze and thaw its host.
    pub fn signal_host(&self, signal: Signal) {
        self.signal(signal);
        self.descendants().iter().for_each(|process| process.signal(signal));
    }

    /// Kills the node and all that it has started, as a power cut would.
    pub fn kill_host(&self) {
        self.stop(Signal::KILL);
        while let Some(process) = self.descendants().first() {
            process.kill();
        }
    }

    /// Its workers, their children and `setup` commands, whether or not the node still runs.
    pub fn descendants(&self) -> Vec<Process> {
        let folder = format!(":{}/", self.data_dir.display());
        let mut processes = Process::all_in(&self.sandbox);
        processes.retain(|it| it.variable("STORM_OWNER").is_some_and(|by| by.contains(&folder)));
        processes
    }

    pub fn workers(&self) -> Vec<Process> {
        self.descendants().into_iter().filter(Process::is_worker).collect()
    }

    /// All that it has logged, over all its runs.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.data_dir.with_extension("log")).unwrap_or_default()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_with(self.token.as_deref(), method, path)
    }

    pub fn request_with(&self, token: Option<&str>, method: Method, path: &str) -> RequestBuilder {
        let (client, scheme) = self.https.as_ref().map_or((&*HTTP, "http"), |it| (it, "https"));
        let request = client.request(method, format!("{scheme}://{}{path}", self.address));
        token.into_iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// The JSON at a path under `/api/v1/`, or null unless the node answers with 200.
    pub fn get(&self, path: &str) -> Value {
        let reply = self.request(Method::GET, &format!("/api/v1/{path}")).send().ok();
        reply.filter(|it| it.status() == 200).and_then(|it| it.json().ok()).unwrap_or_default()
    }

    /// Posts to a path under `/api/v1/`, and gives the status and the JSON.
    #[track_caller]
    pub fn post(&self, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> (u16, Value) {
        let request = self.request(Method::POST, &format!("/api/v1/{path}"));
        let reply = request.header("content-type", content_type).body(body.into()).send().unwrap();
        (reply.status().as_u16(), reply.json().unwrap_or_default())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.get_mut().take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
