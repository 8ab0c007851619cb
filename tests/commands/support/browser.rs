//! Opens pages in a headless Chromium, over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::skip;

/// Only a browser that hangs comes near this.
const PATIENCE: Duration = Duration::from_secs(300);
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    folder: TempDir,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
}

impl Browser {
    /// `$CHROMIUM`, or the one on `PATH`. Without one that starts, says that the test is skipped.
    pub fn start() -> Option<Self> {
        let program = std::env::var("CHROMIUM").unwrap_or("chromium".to_owned());
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        // It reads descriptor 3 and writes 4.
        command.args(["-c", "exec \"$@\" 3<&0 4>&1 </dev/null >&2", "sh", &program]).args(FLAGS.split_whitespace());
        command.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
        if folder.path().metadata().unwrap().uid() == 0 {
            command.arg("--no-sandbox");
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (replies, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            replies
                .split(0)
                .map_while(Result::ok)
                .all(|reply| sender.send(serde_json::from_slice(&reply).unwrap()).is_ok())
        });
        let mut browser = Self { child, messages, folder, session: None, calls: 0, events: Vec::new() };
        let Some(tab) = browser.try_call("Target.createTarget", json!({"url": "about:blank"})) else {
            skip(&format!("{program} is not installed, or does not start here"));
            return None;
        };
        let attached = browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Log", "Runtime", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        Some(browser)
    }

    fn try_call(&mut self, method: &str, parameters: Value) -> Option<Value> {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": parameters});
        self.session.iter().for_each(|session| call["sessionId"] = session.clone());
        self.child.stdin.as_mut()?.write_all(format!("{call}\0").as_bytes()).ok()?;
        loop {
            let message = self.messages.recv_timeout(PATIENCE).ok()?;
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return Some(message["result"].clone());
            }
            self.events.push(message);
        }
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.try_call(method, parameters).unwrap_or_else(|| panic!("Chromium did not answer {method}"))
    }

    /// Gives what the page wrote to the console, and what it asked for besides itself.
    pub fn open(&mut self, page: &str) -> Vec<String> {
        let path = self.folder.path().join(format!("{}.html", self.calls));
        std::fs::write(&path, page).unwrap();
        self.events.clear();
        let loader =
            self.call("Page.navigate", json!({"url": format!("file://{}", path.display())}))["loaderId"].clone();
        while !self.events.iter().any(|event| event["method"] == "Page.loadEventFired") {
            self.events.push(self.messages.recv_timeout(PATIENCE).expect("the page never loaded"));
        }
        // Styles ask for images only once they are applied.
        self.evaluate("document.body.offsetHeight");
        let complaint = |event: &Value| match event["method"].as_str()? {
            "Network.requestWillBeSent" if event["params"]["requestId"] != loader => {
                Some(format!("request: {}", event["params"]["request"]["url"]))
            }
            "Log.entryAdded" | "Runtime.consoleAPICalled" | "Runtime.exceptionThrown" => {
                Some(format!("console: {}", event["params"]))
            }
            _ => None,
        };
        self.events.iter().filter_map(complaint).collect()
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let answer = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].clone()
    }

    /// `scheme` is `light` or `dark`.
    pub fn set_screen(&mut self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }
}

impl Drop for Browser {
    /// It ends when its pipe closes, and takes its other processes with it.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        while self.messages.recv_timeout(Duration::from_secs(20)).is_ok() {}
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
