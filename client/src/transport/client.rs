//! Asking many agents at once.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use gputopo_shared::runtime::descriptors;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::discovery::hosts::Address;
use crate::transport::connection::{Connection, Failure, FailureKind};
use gputopo_shared::runtime::tls::ClientTls;

/// Nodes whose answers may compete for our CPU. With many more, healthy nodes would time out while
/// they wait for us.
const MAX_BUSY: usize = 128;
/// A node that has used this share of the timeout is probably not coming, and stops counting as busy.
const BUSY_SHARE_OF_TIMEOUT: u32 = 10;
/// Calls under way, the silent ones included.
const MAX_UNDER_WAY: usize = 4096;

/// The largest node or sample that we accept: twenty times an 8-GPU node.
pub(crate) const MAX_REPLY_BYTES: usize = 256 * 1024;

#[derive(Clone)]
pub struct Options {
    /// For each node, from connecting to the end of its reply.
    pub timeout: Duration,
    pub tls: Option<Arc<ClientTls>>,
    /// Allows plaintext to other machines.
    pub insecure: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(2),
            tls: None,
            insecure: false,
        }
    }
}

/// Cheap to clone. Its methods need a Tokio runtime.
#[derive(Clone)]
pub struct Client {
    options: Options,
    busy: Arc<Semaphore>,
}

impl Default for Client {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Client {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            busy: Arc::new(Semaphore::new(MAX_BUSY)),
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Refuses at once what connecting would refuse later: plaintext to another machine's address.
    pub fn check_exposure(&self, address: &Address) -> Result<(), Failure> {
        let is_remote = address
            .ip()
            .is_some_and(|ip| !ip.to_canonical().is_loopback());
        if is_remote && self.options.tls.is_none() && !self.options.insecure {
            Err(Failure::insecure(address))
        } else {
            Ok(())
        }
    }

    /// Connects and makes a call. The timeout starts when it is this node's turn.
    pub async fn call<T, Reply: Future<Output = Result<T, Status>>>(
        &self,
        address: &Address,
        call: impl FnOnce(Connection) -> Reply,
    ) -> Result<T, Failure> {
        let turn = self.busy.acquire().await;
        let timeout = self.options.timeout;
        // Boxed only now, so that the nodes still waiting for their turn stay small.
        let mut attempt = Box::pin(async {
            let connection = Connection::open(address, &self.options).await?;
            call(connection.clone())
                .await
                .map_err(|status| connection.explain(&status))
        });
        let busy_time = timeout / BUSY_SHARE_OF_TIMEOUT;
        if let Ok(outcome) = tokio::time::timeout(busy_time, &mut attempt).await {
            return outcome;
        }
        drop(turn);
        tokio::time::timeout(timeout - busy_time, attempt)
            .await
            .unwrap_or(Err(Failure::silent(timeout)))
    }

    /// Runs `ask` for all items at once, within the limit on open files. Results come as they are
    /// ready.
    pub fn sweep<Item, Answer>(
        &self,
        items: Vec<Item>,
        ask: impl Fn(Self, Item) -> Answer,
    ) -> impl Stream<Item = Answer::Output>
    where
        Answer: Future<Output: Send> + Send + 'static,
    {
        // A socket closes a moment after its call has ended.
        let available = descriptors::available_for_connections();
        let under_way = available
            .saturating_sub(MAX_BUSY)
            .max(available / 2)
            .clamp(1, MAX_UNDER_WAY);
        let client = self.clone();
        let tasks = stream::iter(items)
            .map(move |item| AbortOnDropHandle::new(tokio::spawn(ask(client.clone(), item))));
        tasks.buffer_unordered(under_way).map(|joined| {
            joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
        })
    }
}

impl FailureKind {
    /// Whether the caller's input is at fault, and not the node.
    pub fn is_bad_input(self) -> bool {
        matches!(self, Self::Insecure | Self::NoSuchGpu)
    }
}
