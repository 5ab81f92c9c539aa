//! Stand-ins for the services that the product talks to.

// Each fake offers the service's whole repertoire, whichever parts of it the tests use.
#![allow(dead_code, unused_imports, clippy::unwrap_used)]

pub mod model;
