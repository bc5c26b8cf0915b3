//! The real executable, in a directory of its own with a settings file and a data directory.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Http, Reply, eventually, free_address, in_time, kasas_headers, unix_now};

pub struct Mqhook {
    pub broker: SocketAddr,
    pub ingest: SocketAddr,
    pub admin: SocketAddr,
    /// Variables for the server and the CLI. They override the settings file.
    pub env: Vec<(String, String)>,
    pub program: PathBuf,
    process: Option<Child>,
    directory: TempDir,
}

/// A finished command.
#[derive(Debug)]
pub struct Run {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Mqhook {
    /// Prepares a server, and does not start it.
    pub fn new(settings: &str) -> Self {
        let (broker, ingest, admin, directory) = (
            free_address(),
            free_address(),
            free_address(),
            TempDir::new().unwrap(),
        );
        let program = std::env::var("E2E_BINARY")
            .unwrap_or(env!("CARGO_BIN_EXE_mqhook").into())
            .into();
        let mut mqhook = Self {
            broker,
            ingest,
            admin,
            env: Vec::new(),
            program,
            process: None,
            directory,
        };
        for (section, address) in [("BROKER", broker), ("INGEST", ingest), ("ADMIN", admin)] {
            mqhook
                .env
                .push((format!("MQHOOK_{section}__LISTEN"), address.to_string()));
        }
        mqhook.env.push((
            "MQHOOK_DATA_DIR".into(),
            mqhook.path("data").display().to_string(),
        ));
        mqhook.write("mqhook.toml", settings);
        mqhook
    }

    pub async fn start(settings: &str) -> Self {
        let mut mqhook = Self::new(settings);
        mqhook.serve().await;
        mqhook
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.env
            .iter()
            .rfind(|(name, _)| name == "MQHOOK_DATA_DIR")
            .unwrap()
            .1
            .clone()
            .into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        std::env::vars()
            .filter(|(name, _)| name.starts_with("MQHOOK_"))
            .for_each(|(name, _)| _ = command.env_remove(name));
        command
            .args(arguments)
            .envs(self.env.clone())
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// Starts the server, on the same addresses each time, and gives what it announced.
    pub async fn serve(&mut self) -> Value {
        self.try_serve().await.expect("mqhook did not start")
    }

    pub async fn try_serve(&mut self) -> Option<Value> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))
            .unwrap();
        let mut process = self
            .command(&["serve", "--json"])
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let announcement = in_time(
            BufReader::new(process.stdout.take().unwrap())
                .lines()
                .next_line(),
        )
        .await
        .unwrap();
        self.process = Some(process);
        Some(serde_json::from_str(&announcement?).unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().and_then(Child::id).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    async fn end_with(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.ended().await
    }

    pub async fn ended(&mut self) -> ExitStatus {
        in_time(self.process.take().unwrap().wait()).await.unwrap()
    }

    /// kill -9.
    pub async fn kill(&mut self) {
        self.end_with(Signal::KILL).await;
    }

    pub async fn terminate(&mut self) {
        assert!(self.end_with(Signal::TERM).await.success());
    }

    /// All that the server has logged, as JSON lines.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// A line of the process's `/proc/<pid>/status`, such as `VmRSS`, in bytes.
    pub fn memory(&self, key: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(key)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            * 1024
    }

    pub async fn cli(&self, arguments: &[&str]) -> Run {
        let output = in_time(self.command(arguments).output()).await.unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Run {
            success: output.status.success(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The generated admin token.
    pub fn token(&self) -> String {
        fs::read_to_string(self.data_dir().join("admin.token"))
            .unwrap()
            .trim()
            .into()
    }

    /// A request to the admin port with the token. A null `body` is sent as none.
    pub async fn admin(&self, method: &str, path: &str, body: Value) -> Reply {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        Http::once(
            self.admin,
            method,
            path,
            &[("authorization", format!("Bearer {}", self.token()))],
            body.as_bytes(),
        )
        .await
    }

    /// As [`Self::admin`], under `/api/v1`.
    pub async fn api(&self, method: &str, path: &str, body: Value) -> Reply {
        self.admin(method, &format!("/api/v1{path}"), body).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.api("GET", path, Value::Null).await.expect(200)
    }

    /// Gets `path` until its answer satisfies `holds`.
    #[track_caller]
    pub fn get_when(
        &self,
        path: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> impl Future<Output = Value> {
        eventually(async move || Some(self.get(path).await).filter(&holds))
    }

    /// Gives its secret.
    pub async fn create_webhook(&self, fields: Value) -> String {
        self.api("POST", "/webhooks", fields).await.expect(201)["secret"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Gives the source `webhook` a secret.
    pub async fn open_source(&self) -> String {
        self.api("POST", "/sources/webhook/secret/rotate", Value::Null)
            .await
            .expect(200)["secret"]
            .as_str()
            .unwrap()
            .into()
    }

    pub async fn push(&self, source: &str, headers: &[(&str, String)], body: &[u8]) -> Reply {
        Http::once(
            self.ingest,
            "POST",
            &format!("/api/v1/sources/{source}/ingest"),
            headers,
            body,
        )
        .await
    }

    /// Signs `body` now, and pushes it to the source `webhook`.
    pub async fn push_signed(&self, secret: &str, body: impl AsRef<[u8]>) -> Reply {
        self.push(
            "webhook",
            &kasas_headers(secret, unix_now(), body.as_ref()),
            body.as_ref(),
        )
        .await
    }
}

impl Drop for Mqhook {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.directory
                .disable_cleanup(std::env::var_os("E2E_KEEP").is_some());
            eprintln!("The log of mqhook at {}:\n{}", self.admin, self.log());
        }
    }
}

impl Run {
    /// What a command that succeeded printed.
    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.success, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// The one line that a command that failed printed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(
            !self.success && self.stderr.lines().count() == 1,
            "{self:?}"
        );
        self.stderr
    }
}
