//! `topoctl serve`: the live cluster as the `ClusterTopology` gRPC service.

use std::path::PathBuf;
use std::sync::Arc;

use gputopo_proto::v1::cluster_topology_server::{ClusterTopologyServer, SERVICE_NAME};
use gputopo_shared::runtime::listener::{
    self, Grpc, ListenAddress, ListenError, Listeners, Protocol, Security, Socket,
};
use gputopo_shared::runtime::tls::ServerTls;

use super::prelude::*;
use crate::service::Service;
use crate::view::live::LiveCluster;
use gputopo_shared::runtime::tls::TlsFiles;

/// A busy list of 10,000 nodes by UUID is about 4 MB.
const MAX_REQUEST_BYTES: usize = 8 << 20;
const MAX_CONNECTIONS: usize = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve: HOST:PORT or unix:PATH; may be repeated
    #[arg(
        long,
        value_name = "ADDR",
        value_delimiter = ',',
        default_value = "127.0.0.1:9472"
    )]
    listen: Vec<ListenAddress>,
    /// The site's racks and switches, as Slurm's tree topology.conf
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

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let termination = listener::termination()?;
    ensure!(
        context.common.from.is_empty(),
        "this command needs live agents, and cannot read --from"
    );
    let files = args
        .serve_tls_cert
        .zip(args.serve_tls_key)
        .zip(args.serve_tls_ca)
        .map(|((certificate, key), authority)| TlsFiles {
            certificate,
            key,
            authority,
        });
    let security = Security {
        tls: files.map(ServerTls::server).transpose()?.map(Arc::new),
        insecure: context.client.options().insecure,
    };
    let listeners = Listeners::new(security, MAX_CONNECTIONS);
    let sockets = args
        .listen
        .iter()
        .map(|address| bind(&listeners, address))
        .collect::<Result<Vec<_>>>()?;
    let groups = super::place::read_groups(args.groups.as_ref())?;
    let members = context.named_members().pinned()?;
    let known = crate::discovery::members::Membership::new(members.clone())?.targets();
    known
        .iter()
        .try_for_each(|target| context.client.check_exposure(&target.address))?;

    let mut live = LiveCluster::start(&context.client, members.clone())?;
    let serving = async {
        // Until then, a placement would be made from whichever nodes happened to answer first.
        let nodes = live.settled().await.entries().len();
        let service = Service::new(
            live.clone(),
            context.client.clone(),
            members,
            groups,
            listeners.shutdown_token(),
        );
        let service = Grpc::new(SERVICE_NAME)
            .await?
            .wrap(ClusterTopologyServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES));
        for socket in sockets {
            tracing::info!("serving {} on {}", counted(nodes, "node"), socket.address());
            let service = service.clone();
            listeners.serve(socket, Protocol::Http2, move |_| Some(service.clone()));
        }
        std::future::pending::<Result<()>>().await
    };
    tokio::select! {
        outcome = serving => outcome?,
        () = termination => {}
    }
    listeners.close().await;
    Ok(exit::FINE)
}

fn bind(listeners: &Listeners, address: &ListenAddress) -> Result<Socket> {
    listeners.bind(address).map_err(|error| match error {
        ListenError::Exposed(_) => anyhow::anyhow!(
            "{error}; give --serve-tls-cert, --serve-tls-key and --serve-tls-ca, or --insecure"
        ),
        ListenError::Io(..) => error.into(),
    })
}
