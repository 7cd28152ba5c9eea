//! `topoctl serve`: the live cluster as the `ClusterTopology` gRPC service.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::runtime::listener::termination;
use gputopo_shared::runtime::tls::TlsFiles;

use crate::cli::context::Context;
use crate::cli::options::AGGREGATOR_PORT;
use crate::discovery::groups::Groups;
use crate::service::{ListenAddress, ListenError, Options, ServeError, Server};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve: HOST:PORT or unix:PATH; may be repeated
    #[arg(
        long,
        value_name = "ADDR",
        value_delimiter = ',',
        default_value = format!("127.0.0.1:{AGGREGATOR_PORT}")
    )]
    listen: Vec<ListenAddress>,
    /// The site's racks and switches, as Slurm's topology.conf or .yaml, or from ibnetdiscover
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
    /// The certificate to serve with (PEM); --tls-cert is the one shown to agents
    #[arg(long, value_name = "FILE", requires_all = ["serve_tls_key", "serve_tls_ca"])]
    serve_tls_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "serve_tls_cert")]
    serve_tls_key: Option<PathBuf>,
    /// The authority that callers' certificates must come from (PEM)
    #[arg(long, value_name = "FILE", requires = "serve_tls_cert")]
    serve_tls_ca: Option<PathBuf>,
}

impl Args {
    fn tls_files(&self) -> Option<TlsFiles> {
        Some(TlsFiles {
            certificate: self.serve_tls_cert.clone()?,
            key: self.serve_tls_key.clone()?,
            authority: self.serve_tls_ca.clone()?,
        })
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let termination = termination()?;
    ensure!(
        context.common.from.is_empty(),
        "this command needs live agents, and cannot read --from"
    );
    let mut options = Options::new(args.listen.clone());
    options.tls = args.tls_files();
    options.insecure = context.client.options().insecure;
    if let Some(path) = &args.groups {
        options.groups = Groups::read(path)?;
    }
    let server = Server::bind(context.client.clone(), context.named_members(), options)
        .map_err(with_advice)?;
    server.run_until(termination).await?;
    Ok(exit::FINE)
}

/// Errors that other commands share are passed on as they are, so that they are reported alike.
fn with_advice(error: ServeError) -> anyhow::Error {
    match error {
        ServeError::Listen(ListenError::Exposed(_)) => anyhow!(
            "{error}; give --serve-tls-cert, --serve-tls-key and --serve-tls-ca, or --insecure"
        ),
        ServeError::Members(error) => error.into(),
        ServeError::ExposedMember(failure) => failure.into(),
        other => other.into(),
    }
}
