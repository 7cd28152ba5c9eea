//! The listener behind every port that gputopo opens: safe by default, and bounded.

mod address;
mod admission;
mod caller;
mod connection;
mod grpc;
mod quota;
mod warning;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use address::{ListenAddress, ListenError, Socket};
pub use connection::{HttpService, Protocol};
pub use grpc::{Grpc, MAX_REQUEST_BYTES, StreamLimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::runtime::tls::ServerTls;
use address::Accepted;
use admission::Admission;

/// Connections to one agent, over all its ports.
pub const MAX_CONNECTIONS: usize = 4096;

/// How long calls get to finish at shutdown. A stalled reader would otherwise block it for ever.
const DRAIN_TIME: Duration = Duration::from_millis(700);

/// Who may connect over TCP. A Unix socket is guarded by its file's permissions instead.
#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<Arc<ServerTls>>,
    /// Allows plaintext on addresses that other machines can reach.
    pub insecure: bool,
}

/// The open ports of one process.
pub struct Listeners {
    security: Security,
    admission: Arc<Admission>,
    shutdown: CancellationToken,
    tasks: TaskTracker,
}

impl Listeners {
    pub fn new(security: Security, max_connections: usize) -> Self {
        let admission = Admission::new(
            max_connections.min(crate::runtime::descriptors::available_for_connections()),
        );
        let shutdown = CancellationToken::new();
        let tasks = TaskTracker::new();
        if let Some(tls) = security.tls.clone() {
            tasks.spawn(
                shutdown
                    .clone()
                    .run_until_cancelled_owned(keep_refreshing(tls)),
            );
        }
        Self {
            security,
            admission,
            shutdown,
            tasks,
        }
    }

    pub fn bind(&self, address: &ListenAddress) -> Result<Socket, ListenError> {
        Socket::bind(
            address,
            self.security.tls.is_some() || self.security.insecure,
        )
    }

    /// Cancelled when shutdown begins. Streams end on it.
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
        let (admission, tasks) = (self.admission.clone(), self.tasks.clone());
        let (tls, shutdown) = (self.security.tls.clone(), self.shutdown.clone());
        self.tasks.spawn(async move {
            while let Some(accepted) = shutdown.run_until_cancelled(socket.accept()).await {
                let Ok(Accepted {
                    stream,
                    caller,
                    dialled,
                }) = accepted
                else {
                    // Most likely out of descriptors. Trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let Some(service) = service_for(dialled) else {
                    continue;
                };
                let Some(ticket) = admission.admit(caller).await else {
                    continue;
                };
                let tls = tls.clone().filter(|_| dialled.is_some());
                tasks.spawn(connection::serve(
                    stream,
                    tls,
                    protocol,
                    service,
                    ticket,
                    shutdown.child_token(),
                ));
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
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
}

/// Completes on SIGTERM or SIGINT. Both are caught from this call on, awaited or not.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
