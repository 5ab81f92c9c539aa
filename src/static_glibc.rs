//! A static glibc still loads the name services that `/etc/nsswitch.conf` lists. Those are built for the machine's own
//! glibc, and can crash a program that has another. So it is held to the ones that are built in.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Comes before any look-up. It does nothing in a build that is not static.
pub fn use_built_in_name_services() {
    if cfg!(target_feature = "crt-static") {
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both texts end in a zero, and live for ever.
            let code = unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
            assert_eq!(code, 0, "glibc knows the database {database:?}");
        }
    }
}
