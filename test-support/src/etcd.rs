//! A real etcd cluster on loopback, in a temporary directory. `etcd` must be on the `PATH`.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};

use crate::wait::wait_until;

/// A child process that is killed on drop.
pub struct ChildProcess(Child);

impl ChildProcess {
    /// Starts `command`, or panics.
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().display().to_string();
        let report_error = |error| panic!("cannot start {program}; is it installed? {error}");
        Self(command.spawn().unwrap_or_else(report_error))
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// Returns an unused loopback port below the ephemeral range, so it stays free across a restart.
pub fn find_free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| 10_000 + RandomState::new().hash_one(()) % 20_000);
    let mut ports = candidates.map(|port| port as u16).take(1000);
    let port = ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    port.expect("no loopback port is free")
}

/// Running etcd members. They are killed on drop.
pub struct EtcdCluster {
    members: Vec<Member>,
    scheme: &'static str,
    flags: Vec<String>,
    directory: tempfile::TempDir,
}

struct Member {
    client_port: u16,
    peer_url: String,
    process: Option<ChildProcess>,
}

impl EtcdCluster {
    /// Starts `member_count` members that serve plain HTTP.
    pub fn start(member_count: usize) -> Self {
        Self::start_with_flags(member_count, "http", &[])
    }

    /// Starts `member_count` members with extra `flags`. `scheme` is that of their client URLs.
    pub fn start_with_flags(member_count: usize, scheme: &'static str, flags: &[&str]) -> Self {
        let create_member = |_| Member {
            client_port: find_free_port(),
            peer_url: format!("http://127.0.0.1:{}", find_free_port()),
            process: None,
        };
        let mut cluster = Self {
            members: (0..member_count).map(create_member).collect(),
            scheme,
            flags: flags.iter().map(ToString::to_string).collect(),
            directory: tempfile::tempdir().unwrap(),
        };
        cluster.restart_members();
        cluster
    }

    /// The client port of each member.
    pub fn get_ports(&self) -> Vec<u16> {
        self.members
            .iter()
            .map(|member| member.client_port)
            .collect()
    }

    /// The client URL of each member.
    pub fn get_urls(&self) -> Vec<String> {
        let format_url = |port| format!("{}://127.0.0.1:{port}", self.scheme);
        self.get_ports().into_iter().map(format_url).collect()
    }

    /// Kills the member at `index`. Its data is kept.
    pub fn kill_member(&mut self, index: usize) {
        self.members[index].process = None;
    }

    /// Starts every member that is not running, and waits until all serve requests.
    pub fn restart_members(&mut self) {
        for index in 0..self.members.len() {
            if self.members[index].process.is_none() {
                self.members[index].process =
                    Some(ChildProcess::spawn(&mut self.build_command(index)));
            }
        }
        for index in 0..self.members.len() {
            wait_until("etcd serves requests", || {
                let log = self.read_log(index);
                let process = self.members[index].process.as_mut().unwrap();
                assert!(
                    process.0.try_wait().unwrap().is_none(),
                    "etcd exited:\n{log}"
                );
                log.contains("ready to serve client requests")
            });
        }
    }

    /// The index of the member that won the latest election.
    pub fn find_leader(&self) -> usize {
        let find_last_won_term = |index: &usize| {
            let log = self.read_log(*index);
            let (_, rest) = log.rsplit_once("became leader at term ")?;
            rest.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse::<u64>()
                .ok()
        };
        (0..self.members.len())
            .max_by_key(find_last_won_term)
            .unwrap()
    }

    fn get_log_path(&self, index: usize) -> PathBuf {
        self.directory.path().join(format!("{index}.log"))
    }

    fn read_log(&self, index: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.get_log_path(index)).unwrap()).into_owned()
    }

    fn build_command(&self, index: usize) -> Command {
        let peers: Vec<String> = (self.members.iter().enumerate())
            .map(|(index, member)| format!("m{index}={}", member.peer_url))
            .collect();
        let (client_url, peer_url) = (&self.get_urls()[index], &self.members[index].peer_url);
        let log = File::create(self.get_log_path(index)).unwrap();
        let mut command = Command::new("etcd");
        (command.current_dir(self.directory.path()))
            .arg(format!("--name=m{index}"))
            .arg(format!("--listen-client-urls={client_url}"))
            .arg(format!("--advertise-client-urls={client_url}"))
            .arg(format!("--listen-peer-urls={peer_url}"))
            .arg(format!("--initial-advertise-peer-urls={peer_url}"))
            .arg(format!("--initial-cluster={}", peers.join(",")))
            .args([
                "--heartbeat-interval=50",
                "--election-timeout=500",
                "--unsafe-no-fsync",
            ])
            .args(&self.flags)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        command
    }
}
