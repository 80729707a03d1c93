//! A fleet: its admissions against a Redis counter, and how fast its shares move.

#[cfg(feature = "etcd")]
mod admissions;
#[cfg(feature = "etcd")]
mod rebalance;
#[cfg(feature = "etcd")]
mod replicas;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(feature = "etcd")]
fn main() -> anyhow::Result<()> {
    /// Measures a fleet.
    #[derive(clap::Parser)]
    enum Command {
        /// Admissions a second, against a Redis counter. Starts etcd and redis-server on loopback
        Admissions(vcore_perf::compare::Options),
        /// How long shares take to move. Starts etcd on loopback
        Rebalance(rebalance::Options),
    }
    match clap::Parser::parse() {
        Command::Admissions(options) => admissions::run_benchmark(options),
        Command::Rebalance(options) => rebalance::run_benchmark(&options),
    }
}

#[cfg(not(feature = "etcd"))]
fn main() -> anyhow::Result<()> {
    anyhow::bail!("this benchmark needs --features etcd")
}
