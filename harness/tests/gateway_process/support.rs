//! The `vcore` binary, run as a gateway on ephemeral ports.

use std::net::SocketAddr;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use vcore_test_support::{TEST_TIMEOUT, wait_until_async};

/// Returns the binary with `arguments`, which are split at whitespace.
pub fn create_command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vcore"));
    command.args(arguments.split_whitespace());
    command.env_remove("VCORE_ADMIN_TOKEN").kill_on_drop(true);
    command
}

pub fn create_gateway_command(upstream: &str, flags: &str) -> Command {
    let ports = "--listen 127.0.0.1:0 --admin 127.0.0.1:0 --threads 2";
    create_command(&format!("gateway {ports} --upstream {upstream} {flags}"))
}

/// Returns standard output if the command succeeds, and standard error if it fails.
pub async fn run_command(command: &mut Command) -> Result<String, String> {
    let output = timeout(TEST_TIMEOUT, command.output())
        .await
        .unwrap()
        .unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

/// Killed when dropped.
pub struct GatewayProcess {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    process: Child,
    log_file: NamedTempFile,
}

impl GatewayProcess {
    pub async fn start(upstream: &str, flags: &str) -> Self {
        Self::spawn(&mut create_gateway_command(upstream, flags)).await
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let log_file = NamedTempFile::new().unwrap();
        command
            .stdout(Stdio::piped())
            .stderr(log_file.reopen().unwrap());
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let Some(banner) = lines.next_line().await.unwrap() else {
            panic!("start failed: {:?}", std::fs::read_to_string(&log_file));
        };
        let mut addresses = (banner.split([' ', ','])).filter_map(|word| word.parse().ok());
        Self {
            address: addresses.next().unwrap(),
            admin: addresses.next().unwrap(),
            process,
            log_file,
        }
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(&self.log_file).unwrap()
    }

    /// Returns the first line of the log that contains `text`.
    pub async fn wait_for_log_line(&self, text: &str) -> String {
        let find_line = || {
            self.read_log()
                .lines()
                .find(|line| line.contains(text))
                .map(String::from)
        };
        wait_until_async(&format!("{text:?} is logged"), async || {
            find_line().is_some()
        })
        .await;
        find_line().unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        let id = self.process.id().unwrap().try_into().unwrap();
        kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        timeout(TEST_TIMEOUT, self.process.wait())
            .await
            .unwrap()
            .unwrap()
    }
}
