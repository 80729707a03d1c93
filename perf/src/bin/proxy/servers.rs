//! The servers under test, each a child process on an ephemeral loopback port.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use tempfile::TempDir;

/// The CPU of the proxy under test.
pub const PROXY_CPU: usize = 0;
/// The CPU of the clients and the upstream.
pub const LOAD_CPU: usize = 1;

/// Returns a command that runs `program` on `cpu` only.
pub fn pin_command(cpu: usize, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &cpu.to_string()]).arg(program.as_ref());
    command
}

/// A child process that is killed when dropped.
pub struct Server {
    pub address: SocketAddr,
    process: Child,
    _directory: TempDir,
}

impl Server {
    /// Starts a gateway with the TOML `config`. Also returns the address of its admin port.
    pub fn start_gateway(
        vcore: &Path,
        upstream: SocketAddr,
        config: &str,
    ) -> anyhow::Result<(Self, SocketAddr)> {
        let directory = TempDir::new()?;
        let path = directory.path().join("gateway.toml");
        std::fs::write(&path, config)?;
        let mut command = pin_command(PROXY_CPU, vcore);
        command.args([
            "gateway",
            "--listen",
            "127.0.0.1:0",
            "--admin",
            "127.0.0.1:0",
        ]);
        command.args(["--upstream", &format!("http://{upstream}"), "--config"]);
        command.arg(path).stdout(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("{command:?}"))?;

        let mut banner = String::new();
        BufReader::new(process.stdout.take().context("no stdout")?).read_line(&mut banner)?;
        let mut addresses = banner
            .split([' ', ','])
            .filter_map(|word| word.parse().ok());
        let (address, admin) =
            (addresses.next().zip(addresses.next())).context("the gateway did not start")?;
        let server = Self {
            address,
            process,
            _directory: directory,
        };
        Ok((server, admin))
    }

    /// Starts one nginx worker on `cpu`, with these directives in its `http` and `location` blocks.
    pub fn start_nginx(cpu: usize, http: &str, location: &str) -> anyhow::Result<Self> {
        let mut command = pin_command(cpu, "nginx");
        command.args(["-e", "stderr", "-p", ".", "-c", "config"]);
        Self::start_with_config(command, |address| {
            format!(
                "daemon off; master_process off; pid nginx.pid;
                events {{ worker_connections 4096; }}
                http {{
                    access_log off; keepalive_requests 1000000000;
                    client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c;
                    uwsgi_temp_path d; scgi_temp_path e;
                    {http}
                    server {{ listen {address}; location / {{ {location} }} }}
                }}"
            )
        })
    }

    /// Starts HAProxy with one thread, and `directives` in its `listen` section.
    pub fn start_haproxy(directives: &str) -> anyhow::Result<Self> {
        let mut command = pin_command(PROXY_CPU, "haproxy");
        command.args(["-q", "-db", "-f", "config"]);
        Self::start_with_config(command, |address| {
            format!(
                "global
                    nbthread 1
                    maxconn 4096
                    tune.bufsize 131072
                listen app
                    mode http
                    bind {address}
                    timeout connect 5s
                    timeout client 1h
                    timeout server 1h
                    {directives}\n"
            )
        })
    }

    /// Runs `command` in a directory that holds the file `config`, and waits until it listens.
    fn start_with_config(
        mut command: Command,
        format_config: impl FnOnce(SocketAddr) -> String,
    ) -> anyhow::Result<Self> {
        let directory = TempDir::new()?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        std::fs::write(directory.path().join("config"), format_config(address))?;
        let process = command.current_dir(directory.path()).spawn();
        let mut server = Self {
            address,
            process: process.with_context(|| format!("{command:?}"))?,
            _directory: directory,
        };
        while TcpStream::connect(address).is_err() {
            ensure!(server.process.try_wait()?.is_none(), "{command:?} exited");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(server)
    }

    /// Returns the CPU time of all threads, in user and kernel mode.
    pub fn read_cpu_time(&self) -> anyhow::Result<Duration> {
        let mut total = Duration::ZERO;
        for task in std::fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let statistics = std::fs::read_to_string(task?.path().join("schedstat"))?;
            let nanos = statistics.split(' ').next().context("empty schedstat")?;
            total += Duration::from_nanos(nanos.parse()?);
        }
        Ok(total)
    }

    pub fn read_resident_megabytes(&self) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        Ok(parse_field::<f64>(&status, "VmRSS:")? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Parses the word that follows `prefix`, in the first line that starts with it.
pub fn parse_field<T: std::str::FromStr>(text: &str, prefix: &str) -> anyhow::Result<T> {
    (text
        .lines()
        .find_map(|line| line.trim_start().strip_prefix(prefix)))
    .and_then(|rest| rest.split_whitespace().next()?.parse().ok())
    .with_context(|| format!("found no {prefix:?} in:\n{text}"))
}
