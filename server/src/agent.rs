//! The agent's life: open the ports, start the collectors, serve, and shut down.

pub mod clear;
pub mod options;
mod recollection;
mod sampling;
mod state_dir;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gputopo_proto::v1::Origin;
use gputopo_shared::health::Expectations;
use gputopo_shared::runtime::listener::{
    self, ListenAddress, ListenError, Listeners, MAX_CONNECTIONS, Protocol, Security, Socket,
};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::hub::{Clock, Hub};
use crate::memory::machine::Machine;
use crate::outputs::grpc::Services;
use crate::outputs::{feature_file, metrics};
use options::AgentArgs;
use recollection::Recollection;
use sampling::Sampling;

/// Calls wait this long at most for the first readings, so that they are not told of an empty
/// node. It is below the client's default timeout.
const FIRST_READING_DEADLINE: Duration = Duration::from_millis(1500);

pub async fn run(args: AgentArgs, security: Security) -> Result<()> {
    let expectations = args.expect.as_deref().map(Expectations::read).transpose()?;
    let termination = listener::termination()?;
    let mut release = signal(SignalKind::user_defined1())?;
    let mut take_back = signal(SignalKind::user_defined2())?;

    let listeners = Listeners::new(security, MAX_CONNECTIONS);
    let sockets = args
        .listen
        .iter()
        .map(|address| bind(&listeners, address))
        .collect::<Result<Vec<_>>>()?;
    let metrics_socket = args
        .metrics_listen
        .as_ref()
        .map(|address| bind(&listeners, address))
        .transpose()?;
    let sysfs_root = &args.roots.sysfs_root;
    std::fs::read_dir(sysfs_root)
        .with_context(|| format!("--sysfs-root {}", sysfs_root.display()))?;

    let hub = Hub::new(
        args.node_name.clone().unwrap_or_else(hostname),
        Origin::Hardware,
        Clock::starting_at(0),
    );
    let machine = Machine::read(sysfs_root, &args.roots.proc_root, &hub.agent.hostname);
    let recollection =
        Recollection::open(args.state_dir(), machine, expectations.unwrap_or_default());
    let mut sampling = Sampling::start(hub.clone(), recollection, &args.backend, &args.roots);
    let first_readings = async {
        while !sampling.has_heard_from_all() {
            sampling.step().await;
        }
    };
    let _ = tokio::time::timeout(FIRST_READING_DEADLINE, first_readings).await;
    sampling.publish_first();

    let services = Services::new(&listeners, MAX_CONNECTIONS).await?;
    if let Some(path) = args.feature_file {
        feature_file::keep_current(path, hub.clone())?;
    }
    if let Some(socket) = metrics_socket {
        tracing::info!("serving /metrics on {}", socket.address());
        let service = metrics::service(hub.clone(), args.metrics_names, services.streams());
        listeners.serve(socket, Protocol::Http1, move |_| Some(service.clone()));
    }
    for socket in sockets {
        tracing::info!("serving gRPC on {}", socket.address());
        let service = services.for_node(hub.clone());
        listeners.serve(socket, Protocol::Http2, move |_| Some(service.clone()));
    }
    notify_systemd(NotifyState::Ready);

    let mut watchdog_microseconds = 0;
    let has_watchdog = sd_notify::watchdog_enabled(false, &mut watchdog_microseconds);
    let mut watchdog =
        tokio::time::interval(Duration::from_micros((watchdog_microseconds / 3).max(1000)));
    tokio::pin!(termination);
    loop {
        tokio::select! {
            () = &mut termination => break,
            () = sampling.step() => {}
            _ = release.recv() => sampling.release(),
            _ = take_back.recv() => sampling.take_back(),
            _ = watchdog.tick(), if has_watchdog => notify_systemd(NotifyState::Watchdog),
        }
    }
    tracing::info!("shutting down");
    notify_systemd(NotifyState::Stopping);
    tokio::join!(listeners.close(), sampling.stop());
    Ok(())
}

fn bind(listeners: &Listeners, address: &ListenAddress) -> Result<Socket> {
    listeners.bind(address).map_err(|error| match error {
        ListenError::Exposed(_) => {
            anyhow!("{error}; give --tls-cert, --tls-key and --tls-ca, or --insecure")
        }
        ListenError::Io(..) => error.into(),
    })
}

fn hostname() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

fn notify_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
