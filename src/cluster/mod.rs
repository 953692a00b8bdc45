//! Clients of a real cluster.

mod kubernetes;

pub use kubernetes::ApiServer;
