//! A PostgreSQL server from Debian's package, on a loopback address of its own.

use std::{
    fs::{self, File, Permissions},
    net::SocketAddr,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    harness::{free_address, in_time, until},
    outside::output_of,
};

pub const PASSWORD: &str = "s3cret-of-the-database";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub address: SocketAddr,
    process: Option<Child>,
    directory: TempDir,
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("run tests/outside/install");
    let latest = versions.map(|entry| entry.unwrap().path()).max().unwrap();
    latest.join("bin").join(name)
}

fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// A URL for the user `mqhook`, who owns the database and is no superuser.
pub fn url_of(hosts: &[SocketAddr]) -> String {
    let hosts = Vec::from_iter(hosts.iter().map(SocketAddr::to_string));
    format!("postgres://mqhook:{PASSWORD}@{}/mqhook", hosts.join(","))
}

impl Postgres {
    /// Has no data yet, and does not run.
    pub fn empty() -> Self {
        let directory = TempDir::new().unwrap();
        hand_over(directory.path());
        Self {
            address: free_address(),
            process: None,
            directory,
        }
    }

    pub async fn start() -> Self {
        let mut postgres = Self::empty();
        let mut initdb = postgres.command("initdb");
        output_of(initdb.args(["--no-sync", "--username=postgres", "--pgdata=data"])).await;
        postgres.write(
            "data/pg_hba.conf",
            "host all,replication postgres 127.0.0.0/8 trust\nhost all all 127.0.0.0/8 scram-sha-256\n",
        );
        postgres.serve().await;
        let create_user = format!("CREATE USER mqhook PASSWORD '{PASSWORD}'");
        let mut psql = postgres.client("psql");
        output_of(psql.args([
            "-c",
            &create_user,
            "-c",
            "CREATE DATABASE mqhook OWNER mqhook",
        ]))
        .await;
        postgres
    }

    pub fn url(&self) -> String {
        url_of(&[self.address])
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command
            .current_dir(self.directory.path())
            .env("HOME", self.directory.path())
            .env("LC_ALL", "C")
            .stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// A program that connects as the superuser.
    pub fn client(&self, name: &str) -> Command {
        let mut command = self.command(name);
        command
            .env("PGHOST", self.address.ip().to_string())
            .env("PGPORT", self.address.port().to_string())
            .env("PGUSER", "postgres");
        command
    }

    /// Writes a file that only the server may read.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        hand_over(&path);
        path
    }

    pub async fn serve(&mut self) {
        let log = File::create(self.directory.path().join("log")).unwrap();
        let (ip, port) = (self.address.ip(), self.address.port());
        let mut postgres = self.command("postgres");
        postgres.args([
            "-D",
            "data",
            "-k",
            "",
            "-h",
            &ip.to_string(),
            "-p",
            &port.to_string(),
        ]);
        self.process = Some(postgres.stderr(log).spawn().unwrap());
        let mut is_ready = self.client("pg_isready");
        until(async || is_ready.output().await.unwrap().status.success()).await;
    }

    /// Runs statements in the database `mqhook`, and gives what they printed.
    pub async fn sql(&self, statements: &str) -> String {
        let file = self.write("statements.sql", statements);
        let mut psql = self.client("psql");
        psql.args(["-qAtd", "mqhook", "-v", "ON_ERROR_STOP=1", "-f"]);
        output_of(psql.arg(file)).await.trim().into()
    }

    /// Statements that put the tables back as they are now.
    pub async fn dump(&self) -> String {
        let mut pg_dump = self.client("pg_dump");
        output_of(pg_dump.args(["--clean", "--if-exists", "mqhook"])).await
    }

    fn quit(&self) {
        if let Some(pid) = self.process.as_ref().and_then(Child::id) {
            kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::QUIT).ok();
        }
    }

    /// Ends it without a shutdown.
    pub async fn crash(&mut self) {
        self.quit();
        in_time(self.process.take().unwrap().wait()).await.unwrap();
    }

    /// Makes this stopped server a copy of `primary`, which confirms a commit only once a copy has it.
    pub async fn replicate(&mut self, primary: &Self) {
        let synchronous =
            "ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()";
        primary.sql(synchronous).await;
        let data = self.directory.path().join("data");
        fs::remove_dir_all(&data).ok();
        let mut copy = primary.client("pg_basebackup");
        copy.args([
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "-D",
        ]);
        output_of(copy.arg(data)).await;
        self.serve().await;
        let state = "SELECT sync_state FROM pg_stat_replication";
        until(async || primary.sql(state).await == "sync").await;
    }

    pub async fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()").await, "t");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.quit();
    }
}
