//! wrk's requests per second through each proxy, which has one CPU to itself.
//!
//! wrk and the upstream share the other CPU, and can be the bottleneck. So each workload also has a
//! row of requests per second of the proxy's own CPU time.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use vcore_perf::compare::{Comparison, Contender, Options, Unit};

use crate::servers::{LOAD_CPU, PROXY_CPU, Server, parse_field, pin_command};

const CONNECTION_COUNT: &str = "64";
/// A concurrency limit above the load, so that every request is counted and none is refused.
const HIGH_LIMIT: u32 = 384;

type Proxies = [(&'static str, Server); 3];

pub fn compare_proxies(vcore: &Path, options: Options) -> anyhow::Result<()> {
    let mut comparison = Comparison::new(options);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, vec![b'x'; 64 * 1024])?;
    let serve_file = format!("root /; try_files {} =404;", file.path().display());
    for (name, directives) in [
        ("forward 2 B", "return 200 'ok';"),
        ("forward 64 KiB", &serve_file),
    ] {
        let upstream = Server::start_nginx(LOAD_CPU, "sendfile on;", directives)?;
        let proxies = start_proxies(vcore, upstream.address, HIGH_LIMIT)?;
        measure_workload(&mut comparison, name, &proxies, false);
    }

    // One request that is never answered fills each proxy's limit of 1.
    let upstream = TcpListener::bind("127.0.0.1:0")?;
    let proxies = start_proxies(vcore, upstream.local_addr()?, 1)?;
    let mut open_streams = Vec::new();
    for (_, proxy) in &proxies {
        let mut client = TcpStream::connect(proxy.address)?;
        client.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
        open_streams.extend([client, upstream.accept()?.0]);
    }
    measure_workload(&mut comparison, "refuse", &proxies, true);
    comparison.print_report()
}

/// Each proxy limits concurrency to `limit`, streams bodies through a buffer of 128 KiB, reuses its
/// upstream connections and adds the same four headers.
fn start_proxies(vcore: &Path, upstream: SocketAddr, limit: u32) -> anyhow::Result<Proxies> {
    let config = format!(
        "upstream_timeout = '1h'\ncapacity.ceiling = {limit}\ndefault.kind = 'interactive'"
    );
    let (gateway, _) = Server::start_gateway(vcore, upstream, &config)?;
    let nginx = Server::start_nginx(
        PROXY_CPU,
        &format!(
            "limit_conn_zone $server_port zone=all:1m;
            upstream app {{ server {upstream}; keepalive {HIGH_LIMIT}; keepalive_requests 1000000000; }}"
        ),
        &format!(
            "limit_conn all {limit}; limit_conn_status 429; limit_conn_log_level info;
            proxy_pass http://app; proxy_http_version 1.1; proxy_read_timeout 1h;
            proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;
            proxy_set_header Connection ''; proxy_set_header Via '1.1 nginx';
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Proto http;"
        ),
    )?;
    let haproxy = Server::start_haproxy(&format!(
        "http-request return status 429 content-type text/plain string refused if {{ srv_conn(app/app) ge {limit} }}
        http-request add-header Via '1.1 haproxy'
        http-request set-header X-Forwarded-Host %[req.hdr(host)]
        http-request set-header X-Forwarded-Proto http
        option forwardfor
        http-reuse always
        server app {upstream}"
    ))?;
    Ok([("vcore", gateway), ("nginx", nginx), ("HAProxy", haproxy)])
}

fn measure_workload(
    comparison: &mut Comparison,
    name: &str,
    proxies: &Proxies,
    expects_refusals: bool,
) {
    let contenders = proxies.iter().map(|(name, proxy)| {
        Contender::new(name, move |duration| {
            run_wrk(proxy, duration, expects_refusals).expect("wrk failed")
        })
    });
    let names = [name, &format!("{name}, per CPU second")];
    comparison.measure_rows(names, Unit::PerSecond, contenders.collect(), |rates| *rates);
}

/// Returns the requests per second of elapsed time, and of the proxy's CPU time.
fn run_wrk(proxy: &Server, duration: Duration, expects_refusals: bool) -> anyhow::Result<[f64; 2]> {
    let seconds = duration.as_secs().max(1).to_string();
    let initial_cpu_time = proxy.read_cpu_time()?;
    let output = pin_command(LOAD_CPU, "wrk")
        .args(["-t", "1", "-c", CONNECTION_COUNT, "-d", &seconds])
        .arg(format!("http://{}/", proxy.address))
        .output()?;
    let cpu_time = proxy.read_cpu_time()? - initial_cpu_time;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    let summary = report.lines().find(|line| line.contains(" requests in "));
    let request_count: u32 = parse_field(summary.with_context(|| report.clone())?, "")?;
    let error_count = parse_field(&report, "Non-2xx or 3xx responses:").unwrap_or(0);
    let expected_error_count = if expects_refusals { request_count } else { 0 };
    ensure!(
        error_count == expected_error_count && !report.contains("Socket errors"),
        "unexpected responses:\n{report}"
    );
    let per_cpu_second = f64::from(request_count) / cpu_time.as_secs_f64();
    Ok([parse_field(&report, "Requests/sec:")?, per_cpu_second])
}
