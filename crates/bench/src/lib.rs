//! A load generator for any broker that speaks RocketMQ's Remoting protocol.

/// Measures a running broker.
#[derive(Debug, clap::Args)]
pub struct Bench {
    /// Name servers, separated by semicolons
    #[arg(short = 'n', long, env = "NAMESRV_ADDR", default_value = "127.0.0.1:9876")]
    namesrv: String,
}

impl Bench {
    /// Runs the workloads and prints their figures.
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("there is no workload to run against {}", self.namesrv)
    }
}
