//! A headless Chromium, driven over WebDriver as a user would drive it.
//!
//! It can resolve no name and reach no host but 127.0.0.1. A script error or a breach of the page's
//! content policy fails the test. With `TEST_PICTURES=FOLDER`, the tests save screenshots there.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Node, PATIENCE, client, free_address, items, wait_for, wait_until};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const HOME: &str = "\u{e011}";

/// The key under which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-crash-reporter",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
];

pub struct Browser {
    driver: Child,
    http: Client,
    /// The session's, or the driver's until there is one.
    url: String,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let address = free_address();
        let mut command = Command::new("chromedriver");
        command.arg(address.replace("127.0.0.1:", "--port=")).process_group(0);
        command.env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let driver = driver.expect("these tests need chromedriver, which .ci/dashboard installs");
        let url = format!("http://{address}");
        let mut browser = Self { driver, http: client(None), url, _home: home };
        let status = format!("{}/status", browser.url);
        wait_until("chromedriver answers", || browser.http.get(&status).send().is_ok());
        // Its sandbox refuses to run as root.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.into_iter().chain(as_root).collect();
        let wanted = json!({
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let session = browser.send("session", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser.resize(1440, 900);
        browser
    }

    fn try_send(&self, command: &str, body: Value) -> Result<Value, String> {
        let request = self.http.post(format!("{}/{command}", self.url)).timeout(PATIENCE);
        let reply = request.json(&body).send().and_then(|reply| reply.json::<Value>());
        let value = reply.map_err(|error| error.to_string())?["value"].take();
        if value["error"].is_string() { Err(value["message"].to_string()) } else { Ok(value) }
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Value {
        self.try_send(command, body).expect(command)
    }

    #[track_caller]
    fn devtools(&self, command: &str, params: Value) -> Value {
        self.send("goog/cdp/execute", json!({ "cmd": command, "params": params }))
    }

    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    /// As the system's setting would: `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    /// Goes to a link such as `/topology/NAME`.
    #[track_caller]
    pub fn open(&self, node: &Node, link: &str) {
        self.send("url", json!({ "url": format!("http://{}/#{link}", node.address) }));
    }

    pub fn reload(&self) {
        self.send("refresh", json!({}));
    }

    pub fn back(&self) {
        self.send("back", json!({}));
    }

    /// The value of an expression, in which `$` and `$$` find by selector. A promise is awaited.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!(
            "const $ = (it) => document.querySelector(it);
             const $$ = (it) => [...document.querySelectorAll(it)];
             return {expression}"
        );
        self.send("execute/sync", json!({ "script": script, "args": [] }))
    }

    #[track_caller]
    pub fn wait_until(&self, expression: &str) {
        wait_until(expression, || self.eval(&format!("Boolean({expression})")) == true);
    }

    /// The text of all that the selector finds, a line for each.
    pub fn text(&self, selector: &str) -> String {
        let text = self.eval(&format!("$$({}).map((it) => it.textContent)", json!(selector)));
        items(&text).iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.eval(&format!("$$({}).length", json!(selector))).as_u64().unwrap()
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        wait_until(&format!("{selector} shows {text:?}"), || self.text(selector).contains(text));
    }

    /// Sends a command to the first element with this text, once there is one that takes it.
    #[track_caller]
    fn act(&self, selector: &str, text: &str, command: &str, body: Value) {
        let find = format!(
            "$$({}).find((it) => !it.disabled && it.textContent.includes({}))",
            json!(selector),
            json!(text)
        );
        wait_for(&format!("{selector} with {text:?} takes a {command}"), || {
            // WebDriver would take an element under the sticky bar to be in view.
            self.eval(&format!("{find}?.scrollIntoView({{ block: 'center' }})"));
            let id = self.eval(&find)[ELEMENT].as_str()?.to_owned();
            self.try_send(&format!("element/{id}/{command}"), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.act(selector, text, "click", json!({}));
    }

    /// Replaces what a field holds.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "", "clear", json!({}));
        self.act(selector, "", "value", json!({ "text": text }));
    }

    #[track_caller]
    pub fn choose(&self, selector: &str, path: &Path) {
        self.act(selector, "", "value", json!({ "text": path }));
    }

    /// Presses each key in turn, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key }));
        let actions: Vec<Value> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": actions });
        self.send("actions", json!({ "actions": [keyboard] }));
    }

    pub fn picture(&self, name: &str) {
        let Some(folder) = std::env::var_os("TEST_PICTURES") else { return };
        let shot = self.devtools("Page.captureScreenshot", json!({}));
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(&folder).join(name).with_extension("png"), png).unwrap();
    }

    /// The console's errors since the last call. A request that failed is the page's to show.
    pub fn take_errors(&self) -> Vec<String> {
        let log = self.try_send("se/log", json!({ "type": "browser" }));
        let log = log.unwrap_or_else(|why| json!([{ "message": why }]));
        let errors = items(&log).iter().filter(|entry| entry["source"] != "network");
        errors.map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let errors = self.take_errors();
        if std::thread::panicking() {
            let script = "return `${location}\n${document.body.innerText}`";
            let page = self.try_send("execute/sync", json!({ "script": script, "args": [] }));
            let page = page.unwrap_or_else(Value::from);
            eprintln!("==== {:.6000}\n==== {errors:#?}", page.as_str().unwrap_or_default());
        }
        let _ = self.http.delete(&self.url).send();
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
        assert!(errors.is_empty() || std::thread::panicking(), "the console has {errors:#?}");
    }
}
