//! NVML.

mod call;
mod events;
mod fabric;
mod fields;
mod identity;
mod library;
mod links;
mod mig;
mod readings;
mod status;
