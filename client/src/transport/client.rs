//! Asking many agents at once.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use gputopo_shared::runtime::descriptors;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::discovery::hosts::Address;
use crate::transport::connection::{Connection, Peer};
use crate::transport::failure::Failure;
use crate::transport::lending::Lender;
use crate::transport::options::Options;

/// How many calls may have a turn at once. Their answers compete for our CPU, so with many more,
/// healthy nodes would time out while they wait for us.
const MAX_TURNS: usize = 128;

/// A turn lasts for the timeout divided by this. A node that takes longer is probably not going to
/// answer, so it waits out the rest without holding up others.
const TURNS_PER_TIMEOUT: u32 = 10;

/// How many calls a sweep may have under way, with a turn or without.
const MAX_CALLS_UNDER_WAY: usize = 4096;

/// The largest node or sample that we accept, which is twenty times a node with 8 GPUs.
pub(crate) const MAX_REPLY_BYTES: usize = 256 * 1024;

/// Asks agents, one or thousands at a time.
///
/// It keeps no connection of its own, and is cheap to clone. Clones share one limit on how many
/// nodes are asked at once. Its methods need a Tokio runtime.
///
/// ```no_run
/// use std::time::Duration;
///
/// use gputopo_client::{Client, Options, hosts};
///
/// # async fn example() -> Result<(), gputopo_client::InputError> {
/// let timeout = Duration::from_secs(5);
/// let client = Client::new(Options { timeout, ..Default::default() });
/// let cluster = client.fetch(hosts::parse("127.0.0.[1-4]")?).await;
/// for entry in cluster.entries() {
///     match entry.failure() {
///         Some(failure) => println!("{}: {failure}", entry.name()),
///         None => println!("{} answered", entry.name()),
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    options: Options,
    turns: Arc<Semaphore>,
    /// With one, calls go over the connections of the client's watches.
    pub(super) lender: Option<Lender>,
}

impl Default for Client {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Client {
    /// A client with these options. Nothing is connected until it is asked.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            turns: Arc::new(Semaphore::new(MAX_TURNS)),
            lender: None,
        }
    }

    /// This client, but one that needs no second connection to an agent which it watches.
    #[cfg(feature = "service")]
    pub(crate) fn sharing_connections(self) -> Self {
        Self {
            lender: Some(Lender::default()),
            ..self
        }
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Refuses at once what connecting would refuse later: plaintext to another machine.
    ///
    /// # Errors
    ///
    /// It fails with [`FailureKind::Insecure`](crate::FailureKind::Insecure). A host name always
    /// passes, because it is not looked up until a connection is made.
    pub fn check_exposure(&self, address: &Address) -> Result<(), Failure> {
        match address.ip() {
            Some(ip) if !self.options.allow(ip) => Err(Failure::insecure(address)),
            _ => Ok(()),
        }
    }

    /// Connects to one agent, and runs `call` on the connection.
    ///
    /// Among many calls, each waits for its turn, and its timeout starts only then. A stream or a
    /// connection that `call` returns stays open, with no timeout.
    ///
    /// ```no_run
    /// use gputopo_client::Client;
    /// use gputopo_client::proto::ListDevicesRequest;
    /// use gputopo_client::proto::gpu_topology_client::GpuTopologyClient;
    ///
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let reply = Client::default()
    ///     .call(&"127.0.0.1".parse()?, |connection| async {
    ///         let mut agent = GpuTopologyClient::new(connection);
    ///         agent.list_devices(ListDevicesRequest::default()).await
    ///     })
    ///     .await?;
    /// println!("{} GPUs", reply.get_ref().devices.len());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// It fails if no connection can be made, if the timeout passes, or if `call` fails. A status
    /// from `call` becomes a failure as in [`Connection::explain`].
    pub async fn call<T, Reply: Future<Output = Result<T, Status>>>(
        &self,
        address: &Address,
        call: impl FnOnce(Connection) -> Reply,
    ) -> Result<T, Failure> {
        self.call_as(Peer::Agent, address, call).await
    }

    pub(super) async fn call_as<T, Reply: Future<Output = Result<T, Status>>>(
        &self,
        peer: Peer,
        address: &Address,
        call: impl FnOnce(Connection) -> Reply,
    ) -> Result<T, Failure> {
        let turn = self.turns.acquire().await;
        // It is boxed only now, so that the calls that still wait for their turn stay small.
        let mut attempt = Box::pin(async {
            let connection = self.connect(peer, address).await?;
            call(connection.clone())
                .await
                .map_err(|status| connection.explain(&status))
        });
        let whole_time = self.options.timeout;
        let turn_time = self.turn_time();
        if let Ok(outcome) = timeout(turn_time, &mut attempt).await {
            return outcome;
        }
        drop(turn);
        timeout(whole_time - turn_time, attempt)
            .await
            .unwrap_or_else(|_| Err(Failure::silent(whole_time)))
    }

    pub(super) fn turn_time(&self) -> Duration {
        self.options.timeout / TURNS_PER_TIMEOUT
    }

    async fn connect(&self, peer: Peer, address: &Address) -> Result<Connection, Failure> {
        let lender = self.lender.as_ref().filter(|_| peer == Peer::Agent);
        match lender.and_then(|lender| lender.connection_to(address)) {
            Some(connection) => Ok(connection),
            None => Connection::open(address, &self.options, peer).await,
        }
    }

    /// Runs `ask` for each item, as many at once as the limit on open files allows, and gives the
    /// answers as they are ready. Dropping the stream cancels the rest.
    ///
    /// # Panics
    ///
    /// If `ask` panics, so does the reader of the stream.
    pub fn sweep<Item, Answer>(
        &self,
        items: Vec<Item>,
        ask: impl Fn(Self, Item) -> Answer,
    ) -> impl Stream<Item = Answer::Output>
    where
        Answer: Future<Output: Send> + Send + 'static,
    {
        self.clone().sweep_within(MAX_CALLS_UNDER_WAY, items, ask)
    }

    /// A sweep that has at most `max_calls` answers under way or unread.
    pub(crate) fn sweep_within<Item, Answer>(
        self,
        max_calls: usize,
        items: Vec<Item>,
        ask: impl Fn(Self, Item) -> Answer,
    ) -> impl Stream<Item = Answer::Output>
    where
        Answer: Future<Output: Send> + Send + 'static,
    {
        stream::iter(items)
            .map(move |item| AbortOnDropHandle::new(tokio::spawn(ask(self.clone(), item))))
            .buffer_unordered(descriptors_for_calls().clamp(1, max_calls))
            .map(|joined| joined.unwrap_or_else(|error| resume_unwind(error.into_panic())))
    }
}

fn descriptors_for_calls() -> usize {
    let descriptors = descriptors::available_for_connections();
    // A socket closes a moment after its call has ended, so some descriptors must be left over.
    let left_over = MAX_TURNS.min(descriptors.div_ceil(2));
    descriptors - left_over
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::failure::FailureKind;

    #[test]
    fn plaintext_goes_only_to_this_machine_unless_it_is_allowed() {
        let careful = Client::default();
        for address in ["127.9.9.9", "::1", "::ffff:127.0.0.1", "unix:socket"] {
            assert_eq!(careful.check_exposure(&address.parse().unwrap()), Ok(()));
        }

        let remote = "192.0.2.1".parse().unwrap();
        let refusal = careful.check_exposure(&remote).unwrap_err();
        assert_eq!(refusal.kind, FailureKind::Insecure);
        assert!(!refusal.detail.contains("--"), "it names a flag: {refusal}");

        let insecure = Client::new(Options {
            insecure: true,
            ..Options::default()
        });
        assert_eq!(insecure.check_exposure(&remote), Ok(()));
    }
}
