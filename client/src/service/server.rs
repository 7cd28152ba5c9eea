//! The ports of the service, and its life from start to shutdown.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use gputopo_proto::wire::cluster_topology_server::{ClusterTopologyServer, SERVICE_NAME};
use gputopo_shared::runtime::listener::{
    Grpc, ListenAddress, ListenError, Listeners, Protocol, Security, Socket,
};
use gputopo_shared::runtime::tls::{ServerTls, TlsError, TlsFiles};
use gputopo_shared::text::counted;

use super::relay::Relay;
use super::rpcs::Service;
use super::views::{Curator, Views};
use crate::discovery::groups::Groups;
use crate::discovery::members::{Members, Membership};
use crate::input::InputError;
use crate::transport::client::Client;
use crate::transport::failure::Failure;
use crate::view::live::LiveCluster;

/// A request that lists the busy GPUs of 10,000 nodes by UUID takes about 4 MB.
const MAX_REQUEST_BYTES: usize = 8 * 1024 * 1024;
const MAX_CONNECTIONS: usize = 1024;

/// Where and to whom a [`Server`] serves, and what it knows of the site.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The server listens on each of these addresses.
    pub listen: Vec<ListenAddress>,
    /// With these files, every caller over TCP must show a certificate from their authority. By
    /// default there are none, and so only loopback addresses and Unix sockets are allowed.
    pub tls: Option<TlsFiles>,
    /// This allows plaintext on addresses that other machines can reach. It is off by default.
    pub insecure: bool,
    /// `Place` spans as few of these racks and switches as it can. By default there are none.
    pub groups: Groups,
}

impl Options {
    /// Makes the default options for these addresses.
    pub fn new(listen: Vec<ListenAddress>) -> Self {
        Self {
            listen,
            tls: None,
            insecure: false,
            groups: Groups::default(),
        }
    }
}

/// The reason why a [`Server`] could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// A file of [`Options::tls`] cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// An address is taken, or would offer plaintext to other machines.
    #[error(transparent)]
    Listen(#[from] ListenError),
    /// The list of members cannot be read, or makes no sense.
    #[error(transparent)]
    Members(#[from] InputError),
    /// A member is on another machine, and the client may not speak plaintext to it.
    #[error(transparent)]
    ExposedMember(Failure),
    /// The API's description, which is built into the program, is not valid.
    #[error("cannot serve gRPC reflection")]
    Reflection(#[source] Box<dyn Error + Send + Sync>),
}

/// A `ClusterTopology` server whose ports are open. It also serves gRPC health and reflection.
pub struct Server {
    listeners: Listeners,
    sockets: Vec<Socket>,
    live: LiveCluster,
    relay: Relay,
    groups: Groups,
}

impl Server {
    /// Opens the ports, and starts to watch `members` through `client` on the current Tokio runtime.
    ///
    /// # Errors
    ///
    /// [`ServeError`] lists the causes. A member that does not answer is no error.
    pub fn bind(client: Client, members: Members, options: Options) -> Result<Self, ServeError> {
        let tls = options.tls.map(ServerTls::server).transpose()?;
        let security = Security {
            tls: tls.map(Arc::new),
            insecure: options.insecure,
        };
        let listeners = Listeners::new(security, MAX_CONNECTIONS);
        let sockets = options.listen.iter().map(|address| listeners.bind(address));
        let sockets = sockets.collect::<Result<_, _>>()?;

        let members = members.pinned()?;
        for target in Membership::new(members.clone())?.targets() {
            client
                .check_exposure(&target.address)
                .map_err(ServeError::ExposedMember)?;
        }
        let client = client.sharing_connections();
        Ok(Self {
            listeners,
            sockets,
            live: LiveCluster::start(&client, members.clone())?,
            relay: Relay::new(client, members),
            groups: options.groups,
        })
    }

    /// Serves until `shutdown` completes. Then it ends all streams, gives other calls a moment to
    /// finish, and closes the ports.
    ///
    /// It is not ready until it has members, and each has answered or failed. Before that, a job would
    /// be placed on whichever nodes happened to answer first. Nor is it ready while its view is not
    /// [current](LiveCluster::is_current). The health check says so, and calls wait or are refused.
    ///
    /// # Errors
    ///
    /// It fails only with [`ServeError::Reflection`].
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<(), ServeError> {
        let grpc = Grpc::new(SERVICE_NAME)
            .await
            .map_err(|error| ServeError::Reflection(error.into()))?;
        grpc.set_serving(false).await;
        let curator = Curator::new(self.live, self.groups);
        let views = curator.views();
        let service = Service::new(views.clone(), self.relay, self.listeners.shutdown_token());
        let service = grpc
            .wrap(ClusterTopologyServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES));
        let mut addresses = Vec::new();
        for socket in self.sockets {
            addresses.push(socket.address().clone());
            let service = service.clone();
            self.listeners
                .serve(socket, Protocol::Http2, move |_| Some(service.clone()));
        }
        tokio::select! {
            () = curator.run() => {}
            () = report_readiness(&views, &grpc, &addresses) => {}
            () = shutdown => {}
        }
        self.listeners.close().await;
        Ok(())
    }
}

/// Keeps the health check and the log in step with the views, for ever.
async fn report_readiness(views: &Views, grpc: &Grpc, addresses: &[ListenAddress]) {
    loop {
        let nodes = counted(views.ready().await.cluster().entries().len(), "node");
        grpc.set_serving(true).await;
        for address in addresses {
            tracing::info!("serving {nodes} on {address}");
        }
        views.unready().await;
        grpc.set_serving(false).await;
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let addresses: Vec<&ListenAddress> = self.sockets.iter().map(Socket::address).collect();
        out.debug_struct("Server")
            .field("addresses", &addresses)
            .finish_non_exhaustive()
    }
}
