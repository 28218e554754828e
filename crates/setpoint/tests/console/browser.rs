//! Headless Chromium, through ChromeDriver. Both are found on `PATH`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use fantoccini::actions::{InputSource, KeyAction, KeyActions};
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::process::{Home, Process, eventually};

/// Most keep it from calling home.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";

pub(crate) struct Browser {
    pub(crate) client: Client,
    driver: Process,
    _home: Home,
}

fn on_path(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on PATH"))
}

impl Browser {
    /// With a profile of its own.
    pub(crate) async fn open(url: &str) -> Self {
        let home = Home::new();
        let mut command = home.command(on_path("chromedriver"));
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("TMPDIR", home.path(""));
        let mut driver = Process::spawn(command.arg("--port=0").process_group(0));
        let port = driver.says("started successfully on port ").await;
        // As root it does not start with its sandbox.
        let flags = Vec::from_iter(FLAGS.split_whitespace().chain(geteuid().is_root().then_some("--no-sandbox")));
        let options = ("goog:chromeOptions".into(), json!({"binary": on_path("chromium"), "args": flags}));
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let address = format!("http://127.0.0.1:{}", port.trim_end_matches('.'));
        let client = builder.capabilities([options].into_iter().collect()).connect(&address).await.unwrap();
        let browser = Self { client, driver, _home: home };
        browser.client.goto(url).await.unwrap();
        browser
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    pub(crate) async fn go(&self, place: &str) {
        self.evaluate(&format!("location.hash = {}", json!(place))).await;
    }

    pub(crate) async fn until(&self, condition: &str) {
        eventually(condition, async || (self.evaluate(&format!("Boolean({condition})")).await == true).then_some(()))
            .await;
    }

    pub(crate) async fn text(&self) -> String {
        self.evaluate("document.body.textContent").await.as_str().unwrap().into()
    }

    /// Waits until an element that `selector` matches has `words` in its text.
    pub(crate) async fn shows(&self, selector: &str, words: &str) {
        let [selector, words] = [selector, words].map(Value::from);
        self.until(&format!("[...document.querySelectorAll({selector})].some(it => it.textContent.includes({words}))"))
            .await;
    }

    /// Waits until `selector` matches so many elements.
    pub(crate) async fn has(&self, count: usize, selector: &str) {
        self.until(&format!("document.querySelectorAll({}).length === {count}", json!(selector))).await;
    }

    pub(crate) async fn click(&self, selector: &str) {
        // An update may take the element away between the two steps.
        eventually(selector, async || self.client.find(Locator::Css(selector)).await.ok()?.click().await.ok()).await;
    }

    pub(crate) async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.client.perform_actions(strokes.fold(KeyActions::new("keys".into()), KeyActions::then)).await.unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The group is the driver and its browser.
        let _ = kill_process_group(Pid::from_raw(self.driver.id().try_into().unwrap()).unwrap(), Signal::KILL);
    }
}
