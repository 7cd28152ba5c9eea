//! The connections of watches, lent to other calls to the same agents.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::connection::Connection;
use crate::discovery::hosts::Address;

#[derive(Clone, Debug, Default)]
pub(super) struct Lender(Arc<Mutex<HashMap<Address, Connection>>>);

impl Lender {
    fn connections(&self) -> MutexGuard<'_, HashMap<Address, Connection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn connection_to(&self, address: &Address) -> Option<Connection> {
        self.connections().get(address).cloned()
    }

    /// Offers a connection until the offer is dropped. Its watch notices when it has died.
    pub fn offer(&self, address: Address, connection: Connection) -> Offer {
        self.connections().insert(address.clone(), connection);
        Offer {
            lender: self.clone(),
            address,
        }
    }
}

pub(super) struct Offer {
    lender: Lender,
    address: Address,
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.lender.connections().remove(&self.address);
    }
}
