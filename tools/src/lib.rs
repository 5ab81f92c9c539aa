//! The tools that a model may call, and the policy that says which calls run.

mod contract;

pub use contract::*;
