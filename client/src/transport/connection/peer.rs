//! How a connection is set up for what it will carry.

use std::time::Duration;

use h2::client::Builder;
use h2::{Ping, PingPong};
use tokio::time::{sleep, timeout};

/// What one unread stream can make either side hold. More would be megabytes of old samples.
const AGENT_WINDOW_BYTES: u32 = 65_535;

/// No frame is larger than the window. With this one, a frame and its header take half of the 8 KiB
/// that `h2` reads into, and so that buffer never grows. A usual node then takes three round trips.
const WATCH_WINDOW_BYTES: u32 = 4096 - 9;

/// One stream from an aggregator carries a whole cluster, perhaps from far away.
const AGGREGATOR_WINDOW_BYTES: u32 = 1 << 20;

/// Streams that nobody reads must not use this up for the others.
const CONNECTION_WINDOW_BYTES: u32 = 5 << 20;
const MAX_HEADER_BYTES: u32 = 16 * 1024;
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// What is at the other end of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Peer {
    Agent,
    /// An agent that is nearly always silent, and one of thousands that we stay connected to.
    WatchedAgent,
    Aggregator,
}

impl Peer {
    pub(super) fn settings(self) -> Builder {
        let mut settings = Builder::new();
        settings
            .enable_push(false)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .initial_window_size(match self {
                Self::Agent => AGENT_WINDOW_BYTES,
                Self::WatchedAgent => WATCH_WINDOW_BYTES,
                Self::Aggregator => AGGREGATOR_WINDOW_BYTES,
            });
        settings
    }

    /// An agent's streams have heartbeats, but an aggregator's may be silent for any time.
    pub(super) fn needs_pings(self) -> bool {
        self == Self::Aggregator
    }
}

/// Ends when the peer has left a ping unanswered for too long.
pub(super) async fn keep_pinging(mut pings: PingPong, allowance: Duration) {
    loop {
        sleep(PING_INTERVAL).await;
        let pong = timeout(PING_INTERVAL + allowance, pings.ping(Ping::opaque())).await;
        if pong.is_err() {
            return;
        }
    }
}
