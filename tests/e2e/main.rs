//! Drives the real binary over real sockets, against fakes as strict as the real services.

mod fakes;
