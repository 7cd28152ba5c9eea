//! The listener behind every port that gputopo opens: safe by default, and bounded.

mod address;
mod admission;
mod caller;
mod connection;
mod grpc;
mod quota;
mod socket;
mod warning;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use address::ListenAddress;
pub use connection::{HttpService, Protocol};
pub use grpc::{Grpc, MAX_REQUEST_BYTES, StreamLimit};
pub use socket::{ListenError, Socket};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::runtime::descriptors;
use crate::runtime::tls::ServerTls;
use admission::Admission;
use connection::Connection;

/// Connections to one agent, over all its ports.
pub const MAX_CONNECTIONS: usize = 4096;

/// How long calls get to finish at shutdown. A stalled reader would otherwise block it for ever.
const DRAIN_TIME: Duration = Duration::from_millis(700);

/// Accepting most likely fails for lack of descriptors, and trying again at once would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

const TLS_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// Who may connect over TCP. A Unix socket is guarded by its file's permissions instead.
#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<Arc<ServerTls>>,
    /// Allows plaintext on addresses that other machines can reach.
    pub insecure: bool,
}

impl Security {
    fn allows(&self, address: &ListenAddress) -> bool {
        self.tls.is_some() || self.insecure || !address.is_open_to_other_machines()
    }
}

/// The open ports of one process.
pub struct Listeners {
    security: Security,
    admission: Arc<Admission>,
    shutdown: CancellationToken,
    tasks: TaskTracker,
}

impl Listeners {
    /// Allows `max_connections` over all ports, or fewer if the process lacks the descriptors.
    pub fn new(security: Security, max_connections: usize) -> Self {
        let max_connections = max_connections.min(descriptors::available_for_connections());
        let admission = Admission::new(max_connections);
        let shutdown = CancellationToken::new();
        let tasks = TaskTracker::new();
        if let Some(tls) = security.tls.clone() {
            let refreshing = keep_refreshing(tls);
            tasks.spawn(shutdown.clone().run_until_cancelled_owned(refreshing));
        }
        Self {
            security,
            admission,
            shutdown,
            tasks,
        }
    }

    /// Opens a port, unless that would offer plaintext to other machines without leave.
    pub fn bind(&self, address: &ListenAddress) -> Result<Socket, ListenError> {
        if !self.security.allows(address) {
            return Err(ListenError::Exposed(address.clone()));
        }
        Socket::bind(address).map_err(|error| ListenError::Io(address.clone(), error))
    }

    /// A token that is cancelled when shutdown begins. Streams end on it.
    pub fn shutdown_token(&self) -> CancellationToken {
        self.shutdown.clone()
    }

    /// Serves each connection with what `service_for` gives for the local address that was
    /// dialled. With `None` the connection is closed.
    pub fn serve<S: HttpService>(
        &self,
        socket: Socket,
        protocol: Protocol,
        service_for: impl Fn(Option<SocketAddr>) -> Option<S> + Send + 'static,
    ) {
        let admission = self.admission.clone();
        let tasks = self.tasks.clone();
        let tls = self.security.tls.clone();
        let shutdown = self.shutdown.clone();
        self.tasks.spawn(async move {
            while let Some(accepted) = shutdown.run_until_cancelled(socket.accept()).await {
                let Ok(accepted) = accepted else {
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    continue;
                };
                let Some(service) = service_for(accepted.dialled) else {
                    continue;
                };
                let Some(ticket) = admission.admit(accepted.caller).await else {
                    continue;
                };
                let connection = Connection {
                    stream: accepted.stream,
                    tls: tls.clone(),
                    protocol,
                    ticket,
                    shutdown: shutdown.child_token(),
                };
                tasks.spawn(connection.serve(service));
            }
        });
    }

    /// Stops accepting, ends streams, and gives other calls a moment to finish.
    pub async fn close(self) {
        self.shutdown.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(DRAIN_TIME, self.tasks.wait()).await;
    }
}

/// Even a server that nobody connects to must say that its certificate is running out.
async fn keep_refreshing(tls: Arc<ServerTls>) {
    loop {
        tls.refresh();
        tokio::time::sleep(TLS_REFRESH_INTERVAL).await;
    }
}

/// Completes on SIGTERM or SIGINT. Both are caught from this call on, awaited or not.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
